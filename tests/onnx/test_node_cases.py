"""ONNX's own cases. They are made as the tests run, since that takes seconds."""

import re

import pytest

from tests.onnx.node_cases import eligible_cases, failure_of

pytestmark = pytest.mark.onnx

# docs/onnx.md gives the reason for each.
KNOWN_TO_FAIL = re.compile(
    r"test_(training_dropout(_default)?(_mask)?|dropout_\w+_old|if|loop11|scan_sum|scan9_\w+"
    r"|logsoftmax_small_log_probability_.*_expanded.*"
    r"|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True)"
)


@pytest.mark.grid
def test_every_case_passes_but_the_known_ones(gw, sampled):
    cases = eligible_cases()
    failed = [case for case in sampled(cases, 0, one_in=3) if failure_of(gw, case)]
    assert len(cases) > 1500
    assert len(failed) <= 0.03 * len(cases)
    still = {case.name: failure_of(gw, case, shapes_in_attrs=True) for case in failed}
    assert {
        name: why for name, why in still.items() if why and not KNOWN_TO_FAIL.fullmatch(name)
    } == {}
