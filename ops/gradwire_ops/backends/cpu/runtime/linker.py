"""Compiles the functions that tapes call, and keeps them in a cache that all plans share."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias
from weakref import WeakValueDictionary, ref

from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.jit import Compiled, CpuTarget, Function, host_target
from gradwire_ops.backends.cpu.runtime.calls import Source
from gradwire_ops.backends.cpu.runtime.tape import Places, Tape
from gradwire_ops.caching import BoundedCache
from gradwire_ops.interruption import checkpoint

_CACHE_BYTES = 48 * 2**20
# In lines, of which this many take about 50 ms, during which nothing looks at the stop flag.
_LONGEST_MODULE = 2000

# Named tuples of different classes can be equal.
_Key: TypeAlias = tuple[type, Source]


class Module:
    """The functions of several sources. A module costs as much to make as a small kernel does."""

    def __init__(self, e: Emitter, keys: Sequence[_Key]) -> None:
        self.code = Compiled(e.module(), e.target)
        self.functions = {key: self.code.function(f"f{at}") for at, key in enumerate(keys)}


class Compiler:
    """`target` is this processor unless given. `cache` holds modules, and counts by function."""

    def __init__(self, target: CpuTarget | None) -> None:
        self.cache: BoundedCache[Module] = BoundedCache(_CACHE_BYTES)
        self._homes: WeakValueDictionary[_Key, Module] = WeakValueDictionary()
        self._target = target

    def compiled(self, sources: Sequence[Source]) -> list[Function]:
        keys = [(type(source), source) for source in sources]
        homes = {key: self.cache.get(self._homes.get(key)) for key in dict.fromkeys(keys)}
        missing = [key for key, module in homes.items() if module is None]
        while missing:
            module = self._compile_some(missing)
            self.cache.put(module, module, module.code.nbytes)
            for key in module.functions:
                homes[key] = self._homes[key] = module
        return [home.functions[key] for key in keys if (home := homes[key])]

    def _compile_some(self, missing: list[_Key]) -> Module:
        e = Emitter(self._target or host_target())
        taken: list[_Key] = []
        while missing and e.length < _LONGEST_MODULE:
            checkpoint()
            missing[-1][1].write(e)
            e.end_function(f"f{len(taken)}")
            taken.append(missing.pop())
        return Module(e, taken)


class _Linked(NamedTuple):
    evictions: int
    modules: list[ref[Compiled]]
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
        evictions, modules, tapes = self._linked
        held = [module() for module in modules]
        if evictions == self._compiler.cache.evictions and all(held):
            return tapes, held
        evictions = self._compiler.cache.evictions
        found = self._compiler.compiled([source for tape in self._tapes for source in tape.sources])
        addresses = (function.address for function in found)
        tapes = [tape.linked(self._places, addresses) for tape in self._tapes]
        modules = [ref(module) for module in {function.module for function in found}]
        self._linked = _Linked(evictions, modules, tapes)
        return tapes, found
