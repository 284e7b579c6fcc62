"""The names that an input cannot have, and words for whoever tries."""

import keyword
import math
import re

from gradwire_ops.errors import quoted

CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}

_KEYWORDS = "|".join(word for word in keyword.kwlist if word not in ("True", "False", "None"))
# Comments and strings are matched only to be passed over. Before a bracket it would be a call.
_KEYWORD_AS_NAME = re.compile(
    r"""#.*|"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?"""
    r"|(?:^|;)[ \t]*return\b(?![ \t]*[-+*/]?=)"
    rf"|\b({_KEYWORDS})\b(?![ \t]*\()",
    re.MULTILINE,
)


def is_reserved(name: str) -> bool:
    return name in CONSTANTS or keyword.iskeyword(name)


def why_reserved(name: str) -> str:
    if name in CONSTANTS:
        cause = f"is the constant {CONSTANTS[name]:g} in a program"
    else:
        cause = "is a keyword of Python, whose syntax programs have"
    return f"{quoted(name)} {cause}, so it cannot name an input: rename it, as to '{name}_'"


def without_keywords(text: str) -> tuple[str, list[re.Match[str]]]:
    """`text` with a name in place of each keyword that could be meant as one, and those."""
    found = [match for match in _KEYWORD_AS_NAME.finditer(text) if match[1]]
    return _KEYWORD_AS_NAME.sub(lambda match: f"{match[0]}_" if match[1] else match[0], text), found
