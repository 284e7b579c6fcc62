"""The suites that a real GPU must pass too, through the real renderer, planner and launcher."""

import pytest

from tests.cuda.emulator import compiler
from tests.cuda.emulator.machine import kernels_of
from tests.cuda.suites.conformance import Conformance, gpu_call
from tests.cuda.suites.factorisations import Factorisations
from tests.cuda.suites.kernels import Kernels
from tests.cuda.suites.library import Library
from tests.cuda.suites.loops import Loops
from tests.cuda.suites.matrices import Matrices
from tests.cuda.suites.residence import Residence
from tests.cuda.suites.rows import Rows

pytestmark = pytest.mark.cuda


@pytest.fixture(scope="session")
def _built_in_one_go(request):
    chosen = (item.callspec.params for item in request.session.items if item.cls is TestConformance)
    compiler.build(kernels_of(gpu_call(one["case"], one["engine"]) for one in chosen))


@pytest.mark.grid(one_in=2)
@pytest.mark.usefixtures("_built_in_one_go")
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
