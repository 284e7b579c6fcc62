"""Loads and stores in LLVM IR. Nothing is assumed to be aligned: tensors lie in request bodies."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.values import ARGS, Value, constant, counting, type_of
from gradwire_ops.plan.arena import ALIGNMENT
from gradwire_ops.plan.kernel import Stride
from gradwire_ops.tensor.dtypes import BOOL, FLOAT32, FLOAT64, DType

_ANY_ALIGNMENT = constant(1, "i32")
_SIZES = {"i8": 1, "i16": 2, "i32": 4, "float": 4, "i64": 8, "double": 8}


class Apart(NamedTuple):
    """A scalar pointer for each lane. Lanes past the end repeat the last, and so need no mask."""

    places: Sequence[Value]


def register_type(dtype: DType) -> str:
    """A half type travels as its bits."""
    if dtype == BOOL:
        return "i1"
    return {FLOAT32: "float", FLOAT64: "double"}.get(dtype, f"i{8 * dtype.itemsize}")


def memory_type(dtype: DType) -> str:
    return "i8" if dtype == BOOL else register_type(dtype)


def to_memory(e: Emitter, value: Value) -> Value:
    return e.convert("zext", value, "i8") if value.element == "i1" else value


def lane_numbers(e: Emitter, element: str = "i64") -> Value:
    return counting(element, range(e.lanes))


def first_lanes(e: Emitter, count: Value) -> Value:
    """The mask of the first `count` lanes, for any `count` from 0 up."""
    if e.lanes < e.target.lanes:
        return e.binary("icmp slt", lane_numbers(e), e.splat(count))
    bounded = e.convert("trunc", e.intrinsic("smin", count, constant(e.lanes, "i64")), "i32")
    return e.binary("icmp slt", lane_numbers(e, "i32"), e.splat(bounded))


def lane_indices(e: Emitter, first: Value, left: Value | None) -> list[Value]:
    """From `first` on, for `Apart`. With `left`, only so many exist."""
    indices = [e.binary("add", first, lane) for lane in range(1, e.lanes)]
    if left is None:
        return [first, *indices]
    last = e.binary("add", first, e.binary("sub", left, 1))
    return [first, *(e.intrinsic("smin", index, last) for index in indices)]


def whole_or_masked(
    e: Emitter, left: Value | None, access: Callable[[Value | None], Sequence[Value] | None]
) -> Sequence[Value]:
    """`access` is given a mask only if fewer than a vector's elements are `left`.

    Some processors do not prefetch for masked loads, which makes those three times as slow.
    """
    if left is None:
        return access(None) or []
    is_whole = e.binary("icmp sge", left, e.lanes)
    return e.either(is_whole, lambda: access(None), lambda: access(first_lanes(e, left)))


def load(e: Emitter, pointer: Value | Apart, element: str, lanes: int, mask: Value | None) -> Value:
    """From consecutive places, or from a vector of pointers. Lanes outside `mask` are then 0."""
    if isinstance(pointer, Apart):
        vector = Value(element, lanes, "poison")
        for lane, place in enumerate(pointer.places):
            vector = e.insert(vector, load(e, place, element, 0, None), lane)
        return vector
    if mask is None and not pointer.lanes:
        return e.impure(element, lanes, f"load {type_of(element, lanes)}, {pointer}, align 1")
    if not lanes:
        # Where the mask is false the place may not exist: read the arguments in its stead.
        assert mask is not None
        safe = e.select(mask, pointer, ARGS)
        return e.select(mask, load(e, safe, element, 0, None), constant(0, element))
    zeros = constant(0, element, lanes)
    if mask is not None and _goes_lane_by_lane(e, pointer, element):
        return e.select(
            e.splat(mask), load(e, _or_spare(e, pointer, mask), element, lanes, None), zeros
        )
    name = f"llvm.masked.{'gather' if pointer.lanes else 'load'}.{zeros.suffix}.{pointer.suffix}"
    return e.call(name, zeros, pointer, _ANY_ALIGNMENT, _lane_mask(e, mask), zeros, pure=False)


def store(e: Emitter, pointer: Value | Apart, value: Value, mask: Value | None = None) -> None:
    if isinstance(pointer, Apart):  # The lanes that repeat a place go first, and are overwritten.
        for lane in reversed(range(value.lanes)):
            store(e, pointer.places[lane], e.extract(value, lane))
        return
    if mask is None and not pointer.lanes:
        e.effect(f"store {value}, {pointer}, align 1")
        return
    if mask is not None and _goes_lane_by_lane(e, pointer, value.element):
        pointer, mask = _or_spare(e, pointer, mask), None
    name = f"llvm.masked.{'scatter' if pointer.lanes else 'store'}.{value.suffix}.{pointer.suffix}"
    e.call(name, None, value, pointer, _ANY_ALIGNMENT, _lane_mask(e, mask))


def store_past_cache(e: Emitter, pointer: Value, value: Value) -> None:
    """Without first reading the memory that it overwrites, which must be aligned."""
    alignment = min(_SIZES[value.element] * value.lanes, ALIGNMENT)
    e.effect(f"store {value}, {pointer}, align {alignment}, !nontemporal !{{i32 1}}")


def prefetch(e: Emitter, pointer: Value) -> None:
    """The place need not exist."""
    for_reading, every_cache, as_data = (constant(n, "i32") for n in (0, 3, 1))
    e.call("llvm.prefetch.p0", None, pointer, for_reading, every_cache, as_data)


def offsets_along(e: Emitter, inner: Stride, stride: Value, column: Value) -> Value:
    """How far each lane of the vector at `column` is from the start of its row."""
    columns = e.binary("add", e.splat(column), lane_numbers(e))
    return columns if inner is Stride.ONE else e.binary("mul", columns, e.splat(stride))


def _goes_lane_by_lane(e: Emitter, pointer: Value, element: str) -> bool:
    """Then a mask would be a branch for each lane. No processor gathers fewer than four bytes."""
    return bool(pointer.lanes) and (_SIZES[element] < 4 or not e.target.has_lane_masks)


def _or_spare(e: Emitter, pointers: Value, mask: Value) -> Value:
    return e.select(e.splat(mask), pointers, e.splat(e.spare()))


def _lane_mask(e: Emitter, mask: Value | None) -> Value:
    return e.splat(constant(1, "i1") if mask is None else mask)
