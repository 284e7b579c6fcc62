"""The dense inputs on which an op is tested: its own samples, then the corners."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from gradwire_ops.catalog.declaring.declaration import Op, Sample
from gradwire_ops.catalog.declaring.sampling import draw_inputs, operand_named
from gradwire_ops.oracle import conventions
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import FLOATS, INEXACT, DType
from gradwire_ops.tensor.sparse import Sparse

NON_FINITE = (math.nan, math.inf, -math.inf)
_TAILS = {
    "near 0": (1e-4, 1e-10),
    "tails": (6.25, 12.0, 20.0),
    "far tails": (45.0, 80.0, 200.0),
    "huge": (1e4, 2e11, 3e25),
    "tiny": (3e-25,),
}
_SPREAD = 16


@dataclass(frozen=True)
class Scene:
    """Inputs and attributes, from which `cases` makes a case for each mode.

    `convention` is the rule that all of those rest on, and `derivative_convention` the one that
    only the derivatives do. `subsets` asks for every choice of absent gradients too, `poisoned`
    for incoming gradients and tangents that are not finite, and `in_domain` that elements at which
    the op is undefined or overflows be left out. The input named by `symmetric` is moved only in
    symmetric directions. A `sized` scene is as large as real work, and has no planted corner.
    """

    label: str
    inputs: Mapping[str, Array | Sparse]
    attrs: Mapping[str, object]
    modes: tuple[str, ...]
    convention: str | None = None
    derivative_convention: str | None = None
    subsets: bool = False
    poisoned: bool = False
    in_domain: bool = False
    sized: bool = False
    symmetric: str | None = None


def usual_samples(op: Op) -> list[Sample]:
    extras = {attr.name for attr in op.attrs if attr.is_extra}
    return [sample for sample in op.samples if extras.isdisjoint(sample.attrs)]


def dense_scenes(op: Op, dtype: DType, rng: np.random.Generator) -> Iterator[Scene]:
    if op.needs_sparse:
        return
    for sample in usual_samples(op):
        inputs = draw_inputs(op, sample, dtype, rng)
        # Rounded to a coarse dtype, two draws can be equal by chance.
        rule = conventions.at_ties(op) if dtype in FLOATS and _has_ties(op, inputs) else None
        if inputs[op.first_input].size <= 1:
            rule = rule or conventions.on_short_lanes(op)
        scene = Scene("", inputs, sample.attrs, op.modes, derivative_convention=rule, subsets=True)
        yield replace(scene, symmetric=sample.definite)
    if op.elementwise:
        yield from _elementwise_corners(op, dtype, rng)
    else:
        yield from _lane_corners(op, dtype, rng)
    if op.name == "det":
        yield from _singular_corners(op, dtype, rng)


def _elementwise_corners(op: Op, dtype: DType, rng: np.random.Generator) -> Iterator[Scene]:
    names = [operand.name for operand in op.inputs if operand.role == "value"]
    attrs = op.samples[0].attrs

    def scene(label: str, rows: list[tuple[float | None, ...]]) -> Scene:
        """Each row is one element of every input; `None` stands for an ordinary value."""
        conditions = [operand.name for operand in op.inputs if operand.role == "condition"]
        rows = rows * (1 + len(conditions))
        shapes = {operand.name: (len(rows),) for operand in op.inputs}
        inputs = draw_inputs(op, Sample(shapes), dtype, rng)
        for name, column in zip(names, zip(*rows, strict=True), strict=True):
            chosen = np.array([value is not None for value in column])
            inputs[name][chosen] = np.array([v for v in column if v is not None]).astype(dtype)
        for name in conditions:
            inputs[name] = np.arange(len(rows)) < len(rows) // 2
        return Scene(label, inputs, attrs, op.modes)

    def in_each_input(values: tuple[float, ...]) -> list[tuple[float | None, ...]]:
        return [
            tuple(v if name == own else None for name in names) for own in names for v in values
        ]

    ordinary = (None,) * len(names)
    if len(names) > 1:
        pairs = [(1.0, 1.0, 3.0), (2.0, 2.0, 3.0)] + [(2.0, 1.0, 2.0)] * (len(names) > 2)
        ties = scene("ties", [ordinary, *(pair[: len(names)] for pair in pairs)])
        yield replace(ties, derivative_convention=conventions.at_ties(op))
    kinks = tuple(kink for operand in op.inputs for kink in operand.kinks if kink)
    if kinks and dtype in FLOATS:
        yield replace(scene("kinks", in_each_input(kinks)), derivative_convention=conventions.KINKS)
    if dtype not in INEXACT or dtype in FLOATS:
        zeros = scene("zeros", list(product((0.0, 2.0), repeat=len(names))))
        # Elsewhere 0 is a pole or outside the domain, and no derivative is the right one.
        defined = op.name == "pow" or all(x.domain[0] < 0 < x.domain[1] for x in op.inputs)
        modes = op.modes if defined else op.modes[:1]
        yield replace(zeros, modes=modes, derivative_convention=conventions.at_zero(op))
    if dtype not in FLOATS:
        return

    alike: list[tuple[float | None, ...]] = [(v,) * len(names) for v in NON_FINITE if names[1:]]
    endless = scene("non-finite values", in_each_input(NON_FINITE) + alike)
    if conventions.selects(op):
        yield replace(endless, derivative_convention=conventions.at_ties(op) or _nan_rule(op))
        sides = [(-1.0, 1.0, 2.0), (1.5, 1.0, 2.0), (3.0, 1.0, 2.0)]
        rows: list[tuple[float | None, ...]] = [side[: len(names)] for side in sides for _ in "abc"]
        poisoned = scene("non-finite gradients", rows)
        yield replace(poisoned, modes=op.modes[1:], poisoned=True, subsets=True)
    else:
        yield replace(endless, modes=op.modes[:1])
    if conventions.selects(op) or not op.differentiable:
        return
    for label, sizes in _TAILS.items():
        held = [size for size in sizes if 0 < np.array(size).astype(dtype) < math.inf]
        signed = tuple(sign * size for size in held for sign in (1, -1))
        together = [(size, size * 0.75)[: len(names)] for size in held if names[1:]]
        if held:
            tail = scene(label, [*in_each_input(signed), *together])
            at_kink = any(operand.kinks[1:] for operand in op.inputs) or op.name == "remainder"
            rule = conventions.KINKS if at_kink else None
            yield replace(tail, in_domain=True, derivative_convention=rule)


def _lane_corners(op: Op, dtype: DType, rng: np.random.Generator) -> Iterator[Scene]:
    """The op's two largest samples, with special values written into the first input."""
    first = op.first_input
    free = (s for s in usual_samples(op) if first not in (s.definite, s.regular, s.rising))
    usable = [s for s in free if math.prod(s.shapes[first]) > 2 and first != "indices"]
    for sample in sorted(usable, key=lambda sample: -math.prod(sample.shapes[first]))[:2]:
        drawn = draw_inputs(op, sample, dtype, rng)
        x = drawn[first]
        plain = Scene("", drawn, sample.attrs, op.modes)

        tied = rng.integers(1, 3, x.shape).astype(dtype)
        tied.flat[:2] = tied.flat[-1]
        for label, values in [("ties", tied), ("all equal", np.ones_like(x))]:
            rule = conventions.at_ties(op)
            yield replace(_with(plain, label, first, values), derivative_convention=rule)
        some_zeros = x.copy()
        some_zeros.flat[[0, 1, -1]] = 0
        for label, values in [("zeros", some_zeros), ("all zeros", np.zeros_like(x))]:
            rule = conventions.at_zero(op)
            yield replace(_with(plain, label, first, values), derivative_convention=rule)
        if dtype not in FLOATS:
            continue

        rule = conventions.at_ties(op) if _has_ties(op, drawn) else None
        spread = _with(plain, "tails", first, (x * _SPREAD).astype(dtype))
        yield replace(spread, derivative_convention=rule)
        for value in NON_FINITE:
            endless = x.copy()
            endless.flat[1] = value
            scene = _with(plain, f"one {value}", first, endless)
            yield replace(scene, modes=op.modes[:1], in_domain=not math.isnan(value))
        if op.name == "logsumexp":
            nothing = _with(plain, "only -inf", first, np.full_like(x, -math.inf))
            yield replace(nothing, derivative_convention=conventions.KINKS)


def _singular_corners(op: Op, dtype: DType, rng: np.random.Generator) -> Iterator[Scene]:
    for order in (2, 5):
        x = rng.integers(1, 5, (order, order)).astype(dtype)
        for lacking in (1, 2):
            x[lacking - 1] = 0
            yield Scene(f"rank {order - lacking}", {"x": x.copy()}, {}, op.modes)


def _with(scene: Scene, label: str, name: str, values: Array) -> Scene:
    return replace(scene, label=label, inputs={**scene.inputs, name: values})


def _nan_rule(op: Op) -> str | None:
    """`where` never looks at its values; whether NaN is above a kink is a matter of choice."""
    return conventions.KINKS if op.inputs[0].kinks else None


def _has_ties(op: Op, inputs: Mapping[str, Array]) -> bool:
    values = [x.ravel() for name, x in inputs.items() if operand_named(op, name).role == "value"]
    sizes = np.abs(np.concatenate([[], *values]).astype(float))
    return len(np.unique(sizes)) < len(sizes)
