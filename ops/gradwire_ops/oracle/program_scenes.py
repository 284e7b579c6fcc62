"""The inputs on which a program is tested, drawn from their shapes."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gradwire_ops.catalog.declaring.declaration import MODES, Operand
from gradwire_ops.catalog.declaring.families import POSITIVE, X
from gradwire_ops.catalog.declaring.sampling import draw_values
from gradwire_ops.graph.node import Node, ancestors
from gradwire_ops.graph.primitive import Form
from gradwire_ops.oracle.scenes import Scene
from gradwire_ops.oracle.sized_scenes import LARGE_MEANS, with_large_mean
from gradwire_ops.primitives.indexing import CHECK_INDICES
from gradwire_ops.primitives.leaves import INPUT
from gradwire_ops.program.steps import Program
from gradwire_ops.run.call import Call
from gradwire_ops.run.checks import values_of
from gradwire_ops.run.counting import counting
from gradwire_ops.run.signature import signature_of
from gradwire_ops.run.trace import trace
from gradwire_ops.tensor.dense import Array, BareList, ShapeOnly
from gradwire_ops.tensor.dtypes import BOOL, FLOAT64, FLOATS, INT64, INTEGERS, DType
from gradwire_ops.tensor.sparse import Sparse
from gradwire_ops.tensor.values import Input, to_host

# Tried in turn, until the program's results are free of NaN.
DOMAINS = (X.domain, POSITIVE, (0.1, 0.9))


def program_scenes(
    program: Program,
    given: Mapping[str, Input],
    attrs: Mapping[str, object],
    domain: tuple[float, float],
    rng: np.random.Generator,
) -> Iterator[Scene]:
    """Inputs that have values keep them. The largest of the floating rest gets a large mean too."""
    traced = counting(
        lambda call: trace(signature_of(call)), Call(program, "forward", given, attrs)
    )
    extents = _indexed_extents(traced.roots)
    typed = (x.dtype for x in given.values() if not isinstance(x, BareList | int | float))
    floating = next((dtype for dtype in typed if dtype in FLOATS), FLOAT64)

    def values(name: str) -> Array:
        sent = values_of(name, given[name])
        if isinstance(given[name], BareList | int | float):
            return np.asarray(sent).astype(INT64 if name in traced.indices else floating)
        if not isinstance(sent, ShapeOnly):
            return np.asarray(to_host(sent))
        return _drawn(sent, extents.get(name), domain, rng)

    inputs = {
        name: Sparse(x.pattern, values(name))
        if isinstance(x := given[name], Sparse)
        else values(name)
        for name in dict.fromkeys((*program.inputs, *given))
        if name in given
    }
    scene = Scene("", inputs, attrs, MODES, sized=True)
    yield scene
    drawn = {name: x for name in inputs if isinstance(x := given[name], ShapeOnly)}
    sizes = {name: math.prod(x.shape) for name, x in drawn.items() if x.dtype in LARGE_MEANS}
    if sizes:
        yield with_large_mean(scene, max(sizes, key=sizes.__getitem__))


def _drawn(
    like: ShapeOnly, extent: int | None, domain: tuple[float, float], rng: np.random.Generator
) -> Array:
    dtype: DType = like.dtype
    if dtype == BOOL:
        return np.asarray(rng.random(like.shape) < 0.5)
    if extent is not None:
        return np.asarray(rng.integers(min(extent, np.iinfo(dtype).max), size=like.shape), dtype)
    whole = (math.floor(domain[0]), max(domain[1], 1))
    operand = Operand("x", domain=whole if dtype.kind in "iu" else domain, kinks=(0.0,))
    return draw_values(operand, like.shape, dtype, rng)


def _indexed_extents(roots: Sequence[Node]) -> dict[str, int]:
    """For each integer input that is used as an index, the shortest axis that it indexes."""
    extents: dict[str, int] = {}

    def visit(steps: Sequence[Node], sources: dict[Node, frozenset[str]]) -> None:
        for node in steps:
            given = [sources[source] for source in node.inputs]
            sources[node] = frozenset([node.attrs.name] if node.op is INPUT else ()).union(*given)
            if node.op is CHECK_INDICES:
                for name in sources[node]:
                    extents[name] = min(extents.get(name, node.attrs.extent), node.attrs.extent)
            elif node.op.form is Form.LOOP:
                body = node.attrs.body
                visit(body.steps, dict(zip(body.parameters, [frozenset(), *given], strict=True)))
            if node.dtype not in INTEGERS:
                sources[node] = frozenset()

    visit(ancestors(roots), {})
    return extents
