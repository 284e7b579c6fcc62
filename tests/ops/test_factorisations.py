"""Factorisations: their corners, their signs, how often they run, and batches of tiny ones."""

from collections import Counter
from itertools import permutations

import mpmath
import numpy as np
import pytest

from gradwire_ops.errors import InvalidRequestError
from tests.ops.running import ENGINES, explain, forward, on_both_engines, run

LAPACK = ("getrf", "potrf", "syevd", "gesdd", "geqrf")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def mixed_determinant(x, *directions):
    """The derivative of det along the directions: it is linear in each row."""
    total = 0
    for rows in permutations(range(len(x)), len(directions)):
        replaced = x.copy()
        replaced[list(rows)] = [along[row] for along, row in zip(directions, rows, strict=True)]
        total += np.linalg.det(replaced)
    return total


@on_both_engines
@pytest.mark.parametrize("order", [2, 3, 5])
@pytest.mark.slow
def test_det_has_its_true_derivatives_at_every_rank(order, engine):
    ranks = [normal(order, rank) @ normal(rank, order, seed=1) for rank in range(order + 1)]
    x = np.array([*ranks, np.eye(order, k=1), ranks[-2] + 1e-9 * np.eye(order)])
    u, v, w = normal(3, *x.shape, seed=2)
    program = """
d1 = sum(grad(det(x), x) * u, (1, 2))
d2 = jvp(d1, x, v)
d3 = sum(grad(d2, x) * w, (1, 2))
return d1, d2, d3"""
    got = run(program, "forward", {"x": x, "u": u, "v": v, "w": w}, engine=engine)
    for count, found in enumerate(got.values(), 1):
        want = [mixed_determinant(*one[: count + 1]) for one in zip(x, u, v, w, strict=True)]
        np.testing.assert_allclose(found, want, 1e-11, 1e-11)


@on_both_engines
def test_determinants_keep_their_range(engine):
    x = np.diag([1e200, -1e200, 1e-300, 1e-90])[[1, 0, 2, 3]]
    np.testing.assert_allclose(forward("det", {"x": x}, engine=engine), 1e10, 1e-12)
    got = run("slogdet", "forward", {"x": np.array([x * 1e100, x * 0])}, engine=engine)
    np.testing.assert_array_equal(got["sign"], [1, 0])
    np.testing.assert_allclose(got["logabsdet"], [410 * np.log(10), -np.inf])
    assert forward("det", {"x": np.ones((0, 0))}, engine=engine) == 1


@pytest.mark.parametrize("shape", [(5, 5), (2, 4, 2), (2, 4), (600, 3, 3), (600, 2, 2)], ids=str)
@pytest.mark.slow
def test_factors_multiply_back_and_follow_the_rule_for_signs(shape):
    x = normal(*shape)
    if x.ndim == 3 and len(x) > 9:  # Zero, equal values, rank 1, and the ends of the range.
        x[:5] = 0 * x[0], np.eye(shape[-1]), np.ones(shape[1:]), x[3] * 1e300, x[4] * 1e-300
    scale = abs(x).max((-2, -1), keepdims=True) + 1e-305
    u, s, vh = run("svd", "forward", {"x": x}, engine="fused").values()
    q, r = run("qr", "forward", {"x": x}, engine="fused").values()
    products, led = [(u * s[..., None, :] @ vh, x), (q @ r, x)], [u]
    np.testing.assert_allclose(s / scale[..., 0], np.linalg.svdvals(x / scale), 0, 1e-14)
    if shape[-1] == shape[-2]:
        w, v = run("eigh", "forward", {"x": x}, engine="fused").values()
        np.testing.assert_allclose(w / scale[..., 0], np.linalg.eigvalsh(x / scale), 0, 1e-14)
        products.append((v * w[..., None, :] @ v.mT, np.tril(x) + np.tril(x, -1).mT))
        led.append(v)
    for got, want in products:
        np.testing.assert_allclose(got / scale, want / scale, 0, 1e-14)
    for columns in (*led, vh.mT, q):
        np.testing.assert_allclose(columns.mT @ columns - np.eye(columns.shape[-1]), 0, 0, 1e-14)
    for columns in led:
        leading = (abs(columns) >= 0.99 * abs(columns).max(-2, keepdims=True)).argmax(-2)
        assert (np.take_along_axis(columns, leading[..., None, :], -2) > 0).all()
    assert (np.linalg.diagonal(r) >= 0).all()
    np.testing.assert_array_equal(r, np.triu(r))


@on_both_engines
def test_a_repeated_value_spoils_only_its_own_vectors(engine):
    x, g = np.diag([1.0, 1, 3]), np.array([1.0, 2, 5])
    for program in ("eigh(x)[1][:, 2]", "(svd(x)[0][:, 0] + svd(x)[2][0]) / 2"):
        got = run(program, "grad", {"x": x, "grad_out": g}, engine=engine)["grad_x"]
        np.testing.assert_allclose(got, [[0, 0, 0.25], [0, 0, 0.5], [0.25, 0.5, 0]], 0, 1e-15)


def test_pinv_holds_the_rank_fixed():
    a, b, t = normal(5, 2), normal(2, 4, seed=1), normal(5, 2, seed=2)
    got = run("pinv(a @ b)", "jvp", {"a": a, "b": b, "tangent_a": t})
    ends = [np.linalg.pinv((a + step * t) @ b, rtol=1e-12) for step in (1e-6, -1e-6)]
    np.testing.assert_allclose(got["tangent_out"], (ends[0] - ends[1]) / 2e-6, 1e-6, 1e-8)
    np.testing.assert_allclose(forward("lstsq", {"x": a @ b, "y": t}), np.linalg.lstsq(a @ b, t)[0])


@on_both_engines
def test_expm_from_stiff_to_far_from_normal(engine):
    x = np.array(
        [
            [[1, 1e8], [0, -1]],
            [[-49, 24], [-64, 31]],
            [[0, 30], [-30, 0]],
            [[0, 0], [0, 0]],
            [[1e-9, 2], [0, -700]],
        ]
    )
    with mpmath.workdps(60):
        want = np.array([mpmath.expm(mpmath.matrix(one.tolist())).tolist() for one in x], float)
    sizes = abs(want).max((1, 2), keepdims=True)
    got = forward("expm", {"x": np.array([*x, x[0] * np.nan, -1e300 * np.eye(2)])}, engine=engine)
    np.testing.assert_allclose(got[:-2] / sizes, want / sizes, 0, 2e-13)
    np.testing.assert_array_equal(got[-2:], [np.full((2, 2), np.nan), np.zeros((2, 2))])


@pytest.mark.parametrize(
    ("program", "routine"),
    [
        ("solve(x, y) + inv(x) @ y + slogdet(x)[1] + solve(x.T, y)", "getrf"),
        ("det(x)", "getrf"),
        ("solve(cholesky(x), y) + solve_triangular(cholesky(x).T, y, False)", "potrf"),
        ("eigh(x)[1] @ y + eigvalsh(x)", "syevd"),
        ("svd(x)[0] @ y + svdvals(x) + lstsq(x, y)", "gesdd"),
        ("qr(x)[0] @ qr(x)[1][0] * y", "geqrf"),
    ],
)
def test_every_derivative_uses_the_one_factorisation(program, routine):
    source = f"d = sin({program}) * y\n" + "d = sin(grad(d, x))\n" * 3 + "return d"
    steps = explain(source, "forward", {"x": normal(7, 7), "y": normal(7)}).steps
    assert Counter(name for step in steps for name in step.computes if name in LAPACK) == {
        routine: 1
    }


@pytest.mark.parametrize("shape", [(600, 3, 3), (20, 30, 2, 2), (100, 5, 5)], ids=str)
@pytest.mark.grid(fast_one_in=3)
def test_a_batch_of_tiny_matrices_is_generated_code(shape):
    program = (
        "s = x @ x.mT\nz = solve(x, s) + cholesky(s) + inv(s)\nz * slogdet(x)[1][..., None, None]"
    )
    if shape[-1] < 4:
        program += " / sum(det(x) + eigvalsh(s)[..., 0] + svdvals(x)[..., 1] + qr(x)[1][..., 0, 0])"
    inputs = {"x": normal(*shape) / 4 + np.diag(np.arange(2.0, 2 + shape[-1]))}
    steps = explain(program, "grad", inputs).steps
    assert not {name for step in steps for name in step.computes} & {*LAPACK, "getrs", "trtrs"}
    want, got = (run(program, "grad", inputs, engine=engine)["grad_x"] for engine in ENGINES)
    np.testing.assert_allclose(got, want, 0, 1e-12 * abs(want).max())


@on_both_engines
def test_a_large_cholesky_gradient_is_the_inverse(engine):
    """Large enough to be taken in blocks and panels."""
    root = normal(530, 530) / 23
    x = root @ root.T + np.eye(530)
    got = run("2 * sum(log(diagonal(cholesky(x))))", "grad", {"x": x}, engine=engine)["grad_x"]
    np.testing.assert_allclose(got, np.linalg.inv(x), 0, 1e-13)


@on_both_engines
@pytest.mark.parametrize("batch", [(2, 3), (30, 20)], ids=str)
@pytest.mark.parametrize(
    ("program", "spoilt", "reason"),
    [
        ("inv(x)", 0, "singular"),
        ("solve_triangular(x, x)", 0, "singular"),
        ("slogdet(x)[1]", 0, "singular"),
        ("qr(x)[0]", 0, "singular"),
        ("eigvalsh(x)", np.nan, "no_convergence"),
        ("pinv(x)", np.inf, "no_convergence"),
    ],
)
def test_a_refusal_names_the_op_and_the_matrix(program, spoilt, reason, batch, engine):
    x = np.tile(np.eye(2), (*batch, 1, 1))
    x[1, 2] = spoilt
    with pytest.raises(InvalidRequestError, match=program.split("(")[0]) as refusal:
        run(program, "grad", {"x": x}, engine=engine)
    assert (refusal.value.reason, refusal.value.index) == (reason, (1, 2))


@on_both_engines
def test_the_other_triangle_is_never_read(engine):
    x = np.array([[2, np.nan], [1, 2]])
    np.testing.assert_allclose(forward("eigvalsh", {"x": x}, engine=engine), [1, 3])
    got = run("solve_triangular", "grad", {"x": x, "y": [2.0, 5]}, engine=engine)
    np.testing.assert_allclose(got["grad_x"], [[-0.25, 0], [-0.5, -1]])
