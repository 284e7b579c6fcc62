"""The executor in process, as a library would use it."""

import numpy as np
import pytest

from gradwire.core.executor import Executor
from gradwire.core.local_store import LocalStore
from gradwire.core.memory import Memory
from gradwire.core.request import Ref, Request, Stored
from gradwire.core.targets import EVAL, load_programs, op_target
from gradwire_ops.errors import InvalidProgramError, OverBudgetError
from gradwire_ops.run.runtime import Runtime


@pytest.fixture
def executor():
    runtime = Runtime()
    yield Executor(runtime, LocalStore(2**20), Memory(2**26))
    runtime.close()


def test_it_computes_and_gives_its_memory_back(executor):
    inputs = {"x": np.array([1.0, 2.0]), "y": np.array([3.0, 4.0])}
    reply = executor.execute(op_target("multiply"), "grad", Request(inputs))
    assert {name: value.tolist() for name, value in reply.outputs.items()} == {
        "grad_x": [3, 4],
        "grad_y": [1, 2],
    }
    assert executor.memory.reserved == 0


def test_stored_tensors_share_no_memory_with_the_caller(executor):
    mine = np.array([1.0, 2.0])
    executor.put("a", mine)
    request = Request({"x": mine, "a": Ref("a")}, program="y = x; z = a; return y, z")
    request.store = {"y": "b"}
    assert executor.execute(EVAL, "forward", request).outputs == {
        "y": Stored("b", mine.dtype, (2,))
    }
    mine[:] = 0
    assert executor.get("a").tolist() == executor.get("b").tolist() == [1, 2]


def test_the_budget_holds_in_process_too(executor):
    request = Request({"x": 1.0}, program="sin(broadcast_to(x, [100000, 100000]))")
    with pytest.raises(OverBudgetError):
        executor.execute(EVAL, "forward", request)


@pytest.mark.parametrize(
    ("name", "text"), [("bad.gw", b"x +"), ("bad.gw", b"\xff"), ("bad name.gw", b"x")]
)
def test_a_bad_program_file_is_named(tmp_path, name, text):
    (tmp_path / name).write_bytes(text)
    with pytest.raises(InvalidProgramError, match=name):
        load_programs(tmp_path)
