"""The requests printed in the pages on programs, ops and accuracy give what the pages say."""

import re
from pathlib import Path

import numpy as np
import pytest

DOCS = Path(__file__).resolve().parents[2] / "docs"


def replies(http, page):
    text = (DOCS / page).read_text(encoding="utf-8")
    requests = re.findall(r"\$ curl '?localhost:8000(\S+?)'? -d '([^']*)'", text)
    return [http.post(path, content=body).json() for path, body in requests]


def data(reply):
    return {name: tensor["data"] for name, tensor in reply["outputs"].items()}


def test_programs_page(http):
    *answered, refused = replies(http, "programs.md")
    assert list(map(data, answered)) == [
        {"loss": [5], "grad_w": [7]},
        {"out": [2, 4, 12, 16]},
        {"out": [12, 48]},
        {"grad_x": [0, 0, 0.25]},
    ]
    assert f"`{refused['detail']}`" in (DOCS / "programs.md").read_text(encoding="utf-8")


def test_ops_page(http):
    assert list(map(data, replies(http, "ops.md"))) == [{"grad_x": [0, 1, 1], "grad_y": [1, 0, 0]}]


def test_accuracy_page(http):
    (reply,) = replies(http, "accuracy.md")
    assert data(reply)["grad_x"] == [pytest.approx(np.cosh(12.0) ** -2, rel=3e-7, abs=0)]
