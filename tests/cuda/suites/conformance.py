"""The conformance cases, on the GPU of the fixture `runtime`."""

import pytest

from tests.cases.loading import ANSWERED, assert_outputs, call_from, case_name
from tests.cuda.calls import answer, on_both_engines


def gpu_call(case, engine):
    request = {k: v for k, v in case["request"].items() if k not in ("device", "engine")}
    return call_from(case | {"request": request}, device="gpu", engine=engine)


class Conformance:
    @on_both_engines
    @pytest.mark.parametrize("case", ANSWERED, ids=case_name)
    def test_case(self, runtime, case, engine):
        assert_outputs(answer(runtime, gpu_call(case, engine)), case)
