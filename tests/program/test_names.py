"""What the names of a program's inputs, results and variables mean in each mode."""

import numpy as np
import pytest

from gradwire_ops.errors import InvalidRequestError, NotDifferentiableError
from tests.ops.running import assert_equal, prepare, run

W, ONES = np.array([1.0, 2.0]), np.ones(2)
TWO_RESULTS = "a = w * w; n = w > 1; b = 3 * w + k; return a, n, b"
INPUTS = {"w": W, "k": np.array([5, 6])}


@pytest.mark.parametrize(
    ("mode", "extra", "want"),
    [
        ("forward", {}, {"a": [1.0, 4.0], "n": [False, True], "b": [8.0, 12.0]}),
        ("grad", {"grad_b": ONES}, {"grad_w": [3.0, 3.0]}),
        ("grad", {"grad_a": ONES, "grad_b": W}, {"grad_w": [5.0, 10.0]}),
        (
            "double-grad",
            {"grad_a": W, "grad_w_grad": ONES},
            {"grad_w": [2.0, 4.0], "grad_a_grad": [2.0, 4.0], "grad_b_grad": [3.0, 3.0]},
        ),
        (
            "jvp",
            {"tangent_w": ONES},
            {"a": [1.0, 4.0], "n": [False, True], "b": [8.0, 12.0]}
            | {"tangent_a": [2.0, 4.0], "tangent_b": [3.0, 3.0]},
        ),
    ],
)
def test_default_outputs(mode, extra, want):
    got = run(TWO_RESULTS, mode, INPUTS | extra)
    assert list(got) == list(want)
    for name, values in want.items():
        assert_equal(got[name], values)


def test_outputs_name_any_variable_in_order():
    got = run("r = w - 3; loss = sum(r * r)", "grad", {"w": W}, outputs=["grad_w", "r", "loss"])
    assert {name: value.tolist() for name, value in got.items()} == {
        "grad_w": [-4, -2],
        "r": [-2, -1],
        "loss": 5,
    }
    assert list(got) == ["grad_w", "r", "loss"]


def test_gradient_is_of_the_input_as_sent_and_a_variable_is_its_last_value():
    got = run("w = 3 * w; w = w * w; sum(w)", "grad", {"w": W}, outputs=["w", "grad_w"])
    assert_equal(got["w"], 9 * W**2)
    assert_equal(got["grad_w"], 18 * W)


def test_what_is_not_asked_for_is_not_computed():
    got = run("bad = w[[7]]; good = 2 * w; return bad, good", "forward", {"w": W}, outputs=["good"])
    assert_equal(got["good"], 2 * W)


def test_unused_input_has_a_gradient_of_zeros():
    assert_equal(run("a = u; 2 * w", "grad", {"w": W, "u": W})["grad_u"], [0.0, 0.0])


def test_name_with_two_meanings_is_refused_only_in_the_mode_that_has_both():
    source = "grad_w = grad(w * w, w); sum(grad_w)"
    assert_equal(run(source, "forward", {"w": W}, outputs=["grad_w"])["grad_w"], 2 * W)
    with pytest.raises(InvalidRequestError, match="'grad_w' would be both"):
        prepare(source, "grad", {"w": W})


@pytest.mark.parametrize(
    ("source", "mode", "inputs", "outputs", "words"),
    [
        ("w * tangent_w", "jvp", {"w": W, "tangent_w": W}, None, "'tangent_w' would be both"),
        (TWO_RESULTS, "grad", INPUTS, None, "several results.*'grad_a', 'grad_b'"),
        (TWO_RESULTS, "grad", INPUTS | {"grad_n": W}, None, "'grad_n'.*no derivative"),
        ("w + bias", "forward", {"w": W}, None, "needs the input 'bias'"),
        ("w + bias", "forward", {"w": W, "bais": W}, None, "did you mean 'bias'"),
        ("loss = sum(w)", "grad", {"w": W}, ["los"], "did you mean 'loss'"),
        ("mode = 'a'; w", "forward", {"w": W}, ["mode"], "'mode' is not a tensor"),
    ],
)
def test_refused_names(source, mode, inputs, outputs, words):
    with pytest.raises(InvalidRequestError, match=words):
        prepare(source, mode, inputs, outputs=outputs)


def test_integer_inputs_need_a_cast():
    with pytest.raises(NotDifferentiableError, match="cast"):
        prepare("sum(k * k)", "grad", {"k": [1, 2]})
    got = run("sum(k * k)", "grad", {"k": [1, 2]}, cast="float32")
    assert_equal(got["grad_k"], np.array([2, 4], "float32"))
