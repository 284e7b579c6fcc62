"""Warnings: what is said of a request that is legal, and probably not what was meant."""

import json
from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

Code: TypeAlias = Literal[
    "no_dependence", "no_direction", "python_builtin", "unused_member", "weak_check", "widened"
]

# Together they keep a reply's headers within the 4 KiB that proxies allow.
MOST_WARNINGS = 6
_LONGEST_DETAIL = 360


class Advice(NamedTuple):
    """One of `meta.warnings`. A user's text goes into `detail` through `quoted`."""

    code: Code
    detail: str


def bounded(warnings: Iterable[Advice]) -> tuple[Advice, ...]:
    """A few of `warnings`, each once and cut short. No code is crowded out by another."""
    distinct = list(dict.fromkeys(warnings))
    firsts = {advice.code: advice for advice in reversed(distinct)}
    kept = list(dict.fromkeys([*firsts.values(), *distinct]))[:MOST_WARNINGS]
    return tuple(Advice(a.code, _shortened(a.detail)) for a in distinct if a in kept)


def _shortened(detail: str) -> str:
    """It is measured as a header holds it, where one character can take twelve bytes."""
    kept = detail[:_LONGEST_DETAIL]
    while len(json.dumps(kept)) > _LONGEST_DETAIL:
        kept = f"{kept[:-4]}..."
    return kept
