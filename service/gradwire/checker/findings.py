"""An op's outcomes, gathered into one finding for each kind of failure."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from gradwire.checker.judging import Outcome, Verdict, judge, shrunk, with_one_tie_rule
from gradwire.checker.process import AdapterProcess
from gradwire_ops.catalog.declaration import Op
from gradwire_ops.run.runtime import Runtime
from gradwire_ops.tensor.dtypes import DType
from gradwire_ops.tensor.values import spec_of
from gradwire_ops.vectors.cases import Case, make_cases


@dataclass(frozen=True)
class Finding:
    """`cases` outcomes with one mode, layout, verdict and hint, of which this is the `smallest`."""

    smallest: Outcome
    cases: int


@dataclass(frozen=True)
class Survey:
    op: Op
    counts: Counter[Verdict]
    findings: list[Finding]


def survey(runtime: Runtime, adapter: AdapterProcess, op: Op, dtype: DType, seed: int) -> Survey:
    cases = make_cases(runtime, op, dtype, seed, {})
    outcomes = with_one_tie_rule(judge(runtime, adapter, case) for case in cases)
    kinds: dict[object, list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        case = outcome.case
        if outcome.verdict is Verdict.UNSUPPORTED:
            kinds[outcome.detail].append(outcome)
        elif outcome.verdict is not Verdict.OK:
            rule = case.convention if outcome.verdict is Verdict.CONVENTION else None
            kinds[case.mode, layout_of(case), outcome.verdict, outcome.hint, rule].append(outcome)
    findings = [
        Finding(shrunk(runtime, adapter, min(kind, key=_size)), len(kind))
        for kind in kinds.values()
    ]
    return Survey(op, Counter(outcome.verdict for outcome in outcomes), findings)


def layout_of(case: Case) -> str:
    return spec_of(case.inputs[case.op.first_input]).layout


def _size(outcome: Outcome) -> int:
    return sum(spec_of(tensor).items for tensor in outcome.case.inputs.values())
