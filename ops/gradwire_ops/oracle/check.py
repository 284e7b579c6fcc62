"""Judges the outputs of someone else's kernel against a reference in double precision."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Final, Literal, NotRequired, TypedDict

import numpy as np

from gradwire_ops.advice import Advice
from gradwire_ops.backends.context import RunContext
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.errors import InvalidRequestError, RefusalError, quoted
from gradwire_ops.oracle import comparison
from gradwire_ops.oracle.alignment import Aligned, align, alignment_bytes
from gradwire_ops.oracle.comparison import Comparison, Tolerance, compare
from gradwire_ops.oracle.precision import precision_of
from gradwire_ops.oracle.reference import NoTiesError, Reference, bound_name, usual_name
from gradwire_ops.oracle.ties import TIE_RULES
from gradwire_ops.run.call import Call
from gradwire_ops.run.checks import validate_pattern
from gradwire_ops.run.runtime import Job, Runtime
from gradwire_ops.run.signature import number_dtype
from gradwire_ops.tensor.dense import Array, BareList, ShapeOnly
from gradwire_ops.tensor.dtypes import INEXACT, NAMES, DType, widest, working
from gradwire_ops.tensor.sparse import Sparse
from gradwire_ops.tensor.values import Input, Tensor, TensorSpec, device_of, spec_of, to_host

WRONG_SHAPE = "wrong shape"
WRONG_DTYPE = "wrong dtype"
NAN_LEAKED = "NaN leaked"
ANOTHER_TIE_RULE = "another tie rule"
SIGN_FLIPPED = "sign flipped"
CONSTANT_FILL = "constant fill"

PRECISION: Final = "precision"
WRONG: Final = "wrong"


class OutputReport(TypedDict):
    """How one output compares with the reference.

    `got` and `want` are the elements at `worst_index`, or the shapes or dtypes if those differ.
    `hint` names a recognised fault, such as `sign flipped`. A mismatch has a `severity`, which is
    `precision` if cancellation explains it. Only JSON writes an infinite error as a word.
    """

    ok: bool
    mismatches: int | None
    max_abs_error: float | Literal["Infinity"] | None
    max_ulp_error: float | Literal["Infinity"] | None
    worst_index: list[int] | None
    got: Any
    want: Any
    hint: str | None
    severity: NotRequired[Literal["precision", "wrong"]]


class Report(TypedDict):
    """What a request with `expect` gets in place of outputs."""

    ok: bool
    outputs: dict[str, OutputReport]


@dataclass(frozen=True)
class _Claim:
    """What the kernel gave. Bare numbers and lists have no dtype that could be wrong."""

    tensor: Tensor
    typed: bool


class Check:
    """A planned check of `expect`, the kernel's outputs by name. `call.outputs` is not read.

    `specs` are what those should be, and `peak_bytes` is the most memory that `run` holds.
    After that, `warnings` name the outputs whose check could hardly have failed.
    """

    def __init__(
        self, runtime: Runtime, call: Call, expect: Mapping[str, Input], tolerance: Tolerance
    ) -> None:
        self._claims = {name: _claim(name, tensor) for name, tensor in expect.items()}
        self._tolerance = tolerance
        call = replace(call, outputs=list(expect))
        try:
            self.specs = runtime.prepare(replace(call, dry_run=True)).outputs
        except RefusalError as error:
            error.field = "expect" if error.field == "outputs" else error.field
            raise
        self.job = runtime.prepare(call, Reference(bounded=True))
        self.warnings: list[Advice] = []
        values = () if isinstance(call.target, Op) else call.target.variables + call.target.inputs
        self._gradients = {name for name in expect if name.startswith("grad_")} - set(values)
        self._tie_jobs: dict[str, Job] = {}
        # Planned now, though run only to explain a mismatch, so that their memory is known.
        if call.mode != "forward" or not isinstance(call.target, Op):
            with suppress(NoTiesError, RefusalError):
                for rule in TIE_RULES:
                    self._tie_jobs[rule] = runtime.prepare(call, Reference(True, rule))
        computing = max(job.peak_bytes for job in (self.job, *self._tie_jobs.values()))
        self.peak_bytes = computing + max(map(self._comparing_bytes, self._claims))

    def run(self, context: RunContext) -> Report:
        outputs = self._judge(self.job, context)
        explained = (WRONG_SHAPE, WRONG_DTYPE, NAN_LEAKED)
        unexplained = [n for n, o in outputs.items() if not o["ok"] and o["hint"] not in explained]
        if unexplained:
            for _, others in self._under_tie_rules(context):
                for name in unexplained:
                    if others[name]["ok"]:
                        outputs[name]["hint"] = ANOTHER_TIE_RULE
        return {"ok": all(output["ok"] for output in outputs.values()), "outputs": outputs}

    def tie_rules(self, context: RunContext) -> set[str]:
        """The rules under which every output would be right."""
        judged = self._under_tie_rules(context)
        return {rule for rule, outputs in judged if all(o["ok"] for o in outputs.values())}

    def _under_tie_rules(
        self, context: RunContext
    ) -> Iterator[tuple[str, dict[str, OutputReport]]]:
        for rule, job in self._tie_jobs.items():
            with suppress(RefusalError):  # Another rule may lead to a singular matrix.
                yield rule, self._judge(job, context)

    def _judge(self, job: Job, context: RunContext) -> dict[str, OutputReport]:
        answers = job.run(context)
        with np.errstate(all="ignore"):
            return {name: self._judge_one(job, name, answers, context) for name in self._claims}

    def _judge_one(
        self, job: Job, name: str, answers: Mapping[str, Tensor], context: RunContext
    ) -> OutputReport:
        claim, spec = self._claims[name], self.specs[name]
        if claim.tensor.shape != spec.shape:
            return _misfit(_unmeasured(), WRONG_SHAPE, list(claim.tensor.shape), list(spec.shape))
        got, want = to_host(claim.tensor), to_host(answers[name])
        if not claim.typed and spec.dtype in INEXACT and isinstance(got, np.ndarray):
            # Digits written for a float32 name that float32, not the float64 nearest to them.
            got = got.astype(spec.dtype)
        context.stop.check()
        bound, usual = (answers.get(label(name)) for label in (bound_name, usual_name))
        arrays = align(got, want, [_with_merging(_values(bound), want, spec), _values(usual)])
        accepted = got.dtype in self._accepted_dtypes(name)
        given_as = got.dtype if accepted else spec.dtype
        found = compare(arrays, spec.dtype, given_as, self._tolerance, context.stop)
        entry = _entry(found, arrays)
        if job is self.job and found.zeros_pass and not found.want_is_zero:
            self.warnings.append(self._weakness(name))
        if claim.typed and not accepted:
            return _misfit(entry, WRONG_DTYPE, NAMES[got.dtype], NAMES[spec.dtype])
        if found.mismatches:
            entry["severity"] = PRECISION if found.is_only_imprecise(spec.dtype) else WRONG
        return entry

    def _weakness(self, name: str) -> Advice:
        """Whatever lets the negated answer pass lets zeros pass, which are half as far off."""
        cause = (
            "it is within the rounding of its own terms: use other inputs, or give atol"
            if self._tolerance == Tolerance()
            else "the rtol or atol given is too wide for it"
        )
        return Advice(
            "weak_check", f"all zeros would also pass for {quoted(name)}, which is not 0; {cause}"
        )

    def _accepted_dtypes(self, name: str) -> tuple[DType, ...]:
        """Mixed-precision kernels give a half type's gradient in float32."""
        dtype = self.specs[name].dtype
        return dtype, working(dtype) if name in self._gradients else dtype

    def _comparing_bytes(self, name: str) -> int:
        # A dry run does not know how many entries a sparse matrix has.
        spec = replace(self.specs[name], max_nnz=self.job.outputs[name].max_nnz)
        claim = self._claims[name]
        got = spec_of(claim.tensor)
        copies = 0 if claim.typed and device_of(claim.tensor) == "cpu" else 2 * got.nbytes
        block = min(comparison.BLOCK, prod(got.shape)) * comparison.BYTES_PER_ELEMENT
        return copies + block + alignment_bytes(got, spec)


def _claim(name: str, value: Input) -> _Claim:
    field = f"expect.{name}"
    if isinstance(value.values if isinstance(value, Sparse) else value, ShapeOnly):
        raise InvalidRequestError(f"{field} is a shape only: send the kernel's values", field)
    if isinstance(value, int | float):
        try:
            return _Claim(np.array(value, number_dtype(name, value)), typed=False)
        except RefusalError as error:
            error.field = field
            raise
    if isinstance(value, BareList):
        return _Claim(value.array, typed=False)
    if isinstance(value, Sparse):
        validate_pattern(value, field)
    assert not isinstance(value, ShapeOnly)
    return _Claim(value, typed=True)


def _values(tensor: Tensor | None) -> Array | None:
    values: Any = tensor.values if isinstance(tensor, Sparse) else tensor
    return None if values is None else np.asarray(values)


def _with_merging(bound: Array | None, want: Array | Sparse, spec: TensorSpec) -> Array | None:
    """The kernel may have added up duplicate entries itself."""
    if not isinstance(want, Sparse) or spec.dtype not in INEXACT:
        return bound
    merging = np.nan_to_num(np.abs(np.asarray(want.values)), posinf=0.0)
    return np.asarray(merging * precision_of(spec.dtype).eps + (0 if bound is None else bound))


def _unmeasured() -> OutputReport:
    return {
        "ok": False,
        "mismatches": None,
        "max_abs_error": None,
        "max_ulp_error": None,
        "worst_index": None,
        "got": None,
        "want": None,
        "hint": None,
    }


def _misfit(entry: OutputReport, hint: str, got: object, want: object) -> OutputReport:
    """A wrong shape or dtype fails whatever the values are."""
    return {**entry, "ok": False, "got": got, "want": want, "hint": hint, "severity": WRONG}


def _entry(found: Comparison, arrays: Aligned) -> OutputReport:
    entry = _unmeasured()
    entry["ok"], entry["mismatches"] = not found.mismatches, found.mismatches
    entry["max_abs_error"], entry["max_ulp_error"] = found.max_abs_error, found.max_ulp_error
    if found.worst is not None:
        entry["worst_index"] = arrays.locate(found.worst)
        entry["got"] = _element(arrays.got, found.worst)
        entry["want"] = _element(arrays.want, found.worst)
        entry["hint"] = _hint(found)
    return entry


def _hint(found: Comparison) -> str | None:
    if not found.mismatches:
        return None
    if found.only_nans:
        return NAN_LEAKED
    if found.only_signs:
        return SIGN_FLIPPED
    return CONSTANT_FILL if found.want_varies and not found.got_varies else None


def _element(array: Array, flat: int) -> object:
    value = np.asarray(array.flat[flat]).astype(widest(array.dtype)).item()
    return [value.real, value.imag] if isinstance(value, complex) else value
