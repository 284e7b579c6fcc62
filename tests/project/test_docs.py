"""Runs the examples of the README and the docs, and follows their links.

Blocks marked `sh` or `python` run, in order, in one folder for each page. Commands that install,
start a server or need other hardware are marked `console`.
"""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
OPTIONAL = ("torch", "jax", "paddle", "tritonclient", "onnx")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def lacks_a_package(code):
    return any(re.search(rf"\b{name}\b", code) and not find_spec(name) for name in OPTIONAL)


@pytest.mark.slow
@each_page
def test_examples_run(page, start_server, tmp_path):
    blocks = [block for block in BLOCK.findall(page.read_text()) if block[0] in ("sh", "python")]
    if not blocks:
        pytest.skip("the page has no examples")
    server = start_server()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "GRADWIRE_URL": server.url}
    for language, code in blocks:
        if lacks_a_package(code):
            continue
        command = [sys.executable] if language == "python" else ["bash", "-eo", "pipefail"]
        pasted = code.replace("localhost:8000", f"localhost:{server.port}")
        done = subprocess.run(
            [*command, "-c", pasted],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            timeout=600,
        )
        assert done.returncode == 0, f"{code}\n{done.stderr.decode()}"
    # curl exits with 0 on a refusal, so ask the server. A page may show one refusal on purpose.
    refused = [line for line in server.events("request") if line["status"] >= 400]
    shown = page.read_text().count('{"status": 4')
    assert len(refused) <= shown, refused


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
