"""Ties, repeats, infinities and bad arguments, for the ops that order, write, pool and attend."""

import numpy as np
import pytest

from gradwire_ops.errors import RefusalError
from tests.ops.running import assert_equal, forward, on_both_engines, run

inf, nan = np.inf, np.nan


@on_both_engines
@pytest.mark.parametrize(
    ("program", "x", "want", "slopes"),
    [
        ("sort(x, descending=True)", [1, nan, 3, 1], [nan, 3, 1, 1], [3, 1, 2, 4]),
        ("topk(x, 2)[0]", [2, 5, 2, 0], [5, 2], [2, 1, 0, 0]),
        ("put_along_axis(x[:2], [1, 1], x[2:])", [1, 2, 3, 4], [1, 4], [1, 0, 0, 2]),
        ("index_put(sqrt(x[:2]), [[0], [0]], sqrt(x[2:]))", [0, 4, 0, 1], [1, 2], [0, 0.5, 0, 0.5]),
        ("index_max(x[:2], [0, 0], x[2:])", [3, -inf, 3, 1], [3, -inf], [0.5, 2, 0.5, 0]),
        ("index_min(x[:2], [1, 1], x[2:])", [3, 2, nan, 1], [3, nan], [1, 0, 0, 0]),
        ("max_pool(x[None, None], 2, 1, 1)[0, 0]", [-inf, 2, 2], [-inf, 2, 2, 2], [1, 5, 4]),
        ("max_pool(sqrt(x)[None, None], 2)[0, 0]", [0, 4], [2], [0, 0.25]),
        ("interp(x, [0, 1, 3], [0, 2, 3])", [-inf, 0, 1, 3, 4], [0, 0, 2, 3, 3], [0, 4, 1.5, 2, 0]),
        ("logcumsumexp(x)", [-inf, -inf, -1000, 1000], [-inf, -inf, -1000, 1000], [1, 0, 3, 4]),
        (
            "cross_entropy(x[None], [0])",
            [0, -50, -inf],
            [np.exp(-50)],
            [-np.exp(-50), np.exp(-50), 0],
        ),
        ("rms_norm(x, eps=0)[:1]", [3e300, -3e300], [1], [1 / 6e300, 1 / 6e300]),
        ("xlogy(x[0], x[1:])", [0, 1, 4], [0, 0], [2 * np.log(4), 0, 0]),
        ("x // 0.1", [1, -1, -0.0], [9, -10, 0], [0, 0, 0]),
        ("concat(split(x, [1, 3])[::-1])", [1, 2, 3, 4], [4, 2, 3, 1], [4, 2, 3, 1]),
        (
            "attention(x[:2, None], x[2:, None], x[2:, None], x[:2, None] > 0)[:, 0]",
            [1, 0, 7],
            [7, 0],
            [0, 0, 1],
        ),
    ],
)
def test_values_and_the_gradient_of_their_weighted_sum(program, x, want, slopes, engine):
    inputs = {"x": np.array(x, float), "grad_out": np.arange(1.0, len(want) + 1)}
    got = run(program, "grad", inputs, outputs=["out", "grad_x"], engine=engine)
    np.testing.assert_allclose(got["out"], want, 1e-14)
    np.testing.assert_allclose(got["grad_x"], slopes, 1e-14)


@on_both_engines
@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_with_repeats_and_nan(side, engine):
    x, y = np.array([-inf, 0, 1, 1, 1, 2, inf, nan]), np.array([nan, inf, 1, -0.0, -inf, 1.5])
    got = forward("searchsorted", {"x": x, "y": y}, attrs={"side": side}, engine=engine)
    assert_equal(got, np.searchsorted(x, y, side))


@on_both_engines
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "int64"])
def test_extremes_of_integers_are_exact(dtype, engine):
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x, values = np.array([low, high, low], dtype), np.array([high - 1, low, high, low], dtype)
    for name, combine in [("index_max", np.maximum), ("index_min", np.minimum)]:
        want = x.copy()
        combine.at(want, [0, 0, 1, 1], values)
        assert_equal(
            forward(name, {"x": x, "indices": [0, 0, 1, 1], "values": values}, engine=engine), want
        )


def test_same_padding_with_a_stride_and_its_transpose_are_adjoint():
    rng = np.random.default_rng(0)
    inputs = {"x": rng.normal(size=(1, 2, 6, 40)), "w": rng.normal(size=(3, 2, 1, 37))}
    program = "y = conv(x, w, stride=2, padding='same')\n"
    program += (
        "z = conv_transpose(y, w, stride=2, padding='same')\ng = grad(y * y / 2, x)\nreturn y, z, g"
    )
    y, z, g = run(program, "forward", inputs).values()
    assert y.shape == (1, 3, 3, 20)
    np.testing.assert_allclose(z, g, 1e-12, 1e-12)


def test_an_input_may_have_the_name_of_an_op():
    inputs = {"values": [1.0, 2], "det": 3.0, "split": 4.0}
    assert_equal(forward("f = lambda v: v * det\nf(values) + split", inputs), [7.0, 10])


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("cross_entropy(x[0], [0, -1])", "index -1 is out of range .* from 0 to 3"),
        ("one_hot([4], 4)", "index 4 is out of range"),
        ("conv(x[0], x)", "1 to 3 axes of space"),
        ("conv(x, x[:, :1])", "2 channels in x"),
        ("conv(x[..., :2], x)", r"spans only \[2\]"),
        ("conv(x, x, stride=0)", "from 1 up"),
        ("conv(x, x, padding=[1, 1])", "padding has 2 entries"),
        ("max_pool(x, 2, padding=2)", "less padding"),
        ("batch_norm(x, mean=x[0, :, 0])", "var is absent"),
        ("group_norm(x, groups=3)", "do not divide"),
        ("attention(x, x, x, x[0, :, :2])", "bool"),
        ("topk(x, 5)", "only 4"),
        ("split(x, 3, -1)", "3 equal parts"),
        ("polygamma(x, -1)", "from 0 to 100"),
        ("irfft(x[..., :1])", "at least one point"),
        ("tensordot(x, x, 1)", "must be equal"),
        ("index_put(x, [[0, 2]], 1)", "index 2 is out of range for axis 1"),
        ("eigh(x)", "square"),
        ("w, v, z = qr(x)\nw", "3 names need as many"),
    ],
)
def test_refusals(program, words):
    with pytest.raises(RefusalError, match=words):
        forward(program, {"x": np.ones((1, 2, 4))} if "x" in program else {})
