"""Findings as lines of text, and as a JSON document."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gradwire.checker.findings import Finding, Survey, layout_of
from gradwire.checker.judging import Verdict
from gradwire.wire.cases import case_document
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.sparse import Sparse

_WORDS = {
    Verdict.OK: "ok",
    Verdict.WRONG: "wrong",
    Verdict.CONVENTION: "differ by convention",
    Verdict.UNSUPPORTED: "unsupported",
}


def failure_lines(survey: Survey) -> Iterator[str]:
    for finding in _with_verdict([survey], Verdict.WRONG):
        outcome = finding.smallest
        hint = f": {outcome.hint}" if outcome.hint else ""
        yield f"WRONG {_subject(finding)}{hint} ({_count(finding.cases)})"
        yield f"  smallest: {outcome.case.name}"
        for name, tensor in outcome.case.inputs.items():
            yield f"    {name} = {_shown(tensor)}"
        if outcome.detail:
            yield f"  {outcome.detail}"
        for name, found in outcome.mismatched.items():
            yield f"  {_mismatch(name, found)}"
        yield ""


def closing_lines(title: str, counts: Counter[Verdict], surveys: Sequence[Survey]) -> Iterator[str]:
    if differing := _with_verdict(surveys, Verdict.CONVENTION):
        yield "Differs by convention:"
        for finding in differing:
            outcome = finding.smallest
            why = "; ".join(filter(None, (outcome.case.convention, outcome.hint)))
            yield f"  {_subject(finding)} ({why}; {_count(finding.cases)})"
        yield ""
    ops_by_reason = defaultdict(list)
    for finding in _with_verdict(surveys, Verdict.UNSUPPORTED):
        ops_by_reason[finding.smallest.detail].append(finding.smallest.case.op.name)
    if ops_by_reason:
        yield "Unsupported:"
        for reason, ops in ops_by_reason.items():
            yield f"  {', '.join(ops)}" + (f": {reason}" if reason else "")
        yield ""
    yield f"{title}: " + ", ".join(f"{counts[verdict]} {word}" for verdict, word in _WORDS.items())


def document(
    version: str | None, counts: Counter[Verdict], surveys: Sequence[Survey]
) -> dict[str, Any]:
    return {
        "ok": not counts[Verdict.WRONG],
        "version": version,
        "counts": {verdict.value: counts[verdict] for verdict in _WORDS},
        "findings": [_finding_document(f) for survey in surveys for f in survey.findings],
    }


def _finding_document(finding: Finding) -> dict[str, Any]:
    outcome = finding.smallest
    return {
        "op": outcome.case.op.name,
        "verdict": outcome.verdict.value,
        "hint": outcome.hint,
        "detail": outcome.detail,
        "count": finding.cases,
        "case": case_document(outcome.case),
        "mismatched": dict(outcome.mismatched),
    }


def _with_verdict(surveys: Sequence[Survey], verdict: Verdict) -> list[Finding]:
    return [f for survey in surveys for f in survey.findings if f.smallest.verdict is verdict]


def _subject(finding: Finding) -> str:
    case = finding.smallest.case
    layout = layout_of(case)
    return f"{case.op.name} {case.mode}" + ("" if layout == "dense" else f" on {layout}")


def _count(cases: int) -> str:
    return "1 case" if cases == 1 else f"{cases} cases"


def _mismatch(name: str, found: Mapping[str, Any]) -> str:
    got, want = found["got"], found["want"]
    if isinstance(want, str) or found["mismatches"] is None:
        return f"{name} is {got}, but should be {want}"
    digits = (f"{value:.9g}" if isinstance(value, float) else value for value in (got, want))
    return "{}{} is {}, but should be {}".format(name, found["worst_index"] or "", *digits)


def _shown(tensor: Array | Sparse) -> str:
    if isinstance(tensor, Sparse):
        parts = {**tensor.pattern.fields, "values": np.asarray(tensor.values)}
        fields = " ".join(f"{name}={_shown(array)}" for name, array in parts.items())
        return f"{tensor.layout} {list(tensor.shape)} {fields}"
    if not tensor.size:
        return f"empty {list(tensor.shape)}"
    return f"[{', '.join(_shown(part) for part in tensor)}]" if tensor.ndim else str(tensor[()])
