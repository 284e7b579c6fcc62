"""Dense `compute_ms`, as a real server reports it, against the frameworks in this process."""

import itertools
import tracemalloc
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np

import gradwire
from benchmarks import frameworks
from benchmarks.measuring import Row, medians
from benchmarks.serving import compute_ms, stored
from benchmarks.workloads import Workload, workloads
from gradwire_ops.backends.cpu.runtime.workers import usable_cores

SECTION = "compute"


def peak_mib(call: Callable[[gradwire.Local], object]) -> float:
    """The most that a call allocates beside its inputs, traced in this process."""
    with gradwire.Local() as local:
        call(local)
        return traced_mib(partial(call, local))


def traced_mib(call: Callable[[], object]) -> float:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def check_agreement(
    ours: Mapping[str, Any], theirs: Mapping[str, Any], tolerance: float = 1e-4
) -> None:
    for name in ours:
        want = np.asarray(theirs[name], np.float32)
        margin = tolerance * np.abs(want).max()
        np.testing.assert_allclose(
            np.asarray(ours[name], np.float32), want, 0, margin, err_msg=name
        )


def dense_rows(gw: gradwire.Client, scale: float, compiled: bool) -> Iterator[Row]:
    """The frameworks run at scale 1 only."""
    for work in workloads(scale):
        yield from _compare(gw, work, compiled) if scale == 1 else [_alone(gw, work)]


def _call(work: Workload, where: Any, inputs: Mapping[str, Any] | None = None) -> gradwire.Result:
    function = (where.op if work.target.isidentifier() else where.program)(work.target)
    return function.mode(work.mode)(inputs or work.inputs, outputs=list(work.outputs), device="cpu")


def _alone(gw: gradwire.Client, work: Workload) -> Row:
    with stored(gw, work.inputs) as refs:
        times = medians({"ours": compute_ms(partial(_call, work, gw, refs))})
    return Row(SECTION, work.name, times["ours"], {}, (), peak_mib=peak_mib(partial(_call, work)))


def _compare(gw: gradwire.Client, work: Workload, compiled: bool) -> Iterator[Row]:
    peers = {"PyTorch": frameworks.torch_eager(work), "jax.jit": frameworks.jax_jit(work)}
    if compiled:
        peers["torch.compile"] = frameworks.torch_compile(work)
    rivals = tuple(peers)

    with stored(gw, work.inputs) as refs:
        call = partial(_call, work, gw, refs)
        ours = call()
        for run in peers.values():
            check_agreement(ours, run())
        if work.near_copy:
            peers["copy"] = _copier(_bytes_moved(work, ours))
        if work.target == "maximum":
            peers["NumPy"] = lambda: _numpy_maximum_grad(**work.inputs)
            check_agreement(ours, peers["NumPy"]())
        times = medians({"ours": compute_ms(call), **peers})
    mine, yardsticks = times.pop("ours"), {k: times.pop(k) for k in ("copy", "NumPy") if k in times}
    peak = peak_mib(partial(_call, work))
    yield Row(SECTION, work.name, mine, times, rivals, at_least=work.at_least, peak_mib=peak)
    for name, time in yardsticks.items():
        target = {"at_most": 1.5} if name == "copy" else {"at_least": 8}
        yield Row(SECTION, f"{work.name}, against {name}", mine, {name: time}, (name,), **target)


def _numpy_maximum_grad(x: np.ndarray, y: np.ndarray, grad_out: np.ndarray) -> dict[str, Any]:
    share = np.where(x == y, grad_out * 0.5, grad_out)
    return {"grad_x": np.where(x >= y, share, 0), "grad_y": np.where(y >= x, share, 0)}


def _bytes_moved(work: Workload, outputs: Mapping[str, np.ndarray]) -> int:
    """Read and written. The double-grad of `where` does not read x, y or grad_out."""
    unread = ("x", "y", "grad_out") if work.target == "where" else ()
    read = [x for name, x in work.inputs.items() if name not in unread]
    return sum(array.nbytes for array in (*read, *outputs.values()))


def _copier(traffic: int) -> Callable[[], object]:
    """A copy on all cores, between touched buffers, that reads and writes `traffic` bytes."""
    cores = usable_cores()
    source, target = np.ones((2, cores, traffic // 2 // cores), np.uint8)
    pool = ThreadPoolExecutor(cores)
    return lambda: list(pool.map(np.copyto, target, source))


def half_rows(gw: gradwire.Client, scale: float) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    x, y, g = rng.standard_normal((3, int(2**24 * scale)), np.float32)
    kinds = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
    tensors = {
        f"{k}.{n}": a.astype(t)
        for k, t in kinds.items()
        for n, a in zip("xyg", (x, y, g), strict=True)
    }
    with stored(gw, tensors) as refs:
        for op, names in [("multiply", "xy"), ("tanh", "x")]:

            def call(kind: str, op: str = op, names: str = names) -> gradwire.Result:
                inputs = {name: refs[f"{kind}.{name}"] for name in names}
                return gw.op(op).grad(inputs, grad_out=refs[f"{kind}.g"], device="cpu")

            halves = list(kinds)[1:]
            for kind in halves if scale == 1 else ():
                check_agreement(call(kind), call("float32"), tolerance=2**-6)
            times = medians({kind: compute_ms(lambda kind=kind: call(kind)) for kind in kinds})
            for kind in halves:
                single = {"our float32": times["float32"]}
                yield Row(SECTION, f"grad of {op}, {kind}, 2²⁴", times[kind], single, (*single,), 1)


# Twenty ops. A new constant makes it a new program, with new kernels, for both.
_NEW_PROGRAM = """
a = tanh(x * {c} + y)
b = exp(-(a * a)) * sin(y)
d = where(x > 0, b, a / 2) + sqrt(y * y + 1)
sum(log1p(d * d) * cos(x))
"""


def _new_function(x: Any, y: Any, c: float) -> Any:
    a = jnp.tanh(x * c + y)
    b = jnp.exp(-(a * a)) * jnp.sin(y)
    d = jnp.where(x > 0, b, a / 2) + jnp.sqrt(y * y + 1)
    return jnp.sum(jnp.log1p(d * d) * jnp.cos(x))


def first_call_rows(gw: gradwire.Client, scale: float) -> Iterator[Row]:
    x, y = np.random.default_rng(0).standard_normal((2, int(2**20 * scale)), np.float32)
    on_jax, constants = (
        (jnp.asarray(x), jnp.asarray(y)),
        (1 + n / 1024 + scale for n in itertools.count()),
    )
    with stored(gw, {"x": x, "y": y}) as refs:

        def ours(c: float) -> gradwire.Result:
            program = gw.program(_NEW_PROGRAM.format(c=c))
            return program.grad(refs, outputs=["out", "grad_x", "grad_y"], device="cpu")

        def theirs(c: float) -> dict[str, Any]:
            function = jax.jit(jax.value_and_grad(lambda x, y: _new_function(x, y, c), (0, 1)))
            out, (grad_x, grad_y) = jax.block_until_ready(function(*on_jax))
            return {"out": out, "grad_x": grad_x, "grad_y": grad_y}

        check_agreement(ours(0.5), theirs(0.5))
        contenders = {
            "ours": compute_ms(lambda: ours(next(constants))),
            "jax.jit": lambda: theirs(next(constants)),
        }
        times = medians(contenders)
    yield Row(
        SECTION, "first call of a 20-op program, 2²⁰", times.pop("ours"), times, ("jax.jit",), 2
    )
