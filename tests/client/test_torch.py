"""PyTorch tensors as inputs, and PyTorch's own checks through the bridge."""

from importlib import import_module
from importlib.util import find_spec

import ml_dtypes
import numpy as np
import pytest

import gradwire

pytestmark = [
    pytest.mark.bridges,
    pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch"),
    pytest.mark.filterwarnings("ignore:Sparse .* (beta state|invariant checks)"),
]
TWO_RESULTS = "a = sin(x * y); b = sum(exp(x) * y, axis=0); return a, b"


@pytest.fixture(scope="module")
def torch():
    """Imported late, so that collecting the tests does not pay for it."""
    return import_module("torch")


def leaves(torch, dtype, *shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(s, dtype=dtype, generator=generator, requires_grad=True) for s in shapes]


def test_dense_inputs(remote, torch):
    negative = remote.op("negative").forward
    x = torch.tensor([[1.0, 2], [3, 4]], requires_grad=True)
    assert negative(x=x.T)["out"].tolist() == [[-1, -3], [-2, -4]]
    assert negative(x=torch.tensor([1 + 2j]).conj())["out"].tolist() == [-1 + 2j]
    half = negative(x=x.bfloat16().T)["out"]
    assert (half.dtype, half.tolist()) == (ml_dtypes.bfloat16, [[-1, -3], [-2, -4]])
    assert remote.op("sum", dtype=torch.float64).forward(x=x)["out"].dtype == np.float64


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_sparse_inputs(remote, torch, layout, batch):
    dense = torch.tensor([[1.0, 0, 2], [0, 0, 3]]).repeat(*batch, 1, 1)
    x = dense.to_sparse(layout=getattr(torch, f"sparse_{layout}"))
    assert remote.op("sum").grad(x=x)["grad_x"].to_dense().tolist() == (dense != 0).tolist()


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_gradcheck_and_gradgradcheck_on_a_program(local, torch, dtype):
    function = gradwire.to_torch(local.program(TWO_RESULTS))

    def positional(x, y):
        return tuple(function(x=x, y=y).values())

    inputs = leaves(torch, getattr(torch, dtype), (2, 2), (2,))
    assert torch.autograd.gradcheck(positional, inputs)
    assert torch.autograd.gradgradcheck(positional, inputs)


def test_gradcheck_and_gradgradcheck_on_a_remote_op(remote, torch):
    where = gradwire.to_torch(remote.op("where"))

    def positional(x, y):
        return where(condition=torch.tensor([True, False]), x=x, y=y)

    inputs = leaves(torch, torch.float64, (2,), ())
    assert torch.autograd.gradcheck(positional, inputs)
    assert torch.autograd.gradgradcheck(positional, inputs)


def test_constants_and_unused_results(remote, torch):
    data = remote.put("client.torch", np.float32([2, 3]))
    function = gradwire.to_torch(
        remote.program("a = k * x * d; b = sqrt(x); c = x > 0; return a, b, c")
    )
    x = torch.zeros(2, requires_grad=True)
    results = function(x=x, d=data, k=10)
    results["a"].sum().backward()
    assert x.grad.tolist() == [20, 30], "the infinite slope of the unused b must not leak"
    assert not results["c"].requires_grad


@pytest.mark.slow
def test_bfloat16_and_torch_func(local, torch):
    square = gradwire.to_torch(local.program("sum(x * x)"))
    gradient = torch.func.grad(lambda x: square(x=x))(torch.tensor([1.0, 2], dtype=torch.bfloat16))
    assert (gradient.dtype, gradient.tolist()) == (torch.bfloat16, [2, 4])


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_a_sparse_gradient(local, torch, layout):
    dense = torch.tensor([[1.0, 0], [2, 3]])
    x = dense.to_sparse(layout=getattr(torch, f"sparse_{layout}")).requires_grad_()
    (gradient,) = torch.autograd.grad(5 * gradwire.to_torch(local.op("sum"))(x=x), x)
    assert (gradient.layout, gradient.to_dense().tolist()) == (x.layout, [[5, 0], [5, 5]])


def test_a_third_derivative_is_refused_not_zero(local, torch):
    x = torch.tensor(2.0, requires_grad=True)
    y = gradwire.to_torch(local.program("x ** 4"))(x=x)
    for want in (32, 48):
        (y,) = torch.autograd.grad(y, x, create_graph=True)
        assert y == want
    with pytest.raises(NotImplementedError, match="two derivatives"):
        y.backward()


def test_an_async_function_cannot_be_bridged():
    with pytest.raises(TypeError, match="Client or Local"):
        gradwire.to_torch(gradwire.AsyncClient("unused").op("abs"))
