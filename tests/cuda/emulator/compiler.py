"""Builds CUDA kernels for the CPU with g++, many at a time, and runs them."""

import ctypes
import subprocess
import tempfile
from functools import cache
from importlib.resources import files
from pathlib import Path
from threading import RLock

from gradwire_ops.backends.cuda.device.driver import THREADS, FatalGpuError

_HERE = Path(__file__).parent
_FLAGS = (
    *("-std=c++17", "-w", "-fPIC", "-pipe", "-ffp-contract=off", "-fno-strict-aliasing"),
    *("-U_FORTIFY_SOURCE", "-fcf-protection=none", f"-DTHREADS={THREADS}"),
    f"-I{_HERE / 'include'}",
    f"-I{files('gradwire_ops.backends.cuda.codegen') / 'include'}",
)
_FAULTS = {1: "misaligned address", 2: "a barrier that not every thread reached", 3: "bad shuffle"}

# The fibers, like a kernel's shared memory, are global.
_LOCK = RLock()
_ENTRIES: dict[str, ctypes.c_void_p] = {}


def batched(sources):
    """One program, in which the kernel of source N is called `run_N`."""
    return "".join(f"#define run run_{n}\n{text}#undef run\n" for n, text in enumerate(sources))


def build(sources):
    with _LOCK:
        fresh = [source for source in dict.fromkeys(sources) if source not in _ENTRIES]
        if not fresh:
            return
        entries = "".join(
            f'extern "C" void enter_{n}(const void* words) {{ call_with(run_{n}, words); }}\n'
            for n in range(len(fresh))
        )
        _scheduler()
        library = _library(
            f"#include <device.h>\n{batched(fresh)}{entries}", "-fsanitize=alignment"
        )
        for number, source in enumerate(fresh):
            _ENTRIES[source] = ctypes.cast(library[f"enter_{number}"], ctypes.c_void_p)


def run_grid(source, blocks, words):
    with _LOCK:
        build([source])
        status = _scheduler().run_grid(_ENTRIES[source], blocks, ctypes.c_void_p(words.ctypes.data))
    if status:
        raise FatalGpuError(_FAULTS[status])


@cache
def _scheduler():
    return _library((_HERE / "fibers.cpp").read_text(), "-O1", mode=ctypes.RTLD_GLOBAL)


def _library(text, *flags, mode=ctypes.RTLD_LOCAL):
    with tempfile.TemporaryDirectory() as folder:
        built, linked = Path(folder, "built.o"), Path(folder, "linked.so")
        _run(["g++", *_FLAGS, *flags, "-c", "-x", "c++", "-", "-o", built], text)
        # Linked apart, so that the sanitizer's own runtime stays out.
        _run(["gcc", "-shared", built, "-o", linked, "-lm"])
        return ctypes.CDLL(str(linked), mode)


def _run(command, text=None):
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[:4000]
