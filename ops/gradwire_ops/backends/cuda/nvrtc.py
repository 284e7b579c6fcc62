"""CUDA C to machine code, with no need for a GPU.

CuPy's own route to NVRTC always asks for denormals to be flushed, so this calls it directly.
"""

from functools import cache
from importlib.resources import files

from gradwire_ops.backends.cuda.driver import THREADS

_OPTIONS = ("--std=c++17", "--ftz=false", "--fmad=false", f"-DTHREADS={THREADS}")


def architectures() -> tuple[int, ...]:
    from cupy.cuda import nvrtc

    return tuple(nvrtc.getSupportedArchs())


def compile_for(source: str, architecture: int) -> bytes:
    """A cubin. For a GPU that this NVRTC does not know it is PTX, which the driver finishes."""
    from cupy.cuda import nvrtc

    known = max(number for number in architectures() if number <= architecture)
    target = f"sm_{known}" if known == architecture else f"compute_{known}"
    headers = _headers()
    program = nvrtc.createProgram(source, "kernel.cu", list(headers.values()), list(headers))
    try:
        nvrtc.compileProgram(program, (*_OPTIONS, f"--gpu-architecture={target}"))
        return bytes((nvrtc.getCUBIN if known == architecture else nvrtc.getPTX)(program))
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"NVRTC refused a kernel: {nvrtc.getProgramLog(program)}") from error
    finally:
        nvrtc.destroyProgram(program)


@cache
def _headers() -> dict[bytes, bytes]:
    folder = files(__package__) / "include"
    return {file.name.encode(): file.read_bytes() for file in folder.iterdir()}
