"""`gradwire check` finds each fault that is planted in a toy library, and none in the library."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from gradwire.checker.process import AdapterProcess
from gradwire_ops.catalog.registry import OPS
from gradwire_ops.oracle.answers import Means
from gradwire_ops.oracle.cases import CaseOptions, op_cases
from gradwire_ops.run.runtime import Runtime

TOY = Path(__file__).with_name("toy.py")
slow = pytest.mark.slow


@pytest.fixture
def check(command, monkeypatch):
    def run(fault, *ops):
        monkeypatch.setenv("TOY_FAULT", fault)
        ran = command("check", TOY, "--json", "--max-elements=100", *(f"--op={op}" for op in ops))
        return ran.status, json.loads(ran.out)

    return run


def with_verdict(document, verdict):
    return [finding for finding in document["findings"] if finding["verdict"] == verdict]


@slow
@pytest.mark.parametrize(
    "ops",
    [("where", "subtract", "maximum", "less_", "sigmoid"), ("sum",)],
)
def test_a_correct_library_is_accused_of_nothing(check, ops):
    status, document = check("", *ops)
    assert (status, document["ok"], document["version"]) == (0, True, "toy 1.0")
    assert document["counts"]["wrong"] == document["counts"]["convention"] == 0
    assert document["counts"]["ok"] > 300


@slow
@pytest.mark.parametrize(
    ("fault", "op", "mode", "hint", "in_name"),
    [
        ("multiplies by mask", "where", "double-grad", "NaN leaked", "non-finite gradients"),
        ("loses minus", "subtract", "double-grad", "sign flipped", "only grad_y_grad"),
        ("keeps dtype", "less_", "forward", "wrong dtype", "x[] y[]"),
        ("tie rule changes", "maximum", "double-grad", "tie rule changes between modes", ""),
        ("tail collapses", "sigmoid", "grad", None, "tails"),
        ("last row", "sum", "grad", "constant fill", "csr"),
        ("reads another entry", "sum", "grad", None, "partly stored"),
        ("int32 as int64", "sum", "grad", None, "coo int32"),
        ("crashes on empty", "sum", "grad", "crashed", ""),
        ("first axis only", "sum", "grad", None, ""),
    ],
)
def test_a_planted_fault_is_found(check, fault, op, mode, hint, in_name):
    status, document = check(fault, op)
    wrong = with_verdict(document, "wrong")
    assert (status, document["ok"]) == (1, False)
    assert {(finding["op"], finding["case"]["mode"]) for finding in wrong} == {(op, mode)}
    assert any(f["hint"] == hint and in_name in f["case"]["name"] for f in wrong), wrong


@slow
def test_one_other_tie_rule_is_a_convention(check):
    status, document = check("ties to x", "maximum")
    assert status == 0
    differing = with_verdict(document, "convention")
    assert {f["case"]["mode"] for f in differing} == {"grad", "double-grad", "jvp"}
    assert {(f["hint"], f["case"]["convention"]) for f in differing} == {
        ("another tie rule", "maximum, minimum")
    }


@pytest.mark.slow
def test_the_text_shows_one_element_and_keeps_the_verdicts_apart(command, monkeypatch):
    monkeypatch.setenv("TOY_FAULT", "multiplies by mask")
    ran = command("check", TOY, "--op", "where", "--op", "tanh", "--max-elements=0")
    assert ran.status == 1
    assert ran.out.startswith("WRONG where double-grad: NaN leaked")
    assert "  grad_out_grad[0] is nan, but should be " in ran.out
    assert "Unsupported:\n  tanh\n" in ran.out
    assert "chatter" not in ran.out


@slow
@pytest.mark.parametrize(
    ("body", "hint", "detail"),
    [
        ("os._exit(7)", "crashed", "the process exited with status 7"),
        ("raise KeyError('k')", "raised an error", "KeyError: 'k'"),
        ("return None", "raised an error", "run returned NoneType, not a dict of outputs"),
        ("return {'out': 'text'}", "raised an error", "is not an array of numbers"),
        ("return {'out': {'layout': 'coo'}}", "raised an error", "a sparse tensor has a layout"),
        ("return {'result': 1}", "wrong outputs", "run did not return out"),
    ],
)
def test_the_run_goes_on_after_a_broken_kernel(command, body, hint, detail):
    Path("adapter.py").write_text(
        "import os, numpy\n"
        "def run(op, mode, inputs, attrs):\n"
        f"    if not inputs['x'].shape: {body}\n"
        "    return {'out': numpy.isnan(inputs['x'])}\n"
    )
    ran = command("check", "adapter", "--op", "isnan", "--json")
    document = json.loads(ran.out)
    (finding,) = document["findings"]
    assert (ran.status, finding["hint"], finding["count"]) == (1, hint, 1)
    assert detail in finding["detail"]
    assert document["counts"]["ok"] >= 4


@slow
def test_a_kernel_that_hangs_is_ended(monkeypatch):
    monkeypatch.setenv("TOY_FAULT", "hangs")
    with closing(Runtime()) as runtime:
        cases = {
            case.name: case for case in op_cases(Means(runtime), OPS["sigmoid"], CaseOptions())
        }
    with AdapterProcess(str(TOY), patience=3) as adapter:
        assert adapter.run("sigmoid", cases["grad: x[]"]).error == "no answer within 3 s"
        assert list(adapter.run("sigmoid", cases["forward: x[]"]).outputs) == ["out"]


@slow
@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["missing.py"], 2, "cannot load the adapter missing.py: FileNotFoundError"),
        (["json"], 2, "it has no function run"),
        ([TOY, "--op", "maximun"], 3, "did you mean 'maximum'"),
        ([TOY, "--dtype", "float"], 3, "ambiguous"),
    ],
)
def test_a_bad_command_line_is_one_line(command, words, status, message):
    ran = command("check", *words)
    assert (ran.status, ran.err.count("\n")) == (status, 1)
    assert message in ran.err
