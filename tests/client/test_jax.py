"""JAX arrays as inputs, and JAX's own checks through the bridge."""

from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradwire

pytestmark = [pytest.mark.bridges, pytest.mark.skipif(not find_spec("jax"), reason="needs JAX")]


@pytest.fixture(scope="module")
def jax():
    """Imported late, so that collecting the tests does not pay for it."""
    import_module("jax.test_util")
    return import_module("jax")


def test_inputs(remote, jax):
    x = jax.numpy.array([1, 2], jax.numpy.bfloat16)
    out = remote.op("negative").forward(x=x)["out"]
    assert (out.dtype, out.tolist()) == (x.dtype, [-1, -2])


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("unit", [1.0, 1 + 0.5j])
def test_check_grads(local, jax, unit, jit):
    function = gradwire.to_jax(local.program("a = sin(x * y); b = sum(exp(x) * y); return a, b"))

    def positional(x, y):
        return function(x=jax.numpy.asarray(x), y=jax.numpy.asarray(y))

    with jax.enable_x64():
        inputs = (np.array([[0.3, -0.7], [1.1, 0.2]]) * unit, np.array([0.5, -0.4]) * unit)
        checked = jax.jit(positional) if jit else positional
        jax.test_util.check_grads(checked, inputs, order=2, modes=["rev"])


def test_jit_vmap_and_a_hessian_on_a_remote_program(remote, jax):
    function = gradwire.to_jax(remote.program("sum(k * x[i] ** 3)"))

    def loss(x):
        return function(x=x, i=jax.numpy.array([0, 1, 1]), k=2)

    x = jax.numpy.array([1.0, 2.0])
    assert jax.jit(loss)(x) == 34
    assert_allclose(jax.jit(jax.vmap(jax.grad(loss)))(jax.numpy.stack([x, -x])), [[6, 48]] * 2)
    assert_allclose(jax.jacrev(jax.grad(loss))(x), [[12, 0], [0, 48]])


def test_an_unused_result_does_not_leak(local, jax):
    function = gradwire.to_jax(local.program("a = 3 * x; b = sqrt(x); c = x > 0; return a, b, c"))
    assert jax.grad(lambda x: function(x=x)["a"])(0.0) == 3


def test_wide_results_are_narrowed_as_jax_expects(local, jax):
    mean = gradwire.to_jax(local.op("mean"))
    out = jax.jit(lambda x: mean(x=x))(jax.numpy.arange(4))
    assert (out.dtype, out) == (np.float32, 1.5)


def test_errors_keep_their_class(local, jax):
    add = gradwire.to_jax(local.op("add"))
    for function in (add, jax.jit(add)):
        with pytest.raises(gradwire.RequestError, match="shape_mismatch"):
            function(x=jax.numpy.ones(2), y=jax.numpy.ones(3))
