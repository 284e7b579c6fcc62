"""Under `vmap` a bridged function gives what the framework's own does, in one request a stage."""

from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

import gradwire

pytestmark = pytest.mark.bridges

# Ways to map a function of x and w, given vmap, grad and jacrev; and the requests that each takes.
WAYS = {
    "plain": (lambda f, vmap, grad, jac: vmap(f, (0, None)), 1),
    "another axis": (lambda f, vmap, grad, jac: vmap(f, (1, None)), 1),
    "nested": (lambda f, vmap, grad, jac: vmap(vmap(f, (0, None)), (None, 1)), 1),
    "a gradient for each": (lambda f, vmap, grad, jac: vmap(grad(f, 1), (0, None)), 2),
    "the gradient of all": (
        lambda f, vmap, grad, jac: grad(lambda x, w: vmap(f, (0, None))(x, w).sum(), 1),
        2,
    ),
    "gradients of inner batches": (
        lambda f, vmap, grad, jac: vmap(
            grad(lambda x, w: vmap(f, (0, None))(x, w).sum(), 1), (1, None)
        ),
        2,
    ),
    "a Hessian for each": (lambda f, vmap, grad, jac: vmap(jac(grad(f, 1), 1), (0, None)), 3),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_batch_is_one_request(name, way, counting):
    if not find_spec(name):
        pytest.skip(f"needs {name}")
    framework = import_module(name)
    space, arrays = (framework.func, framework) if name == "torch" else (framework, framework.numpy)
    bridged = getattr(gradwire, f"to_{name}")(counting.program("sum(sin(x * w) * k)"))
    mapped, requests = WAYS[way]
    numbers = np.random.default_rng(0).normal(size=(4, 3, 3)).astype(np.float32)
    x, w = arrays.asarray(numbers[1:]), arrays.asarray(numbers[0])

    def run(function):
        return np.asarray(mapped(function, space.vmap, space.grad, space.jacrev)(x, w))

    got = run(lambda x, w: bridged(x=x, w=w, k=2))
    np.testing.assert_allclose(got, run(lambda x, w: (arrays.sin(x * w) * 2).sum()), 1e-4, 1e-5)
    assert len(counting.modes) == requests
