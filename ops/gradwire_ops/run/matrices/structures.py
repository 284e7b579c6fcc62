"""Finds the structure of a call's sparse matrices, or remembers it."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np

from gradwire_ops.backends.cpu.runtime.linker import Compiler
from gradwire_ops.caching import BoundedCache
from gradwire_ops.graph.node import Node
from gradwire_ops.run.checks import needed_values
from gradwire_ops.run.signature import Signature
from gradwire_ops.run.trace import matrix_problem
from gradwire_ops.sparsity.indices import Indices
from gradwire_ops.sparsity.meter import Meter
from gradwire_ops.sparsity.scheme import Structure
from gradwire_ops.tensor.dense import Array, DeviceArray
from gradwire_ops.tensor.sparse import Pattern, Sparse
from gradwire_ops.tensor.values import Input

# An input's name, and `values` or `pattern`.
_Part: TypeAlias = tuple[str, str]

_SAMPLES = 1024


class _Contents:
    """Arrays as a key. They are hashed by a sample, and compared whole."""

    def __init__(self, arrays: Iterable[Array]) -> None:
        self.arrays = list(arrays)
        samples = (x.flat[:: 1 + x.size // _SAMPLES].tobytes() for x in self.arrays)
        self._hash = hash(tuple(samples))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Contents) and all(map(np.array_equal, self.arrays, other.arrays))


class Structures:
    """Each is kept under the integer inputs that its analysis read, so other inputs may change.

    `cache` also holds, for each signature, which inputs that was.
    """

    def __init__(self, compiler: Compiler, max_memory: int) -> None:
        self.cache: BoundedCache[Structure | tuple[_Part, ...]] = BoundedCache(max_memory // 4)
        self._compiler, self._max_memory = compiler, max_memory

    def find(self, signature: Signature, inputs: Mapping[str, Input], key_bytes: int) -> Structure:
        """The inputs have passed their checks. `key_bytes` is what the signature keeps alive."""
        parts = self.cache.get(signature, count_miss=False) or ()
        assert not isinstance(parts, Structure)
        found = self.cache.get((signature, parts, _Contents(_arrays(inputs, parts))))
        if isinstance(found, Structure):
            return found
        found, parts = self._analyse(signature, inputs)
        contents = _Contents(array.copy() for array in _arrays(inputs, parts))
        nbytes = key_bytes + found.nbytes + sum(array.nbytes for array in contents.arrays)
        self.cache.put((signature, parts, contents), found, nbytes)
        self.cache.discard([signature])
        self.cache.put(signature, parts, key_bytes)
        return found

    def _analyse(
        self, signature: Signature, inputs: Mapping[str, Input]
    ) -> tuple[Structure, tuple[_Part, ...]]:
        from gradwire_ops.sparsity.structure import find_structure  # SciPy is slow to import.

        problem, meter, read = matrix_problem(signature), Meter(), set[_Part]()

        def source(leaf: Node) -> Array | Pattern:
            read.add(part := (leaf.attrs.name, leaf.attrs.part))
            value = _value(inputs, part)
            return value if isinstance(value, Pattern) else value[None]

        sources = {leaf: partial(source, leaf) for leaf in problem.integers}
        indices = Indices(sources, meter, in_loop=False)
        found = find_structure(problem, indices, meter, self._compiler, self._max_memory)
        return found, tuple(sorted(read))


def _value(inputs: Mapping[str, Input], part: _Part) -> Array | Pattern:
    name, tensor = part[0], inputs[part[0]]
    if part[1] == "pattern":
        assert isinstance(tensor, Sparse)
        return tensor.pattern
    values = needed_values(name, tensor)
    return values.to_host() if isinstance(values, DeviceArray) else np.asarray(values)


def _arrays(inputs: Mapping[str, Input], parts: Iterable[_Part]) -> Iterable[Array]:
    for value in (_value(inputs, part) for part in parts):
        yield from value.fields.values() if isinstance(value, Pattern) else [value]
