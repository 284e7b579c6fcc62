"""The planner and the CPU's loops: sizes that need chunks, what gets fused, and memory."""

import threading

import numpy as np
import pytest

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.cpu.engine import CpuEngine
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.errors import StoppedError
from gradwire_ops.interruption import interruptible
from gradwire_ops.run.runtime import Runtime
from tests.ops.running import (
    assert_equal,
    explain,
    forward,
    on_both_engines,
    prepare,
    run,
    traced_peak,
)
from tests.ops.sparse_tensors import whole_numbers
from tests.ops.test_engines_agree import assert_agree


@pytest.mark.parametrize("shape", [(700, 1, 900), (3, 5, 70_001), (50_000, 7, 3)])
def test_chunked_reductions_over_any_axes_are_exact(shape):
    x = whole_numbers(shape, 0).astype("float32")
    axes = [(0,), (1,), (2,), (0, 2), (0, 1, 2)]
    reductions = {
        f"{name}{at}": (name, axis) for at, axis in enumerate(axes) for name in ("sum", "max")
    }
    program = "\n".join(
        f"{result} = {name}(x, {axis})" for result, (name, axis) in reductions.items()
    )
    got = run(program, "forward", {"x": x}, engine="fused", outputs=list(reductions))
    for result, (name, axis) in reductions.items():
        assert_equal(got[result], getattr(x, name)(axis))


@pytest.mark.parametrize("shape", [(2**21 + 5,), (2**11, 2**10), (2**11, 2**10 + 1)])
def test_results_too_large_for_the_cache_are_stored_whole(shape):
    x = whole_numbers(shape, 0).astype("float32")
    widths = [[0, 0], [2, 1]][-x.ndim :]
    got = forward(f"pad(x[..., 3:], {widths}) + x[..., :1]", {"x": x}, engine="fused")
    assert_equal(got, np.pad(x[..., 3:], widths) + x[..., :1])


@pytest.mark.parametrize("density", [0, 0.01, 1])
def test_reductions_of_rarely_selected_values_miss_none(density):
    rng = np.random.default_rng(0)
    x, m = whole_numbers((9, 301), 0), rng.random((9, 301)) < density
    formulas = {
        "a": "sum(where(m, x, 0), axis=1)",
        "b": "sum(where(x > 0, 0, where(m, x, 0)), axis=1)",
        "c": "max(where(m, x, -inf), axis=1)",
        "d": "sum(where(m, x, 1), axis=1)",
        "e": "sum(m & (x > 0), axis=1)",
        "f": "any(m & (x > 0), axis=1)",
        "g": "min(~m & (x > -9), axis=1)",
    }
    program = "\n".join(f"{name} = {formula}" for name, formula in formulas.items())
    got = run(program, "forward", {"x": x, "m": m}, engine="fused", outputs=list(formulas))
    for name, formula in formulas.items():
        assert_equal(got[name], eval(formula, vars(np) | {"x": x, "m": m}))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 50, 17), (700, 3, 129), (2, 70_001, 2)])
def test_a_scan_has_the_bits_of_numpys_in_float64(dtype, shape):
    x = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    x.flat[[0, -1]] = np.inf, -0.0
    for axis in range(3):
        got = forward("cumsum", {"x": misaligned(x)}, attrs={"axis": axis}, engine="fused")
        assert got.tobytes() == x.cumsum(axis, "float64").astype(dtype).tobytes()


def test_a_long_chain_is_cut_into_kernels():
    program = "h = x\n" + "h = sin(h) + x / 4\n" * 150 + "sum(h)"
    assert_agree(program, "grad", {"x": np.linspace(-1, 1, 21)})


@pytest.mark.parametrize(
    ("program", "shapes", "kernels"),
    [
        ("maximum(x, y)", {"x": (64, 32), "y": (32,)}, 1),
        ("x * y", {"x": (64, 1), "y": (1, 32)}, 1),
        ("sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)", {"x": (99,)}, 1),
        ("logsumexp(x, axis=1)", {"x": (64, 32)}, 3),
    ],
)
def test_a_gradient_needs_few_kernels_and_a_new_size_none(program, shapes, kernels):
    plan = explain(program, "grad", {name: np.ones(shape) for name, shape in shapes.items()})
    assert [step.kind for step in plan.steps] == ["kernel"] * kernels
    runtime, compiled = Runtime(), []
    for scale in (1, 3):
        inputs = {
            k: np.ones([n if n == 1 else n * scale for n in shape]) for k, shape in shapes.items()
        }
        run(program, "grad", inputs, engine="fused", runtime=runtime)
        compiled.append(runtime.cache_stats()["kernels"].misses)
    assert compiled[0] == compiled[1]


@pytest.mark.parametrize(
    ("program", "row"),
    [
        ("sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)", ()),
        ("mean(logsumexp(x - mean(x, axis=0), axis=1))", (3,)),
        ("var(tanh(x @ x[0]))", (32,)),
        ("prod(x)", ()),
        ("sum(cumprod(x))", ()),
    ],
)
def test_a_new_length_compiles_nothing(program, row):
    runtime, compiled = Runtime(), []
    for length in (20, 33, 1000, 100_000):
        x = np.ones((length, *row))
        run(program, "double-grad", {"x": x, "grad_x_grad": x}, engine="fused", runtime=runtime)
        compiled.append(runtime.cache_stats()["kernels"].misses)
    assert compiled == compiled[:1] * 4


def test_short_axes_are_looped_over_outside():
    plan = explain(
        "sum(softmax(x * w, axis=1) ** 2)",
        "grad",
        {"x": np.ones((999, 3)), "w": np.ones(3)},
        outputs=["grad_w"],
    )
    assert {step.extents[-1] for step in plan.steps} <= {999, 3 * 999}


def test_a_model_leaves_nothing_to_python():
    program = "k = x @ x.T + eye(5); stack([solve(k, y), y, y, y, cumsum(y)])[i] @ cholesky(k)"
    inputs = {"x": np.ones((5, 2)), "y": np.ones(5), "i": np.arange(3)}
    calls = explain(program, "grad", inputs).each("library")
    assert {"matmul", "getrf", "potrf", "concat", "cumsum", "check_indices"} <= {
        call.computes[0] for call in calls
    }
    assert not any(call.in_python for call in calls)


@pytest.mark.parametrize(
    ("program", "factorisation"),
    [("sum(solve(x, y) ** 2)", "getrf"), ("sum(solve(cholesky(x), y) ** 2)", "potrf")],
)
def test_a_hessian_vector_product_factorises_once(program, factorisation):
    inputs = {"x": np.eye(6) + 0.1, "y": np.arange(6.0), "grad_x_grad": np.ones((6, 6))}
    calls = [call.computes[0] for call in explain(program, "double-grad", inputs).each("library")]
    assert [name for name in calls if name.endswith("trf")] == [factorisation]
    assert_agree(program, "double-grad", inputs)


@pytest.mark.parametrize(
    ("program", "engine"),
    [
        ("x * x", "reference"),
        ("logsumexp", "reference"),
        ("sum(log1p(exp(x)) * sin(x))", "fused"),
        ("h = x\n" + "h = sin(h) + x\n" * 3000, "reference"),
    ],
    ids=["a few ops", "an op", "a model", "too long to compile"],
)
@pytest.mark.slow
def test_auto_compiles_models_whatever_the_size_of_their_tensors(program, engine):
    assert prepare(program, "grad", {"x": np.ones(2)}, dry_run=True).engine == engine


def test_a_new_number_compiles_nothing():
    runtime = Runtime()
    for rate in (0.5, 0.25):
        got = forward(
            "w - rate * w", {"w": np.float32([8]), "rate": rate}, engine="fused", runtime=runtime
        )
        assert_equal(got, np.float32([8 - 8 * rate]))
    assert runtime.cache_stats()["kernels"].misses == 1


def misaligned(array):
    body = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    body[...] = array
    return body


@on_both_engines
def test_bits_do_not_depend_on_threads_alignment_or_memory_order(engine):
    x = np.random.default_rng(0).standard_normal((900, 1100))
    program = (
        "a = sum(sin(x)); b = sum(x, axis=0); c = sum(x, axis=1); d = x @ x[0]; return a, b, c, d"
    )
    want = run(program, "forward", {"x": x}, engine=engine, runtime=Runtime(threads=1))
    runtime = Runtime(threads=5)
    for variant in (x, misaligned(x), np.asfortranarray(x)):
        got = run(program, "forward", {"x": variant}, engine=engine, runtime=runtime)
        assert all(got[name].tobytes() == want[name].tobytes() for name in want)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ((900, 80), (80, 70)),
        ((70, 80), (80, 900)),
        ((20, 40_000), (40_000, 9)),
        ((7, 90, 90), (7, 90, 90)),
    ],
)
def test_a_product_cut_into_pieces_is_the_product(monkeypatch, x, y):
    workers = Workers(3, own_blas=False)
    workers.own_blas = True  # Without pinning this process's BLAS.
    runtime = Runtime()
    monkeypatch.setitem(runtime._devices.engines, ("cpu", "fused"), CpuEngine(workers))
    inputs = {"x": whole_numbers(x, 0), "y": whole_numbers(y, 1)}
    assert_equal(
        forward("matmul", inputs, engine="fused", runtime=runtime), inputs["x"] @ inputs["y"]
    )


@on_both_engines
@pytest.mark.parametrize(
    "program",
    ["maximum(x, x[0])", "sum(softmax(x @ x.T))", "cumsum(x.T)", "x[argmax(x, axis=0)]", "prod(x)"],
)
def test_a_run_stays_within_its_estimate(engine, program):
    job = prepare(program, "grad", {"x": np.ones((400, 500), "float32")}, engine=engine)
    peak = traced_peak(job)
    # Beside arrays there are NumPy's fixed buffers and the interpreter's own objects.
    assert peak <= job.peak_bytes + 2**18


def test_the_stop_flag_ends_a_running_kernel():
    """Left alone, this would run for minutes."""
    program = "sum(sin(x[:, None] * x[None, :]))"
    job = prepare(program, "forward", {"x": np.ones(2**18)}, engine="fused")

    context = RunContext()
    threading.Timer(0.3, context.stop.stop).start()
    with pytest.raises(StoppedError):
        job.run(context)


@on_both_engines
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_interrupted_planning_leaves_nothing_half_made(engine, share):
    call = "sum(x[1:] * x[:-1]) + sum(x)**2", "grad", {"x": np.array([1.0, 2.0, 3.0])}
    checks = []
    with interruptible(lambda: checks.append(None)):
        prepare(*call, engine=engine, runtime=Runtime())
    del checks[round(share * (len(checks) - 1)) :]

    def check():
        if not checks:
            raise StoppedError
        checks.pop()

    runtime = Runtime()
    with pytest.raises(StoppedError), interruptible(check):
        prepare(*call, engine=engine, runtime=runtime)
    assert_equal(run(*call, engine=engine, runtime=runtime)["grad_x"], [14.0, 16.0, 14.0])
