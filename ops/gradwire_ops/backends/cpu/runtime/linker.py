"""Compiles the functions that tapes call, and keeps them in a cache that all plans share."""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import ref

from gradwire_ops.backends.cpu.codegen.jit import Compiled, CpuTarget, host_target
from gradwire_ops.backends.cpu.runtime.calls import Source
from gradwire_ops.backends.cpu.runtime.tape import Places, Tape
from gradwire_ops.caching import BoundedCache
from gradwire_ops.interruption import checkpoint

_CACHE_BYTES = 48 * 2**20


class Compiler:
    """`target` is this processor unless given."""

    def __init__(self, target: CpuTarget | None) -> None:
        self.cache: BoundedCache[Compiled] = BoundedCache(_CACHE_BYTES)
        self._target = target

    def compiled(self, source: Source) -> Compiled:
        key = type(source).__name__, source  # Named tuples of different classes can be equal.
        found = self.cache.get(key)
        if found is None:
            checkpoint()
            target = self._target or host_target()
            found = Compiled(source.render(target), target)
            self.cache.put(key, found, found.nbytes)
        return found


class _Linked(NamedTuple):
    evictions: int
    functions: list[ref[Compiled]]
    tapes: list[bytes]


class Linker:
    """One plan's tapes. Only the cache keeps their functions alive, so that it bounds them all."""

    def __init__(self, tapes: Sequence[Tape], places: Places, compiler: Compiler) -> None:
        self._tapes, self._places, self._compiler = tapes, places, compiler
        self._linked = _Linked(-1, [], [])

    @property
    def is_linked(self) -> bool:
        """Whether it is known that `linked` will compile nothing."""
        return self._linked.evictions == self._compiler.cache.evictions

    def linked(self) -> tuple[list[bytes], Sequence[object]]:
        """The tapes, and what must be held while they run."""
        evictions, functions, tapes = self._linked
        held = [function() for function in functions]
        if evictions == self._compiler.cache.evictions and all(held):
            return tapes, held
        evictions = self._compiler.cache.evictions
        sources = {(type(source), source) for tape in self._tapes for source in tape.sources}
        found = {key: self._compiler.compiled(key[1]) for key in sources}
        tapes = [
            tape.linked(self._places, lambda source: found[type(source), source].address)
            for tape in self._tapes
        ]
        self._linked = _Linked(evictions, list(map(ref, found.values())), tapes)
        return tapes, list(found.values())
