"""Turns LLVM IR into a callable, and says what this processor and its C library offer."""

import ctypes
import ctypes.util
import platform
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from gradwire_ops.forking import hold_while_forking

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3)
_ENGINE_BYTES = 64 * 1024


@dataclass(frozen=True)
class CpuTarget:
    """`lanes` is the width of every vector, and `vector_isa` libmvec's letter for it, if any."""

    cpu: str
    features: str
    lanes: int
    vector_isa: str | None
    converts_float16: bool
    converts_bfloat16: bool
    is_x86: bool

    @property
    def has_lane_masks(self) -> bool:
        """Whether a masked or scattered access is one quick instruction, as with AVX-512."""
        return self.vector_isa == "e"


@cache
def _llvm() -> Any:
    # Imported late: the reference engine and the GPU need no LLVM.
    from llvmlite import binding

    hold_while_forking(binding.ffi.lib._lock)  # Freeing a kernel takes it, on any thread.
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@cache
def host_target() -> CpuTarget:
    try:
        features = _llvm().get_host_cpu_features()
    except RuntimeError:
        features = _llvm().FeatureMap()
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    wide = features.get("avx512bw") and features.get("avx512dq") and features.get("avx512vl")
    isa = "e" if wide else "d" if features.get("avx2") else None
    return CpuTarget(
        _llvm().get_host_cpu_name(),
        features.flatten(),
        lanes=16 if wide else 8,
        vector_isa=isa,
        converts_float16=bool(features.get("f16c")) or not is_x86,
        converts_bfloat16=bool(wide and features.get("avx512bf16")),
        is_x86=is_x86,
    )


@cache
def _libraries() -> list[ctypes.CDLL]:
    names = ["ucrtbase"] if sys.platform == "win32" else ["libmvec.so.1", "libm.so.6", None]
    found = []
    for name in names:
        try:
            found.append(ctypes.CDLL(name))
        except OSError:
            continue
    return found


@cache
def link(symbol: str) -> bool:
    """Makes a C function callable from kernels, if this system has it."""
    for library in _libraries():
        # Windows exports hypotf only with an underscore.
        function = getattr(library, symbol, None) or getattr(library, f"_{symbol}", None)
        if function is not None:
            _llvm().add_symbol(symbol, ctypes.cast(function, ctypes.c_void_p).value)
            return True
    return False


def _machine(cpu: str = "", features: str = "") -> Any:
    native = _llvm().Target.from_triple(_llvm().get_process_triple())
    return native.create_target_machine(cpu=cpu, features=features, opt=1, jit=True)


@cache
def _code_generator(target: CpuTarget) -> Any:
    """Shared, because its tables take most of a megabyte. llvmlite serialises calls into it."""
    return _machine(target.cpu, target.features)


class Function(NamedTuple):
    """It keeps its module loaded."""

    module: "Compiled"
    address: int
    call: Callable[[int | bytes, int | bytes, int], int]


class Compiled:
    """A module of machine code. Calling one of its functions releases the GIL.

    The IR is already vectorised, so no optimisation pass runs. Each module is compiled in a
    context of its own and loaded by an engine of its own: only then does llvmlite free it all.
    """

    def __init__(self, text: str, target: CpuTarget) -> None:
        llvm, generator = _llvm(), _code_generator(target)
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.data_layout = str(generator.target_data)
            code = generator.emit_object(module)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.nbytes = _ENGINE_BYTES + 8 * len(code)

    def function(self, name: str) -> Function:
        address = self._engine.get_function_address(name)
        return Function(self, address, _SIGNATURE(address))
