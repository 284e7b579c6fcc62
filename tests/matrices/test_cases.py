"""The conformance cases of the two matrix modes, as CSR."""

import pytest

from gradwire_ops.backends.context import RunContext
from tests.cases.loading import ANSWERED, assert_outputs, call_from, case_name
from tests.matrices.comparing import MATRIX, as_scipy
from tests.ops.running import RUNTIME

CASES = [case for case in ANSWERED if case["path"].endswith(tuple(MATRIX))]


def check(case, engine):
    call = call_from(case, device="cpu", engine=engine, layout="csr")
    outputs = RUNTIME.prepare(call).run(RunContext())
    for name in outputs.keys() & MATRIX.values():
        outputs[name] = as_scipy(outputs[name]).toarray()
    assert_outputs(outputs, case)


@pytest.mark.parametrize("case", CASES, ids=case_name)
@pytest.mark.grid(fast_one_in=3)
def test_the_same_matrices_come_back_sparse(case):
    check(case, "reference")


@pytest.mark.slow
@pytest.mark.grid
def test_from_kernels_too(sampled):
    for case in sampled(CASES, "fused"):
        check(case, "fused")
