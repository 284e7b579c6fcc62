"""Loops, branches and writes on a GPU, against Python."""

import threading
from functools import partial

import numpy as np
import pytest

from gradwire_ops.backends.context import RunContext
from gradwire_ops.errors import ShapeMismatchError, StoppedError
from tests.cuda.calls import answer, call_of, forward, on_both_engines
from tests.ops.test_loops import SWINGS
from tests.program.comparing import MODES, assert_as_in_python
from tests.program.loop_settings import with_short_segments
from tests.program.random_control import random_control


def _run(runtime, source, mode, inputs, **fields):
    return answer(runtime, call_of(source, mode, inputs, **fields))


class Loops:
    @pytest.mark.parametrize("seed", range(6))
    def test_random_programs(self, runtime, seed):
        modes, run = (MODES[seed % 3],), partial(_run, runtime)
        assert_as_in_python(*random_control(seed), modes, run=run, engine="fused")

    @on_both_engines
    def test_checkpoints(self, runtime, engine, monkeypatch):
        with_short_segments(monkeypatch)
        source = "for i in range(23):\n  x = tanh(w @ x) + x / 2\n+x"
        x = np.random.default_rng(0).uniform(-1, 1, (41, 40))
        inputs, run = {"x": x[0], "w": x[1:] / 6}, partial(_run, runtime)
        assert_as_in_python(source, inputs, ("grad",), run=run, engine=engine)

    def test_rows_that_stop_apart_are_one_kernel_each_way(self, runtime):
        inputs = {"x": np.random.default_rng(0).uniform(-1, 1, (300, 2))}
        plan = runtime.explain(call_of(SWINGS, "grad", inputs))
        assert [step.extents for step in plan.each("loop kernel")] == [(300,)] * 2
        assert not plan.each("loop")
        assert_as_in_python(SWINGS, inputs, ("forward", "grad"), run=partial(_run, runtime))

    @on_both_engines
    def test_a_refusal_in_a_step(self, runtime, engine):
        inputs = {"x": np.ones(3), "k": np.array([0, 1, -7, 2])}
        with pytest.raises(ShapeMismatchError, match="line 3, column 8: index -7 is out of range"):
            forward(runtime, "s = 0\nfor j in k:\n  s += x[j]\n+s", inputs, engine=engine)

    @pytest.mark.parametrize("step", ["sin(x) + 1", "sin(x @ x)"])
    def test_billions_of_steps_end_at_the_flag(self, runtime, step):
        source, inputs = f"for i in range(steps):\n  x = {step}\n+x", {"x": np.eye(40)}
        forward(runtime, source, inputs, attrs={"steps": 20})
        job = runtime.prepare(call_of(source, "forward", inputs, attrs={"steps": 10**10}))
        context = RunContext()
        threading.Timer(2, context.stop.stop).start()
        with pytest.raises(StoppedError):
            job.run(context)
