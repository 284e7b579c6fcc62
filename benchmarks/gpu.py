"""Gradwire's GPU kernels beside CuPy op by op, PyTorch eager and `torch.compile`.

Inputs and outputs stay on the GPU. A time is the median wall clock of whole calls, waiting
included. Bandwidth counts each input and output once, as a share of what a device copy reaches.
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from time import perf_counter
from typing import Any, NamedTuple

import cupy
import numpy as np

from gradwire_ops.backends.context import RunContext
from gradwire_ops.program.parse import parse_program
from gradwire_ops.run.call import Call
from gradwire_ops.run.runtime import Runtime
from gradwire_ops.tensor.values import to_host

TARGET = 0.8
COLUMNS = 4096
PEERS = ("CuPy", "PyTorch", "torch.compile")


class Work(NamedTuple):
    """`formula(xp, *inputs)` is the same work written by hand, for CuPy or PyTorch."""

    name: str
    program: str
    mode: str
    inputs: tuple[str, ...]
    formula: Callable[..., Sequence[Any]]
    has_target: bool = False


def maximum_grad(xp: Any, x: Any, y: Any, g: Any) -> Sequence[Any]:
    share = xp.where(x == y, g * 0.5, g)
    return xp.where(x >= y, share, 0), xp.where(y >= x, share, 0)


def tanh_double_grad(xp: Any, x: Any, g: Any, v: Any) -> Sequence[Any]:
    t = xp.tanh(x)
    along = v * (1 - t * t)
    return -2 * t * g * along, along


def softmax_grad(xp: Any, x: Any, g: Any) -> Sequence[Any]:
    e = xp.exp(x - xp.amax(x, axis=1, keepdims=True))
    p = e / e.sum(axis=1, keepdims=True)
    return (p * (g - (g * p).sum(axis=1, keepdims=True)),)


WORKS = (
    Work("grad of maximum", "maximum(x, y)", "grad", ("x", "y", "grad_out"), maximum_grad, True),
    Work(
        "double-grad of tanh",
        "tanh(x)",
        "double-grad",
        ("x", "grad_out", "grad_x_grad"),
        tanh_double_grad,
        True,
    ),
    Work("sum", "sum(x)", "forward", ("x",), lambda xp, x: (x.sum(),)),
    Work("sum of rows", "sum(x, axis=1)", "forward", ("x",), lambda xp, x: (x.sum(axis=1),)),
    Work("sum of columns", "sum(x, axis=0)", "forward", ("x",), lambda xp, x: (x.sum(axis=0),)),
    Work("grad of softmax", "softmax(x)", "grad", ("x", "grad_out"), softmax_grad),
)


def seconds(run: Callable[[], object], repeats: int = 25) -> float:
    times = []
    for _ in range(3 + repeats):
        started = perf_counter()
        run()
        cupy.cuda.runtime.deviceSynchronize()
        times.append(perf_counter() - started)
    return statistics.median(times[3:])


def copy_bandwidth() -> float:
    """Bytes read and written a second, in a copy so long that starting it does not count."""
    source = cupy.random.random(2**28, np.float32)
    target = cupy.empty_like(source)

    def copy_ten_times() -> None:
        for _ in range(10):
            target.data.copy_from_device_async(source.data, source.nbytes)

    return float(20 * source.nbytes / seconds(copy_ten_times, 5))


def peer_runs(work: Work, arrays: Sequence[Any], compiled: bool) -> dict[str, Callable[[], Any]]:
    runs = {"CuPy": lambda: work.formula(cupy, *arrays)}
    if find_spec("torch"):
        import torch

        tensors = [torch.from_dlpack(array) for array in arrays]
        runs["PyTorch"] = lambda: work.formula(torch, *tensors)
        if compiled:
            formula = torch.compile(work.formula, dynamic=False)
            runs["torch.compile"] = lambda: formula(torch, *tensors)
    return runs


def measure(runtime: Runtime, work: Work, size: int, ceiling: float, compiled: bool) -> bool:
    """Prints a row, and says whether its target, if it has one, was met."""
    shape = size // COLUMNS, COLUMNS
    arrays = [cupy.random.standard_normal(shape, np.float32) for _ in work.inputs]
    inputs = {n: runtime.keep(a.get(), "gpu") for n, a in zip(work.inputs, arrays, strict=True)}
    plain = Call(parse_program(work.program), work.mode, inputs)
    call = Call(plain.target, work.mode, inputs, keep=frozenset(runtime.prepare(plain).outputs))

    def ours() -> list[Any]:
        return list(runtime.prepare(call).run(RunContext()).values())

    outputs, peers = ours(), peer_runs(work, arrays, compiled)
    for name, run in peers.items():
        for got, theirs in zip(outputs, run(), strict=True):
            want = cupy.from_dlpack(theirs)
            error = abs(cupy.asarray(to_host(got)) - want).max() / abs(want).max()
            if not error < 1e-3:
                sys.exit(f"{work.name}: Gradwire and {name} differ by {error}")
    time = seconds(ours)
    share = sum(tensor.nbytes for tensor in (*arrays, *outputs)) / time / ceiling
    met = share >= TARGET or not work.has_target
    cells = [f"{1e3 * seconds(peers[name]):.3f}" if name in peers else "" for name in PEERS]
    cells = [
        work.name,
        f"{1e3 * time:.3f}",
        f"{share:.0%}{'' if met else ', below target'}",
        *cells,
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return met


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument(
        "--powers",
        type=int,
        nargs="+",
        default=[24, 27],
        help="sizes; the last must meet the target",
    )
    parser.add_argument("--quick", action="store_true", help="no torch.compile")
    options = parser.parse_args()
    runtime, ceiling = Runtime(require_gpu=True), copy_bandwidth()
    print(f"{runtime.devices[1].description}; a device copy moves {ceiling / 1e9:,.0f} GB/s")
    met = []
    for power in options.powers:
        print(f"\n| 2^{power} float32, ms | Gradwire | of copy bandwidth | {' | '.join(PEERS)} |")
        print("|---" + "|--:" * (2 + len(PEERS)) + "|")
        met = [measure(runtime, work, 2**power, ceiling, not options.quick) for work in WORKS]
    if not all(met):
        sys.exit(f"below the target, {TARGET:.0%} of copy bandwidth")


if __name__ == "__main__":
    main()
