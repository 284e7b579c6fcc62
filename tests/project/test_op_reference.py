import runpy
from pathlib import Path

from gradwire_ops.catalog.registry import OPS

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "generate-op-reference"


def test_op_reference_is_current():
    script = runpy.run_path(str(SCRIPT))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page == script["render"](page), "run scripts/generate-op-reference"
    assert [name for name in OPS if f"| `{name}(" not in page] == []
