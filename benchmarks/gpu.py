"""Gradwire's GPU kernels beside CuPy op by op, PyTorch eager and `torch.compile`.

Inputs and outputs stay on the GPU. A time is the median wall clock of whole calls, waiting
included. Bandwidth counts each input and output once, as a share of what a device copy reaches.
"""

import argparse
import math
import statistics
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from time import perf_counter
from typing import Any, NamedTuple
from unittest.mock import patch

import cupy
import numpy as np

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.cuda.device.cupy_driver import CupyDriver
from gradwire_ops.program.parse import parse_program
from gradwire_ops.run.call import Call
from gradwire_ops.run.runtime import Runtime
from gradwire_ops.tensor.values import to_host

TARGET = 0.8
COLUMNS = 4096
PEERS = ("CuPy", "PyTorch", "torch.compile")


class Work(NamedTuple):
    """`formula(xp, *inputs)` is the same work written by hand, for CuPy or PyTorch.

    It must meet the target from 2 ** `target_from` elements on.
    """

    name: str
    program: str
    mode: str
    inputs: tuple[str, ...]
    formula: Callable[..., Sequence[Any]]
    target_from: float = math.inf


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


def layer_norm(xp: Any, x: Any, w: Any, b: Any) -> Sequence[Any]:
    centred = x - x.mean(axis=1, keepdims=True)
    return (centred / xp.sqrt((centred * centred).mean(axis=1, keepdims=True) + 1e-5) * w + b,)


def layer_norm_grad(xp: Any, x: Any, w: Any, b: Any, g: Any) -> Sequence[Any]:
    centred = x - x.mean(axis=1, keepdims=True)
    scale = 1 / xp.sqrt((centred * centred).mean(axis=1, keepdims=True) + 1e-5)
    unit, pulled = centred * scale, g * w
    along = (pulled * unit).mean(axis=1, keepdims=True)
    grad_x = (pulled - pulled.mean(axis=1, keepdims=True) - unit * along) * scale
    return grad_x, (g * unit).sum(axis=0), g.sum(axis=0)


def cross_entropy_grad(xp: Any, x: Any, i: Any) -> Sequence[Any]:
    e = xp.exp(x - xp.amax(x, axis=1, keepdims=True))
    classes = xp.arange(COLUMNS, **({} if xp is cupy else {"device": x.device}))
    p = e / e.sum(axis=1, keepdims=True)
    return (xp.where(classes == i[:, None], p - 1, p),)


WORKS = (
    Work("grad of maximum", "maximum(x, y)", "grad", ("x", "y", "grad_out"), maximum_grad, 24),
    Work(
        "double-grad of tanh",
        "tanh(x)",
        "double-grad",
        ("x", "grad_out", "grad_x_grad"),
        tanh_double_grad,
        24,
    ),
    Work("sum", "sum(x)", "forward", ("x",), lambda xp, x: (x.sum(),)),
    Work("sum of rows", "sum(x, axis=1)", "forward", ("x",), lambda xp, x: (x.sum(axis=1),)),
    Work("sum of columns", "sum(x, axis=0)", "forward", ("x",), lambda xp, x: (x.sum(axis=0),)),
    Work("grad of softmax", "softmax(x)", "grad", ("x", "grad_out"), softmax_grad, 28),
    Work("layer_norm", "layer_norm(x, w, b)", "forward", ("x", "w", "b"), layer_norm, 28),
    Work(
        "grad of layer_norm",
        "layer_norm(x, w, b)",
        "grad",
        ("x", "w", "b", "grad_out"),
        layer_norm_grad,
        28,
    ),
    Work(
        "grad of cross-entropy", "cross_entropy(x, i)", "grad", ("x", "i"), cross_entropy_grad, 28
    ),
)


def seconds(run: Callable[[], object], repeats: int = 25) -> float:
    times = []
    for _ in range(3 + repeats):
        started = perf_counter()
        run()
        cupy.cuda.runtime.deviceSynchronize()
        times.append(perf_counter() - started)
    return statistics.median(times[3:])


def kernel_seconds(run: Callable[[], object]) -> float:
    """By the GPU's own clock, from before the first launch to after the last."""
    launch, events, times = CupyDriver.launch, [], []

    def recorded() -> Any:
        event = cupy.cuda.Event()
        event.record()
        return event

    def timed(*arguments: Any) -> None:
        events.append(recorded())
        launch(*arguments)
        events.append(recorded())

    with patch.object(CupyDriver, "launch", timed):
        for _ in range(25):
            events.clear()
            run()
            times.append(cupy.cuda.get_elapsed_time(events[0], events[-1]) / 1e3)
    return float(statistics.median(times))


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


def draw(name: str, shape: tuple[int, int]) -> Any:
    if name == "i":
        return cupy.random.randint(shape[1], size=shape[0])
    return cupy.random.standard_normal(shape[1:] if name in ("w", "b") else shape, np.float32)


def measure(runtime: Runtime, work: Work, size: int, ceiling: float, compiled: bool) -> bool:
    """Prints a row, and says whether its target, if it has one, was met."""
    shape = size // COLUMNS, COLUMNS
    arrays = [draw(name, shape) for name in work.inputs]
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
    floor = sum(tensor.nbytes for tensor in (*arrays, *outputs)) / ceiling
    met = floor / time >= TARGET or size < 2**work.target_from
    cells = [work.name, f"{1e3 * time:.3f}", f"{floor / time:.0%}"]
    cells.append(f"{floor / kernel_seconds(ours):.0%}")
    cells += [f"{1e3 * seconds(peers[name]):.3f}" if name in peers else "" for name in PEERS]
    print(f"| {' | '.join(cells)} |", flush=True)
    return met


def print_round_trips(runtime: Runtime) -> None:
    """From host memory to host memory, on both devices: what `auto` has to weigh."""
    rng = np.random.default_rng(0)
    x, ids = rng.standard_normal((COLUMNS, COLUMNS), np.float32), rng.integers(COLUMNS, size=2**22)
    trips = {
        "maximum(x, y)": {"x": x, "y": x[::-1].copy()},
        "softmax(x)": {"x": x},
        "cumsum(x, axis=1)": {"x": x},
        "index_add(x, i, v)": {"x": x[0], "i": ids, "v": x.ravel()[: len(ids)]},
        "sum(exp(-(x[:, None] - x) ** 2))": {"x": x[:4].ravel()},
        "x @ x": {"x": x},
    }
    print("\n| Host to host, ms | GPU | CPU | `auto` takes |\n|---|--:|--:|---|")
    for program, inputs in trips.items():
        on_gpu, on_cpu, chosen = (
            runtime.prepare(Call(parse_program(program), "forward", inputs, device=device))
            for device in ("gpu", "cpu", "auto")
        )
        times = (seconds(partial(job.run, RunContext()), 7) for job in (on_gpu, on_cpu))
        print(f"| `{program}` | {' | '.join(f'{1e3 * t:.1f}' for t in times)} | {chosen.device} |")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument(
        "--powers",
        type=int,
        nargs="+",
        default=[24, 28],
        help="sizes, as powers of 2",
    )
    parser.add_argument("--quick", action="store_true", help="no torch.compile")
    options = parser.parse_args()
    runtime, ceiling = Runtime(own_blas=True, require_gpu=True), copy_bandwidth()
    print(f"{runtime.devices[1].description}; a device copy moves {ceiling / 1e9:,.0f} GB/s")
    met = []
    for power in options.powers:
        headings = ["Gradwire", "Bandwidth", "Kernels alone", *PEERS]
        print(f"\n| 2^{power} float32, ms | {' | '.join(headings)} |")
        print("|---" + "|--:" * len(headings) + "|")
        met += [measure(runtime, work, 2**power, ceiling, not options.quick) for work in WORKS]
    print_round_trips(runtime)
    if not all(met):
        sys.exit(f"below the target, {TARGET:.0%} of copy bandwidth")


if __name__ == "__main__":
    main()
