"""CUDA C to machine code, with no need for a GPU.

CuPy's own route to NVRTC always asks for denormals to be flushed, so this calls it directly.
"""

from functools import cache
from importlib.resources import files
from threading import Lock

from gradwire_ops.backends.cuda import codegen
from gradwire_ops.backends.cuda.device.driver import THREADS

_OPTIONS = ("--std=c++17", "--ftz=false", "--fmad=false", f"-DTHREADS={THREADS}")
_STARTING = Lock()


def architectures() -> tuple[int, ...]:
    with _STARTING:
        return _start()


def compile_for(source: str, architecture: int) -> bytes:
    """A cubin. For a GPU that this NVRTC does not know it is PTX, which the driver finishes."""
    known = max(number for number in architectures() if number <= architecture)
    return _compile(source, f"sm_{known}" if known == architecture else f"compute_{known}")


@cache
def _start() -> tuple[int, ...]:
    """NVRTC loads a second library on its first compile, which fails if two threads race to it."""
    from cupy.cuda import nvrtc

    known = tuple(nvrtc.getSupportedArchs())
    _compile("", f"compute_{known[0]}")
    return known


def _compile(source: str, target: str) -> bytes:
    from cupy.cuda import nvrtc

    headers = _headers()
    program = nvrtc.createProgram(source, "kernel.cu", list(headers.values()), list(headers))
    try:
        nvrtc.compileProgram(program, (*_OPTIONS, f"--gpu-architecture={target}"))
        return bytes((nvrtc.getCUBIN if target.startswith("sm_") else nvrtc.getPTX)(program))
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"NVRTC refused a kernel: {nvrtc.getProgramLog(program)}") from error
    finally:
        nvrtc.destroyProgram(program)


@cache
def _headers() -> dict[bytes, bytes]:
    folder = files(codegen) / "include"
    return {file.name.encode(): file.read_bytes() for file in folder.iterdir()}
