"""The functions in `helpers/`, for operators that take more than a line."""

import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from gradwire.onnx.listing import words_in


@cache
def helpers() -> dict[str, list[str]]:
    """The lines of each, with the comment above it."""
    found = {}
    for file in sorted((files("gradwire.onnx") / "helpers").iterdir(), key=lambda x: x.name):
        for block in file.read_text("utf-8").strip().split("\n\n"):
            (name,) = re.findall(r"^def (\w+)", block, re.MULTILINE)
            found[name] = block.splitlines()
    return found


def helpers_for(lines: Iterable[str]) -> list[list[str]]:
    """Those that the lines call, directly or not."""
    called, pending = set[str](), words_in(lines) & helpers().keys()
    while pending:
        called |= pending
        pending = {word for name in pending for word in words_in(helpers()[name])}
        pending = pending.intersection(helpers()) - called
    return [block for name, block in helpers().items() if name in called]
