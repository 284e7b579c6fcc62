"""The suites that the emulator passes, and the whole catalogue, on a real GPU."""

from importlib.util import find_spec

import numpy as np
import pytest

from tests.cuda.calls import (
    DISTINCT_OPS,
    assert_agrees_with_cpu,
    call_of,
    catalogue_calls,
    on_both_engines,
)
from tests.cuda.suites.conformance import Conformance
from tests.cuda.suites.factorisations import Factorisations
from tests.cuda.suites.kernels import Kernels, corner_values
from tests.cuda.suites.library import Library
from tests.cuda.suites.loops import Loops
from tests.cuda.suites.matrices import Matrices
from tests.cuda.suites.residence import Residence
from tests.cuda.suites.rows import Rows
from tests.cuda.suites.service import Service
from tests.ops.running import op_name

pytestmark = pytest.mark.gpu

ELEMENTWISE = [op for op in DISTINCT_OPS if op.elementwise and len(op.inputs) <= 2]


class TestConformance(Conformance):
    pass


class TestFactorisations(Factorisations):
    pass


class TestKernels(Kernels):
    pass


class TestLibrary(Library):
    pass


class TestLoops(Loops):
    pass


class TestMatrices(Matrices):
    pass


class TestRows(Rows):
    pass


class TestResidence(Residence):
    pass


@pytest.mark.skipif(find_spec("fastapi") is None, reason="the server is not installed")
class TestService(Service):
    pass


@on_both_engines
@pytest.mark.parametrize("op", DISTINCT_OPS, ids=op_name)
def test_the_catalogue_agrees_with_the_cpu(runtime, op, engine):
    for call in catalogue_calls(op, engine=engine):
        assert_agrees_with_cpu(runtime, call)


@on_both_engines
@pytest.mark.parametrize("op", ELEMENTWISE, ids=op_name)
def test_zeros_infinities_and_nan_agree_with_the_cpu(runtime, op, engine):
    for dtype in ("float32", "float64"):
        grids = np.meshgrid(*[corner_values(dtype)] * len(op.inputs))
        inputs = {operand.name: grid for operand, grid in zip(op.inputs, grids, strict=True)}
        for mode in op.modes[:2]:
            call = call_of(op.name, mode, inputs, attrs=op.samples[0].attrs, engine=engine)
            assert_agrees_with_cpu(runtime, call)


@on_both_engines
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "sin", "cos", "tanh", "pow"])
def test_complex_functions_agree_with_the_cpu_on_their_cuts(runtime, name, dtype, engine):
    parts = np.array([0, -0.0, 1, -1, 0.5, -2.5])
    z = np.stack(np.meshgrid(parts, parts), axis=-1).view(complex).astype(dtype).ravel()
    inputs = {"x": z[:, None], "y": z} if name == "pow" else {"x": z}
    assert_agrees_with_cpu(runtime, call_of(name, "forward", inputs, engine=engine))
