"""One scene as test vectors: in each mode, with incoming derivatives and the right answers."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, cycle
from typing import TypeAlias

import numpy as np

from gradwire_ops.backends.context import RunContext, StopFlag
from gradwire_ops.catalog.declaring.declaration import Op, Operand
from gradwire_ops.catalog.declaring.families import PADDLE_AXIS
from gradwire_ops.catalog.declaring.sampling import draw_values
from gradwire_ops.errors import InvalidRequestError
from gradwire_ops.oracle import conventions
from gradwire_ops.oracle.reference import Reference
from gradwire_ops.oracle.scenes import Scene
from gradwire_ops.oracle.sparse_scenes import other_seeds
from gradwire_ops.program.steps import Program
from gradwire_ops.run.call import Call
from gradwire_ops.run.runtime import Runtime
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import BOOL, COMPLEXES, INEXACT, DType
from gradwire_ops.tensor.sparse import Sparse
from gradwire_ops.tensor.values import spec_of, to_host

Tensors: TypeAlias = Mapping[str, Array | Sparse]

# An attribute such as `reps` could make any sample large.
_MOST_IN_A_SMALL_CASE = 4096
# Every case has a graph of its own, and NumPy is done with this many before one is compiled.
_MOST_UNCOMPILED = 2**18
_INCOMING = Operand("gradient", domain=(0.25, 2.0))
_MOST_COMBINED = 3
_HEADROOM = 16


@dataclass(frozen=True)
class Case:
    """`convention` names the rule that the answer rests on, if libraries may rightly differ.

    A `sized` case has ties only by chance, so a rule for those excuses no other kind of mismatch.
    """

    name: str
    target: Op | Program
    mode: str
    inputs: Tensors
    attrs: Mapping[str, object]
    outputs: Tensors
    convention: str | None
    sized: bool = False

    @property
    def call(self) -> Call:
        return _call(self.target, self.mode, self.inputs, self.attrs)


@dataclass(frozen=True)
class Means:
    """What making cases may use.

    `most_items` bounds the inputs of a case together, and its results. Before each step, `reserve`
    is told the elements of the case that it makes, and the bytes that it needs meanwhile.
    """

    runtime: Runtime
    most_items: int = 2**26
    stop: StopFlag = field(default_factory=StopFlag)
    reserve: Callable[[int, int], None] = lambda items, working_bytes: None

    def check_size(self, items: int, what: str, field: str) -> None:
        if items > self.most_items:
            raise InvalidRequestError(
                f"a case's {what} would have {items:,} elements; the limit is {self.most_items:,}",
                field,
            )


class SceneCases:
    def __init__(
        self, means: Means, target: Op | Program, scene: Scene, rng: np.random.Generator
    ) -> None:
        self._means, self._target, self._scene, self._rng = means, target, scene, rng
        self._op = target if isinstance(target, Op) else None
        self._places = cycle(range(3))

    def __iter__(self) -> Iterator[Case]:
        if self._scene.in_domain and self._op is not None and self._op.elementwise:
            defined = self._in_range()
            if not defined.any():
                return
            kept = {name: np.asarray(x)[defined] for name, x in self._scene.inputs.items()}
            self._scene = replace(self._scene, inputs=kept)
        scene = self._scene
        forward = self._case("forward", "", {})
        out = next(iter(forward.outputs.values()))
        if scene.in_domain and np.isnan(np.asarray(out)).any():
            return  # How far the NaN of inf - inf spreads through a lane is nobody's rule.
        if "forward" in scene.modes:
            yield forward
        values, results = (
            {name: x for name, x in tensors.items() if self._differentiable(x)}
            for tensors in (scene.inputs, forward.outputs)
        )
        if scene.modes == ("forward",) or not values or not results:
            return

        seed = {f"grad_{name}": self._incoming(result) for name, result in results.items()}
        directions = {name: self._incoming(x) for name, x in values.items()}
        if scene.symmetric in directions:
            matrix = np.asarray(directions[scene.symmetric])
            directions[scene.symmetric] = matrix + matrix.swapaxes(-1, -2)
        yield self._case("grad", "", seed)
        may_lack_seed = scene.subsets and not scene.poisoned and len(results) == 1
        if may_lack_seed:
            yield self._case("grad", f"no {next(iter(seed))}", {})
        for name in seed if scene.subsets and len(seed) > 1 else ():
            yield self._case("grad", f"only {name}", {name: seed[name]})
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
            if fixed and may_lack_seed:
                yield self._case(mode, f"no {next(iter(seed))}", every)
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
        return x.dtype in INEXACT or (self._op is not None and self._op.differentiates_integers)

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
        rule = self._rule(mode, outputs)
        return Case(name, self._target, mode, inputs, scene.attrs, outputs, rule, scene.sized)

    def _answer(self, mode: str, inputs: Tensors) -> dict[str, Array | Sparse]:
        means, call = self._means, _call(self._target, mode, inputs, self._scene.attrs)
        specs = means.runtime.prepare(replace(call, dry_run=True)).outputs
        items = sum(spec.items for spec in specs.values())
        limited = means if self._scene.sized else replace(means, most_items=_MOST_IN_A_SMALL_CASE)
        if mode == "forward":
            limited.check_size(items, "results", "program" if self._op is None else "attrs")
        job = means.runtime.prepare(call, Reference())
        means.reserve(items + sum(spec_of(x).items for x in inputs.values()), job.peak_bytes)
        answers = job.run(RunContext(stop=means.stop))
        return {name: _rounded(to_host(answers[name]), spec.dtype) for name, spec in specs.items()}

    def _rule(self, mode: str, outputs: Tensors) -> str | None:
        scene, op = self._scene, self._op
        if op is None:
            return None
        others = {x.name for x in op.inputs if x.role in ("condition", "indices")}
        dtype = next((x.dtype for n, x in scene.inputs.items() if n not in others), BOOL)
        rule = conventions.of_values(op, scene.inputs, scene.attrs, scene.derivative_convention)
        scene = replace(scene, convention=scene.convention or rule)
        if PADDLE_AXIS in op.attrs and scene.attrs.get("axis", -1) != -1:
            return conventions.BROADCASTING
        if mode == "forward":
            promoted = op.differentiable and outputs[op.results[0]].dtype not in (dtype, BOOL)
            return conventions.PROMOTION if promoted and dtype not in INEXACT else scene.convention
        if dtype not in INEXACT:
            return conventions.NO_GRADIENT
        if dtype in COMPLEXES and mode != "jvp":
            return conventions.COMPLEX
        return scene.convention or scene.derivative_convention


def _call(target: Op | Program, mode: str, inputs: Tensors, attrs: Mapping[str, object]) -> Call:
    large = any(spec_of(x).items > _MOST_UNCOMPILED for x in inputs.values())
    return Call(target, mode, inputs, attrs, device="cpu", engine="auto" if large else "reference")


def _proper_subsets(names: Sequence[str]) -> list[tuple[str, ...]]:
    """Of many names, just the subsets with at most one."""
    sizes = range(len(names) if len(names) <= _MOST_COMBINED else 2)
    return [subset for size in sizes for subset in combinations(names, size)]


def _rounded(tensor: Array | Sparse, dtype: DType) -> Array | Sparse:
    if isinstance(tensor, Sparse):
        return Sparse(tensor.pattern, np.asarray(tensor.values).astype(dtype))
    return tensor.astype(dtype)
