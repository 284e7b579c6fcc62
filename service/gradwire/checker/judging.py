"""One case through the adapter, to a verdict."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np

from gradwire.checker.forms import from_adapter
from gradwire.checker.process import AdapterProcess
from gradwire_ops.backends.context import RunContext
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.oracle.answers import Case
from gradwire_ops.oracle.check import (
    ANOTHER_TIE_RULE,
    PRECISION,
    WRONG,
    WRONG_DTYPE,
    WRONG_SHAPE,
    Check,
)
from gradwire_ops.oracle.comparison import Tolerance
from gradwire_ops.oracle.conventions import (
    BROADCASTING,
    COMPLEX,
    MASKED_ROWS,
    NO_GRADIENT,
    ORDER,
    PROMOTION,
    is_chiefly_dense,
)
from gradwire_ops.run.runtime import Runtime
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.sparse import Sparse

CRASHED = "crashed"
RAISED = "raised an error"
WRONG_OUTPUTS = "wrong outputs"
TIE_RULE_CHANGES = "tie rule changes between modes"

_DECIDE_SHAPES_OR_DTYPES = (BROADCASTING, NO_GRADIENT, PROMOTION)


class Verdict(StrEnum):
    WRONG = "wrong"
    CONVENTION = "convention"
    UNSUPPORTED = "unsupported"
    OK = "ok"


@dataclass(frozen=True)
class Outcome:
    """`mismatched` holds the report on each output that differs, and `detail` any other reason.

    `tie_rules` are those that explain the kernel's outputs, in a case that has ties.
    """

    case: Case
    verdict: Verdict
    hint: str | None = None
    detail: str | None = None
    mismatched: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    tie_rules: frozenset[str] = frozenset()

    @property
    def severity(self) -> str | None:
        """Of a failure: that of its worst output."""
        if self.verdict is not Verdict.WRONG:
            return None
        imprecise = {found["severity"] for found in self.mismatched.values()} == {PRECISION}
        return PRECISION if imprecise and self.hint != TIE_RULE_CHANGES else WRONG


@dataclass(frozen=True)
class Judge:
    """`subject` is the name by which the adapter knows the op or the program."""

    runtime: Runtime
    adapter: AdapterProcess
    subject: str

    def outcome(self, case: Case) -> Outcome:
        answer = self.adapter.run(self.subject, case)
        if answer.unsupported is not None:
            return Outcome(case, Verdict.UNSUPPORTED, detail=answer.unsupported or None)
        if answer.error is not None and not answer.fatal and _may_be_unknown(case):
            return Outcome(case, Verdict.UNSUPPORTED, detail=answer.error)
        if answer.error is not None:
            return Outcome(case, Verdict.WRONG, CRASHED if answer.fatal else RAISED, answer.error)
        if missing := [name for name in case.outputs if name not in answer.outputs]:
            detail = f"run did not return {', '.join(missing)}"
            return Outcome(case, Verdict.WRONG, WRONG_OUTPUTS, detail)

        claimed = {name: from_adapter(answer.outputs[name]) for name in case.outputs}
        check = Check(self.runtime, case.call, claimed, Tolerance())
        report = check.run(RunContext())
        may_tie = case.convention or not isinstance(case.target, Op)
        rules = frozenset(check.tie_rules(RunContext()) if may_tie else ())
        mismatched = {name: found for name, found in report["outputs"].items() if not found["ok"]}
        if not mismatched:
            return Outcome(case, Verdict.OK, tie_rules=rules)
        hint = next((found["hint"] for found in mismatched.values() if found["hint"]), None)
        verdict = Verdict.CONVENTION if _is_excused(case, hint, rules) else Verdict.WRONG
        return Outcome(case, verdict, hint, mismatched=mismatched, tie_rules=rules)

    def shrunk(self, outcome: Outcome) -> Outcome:
        """The same failure on one element, if the op is elementwise and it still fails there."""
        case = outcome.case
        index = next((found["worst_index"] for found in outcome.mismatched.values()), None)
        tensors = [*case.inputs.values(), *case.outputs.values()]
        alike = all(isinstance(x, np.ndarray) and x.shape == tensors[0].shape for x in tensors)
        if not (isinstance(case.target, Op) and case.target.elementwise and index and alike):
            return outcome

        def element(group: Mapping[str, Array | Sparse]) -> dict[str, Array]:
            return {name: np.asarray(x)[tuple(index)].reshape(1) for name, x in group.items()}

        smaller = replace(
            case,
            name=f"{case.name}; element {index}",
            inputs=element(case.inputs),
            outputs=element(case.outputs),
        )
        again = self.outcome(smaller)
        # One element cannot show a constant fill, but the hint holds for the case it came from.
        if again.verdict is outcome.verdict and again.mismatched:
            return replace(again, hint=outcome.hint)
        return outcome


def _may_be_unknown(case: Case) -> bool:
    """An adapter for a dense kernel need not expect a sparse tensor."""
    is_sparse = any(isinstance(x, Sparse) for x in case.inputs.values())
    return is_sparse and isinstance(case.target, Op) and is_chiefly_dense(case.target)


def _is_excused(case: Case, hint: str | None, tie_rules: frozenset[str]) -> bool:
    if case.convention in _DECIDE_SHAPES_OR_DTYPES:
        return True
    if case.sized and case.convention not in (COMPLEX, MASKED_ROWS, ORDER):
        return bool(tie_rules)
    return case.convention is not None and hint not in (WRONG_SHAPE, WRONG_DTYPE)


def with_one_tie_rule(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """Any tie rule is a convention, but the derivative of a gradient must follow the gradient's."""
    outcomes = list(outcomes)
    in_grad: dict[str, frozenset[str]] = {}
    for outcome in outcomes:
        if outcome.case.mode == "grad" and outcome.tie_rules:
            key = repr(outcome.case.attrs)
            in_grad[key] = in_grad.get(key, outcome.tie_rules) & outcome.tie_rules

    def revised(outcome: Outcome) -> Outcome:
        allowed = in_grad.get(repr(outcome.case.attrs))
        explained = outcome.verdict is Verdict.OK or outcome.hint == ANOTHER_TIE_RULE
        if not (explained and allowed and outcome.tie_rules) or allowed & outcome.tie_rules:
            return outcome
        here, there = (" or ".join(sorted(rules)) for rules in (outcome.tie_rules, allowed))
        detail = f"ties follow the rule {here} here, but {there} in grad"
        return replace(outcome, verdict=Verdict.WRONG, hint=TIE_RULE_CHANGES, detail=detail)

    return [revised(outcome) for outcome in outcomes]
