"""The CPU's accuracy tests, against mpmath, with their calls sent to the GPU instead."""

import pytest

from tests.cuda.calls import answer, call_of, on_both_engines

pytest.importorskip("mpmath")

from tests.accuracy import engines, test_complex
from tests.accuracy.test_elementwise import both_floats, check, every_function

pytestmark = pytest.mark.gpu

POINTS = 4000


@pytest.fixture(autouse=True)
def _on_the_gpu(runtime, monkeypatch):
    def run(engine, source, mode, inputs, outputs=None):
        return answer(runtime, call_of(source, mode, inputs, outputs=outputs, engine=engine))

    monkeypatch.setattr(engines, "run", run)


@on_both_engines
@both_floats
@every_function
def test_real_functions(function, dtype, engine):
    check(function, dtype, POINTS, [engine], every_mode=False)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("source", test_complex.HOLOMORPHIC)
def test_complex_functions(source, dtype):
    test_complex.test_holomorphic_functions(source, dtype)
