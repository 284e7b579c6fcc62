"""Long work runs in pieces: they give the right answer, and none starts after the stop flag."""

import ctypes
import threading
from math import prod

import numpy as np
import pytest
import threadpoolctl

from gradwire_ops.backends import long_calls, tiling
from gradwire_ops.backends.context import RunContext, StopFlag
from gradwire_ops.backends.cpu.routines import blas, lapack
from gradwire_ops.backends.cpu.runtime import linker
from gradwire_ops.errors import InvalidRequestError, StoppedError
from gradwire_ops.interruption import interruptible
from gradwire_ops.primitives import matrices
from gradwire_ops.run.runtime import Runtime
from tests.ops.running import assert_equal, forward, on_both_engines, prepare, traced_peak

THREADS = 3
# The multiply-adds that one slow core does in a second, in NumPy's own loop and in BLAS.
LOOP_RATE, BLAS_RATES = 10**8, {"float32": 2 * 10**10, "float64": 10**10, "complex128": 2 * 10**9}


class StopsAtLook(StopFlag):
    def __init__(self, look):
        super().__init__()
        self._looks_left = look

    def check(self):
        self._looks_left -= 1
        if not self._looks_left:
            self.stop()
        super().check()


@pytest.fixture(params=[True, False], ids=["own BLAS", "shared BLAS"])
def runtime(request, monkeypatch):
    # This process's BLAS is left as it is.
    monkeypatch.setattr(threadpoolctl.ThreadpoolController, "limit", lambda self, limits: None)
    runtime = Runtime(THREADS, own_blas=request.param)
    yield runtime
    runtime.close()


@pytest.fixture
def short_pieces(monkeypatch):
    monkeypatch.setattr(tiling, "LARGEST_TILE", 2**20)
    monkeypatch.setattr(long_calls, "_LONGEST_CALL", 10)
    monkeypatch.setattr(long_calls, "_BLOCK", 12)
    monkeypatch.setattr(matrices, "_LONGEST_CALL", 2**13)


def numbers(shape, dtype, seed=0):
    """Whole, so that sums are exact in any order. Booleans are seldom true."""
    drawn = np.random.default_rng(seed).integers(-9, 10, (2, *shape))
    if dtype == "bool":
        return (drawn[0] > 7) & (drawn[1] > 0)
    return (drawn[0] + 1j * drawn[1] if dtype == "complex128" else drawn[0]).astype(dtype)


def products_begun(monkeypatch, job):
    """The multiply-adds of each call of `np.matmul`, the first of which raises the stop flag."""
    context, begun = RunContext(), []

    def matmul(x, y, out):
        begun.append(out.size * x.shape[-1])
        context.stop.stop()

    monkeypatch.setattr(np, "matmul", matmul)
    with pytest.raises(StoppedError):
        job.run(context)
    return begun


def plant(monkeypatch, module, parameters, routine):
    """`routine` stands in for all of BLAS or LAPACK. It is given pointers to int."""
    native = ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_int)] * parameters)(routine)
    monkeypatch.setattr(
        module, "routine_address", lambda *_: ctypes.cast(native, ctypes.c_void_p).value
    )


long_products = pytest.mark.parametrize(
    ("x", "y"),
    [
        ((8000, 8000), (8000, 8000)),
        ((2, 3000, 3000), (2, 3000, 3000)),
        ((1, 40, 90, 4000), (60, 1, 4000, 90)),
        ((300, 10**6), (10**6, 300)),
        ((200, 20_000), (20_000, 20_000)),
    ],
)


@long_products
@pytest.mark.parametrize("dtype", ["int64", "uint8", "bool", *BLAS_RATES])
def test_a_product_in_numpy_stops_within_a_second(monkeypatch, dtype, x, y):
    # Nothing reads them, so they take no memory.
    inputs = {"x": np.empty(x, dtype), "y": np.empty(y, dtype)}
    (begun,) = products_begun(monkeypatch, prepare("matmul", "forward", inputs, engine="reference"))
    assert begun <= BLAS_RATES.get(dtype, LOOP_RATE)


@long_products
@pytest.mark.parametrize("dtype", BLAS_RATES)
def test_a_product_in_blas_stops_within_a_second(monkeypatch, runtime, dtype, x, y):
    context, begun = RunContext(), []

    def gemm(a_form, b_form, m, n, k):
        begun.append(m[0] * n[0] * k[0])
        context.stop.stop()

    plant(monkeypatch, blas, 5, gemm)
    inputs = {"x": np.empty(x, dtype), "y": np.empty(y, dtype)}
    with pytest.raises(StoppedError):
        prepare("matmul", "forward", inputs, engine="fused", runtime=runtime).run(context)
    # BLAS's own threads share a piece; ours take one each.
    pieces, cores = (THREADS, 1) if runtime._devices.workers.own_blas else (1, THREADS)
    assert len(begun) <= pieces
    assert max(begun) <= BLAS_RATES[dtype] * cores


@pytest.mark.parametrize("dtype", ["int64", "uint8", "bool"])
def test_a_product_in_a_kernel_stops(dtype):
    """Left alone, this would run for seconds."""
    program = "x = broadcast_to(v, [2048, 2 ** 14]); x @ x.T"
    job = prepare(
        program, "forward", {"v": np.ones(2**14, dtype)}, engine="fused", runtime=Runtime(1)
    )
    context = RunContext()
    threading.Timer(0.1, context.stop.stop).start()
    with pytest.raises(StoppedError):
        job.run(context)


def test_floats_that_blas_cannot_read_are_cut_as_finely_as_integers(monkeypatch):
    job = prepare(
        "x[:, ::2] @ x[::2]", "forward", {"x": np.empty((2000, 2000))}, engine="reference"
    )
    assert sum(products_begun(monkeypatch, job)) <= LOOP_RATE


@on_both_engines
@pytest.mark.parametrize("dtype", ["int64", "int8", "bool", "float32", "complex128"])
@pytest.mark.parametrize(
    ("x", "y"),
    [
        ((301, 83), (83, 270)),
        ((1, 70), (70, 20_011)),
        ((5, 200_003), (200_003, 3)),
        ((2, 3, 4001), (2, 4001, 5)),
        ((7, 1, 31, 33), (1, 5, 33, 35)),
        ((1201, 2, 2), (1201, 2, 2)),
    ],
)
@pytest.mark.slow
def test_tiles_make_up_the_product(short_pieces, runtime, engine, dtype, x, y):
    inputs = {"x": numbers(x, dtype), "y": numbers(y, dtype, 1)}
    want = np.einsum("...ik,...kj->...ij", inputs["x"], inputs["y"])
    assert_equal(forward("matmul", inputs, engine=engine, runtime=runtime), want)


@on_both_engines
def test_tiles_give_the_same_bits_each_time(short_pieces, runtime, engine):
    x = np.random.default_rng(0).standard_normal((9, 100_000), np.float32)
    runs = [forward("x @ x.T", {"x": x}, engine=engine, runtime=runtime) for _ in range(8)]
    assert len({result.tobytes() for result in runs}) == 1


@on_both_engines
def test_sums_of_tiles_stay_within_the_estimate(monkeypatch, runtime, engine):
    monkeypatch.setattr(tiling, "LARGEST_TILE", 2**29)
    inputs = {"x": np.ones((250, 24_000)), "y": np.ones((24_000, 250))}
    job = prepare("matmul", "forward", inputs, engine=engine, runtime=runtime)
    peak = traced_peak(job)
    # BLAS adds each tile into the result. NumPy holds it first, and our own threads one each.
    in_place = engine == "fused" and not runtime._devices.workers.own_blas
    assert (1 if in_place else 2) * 250**2 * 8 <= peak <= job.peak_bytes + 2**17


@on_both_engines
@pytest.mark.parametrize("op", ["solve", "cholesky"])
@pytest.mark.parametrize("shape", [(3, 20, 400, 400), (2**19, 8, 8)])
def test_a_batch_of_factorisations_stops_part_way(monkeypatch, engine, op, shape):
    context, given = RunContext(), []

    def routine(*arrays):
        given.append(prod(arrays[0].shape[:-2]))
        context.stop.stop()
        return arrays[-1]

    def factorise():
        given.append(1)
        context.stop.stop()

    monkeypatch.setattr(np.linalg, op, routine)
    plant(monkeypatch, lapack, 0, factorise)
    inputs = dict.fromkeys("xy" if op == "solve" else "x", np.empty(shape))
    with pytest.raises(StoppedError):
        prepare(op, "forward", inputs, engine=engine, runtime=Runtime()).run(context)
    assert 0 < sum(given) <= prod(shape[:-2]) // 2


@on_both_engines
def test_a_batch_in_blocks_has_the_same_answers_and_names_the_same_failure(short_pieces, engine):
    y = np.random.default_rng(0).standard_normal((3, 7, 4, 4), np.float32)
    x, fields = y @ y.mT + np.eye(4, dtype="float32"), {"engine": engine, "runtime": Runtime()}
    assert_equal(forward("solve", {"x": x, "y": y}, **fields), np.linalg.solve(x, y))
    assert_equal(forward("cholesky", {"x": x}, **fields), np.linalg.cholesky(x))
    x[2, 5] = x[2, 6] = 0
    with pytest.raises(InvalidRequestError, match=r"at \[2, 5\] in the batch is singular"):
        forward("solve", {"x": x, "y": y}, **fields)


@pytest.mark.parametrize(
    ("program", "x", "engine"),
    [
        ("sum(broadcast_to(x, [262144, 262144]))", np.ones(1), "reference"),
        ("max(broadcast_to(x, [262144, 262144]), axis=0)", np.ones(1), "reference"),
        ("sin(x)", np.zeros(2**25), "reference"),
        ("sin(x)", np.zeros(2**23, complex), "fused"),
        ("x ** x", np.zeros(2**23, "int64"), "fused"),
        ("prod(x, axis=1)", np.zeros((2**5, 2**18), "int8"), "fused"),
        ("cumprod(x)", np.full(2**17, np.inf, complex), "fused"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_one_long_step_looks_at_the_flag_many_times(program, x, engine):
    """Each program has far fewer than twenty steps."""
    job = prepare(program, "forward", {"x": x}, engine=engine)
    with pytest.raises(StoppedError):
        job.run(RunContext(stop=StopsAtLook(20)))


@on_both_engines
@pytest.mark.parametrize(
    ("program", "dtype", "oracle"),
    [
        ("sum(x)", "int64", np.sum),
        ("sum(x * 0.5, axis=[0, 2])", "float32", lambda x: x.sum((0, 2)) / 2),
        ("max(x - 20, axis=1)", "int8", lambda x: x.max(1) - 20),
        ("min(x + 20, axis=2)", "float32", lambda x: x.min(2) + 20),
        ("any(x, axis=0)", "bool", lambda x: x.any(0)),
        ("x ** abs(x[0])", "int64", lambda x: x ** abs(x[0])),
        ("where(x > 0, x, 2)", "float16", lambda x: np.where(x > 0, x, 2)),
        ("conj(x) * x[:, :1]", "complex128", lambda x: x.conj() * x[:, :1]),
        ("sqrt(x)", "complex128", np.sqrt),
    ],
)
def test_blocks_make_up_the_whole(short_pieces, engine, program, dtype, oracle):
    x = numbers((3, 7, 5), dtype)
    assert_equal(forward(program, {"x": x}, engine=engine, runtime=Runtime()), oracle(x))


def test_no_kernel_is_compiled_after_the_flag(monkeypatch):
    program = "h = x\n" + "".join(f"h = tanh(h) * {n} + mean(h)\n" for n in range(40))
    job = prepare(program, "grad", {"x": np.ones(9)}, engine="fused", runtime=Runtime())
    context, modules = RunContext(), []

    def compile_module(*arguments, compile_module=linker.Module):
        context.stop.stop()
        modules.append(compile_module(*arguments))
        return modules[-1]

    monkeypatch.setattr(linker, "Module", compile_module)
    with pytest.raises(StoppedError):
        job.run(context)
    assert len(modules) == 1


@pytest.mark.parametrize("looks", [500, 1500])
def test_the_search_for_a_pattern_looks_at_the_flag(looks):
    program, inputs = "for _ in range(100):\n    x = sin(x + roll(x, 1))\n+x", {"x": np.ones(2000)}
    runtime = Runtime()
    prepare(program, "jacobian", inputs, runtime, layout="csr", dry_run=True)
    with pytest.raises(StoppedError) as caught, interruptible(StopsAtLook(looks).check):
        prepare(program, "jacobian", inputs, runtime, layout="csr")
    assert any(frame.name == "through_loop" for frame in caught.traceback)
    assert runtime.cache_stats()["structures"].entries == 0
