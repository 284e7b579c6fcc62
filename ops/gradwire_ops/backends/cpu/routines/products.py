"""`prod`, `cumprod` and their derivatives of floats, one lane at a time.

The recurrences are those of `catalog/numerics/product_terms`: a coefficient for each subset of the
directions, which goes from factor to factor.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from math import prod
from typing import NamedTuple

from gradwire_ops.backends.cpu.codegen.arguments import leave_if_stopped
from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.instructions import compute
from gradwire_ops.backends.cpu.codegen.memory import load, memory_type, store
from gradwire_ops.backends.cpu.codegen.unbounded import (
    ABSENT,
    ONE,
    Unbounded,
    plain,
    plus,
    rounded,
    times,
)
from gradwire_ops.backends.cpu.codegen.values import THREAD, Value, integer
from gradwire_ops.backends.cpu.routines.items import FIRST_FIELD, each_item, over_items
from gradwire_ops.backends.cpu.runtime.calls import Address, NativeCall, Scratch
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.catalog.numerics.products import COFACTORS
from gradwire_ops.plan.arena import aligned
from gradwire_ops.plan.kernel import LibraryCall
from gradwire_ops.tensor.dtypes import FLOAT32, FLOAT64, DType

# The code triples with each.
_MOST_DIRECTIONS = 2
# In additions of a vector's lanes: one coefficient of one factor.
_STEP_COST = 96
# The arrays are the result, the factors, a seed if there is one, and the directions.
_LENGTH, _WIDTH, _KEPT, _KEPT_BYTES, _ARRAYS = range(FIRST_FIELD, FIRST_FIELD + 5)
_RESULT, _FACTORS, _SEED = range(3)
_WORDS = len(Unbounded._fields)


class Products(NamedTuple):
    """Along the middle axis of [outer, length, width]. With a seed, it gives the cofactors."""

    dtype: DType
    is_running: bool
    has_seed: bool
    directions: int

    def write(self, e: Emitter) -> None:
        with each_item(e) as number:
            lane = _Lane(e, self, number)
            (lane.write_cofactors if self.has_seed else lane.write_products)()


class _Lane:
    def __init__(self, e: Emitter, source: Products, number: Value) -> None:
        self._e, self._source, self._length = e, source, e.argument(_LENGTH)
        self._outer, self._column = (
            e.binary(op, number, e.argument(_WIDTH)) for op in ("udiv", "urem")
        )
        self._nothing = [ABSENT] * (2**source.directions - 1)

    def write_products(self) -> None:
        state = [ONE, *self._nothing]
        with self._along(state) as index:
            state[:] = self._with_factor(state, index)
            if self._source.is_running:
                self._write(index, state[-1])
        if not self._source.is_running:
            self._write(None, state[-1])

    def write_cofactors(self) -> None:
        """The way out keeps what comes before each factor, and the way back has what follows it."""
        e, state = self._e, [ONE, *self._nothing]
        with self._along(state) as index:
            for place, part in zip(self._kept(index), _flat(state), strict=True):
                e.effect(f"store {part}, {place}")
            state[:] = self._with_factor(state, index)
        seed = ABSENT if self._source.is_running else times(e, ONE, self._read(_SEED, None))
        state = [seed, *self._nothing]
        with self._along(state) as steps:
            index = e.binary("sub", e.binary("sub", self._length, 1), steps)
            if self._source.is_running:
                state[0] = plus(e, state[0], times(e, ONE, self._read(_SEED, index)))
            kept = zip(self._kept(index), _flat(state), strict=True)
            before = _grouped([load(e, place, like.element, 0, None) for place, like in kept])
            terms = map(partial(times, e), before, reversed(state))
            self._write(index, reduce(partial(plus, e), terms))
            state[:] = self._with_factor(state, index)

    @contextmanager
    def _along(self, state: list[Unbounded]) -> Iterator[Value]:
        """A loop that carries `state`, which its body changes."""
        with self._e.loop(integer(0), self._length, 1, _flat(state)) as loop:
            leave_if_stopped(self._e)
            state[:] = _grouped(loop.carried)
            yield loop.index
            loop.carried = _flat(state)
        state[:] = _grouped(loop.carried)

    def _with_factor(self, state: Sequence[Unbounded], index: Value) -> list[Unbounded]:
        e, first = self._e, _SEED + self._source.has_seed
        factor = self._read(_FACTORS, index)
        directions = [self._read(first + at, index) for at in range(self._source.directions)]
        after = []
        for subset, coefficient in enumerate(state):
            taken = [(subset - 2**at, v) for at, v in enumerate(directions) if subset & 2**at]
            terms = [times(e, coefficient, factor), *(times(e, state[at], v) for at, v in taken)]
            after.append(reduce(partial(plus, e), terms))
        return after

    def _kept(self, index: Value) -> list[Value]:
        e, words = self._e, _WORDS * 2**self._source.directions
        own = e.advance(
            e.argument(_KEPT, "ptr"), "i8", e.binary("mul", THREAD, e.argument(_KEPT_BYTES))
        )
        row = e.place(own, e.binary("mul", index, words))
        return [e.place(row, at) for at in range(words)]

    def _place(self, array: int, index: Value | None) -> Value:
        """With no `index`, in an array whose lanes have one element."""
        e, row = self._e, self._outer
        if index is not None:
            row = e.binary("add", e.binary("mul", row, self._length), index)
        at = e.binary("add", e.binary("mul", row, e.argument(_WIDTH)), self._column)
        return e.advance(e.argument(_ARRAYS + array, "ptr"), memory_type(self._source.dtype), at)

    def _read(self, array: int, index: Value | None) -> Unbounded:
        e, dtype = self._e, self._source.dtype
        value = load(e, self._place(array, index), memory_type(dtype), 0, None)
        return plain(e, compute(e, "cast", [value], dtype, FLOAT64), array != _FACTORS)

    def _write(self, index: Value | None, value: Unbounded) -> None:
        e = self._e
        narrow = compute(e, "cast", [rounded(e, value)], FLOAT64, self._source.dtype)
        store(e, self._place(_RESULT, index), narrow)


def _flat(numbers: Sequence[Unbounded]) -> list[Value]:
    return [part for number in numbers for part in number]


def _grouped(parts: Sequence[Value]) -> list[Unbounded]:
    return [Unbounded(*parts[at : at + _WORDS]) for at in range(0, len(parts), _WORDS)]


def along_lanes(call: LibraryCall, workers: Workers) -> list[NativeCall] | None:
    node, (axis,), shape = call.node, call.node.attrs.axes, call.operands[0].shape
    has_seed, length, width = node.op is COFACTORS, shape[axis], prod(shape[axis + 1 :])
    directions = len(call.operands) - 1 - has_seed
    if node.dtype not in (FLOAT32, FLOAT64) or directions > _MOST_DIRECTIONS:
        return None
    is_running = (call.operands[1] if has_seed else node).shape == shape
    source = Products(node.dtype, is_running, has_seed, directions)
    cost = length * _STEP_COST * 2**directions * (3 if has_seed else 1)
    native = over_items(source, prod(shape[:axis]) * width, cost, (), workers.count)
    kept = aligned(8 * _WORDS * 2**directions * length * has_seed)
    arrays = Address(node), *map(Address.of, call.operands)
    fields = length, width, Address(Scratch(native.threads * kept)) if kept else 0, kept, *arrays
    return [replace(native, fields=[*native.fields, *fields])]
