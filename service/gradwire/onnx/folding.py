"""Shape arithmetic: the elements that a node gives, from those of its inputs."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from gradwire.onnx import numbers
from gradwire.onnx.errors import UnconvertibleError
from gradwire.onnx.numbers import Formula, Number, call, choose, combine
from gradwire.onnx.site import Site
from gradwire.onnx.values import MOST_FOLLOWED, Known, is_few, objects
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType

Fold: TypeAlias = Callable[..., Any]

_FOLLOWED_DTYPES = (BOOL, INT32, INT64, FLOAT32, FLOAT64)
_SYMBOLS = numbers.SYMBOLS | {"And": "and", "Or": "or"}


def fold(site: Site, dtype: DType) -> list[Known]:
    """One for each of the first outputs, or none. `dtype` is that of the first."""
    if site.operator in ("Shape", "Size"):
        return _measure(site)
    if site.operator == "SequenceLength":
        return [Known(objects(Formula(f"len({site[0]})", is_natural=True)))]
    given = site.inputs[:1] if site.operator == "CastLike" else site.inputs
    sources = [x.known for x in given if x is not None and x.known is not None]
    rule = _FOLDS.get(site.operator)
    if rule is None or len(sources) < sum(x is not None for x in given):
        return []
    if dtype not in _FOLLOWED_DTYPES:
        return []
    try:
        with np.errstate(all="ignore"):
            found = rule(site, dtype, *(x and x.known and x.known.elements for x in given))
    except (ArithmeticError, ValueError, IndexError, TypeError, UnconvertibleError):
        return []  # The node is still converted, and says for itself what is wrong with it.
    parts = list(map(objects, found if isinstance(found, list) else [found]))
    if any(part.size > MOST_FOLLOWED for part in parts):
        return []
    return [Known.derived(part, sources) for part in parts]


def _measure(site: Site) -> list[Known]:
    x = site.value(0)
    if x.type.shape is None:
        return []
    shape = x.firm.elements.shape if x.firm else tuple(map(x.extent, range(x.rank)))
    if site.operator == "Size":
        return [Known(objects(_total("*", 1, shape)))]
    return [Known(objects(shape[site.attribute("start", 0) : site.attribute("end", None)]))]


def _each(compute: Callable[..., Number]) -> Fold:
    """An elementwise fold, whose results round or wrap as the dtype's do."""

    def apply(site: Site, dtype: DType, *arrays: Array) -> Any:
        def element(*operands: Number) -> Number:
            return _rounded(compute(dtype, *operands), dtype)

        _bounded(np.broadcast_shapes(*(array.shape for array in arrays)))
        return np.frompyfunc(element, len(arrays), 1)(*arrays)

    return apply


def _rounded(number: Number, dtype: DType) -> Number:
    if dtype == FLOAT32:
        return call("onnx_single", number)
    if dtype.kind == "i" and not isinstance(number, Formula):
        half = 1 << 8 * dtype.itemsize - 1
        return int((int(number) + half) % (2 * half) - half)
    return number


def _cast(site: Site, dtype: DType, x: Array) -> Any:
    source = site.value(0).dtype

    def element(dtype: DType, number: Number) -> Number:
        if dtype == BOOL:
            return number if source == BOOL else _negation(combine(number, "==", 0))
        if source == BOOL:
            return choose(number, 1, 0)
        return call("int", number) if dtype.kind == "i" and source.kind not in "iu" else number

    return x if source == dtype else _each(element)(site, dtype, x)


def _negation(condition: Number) -> Number:
    return choose(condition, False, True)


def _quotient(dtype: DType, a: Number, b: Number) -> Number:
    return combine(a, "/", b) if dtype.kind == "f" else numbers.truncated_quotient(a, b)


def _remainder(site: Site, dtype: DType, x: Array, y: Array) -> Any:
    if site.attribute("fmod", 0) or dtype.kind == "f":
        raise ValueError
    return _each(lambda _, a, b: combine(a, "%", b))(site, dtype, x, y)


def _power(dtype: DType, a: Number, b: Number) -> Number:
    return call("int" if dtype.kind == "i" else "float", combine(a, "**", b))


def _extreme(symbol: str, dtype: DType, *operands: Number) -> Number:
    if dtype.kind == "f" and any(x != x for x in operands):
        return float("nan")
    return reduce(lambda a, b: choose(combine(a, symbol, b), a, b), operands)


def _total(symbol: str, start: Number, operands: Any) -> Number:
    return reduce(lambda a, b: combine(a, symbol, b), operands, start)


def _reduction(symbol: str, start: int, site: Site, dtype: DType, x: Array, *axes: Array) -> Any:
    if x.ndim != 1 or dtype.kind != "i" or site.attribute("noop_with_empty_axes", 0):
        raise ValueError
    total = _rounded(_total(symbol, start, x), dtype)
    return objects([total] if site.attribute("keepdims", 1) else total)


def _literals(array: Array | None) -> Any:
    """Those of an input that decides where elements go, and so must be known here."""
    return None if array is None else np.array(list(map(numbers.declared, array.flat)), INT64)


def _bounded(shape: Any) -> tuple[int, ...]:
    if not is_few(shape):
        raise ValueError
    return tuple(shape)


def _slice(site: Site, dtype: DType, x: Array, *bounds: Array | None) -> Any:
    starts, ends, axes, steps = map(_literals, (*bounds, None, None)[:4])
    index = [slice(None)] * x.ndim
    for at, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(starts[at], ends[at], 1 if steps is None else steps[at])
    return x[tuple(index)]


def _split(site: Site, dtype: DType, x: Array, sizes: Array | None = None) -> list[Array]:
    axis, count = site.attribute("axis", 0), len(site.node.output)
    each = [-(-x.shape[axis] // count)] * count if sizes is None else _literals(sizes)
    return list(np.split(x, np.cumsum(each)[:-1], axis))


def _reshape(site: Site, dtype: DType, x: Array, shape: Array) -> Any:
    copies = not site.attribute("allowzero", 0)
    return x.reshape(
        [x.shape[at] if copies and not n else n for at, n in enumerate(_literals(shape))]
    )


def _squeeze(site: Site, dtype: DType, x: Array, axes: Array | None = None) -> Any:
    return np.squeeze(x, None if axes is None else tuple(_literals(axes)))


def _expand(site: Site, dtype: DType, x: Array, shape: Array) -> Any:
    return np.broadcast_to(x, _bounded(np.broadcast_shapes(x.shape, tuple(_literals(shape)))))


def _range(site: Site, dtype: DType, *bounds: Array) -> Any:
    if dtype.kind != "i" or any(isinstance(bound.item(), Formula) for bound in bounds):
        raise ValueError
    counted = range(*(bound.item() for bound in bounds))
    _bounded([len(counted)])
    return objects(list(counted))


def _filled(site: Site, dtype: DType, shape: Array) -> Any:
    if any(isinstance(extent, Formula) for extent in shape.flat):
        raise ValueError
    fill = site.attribute("value", np.zeros(1)).item()
    return np.full(_bounded(_literals(shape)), fill, object)


def _binary(symbol: str, dtype: DType, a: Number, b: Number) -> Number:
    return combine(a, symbol, b)


_FOLDS: dict[str, Fold] = {
    **{name: _each(partial(_binary, symbol)) for name, symbol in _SYMBOLS.items()},
    "Div": _each(_quotient),
    "Mod": _remainder,
    "Pow": _each(_power),
    "Sqrt": _each(lambda _, a: combine(a, "**", 0.5)),
    "Neg": _each(lambda _, a: combine(a, "*", -1)),
    "Abs": _each(lambda _, a: numbers.magnitude(a)),
    "Floor": _each(lambda _, a: numbers.floor(a)),
    "Ceil": _each(lambda _, a: combine(0, "-", numbers.floor(combine(0, "-", a)))),
    "Not": _each(lambda _, a: _negation(a)),
    "Max": _each(partial(_extreme, ">")),
    "Relu": _each(lambda dtype, a: _extreme(">", dtype, a, 0)),
    "Min": _each(partial(_extreme, "<")),
    "Where": _each(lambda _, *operands: choose(*operands)),
    "Cast": _cast,
    "CastLike": _cast,
    "ReduceProd": partial(_reduction, "*", 1),
    "ReduceSum": partial(_reduction, "+", 0),
    "Identity": lambda site, _, x: x,
    "Concat": lambda site, _, *parts: np.concatenate(parts, site.attribute("axis", 0)),
    "Gather": lambda site, _, x, at: np.take(
        x, _literals(at).reshape(at.shape), site.attribute("axis", 0)
    ),
    "Slice": _slice,
    "Split": _split,
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "Unsqueeze": lambda site, _, x, axes: np.expand_dims(x, tuple(_literals(axes))),
    "Transpose": lambda site, _, x: x.transpose(site.attribute("perm", None)),
    "Expand": _expand,
    "Range": _range,
    "ConstantOfShape": _filled,
}
