"""The pipeline in process, through `Local`."""

import numpy as np
import pytest

import gradwire
from gradwire.wire.files.programs import load_programs
from gradwire_ops.errors import InvalidProgramError
from gradwire_ops.oracle.check import ANOTHER_TIE_RULE


def nested(depth):
    return "y = sin(x) * exp(x)\n" + "y = grad(y, x)\n" * depth


def test_each_call_gives_its_memory_back():
    x = np.arange(2.0**17)
    with gradwire.Local(max_memory=3 * x.nbytes) as gw:
        for _ in range(5):
            np.testing.assert_array_equal(gw.op("multiply").grad(x=x, y=-x)["grad_x"], -x)


def test_stored_tensors_share_no_memory_with_the_caller():
    mine = np.array([1.0, 2.0])
    with gradwire.Local() as gw:
        a = gw.put("a", mine)
        gw.program("y = x; z = a; return y, z").forward(x=mine, a=a, store={"y": "b"})
        mine[:] = 0
        assert gw.get("a").tolist() == gw.get("b").tolist() == [1, 2]


def test_only_the_store_bounds_what_is_put():
    with gradwire.Local(max_memory=2**20, max_store=2**23) as gw:
        assert gw.put("a", np.ones(2**19)).shape == (2**19,)


@pytest.mark.parametrize(
    "program",
    ["sin(broadcast_to(x, [100000, 100000]))", nested(12), "x" + " + 1" * 3000],
    ids=["outputs", "graph", "syntax tree"],
)
def test_the_budget_holds_in_process_too(program):
    with gradwire.Local(max_memory=2**20) as gw:
        with pytest.raises(gradwire.LimitError, match="1 MiB") as refusal:
            gw.program(program).forward(x=1.0)
        assert refusal.value.code == "over_budget"
        # The fourth derivative of sin(x) exp(x) is -4 times itself.
        assert gw.program(nested(4)).forward(x=1.0)["y"] == pytest.approx(-4 * np.sin(1) * np.e)


@pytest.mark.slow
def test_a_check_that_cannot_be_planned_whole_is_refused_and_not_cut_short():
    """A check goes without its hints where their graphs are refused, but not for lack of room."""
    program = "maximum(x, 0)" + " + maximum(x, 1) * sin(x)" * 3
    outcomes = set()
    for kibibytes in range(64, 4096, 192):
        with gradwire.Local(max_memory=kibibytes * 1024) as gw:
            try:
                report = gw.program(program).grad(x=[0.0], expect={"grad_x": [4.0]}).report
                outcomes.add(report["outputs"]["grad_x"]["hint"])
            except gradwire.LimitError as error:
                outcomes.add(error.code)
    assert outcomes == {"over_budget", ANOTHER_TIE_RULE}


@pytest.mark.parametrize(
    ("name", "text"), [("bad.gw", b"x +"), ("bad.gw", b"\xff"), ("bad name.gw", b"x")]
)
def test_a_bad_program_file_is_named(tmp_path, name, text):
    (tmp_path / name).write_bytes(text)
    with pytest.raises(InvalidProgramError, match=name):
        load_programs(tmp_path)
