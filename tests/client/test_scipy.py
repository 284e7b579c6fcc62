"""SciPy's solvers on `to_scipy`, against answers that are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, sparse

import gradwire

ROSENBROCK = "sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)"
START = np.array([1.3, 0.7, 0.8, 1.9, 1.2])


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@pytest.mark.parametrize("layout", ["dense", "csr"])
def test_the_callbacks_are_scipys_own_for_rosenbrock(gw, layout):
    problem = gradwire.to_scipy(gw.program(ROSENBROCK), wrt="x", layout=layout)
    for x in START, -START:
        assert problem.fun(x) == pytest.approx(optimize.rosen(x))
        assert_allclose(problem.jac(x), optimize.rosen_der(x), strict=True)
        assert sparse.issparse(problem.hess(x)) == (layout == "csr")
        assert_allclose(dense(problem.hess(x)), optimize.rosen_hess(x))
        assert_allclose(problem.hessp(x, x[::-1]), optimize.rosen_hess_prod(x, x[::-1]))


@pytest.mark.parametrize(
    ("method", "layout"), [("L-BFGS-B", "dense"), ("trust-exact", "dense"), ("trust-constr", "csr")]
)
def test_minimize_makes_one_request_for_each_point(counting, method, layout):
    problem, points = gradwire.to_scipy(counting.program(ROSENBROCK), wrt="x", layout=layout), set()
    hess = None if method == "L-BFGS-B" else problem.hess

    def fun(x):
        points.add(x.tobytes())
        return problem.fun(x)

    fit = optimize.minimize(fun, START, jac=problem.jac, hess=hess, method=method)
    assert_allclose(fit.x, 1, 1e-4)
    # At the first point it cannot yet know that the Hessian will be wanted.
    assert len(counting.modes) == len(points) + (hess is not None)


@pytest.mark.parametrize("layout", ["dense", "csr"])
def test_least_squares_over_several_inputs_and_results(local, layout):
    program = local.program(
        "fit = a * exp(-k * t) - y; prior = k - 0.5; ok = k > 0; return fit, prior, ok"
    )
    t = np.linspace(0, 2, 6)
    data = {"t": t, "y": np.array([[2.0], [3.0]]) * np.exp(-0.5 * t)}
    problem = gradwire.to_scipy(program, wrt={"k": 1, "a": np.ones((2, 1))}, layout=layout, **data)
    fit = optimize.least_squares(problem.fun, problem.pack(), problem.jac, loss="soft_l1")
    found = problem.unpack(fit.x)
    assert_allclose(found["k"], np.array(0.5), 1e-6, strict=True)
    assert_allclose(found["a"], np.array([[2.0], [3.0]]), 1e-6, strict=True)


def test_root_and_a_constraint(local):
    problem = gradwire.to_scipy(local.program("stack([sum(x * x) - 2, x[0] ** 3 - x[1]])"), wrt="x")
    assert_allclose(optimize.root(problem.fun, [2, 0.5], jac=problem.jac).x, [1, 1])
    assert_allclose(problem.hess([1, 5], [10, 1]), [[26, 0], [0, 20]])
    with pytest.raises(ValueError, match="multipliers"):
        problem.hess([1, 5])


@pytest.mark.parametrize(
    ("program", "want"), [("-k * y", np.exp([-1, -3])), ("-k * y * t", np.exp([-0.5, -1.5]))]
)
@pytest.mark.parametrize(("method", "layout"), [("BDF", "csr"), ("LSODA", "dense")])
def test_solve_ivp_with_and_without_the_time(local, program, want, method, layout):
    problem = gradwire.to_scipy(local.program(program), wrt="y", k=[1, 3], layout=layout)
    path = integrate.solve_ivp(
        problem.fun, (0, 1), [1, 1], method, jac=problem.jac, rtol=1e-6, atol=1e-8
    )
    assert_allclose(path.y[:, -1], want, 1e-4)


def test_apart_a_value_brings_no_derivative(counting):
    problem = gradwire.to_scipy(counting.program("x * x"), wrt="x", together=False)
    assert_array_equal(problem.fun([2]), [4])
    assert_array_equal(problem.jac([2]), [[4]])
    assert counting.modes == ["forward", "jacobian"]


def test_what_a_solver_overwrites_is_not_what_is_kept(counting):
    problem, x = gradwire.to_scipy(counting.program("x * x"), wrt="x"), np.array([2.0])
    problem.fun(x)[:] = problem.jac(x)[:] = 0
    assert (problem.fun(x), problem.jac(x), counting.modes) == (4, 4, ["jacobian"])
    x[:] = 3
    assert problem.fun(x) == 9


def test_a_sparse_input_is_packed_by_its_values_and_float32_stays(local):
    matrix = sparse.csr_array(np.array([[0, 2], [3, 0]], np.float32))
    problem = gradwire.to_scipy(local.program("a @ v"), wrt="a", a=matrix, v=np.float32([5, 7]))
    assert_array_equal(problem.pack(), np.array([2.0, 3.0]), strict=True)
    assert_array_equal(problem.jac([1, 1]), np.diag([7.0, 5.0]), strict=True)
    assert_array_equal(
        problem.unpack([8, 9])["a"].to_dense(), np.float32([[0, 8], [9, 0]]), strict=True
    )


def test_mistakes_are_named(local):
    problem = gradwire.to_scipy(local.program("sum(a * b * t)"), wrt=["a", "b"], t=[1, 2])
    with pytest.raises(ValueError, match="the shape of 'a' is not known yet"):
        problem.fun([1, 2, 3])
    with pytest.raises(ValueError, match="'c' is not in wrt"):
        problem.pack(c=1)
    problem.pack(a=1, b=[1, 2])
    with pytest.raises(ValueError, match="has 2 elements, but wrt has 3: a 1, b 2"):
        problem.fun([1, 2])
    with pytest.raises(ValueError, match="t is a fixed tensor"):
        problem.fun(0, [1, 2, 3])
    with pytest.raises(TypeError, match="complex"):
        problem.fun([1j, 2, 3])
    with pytest.raises(TypeError, match="layout is text"):
        gradwire.to_scipy(local.program("x * layout"), wrt="x", layout=np.ones(2))
