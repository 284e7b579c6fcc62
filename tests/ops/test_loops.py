"""What a loop costs, and how it runs: its plan, its memory, its bits, its refusals and its end."""

import threading

import numpy as np
import pytest

from gradwire_ops.backends.context import RunContext
from gradwire_ops.control import reverse
from gradwire_ops.errors import InvalidRequestError, ShapeMismatchError, StoppedError
from gradwire_ops.graph.body import nested
from gradwire_ops.graph.node import ancestors
from gradwire_ops.program.parse import parse_program
from gradwire_ops.run.call import Call
from gradwire_ops.run.runtime import Runtime
from gradwire_ops.run.signature import signature_of
from gradwire_ops.run.trace import trace
from tests.ops.running import (
    assert_equal,
    explain,
    forward,
    on_both_engines,
    prepare,
    run,
    traced_peak,
)
from tests.ops.test_engines_agree import assert_agree
from tests.program.comparing import MODES
from tests.program.loop_settings import without_loop_kernels

ITERATED = "for i in range(steps):\n  x = sin(x) + x / 2\n+x"
RECURRENT = "for i in range(steps):\n  x = tanh(x @ w)\n  if x[0, 0] > 2:\n    break\n+x"
WRITTEN = "for i in range(1, steps):\n  x[i] = sin(x[i - 1]) * x[i]\n+x"
APPENDED = "a = [x]\nfor i in range(steps):\n  a.append(sin(a[-1]))\nstack(a)"
LOOKED_UP = "s = 0\nfor i in range(steps):\n  s = sin(s + take(x, i * i % steps, axis=0))\n+s"
SWINGS = """
def swing(u):
    for i in range(60):
        u = stack([u[0] + u[1] / 9, u[1] - sin(u[0]) / 9])
        if u[0] > 0.9:
            break
    return u * i
vmap(swing)(x)
"""


def uniform(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape)


def with_directions(mode, x):
    return {"x": x} | {"jvp": {"tangent_x": x}, "double-grad": {"grad_x_grad": x}}.get(mode, {})


def every(steps):
    for step in steps:
        yield step
        yield from every(step.steps)


@pytest.mark.parametrize("source", [ITERATED, APPENDED])
@pytest.mark.parametrize("mode", MODES)
def test_the_graph_does_not_grow_with_the_steps(source, mode):
    def size(steps):
        call = Call(
            parse_program(source), mode, with_directions(mode, uniform(3)), {"steps": steps}
        )
        return len(list(nested(ancestors(trace(signature_of(call)).roots))))

    assert size(100) == size(10_000)


@pytest.mark.parametrize("source", [WRITTEN, LOOKED_UP])
@pytest.mark.parametrize("mode", MODES)
def test_a_step_costs_its_slice_and_not_the_tensor(source, mode):
    def work(steps):
        inputs = with_directions(mode, np.empty((steps, 50)))
        return prepare(source, mode, inputs, attrs={"steps": steps}, engine="reference").work

    assert work(10_000) < 11 * work(1000)


@pytest.mark.parametrize("mode", ["forward", "grad"])
def test_a_small_state_is_one_kernel_each_way(mode):
    plan = explain(ITERATED, mode, {"x": uniform(3)}, attrs={"steps": 1000})
    assert [step.limit for step in plan.each("loop kernel")] == [1000] * (1 + (mode == "grad"))
    assert not plan.each("loop")


def test_independent_rows_are_one_kernel():
    plan = explain(SWINGS, "grad", {"x": uniform(5000, 2)})
    assert [step.extents for step in plan.each("loop kernel")] == [(5000,)] * 2
    assert not plan.each("loop")


def test_no_python_runs_in_a_large_step():
    inputs = {"x": uniform(4, 300), "w": uniform(300, 300)}
    plan = explain(RECURRENT, "grad", inputs, attrs={"steps": 1000})
    assert plan.each("loop")
    assert not any(step.in_python for step in every(plan.steps))


@pytest.mark.parametrize(
    "step", ["cumprod(x) / 9 + 0.5", "real(sin(x * 1j + 1)) / 2", "x / prod(x + 2)"]
)
def test_a_step_may_call_what_no_kernel_computes(step):
    assert_agree(f"for i in range(20):\n  x = {step}\n+x", "grad", {"x": uniform(5)})


@on_both_engines
@pytest.mark.parametrize(
    ("source", "inputs"),
    [
        (ITERATED, {"x": uniform(3)}),
        (ITERATED, {"x": uniform(700).astype("float32")}),
        (RECURRENT, {"x": uniform(2, 40), "w": uniform(40, 40) / 4}),
    ],
)
def test_checkpoints_change_no_bit_of_a_gradient(source, inputs, engine, monkeypatch):
    def results():
        fields = {"attrs": {"steps": 203}, "engine": engine, "runtime": Runtime()}
        job = prepare(source, "grad", inputs, **fields)
        return job.peak_bytes, job.run(RunContext())

    whole_bytes, whole = results()
    monkeypatch.setattr(reverse, "LARGEST_HISTORY", 0)
    fewer_bytes, recomputed = results()
    assert fewer_bytes < whole_bytes
    for name, want in whole.items():
        assert recomputed[name].tobytes() == want.tobytes()


@on_both_engines
def test_memory_grows_with_the_root_of_the_steps(engine):
    def peak(steps):
        x = np.empty((256, 256))
        return prepare(ITERATED, "grad", {"x": x}, attrs={"steps": steps}, engine=engine).peak_bytes

    assert peak(10_000) < 2**28
    assert peak(1_000_000) < 11 * peak(10_000)


@on_both_engines
@pytest.mark.parametrize("steps", [100, pytest.param(2000, marks=pytest.mark.slow)])
def test_a_loop_keeps_within_its_planned_memory(steps, engine):
    job = prepare(ITERATED, "grad", {"x": uniform(4000)}, attrs={"steps": steps}, engine=engine)
    assert traced_peak(job) <= job.peak_bytes + 2**17


@on_both_engines
def test_an_input_is_not_overwritten(engine):
    x = uniform(50, 3)
    before = x.copy()
    assert not np.array_equal(
        forward(WRITTEN, {"x": x}, attrs={"steps": 50}, engine=engine), before
    )
    assert_equal(x, before)


@pytest.fixture(params=["reference", "loop kernels", "steps"])
def way(request, monkeypatch):
    if request.param == "steps":
        without_loop_kernels(monkeypatch)
    return {
        "engine": "reference" if request.param == "reference" else "fused",
        "runtime": Runtime(),
    }


def test_a_refusal_in_a_step_has_its_place_and_value(way):
    source = "s = 0\nfor j in k:\n  s += x[j]\n+s"
    with pytest.raises(ShapeMismatchError, match="line 3, column 8: index -7 is out of range"):
        run(source, "grad", {"x": uniform(3), "k": [0, 1, -7, 2, 1]}, **way)


def test_a_singular_matrix_in_a_step_names_its_row(way):
    source = """
        def f(a):
            for i in range(9):
                b = solve(eye(2) * (a - i), ones(2))
                a = a + 0 * b[0]
            return a
        vmap(f)(x)
    """
    with pytest.raises(InvalidRequestError, match=r"line 4.*singular") as caught:
        forward(source, {"x": np.where(np.arange(40) == 33, 5.0, 0.5)}, **way)
    assert (caught.value.reason, list(caught.value.index)) == ("singular", [33])


@pytest.mark.parametrize("shape", [(), (64, 2)])
def test_billions_of_steps_end_at_the_flag(way, shape):
    job = prepare(ITERATED, "forward", {"x": np.ones(shape)}, attrs={"steps": 10**10}, **way)
    assert not job.is_brief
    context = RunContext()
    threading.Timer(0.3, context.stop.stop).start()
    with pytest.raises(StoppedError):
        job.run(context)
