"""A program's constants, by every way in which they can be given."""

import json

import numpy as np
import pytest

from tests.inference import messages
from tests.server.calls import data, load, npy, problem
from tests.server.process import Server

POWER = "y = 1\nfor _ in range(steps):\n  y = y * x\ny * 1"
MANY_KINDS = "sum(astype(x, kind), axes) * rate if on else x"
X = np.array([2.0, 3.0])


def post(http, program, attrs, inputs=None):
    inputs = {"x": [2, 3]} if inputs is None else inputs
    return http.post(
        "/v1/eval/forward", json={"program": program, "attrs": attrs, "inputs": inputs}
    )


@pytest.mark.parametrize(
    ("program", "attrs", "want"),
    [
        (POWER, {"steps": 3}, [8, 27]),
        (POWER, {"steps": 4.0}, [16, 81]),
        (MANY_KINDS, {"kind": "int8", "axes": [0], "rate": 0.5, "on": True}, [2.5]),
        (MANY_KINDS, {"kind": "int8", "axes": [0], "rate": 0.5, "on": False}, [2, 3]),
        ("for a, b in pairs:\n  x = a * x + b\n+x", {"pairs": [[2, 1], [3, 0]]}, [15, 21]),
        ("-x if way == 'down' else x", {"way": "down"}, [-2, -3]),
    ],
)
def test_constants_act_as_literals(http, program, attrs, want):
    assert data(post(http, program, attrs)) == {"out": want}


def test_constants_that_are_equal_as_numbers_have_plans_of_their_own(http):
    replies = [post(http, "full(1, c)", {"c": c}, {}).json() for c in (1, 1.0, True)]
    assert [reply["outputs"]["out"]["dtype"] for reply in replies] == ["int64", "float64", "bool"]
    signs = [data(post(http, "1 / (x * c)", {"c": c}))["out"][0] for c in (0.0, -0.0)]
    assert signs == ["Infinity", "-Infinity"]


@pytest.mark.parametrize(
    ("attrs", "field", "words"),
    [
        ({"steps": 1, "step": 2}, "attrs.step", "does not use it"),
        ({"stpes": 1}, "attrs.stpes", "did you mean 'steps'"),
        ({"steps": 1, "x": 2}, "attrs.x", "both a constant and an input"),
        ({"steps": 1, "y": 2}, "attrs.y", "assigns 'y'"),
        ({"steps": None}, "attrs.steps", "must be a number"),
        ({}, "inputs.steps", "steps"),
    ],
)
def test_a_bad_constant_is_named(http, attrs, field, words):
    refusal = problem(post(http, POWER, attrs), 422, "invalid_request")
    assert refusal["field"] == field
    assert words in refusal["detail"]


def test_a_count_sent_as_an_input_is_pointed_to_attrs(http):
    reply = post(http, POWER, {}, {"x": [2, 3], "steps": 3})
    assert "send the count in attrs" in problem(reply, 422, "invalid_program")["detail"]


def test_in_the_query(http):
    query = {"program": POWER, "attrs": json.dumps({"steps": 3})}
    reply = http.post(
        "/v1/eval/forward",
        params=query,
        files={"x": npy(X)},
        headers={"Accept": "application/x-npy"},
    )
    assert load(reply).tolist() == [8, 27]


@pytest.mark.slow
def test_of_a_named_program(tmp_path):
    (tmp_path / "power.gw").write_text(POWER)
    with Server("--programs", tmp_path) as server, server.client() as http:
        request = {"inputs": {"x": [2, 3]}, "attrs": {"steps": 3}}
        assert data(http.post("/v1/programs/power/grad", json=request))["grad_x"] == [12, 27]
        for steps in (3, "3"):
            message = messages.request({"x": X}, parameters={"steps": steps})
            reply = http.post("/v2/models/power.grad/infer", **message)
            assert messages.outputs(reply)["grad_x"].tolist() == [12, 27]


def test_of_test_vectors(http):
    inputs = {"x": {"dtype": "float64", "shape": [2]}}
    request = {"program": POWER, "attrs": {"steps": 3}, "inputs": inputs}
    cases = http.post("/v1/cases", json=request).json()["cases"]
    case = next(case for case in cases if case["mode"] == "forward")
    assert case["request"]["attrs"] == {"steps": 3}
    cubes = np.array(case["request"]["inputs"]["x"]["data"], float) ** 3
    np.testing.assert_allclose(case["outputs"]["out"]["data"], cubes, 1e-14)
