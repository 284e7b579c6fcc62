"""Test vectors: each of an op's scenes in each mode, with the right answers."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, cycle
from typing import TypeAlias

import numpy as np

from gradwire_ops.backends.context import RunContext, StopFlag
from gradwire_ops.catalog.declaration import Op, Operand
from gradwire_ops.catalog.families import PADDLE_AXIS
from gradwire_ops.catalog.sampling import draw_inputs, draw_values
from gradwire_ops.errors import InvalidRequestError, RefusalError, UnsupportedDtypeError
from gradwire_ops.run.call import Call
from gradwire_ops.run.runtime import Runtime
from gradwire_ops.run.signature import signature_of
from gradwire_ops.run.trace import trace
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import BOOL, COMPLEXES, INEXACT, NAMES, DType
from gradwire_ops.tensor.sparse import Sparse
from gradwire_ops.tensor.values import to_host
from gradwire_ops.vectors import conventions
from gradwire_ops.vectors.reference import Reference
from gradwire_ops.vectors.scenes import Scene, dense_scenes
from gradwire_ops.vectors.sparse_scenes import other_seeds, sparse_scenes

Tensors: TypeAlias = Mapping[str, Array | Sparse]

# An attribute such as `reps` could make any sample large.
MAX_ITEMS = 4096
_INCOMING = Operand("gradient", domain=(0.25, 2.0))
_MOST_COMBINED = 3
_HEADROOM = 16


@dataclass(frozen=True)
class Case:
    """`convention` names the rule that the answer rests on, if libraries may rightly differ."""

    name: str
    op: Op
    mode: str
    inputs: Tensors
    attrs: Mapping[str, object]
    outputs: Tensors
    convention: str | None

    @property
    def call(self) -> Call:
        return _call(self.op, self.mode, self.inputs, self.attrs)


def takes(op: Op, dtype: DType) -> bool:
    """Whether the op is defined when all its values have this dtype, as bool - bool is not."""
    sample = op.samples[0]
    inputs = draw_inputs(op, sample, dtype, np.random.default_rng(0))
    try:
        trace(signature_of(Call(op, "forward", inputs, sample.attrs)))
    except UnsupportedDtypeError:
        return False
    return True


def make_cases(
    runtime: Runtime,
    op: Op,
    dtype: DType,
    seed: int,
    attrs: Mapping[str, object],
    stop: StopFlag | None = None,
) -> list[Case]:
    """`attrs` replace those of the samples. A sample that they do not suit is left out."""
    if dtype not in op.dtypes:
        raise UnsupportedDtypeError(
            f"{op.name} is not defined for {dtype}; it takes "
            + ", ".join(NAMES[known] for known in op.dtypes),
            "dtype",
        )
    for name, value in attrs.items():
        op.attr(name).check(value)
    rng = np.random.default_rng([seed, zlib.crc32(op.name.encode())])
    cases: dict[str, Case] = {}
    refusals = []
    with np.errstate(all="ignore"):
        for scene in [*dense_scenes(op, dtype, rng), *sparse_scenes(op, dtype, rng)]:
            if stop is not None:
                stop.check()
            maker = _Maker(runtime, op, replace(scene, attrs={**scene.attrs, **attrs}), rng)
            try:
                for case in maker.cases():
                    cases.setdefault(case.name, case)
            except RefusalError as refusal:
                refusals.append(refusal)
    if not cases:
        raise refusals[0]
    return list(cases.values())


class _Maker:
    """The cases of one scene."""

    def __init__(self, runtime: Runtime, op: Op, scene: Scene, rng: np.random.Generator) -> None:
        self._runtime, self._op, self._scene, self._rng = runtime, op, scene, rng
        self._places = cycle(range(3))

    def cases(self) -> Iterator[Case]:
        if self._scene.in_domain and self._op.elementwise:
            defined = self._in_range()
            if not defined.any():
                return
            kept = {name: np.asarray(x)[defined] for name, x in self._scene.inputs.items()}
            self._scene = replace(self._scene, inputs=kept)
        scene = self._scene
        forward = self._case("forward", "", {})
        out = forward.outputs["out"]
        if scene.in_domain and np.isnan(np.asarray(out)).any():
            return  # How far the NaN of inf - inf spreads through a lane is nobody's rule.
        if "forward" in scene.modes:
            yield forward
        values = {n: x for n, x in scene.inputs.items() if self._differentiable(x)}
        if scene.modes == ("forward",) or not values or not self._differentiable(out):
            return

        seed = {"grad_out": self._incoming(out)}
        directions = {name: self._incoming(x) for name, x in values.items()}
        if scene.symmetric in directions:
            matrix = np.asarray(directions[scene.symmetric])
            directions[scene.symmetric] = matrix + matrix.swapaxes(-1, -2)
        yield self._case("grad", "", seed)
        if scene.subsets and not scene.poisoned:
            yield self._case("grad", "no grad_out", {})
        if scene.subsets and isinstance(out, Sparse):
            for label, other in other_seeds(out, self._rng):
                yield self._case("grad", f"{label} grad_out", {"grad_out": other})
        for mode, spelling, fixed in [
            ("double-grad", "grad_{}_grad", seed),
            ("jvp", "tangent_{}", {}),
        ]:
            if mode not in scene.modes:
                continue
            every = {spelling.format(name): x for name, x in directions.items()}
            yield self._case(mode, "", fixed | every)
            if not scene.subsets:
                continue
            if fixed and not scene.poisoned:
                yield self._case(mode, "no grad_out", every)
            for names in _proper_subsets(list(every)):
                label = f"only {' and '.join(names)}" if names else f"no {spelling.format('X')}"
                yield self._case(mode, label, fixed | {name: every[name] for name in names})

    def _in_range(self) -> Array:
        """Where an elementwise op is defined, and it and its derivatives are far from overflow."""
        inputs = self._scene.inputs
        answers = [
            *self._answer("forward", inputs).values(),
            *self._answer("grad", inputs).values(),
        ]
        for name, x in inputs.items():
            along = {f"grad_{name}_grad": np.ones_like(x)}
            answers += self._answer("double-grad", {**inputs, **along}).values()
        return np.asarray(np.all([np.isfinite(np.asarray(x) * _HEADROOM) for x in answers], axis=0))

    def _differentiable(self, x: Array | Sparse) -> bool:
        return x.dtype in INEXACT or self._op.differentiates_integers

    def _incoming(self, like: Array | Sparse) -> Array | Sparse:
        if isinstance(like, Sparse):
            return Sparse(like.pattern, np.asarray(self._incoming(np.asarray(like.values))))
        values = draw_values(_INCOMING, like.shape, like.dtype, self._rng)
        if like.dtype in INEXACT:
            values = np.where(self._rng.random(like.shape) < 0.5, values, -values)
        if self._scene.poisoned:
            # In other places each time, so that no tensor's NaN can hide another's leak.
            values.flat[next(self._places) :: 3] = np.nan
            values.flat[next(self._places) :: 3] = np.inf
        return values

    def _case(self, mode: str, detail: str, derivatives: Tensors) -> Case:
        scene = self._scene
        inputs = {**scene.inputs, **derivatives}
        outputs = self._answer(mode, inputs)
        shapes = " ".join(f"{name}{list(x.shape)}" for name, x in scene.inputs.items())
        attrs = " ".join(f"{name}={json.dumps(value)}" for name, value in scene.attrs.items())
        name = f"{mode}: " + "; ".join(filter(None, (scene.label, shapes, attrs, detail)))
        return Case(name, self._op, mode, inputs, scene.attrs, outputs, self._rule(mode, outputs))

    def _answer(self, mode: str, inputs: Tensors) -> dict[str, Array | Sparse]:
        call = _call(self._op, mode, inputs, self._scene.attrs)
        specs = self._runtime.prepare(replace(call, dry_run=True)).outputs
        if (items := max(spec.items for spec in specs.values())) > MAX_ITEMS:
            raise InvalidRequestError(
                f"with these attributes a case has {items:,} elements; the limit is {MAX_ITEMS:,}",
                "attrs",
            )
        answers = self._runtime.prepare(call, Reference()).run(RunContext())
        return {name: _rounded(to_host(answers[name]), spec.dtype) for name, spec in specs.items()}

    def _rule(self, mode: str, outputs: Tensors) -> str | None:
        scene, op = self._scene, self._op
        dtype = next(x.dtype for n, x in scene.inputs.items() if n not in ("condition", "indices"))
        if PADDLE_AXIS in op.attrs and scene.attrs.get("axis", -1) != -1:
            return conventions.BROADCASTING
        if mode == "forward":
            promoted = op.differentiable and outputs["out"].dtype not in (dtype, BOOL)
            return conventions.PROMOTION if promoted and dtype not in INEXACT else scene.convention
        if dtype not in INEXACT:
            return conventions.NO_GRADIENT
        if dtype in COMPLEXES and mode != "jvp":
            return conventions.COMPLEX
        return scene.convention or scene.derivative_convention


def _call(op: Op, mode: str, inputs: Tensors, attrs: Mapping[str, object]) -> Call:
    return Call(op, mode, inputs, attrs, device="cpu", engine="reference")


def _proper_subsets(names: Sequence[str]) -> list[tuple[str, ...]]:
    """Of many names, just the subsets with at most one."""
    sizes = range(len(names) if len(names) <= _MOST_COMBINED else 2)
    return [subset for size in sizes for subset in combinations(names, size)]


def _rounded(tensor: Array | Sparse, dtype: DType) -> Array | Sparse:
    if isinstance(tensor, Sparse):
        return Sparse(tensor.pattern, np.asarray(tensor.values).astype(dtype))
    return tensor.astype(dtype)
