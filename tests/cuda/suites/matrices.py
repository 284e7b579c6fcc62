"""Dense and sparse matrices on a GPU."""

from functools import partial

import numpy as np
import pytest

from gradwire_ops.run.matrices import passes
from tests.cuda.calls import answer, call_of, on_both_engines
from tests.matrices.comparing import MATRIX, as_scipy, assert_close, assert_layouts_agree
from tests.ops.running import run

SPRINGS = "d = x[i] - x[j]\nconcat([sqrt(sum(d * d, 1)) * p, sum(sin(x), 0)])"


def _run(runtime, source, mode, inputs, **fields):
    return answer(runtime, call_of(source, mode, inputs, **fields))


def _springs():
    rng, i = np.random.default_rng(0), np.arange(50) % 20
    return {
        "x": rng.normal(size=(20, 3)),
        "i": i,
        "j": (i + rng.integers(1, 20, 50)) % 20,
        "p": np.array(2.0),
    }


class Matrices:
    @on_both_engines
    @pytest.mark.parametrize("mode", MATRIX)
    def test_gathers_a_dense_row_and_a_dense_column(self, runtime, mode, engine):
        assert_layouts_agree(SPRINGS, _springs(), mode, partial(_run, runtime), engine=engine)

    def test_chunks(self, runtime, monkeypatch):
        monkeypatch.setattr(passes, "_CACHED_BYTES", 0)
        call = call_of("sum(sin(x[:, None] * x))", "hessian", {"x": np.linspace(0, 1, 37)})
        assert runtime.explain(call).each("loop")
        want = run(call.target.source, "hessian", call.inputs)["hessian"]
        assert_close(answer(runtime, call)["hessian"], want)

    def test_an_infinite_slope_stays_in_its_column(self, runtime):
        x = np.arange(600.0)
        found = _run(runtime, "sqrt(x) + roll(sqrt(x), 1) + roll(sqrt(x), 2)", "jacobian", {"x": x})
        assert np.count_nonzero(found["jacobian_out"]) == 3 * len(x)
        assert np.isposinf(found["jacobian_out"][:3, 0]).all()

    def test_indices_and_a_matrix_that_stay_on_the_device(self, runtime):
        stored = {name: runtime.keep(x, "gpu") for name, x in _springs().items()}
        call = call_of(SPRINGS, "hessian", stored, layout="csr", keep=frozenset(["hessian"]))
        found = answer(runtime, call)["hessian"]
        assert found.values.device.startswith("gpu")
        want = run(SPRINGS, "hessian", _springs())["hessian"]
        assert_close(as_scipy(runtime.keep(found, "cpu")).toarray(), want)
