"""Networks from both of PyTorch's exporters, against PyTorch's own derivatives."""

import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import gradwire
from gradwire.core.members import input_name

pytestmark = [
    pytest.mark.onnx,
    pytest.mark.skipif(not find_spec("onnxscript"), reason="needs PyTorch and its exporter"),
]


def close(got, want):
    want = want.detach().numpy()
    np.testing.assert_allclose(got, want, 0, 1e-4 * abs(want).max() + 1e-7)


@pytest.mark.parametrize("folded", [True, False], ids=["as exported", "with every weight"])
@pytest.mark.parametrize("dynamo", [False, True], ids=["TorchScript", "dynamo"])
@pytest.mark.parametrize(
    "kind", ["perceptron", "convolutional", "lstm", "gru", "rnn", "transformer"]
)
def test_value_gradients_and_a_hessian_vector_product(gw, tmp_path, kind, dynamo, folded):
    """By default an exporter merges and renames weights, whose gradients PyTorch then lacks."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    from tests.onnx.networks import NETWORKS, export, randomised

    torch.manual_seed(0)
    make, shape = NETWORKS[kind]
    network, file = randomised(make()), tmp_path / "model.onnx"
    options = {"optimize" if dynamo else "do_constant_folding": folded}
    export(network, torch.randn(2, *shape), file, dynamo, **options)
    source, weights = gradwire.from_onnx(file)

    x = torch.randn(3, *shape, requires_grad=True)  # Another batch than was exported.
    leaves = {"x": x} | (
        {} if folded else {input_name(k): p for k, p in network.named_parameters()}
    )
    with sdpa_kernel(SDPBackend.MATH), torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        y = network(x)
    seed, directions = torch.randn_like(y), [torch.randn_like(leaf) for leaf in leaves.values()]
    first = torch.autograd.grad(y, [*leaves.values()], seed, create_graph=True)
    second = torch.autograd.grad(
        first[:-1] or first,
        [*leaves.values()],
        directions[: len(first[:-1] or first)],
        materialize_grads=True,
    )

    model, inputs = gw.program(source), weights | {"x": x, "grad_y": seed}
    names = [f"grad_{name}" for name in leaves]
    along = {f"{name}_grad": v for name, v in zip(names[:-1] or names, directions, strict=False)}
    found = model.grad(inputs, outputs=["y", *names])
    products = model.double_grad(inputs | along, outputs=names)
    close(found["y"], y)
    for name, gradient, product in zip(names, first, second, strict=True):
        close(found[name], gradient)
        close(products[name], product)


def test_a_sequence_of_another_length_and_the_attention_operator(gw, tmp_path):
    import torch

    from tests.onnx.networks import Decoder, export, randomised

    network, x = randomised(Decoder()), torch.randn(3, 7, 8)
    export(network, torch.randn(2, 5, 8), tmp_path / "m.onnx", True, (0, 1), opset_version=23)
    source, weights = gradwire.from_onnx(tmp_path / "m.onnx")
    assert "def onnx_attention(" in source
    close(gw.program(source).forward(weights | {"x": x})["y"], network(x))


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_the_saliency_example(tmp_path, start_server):
    """The page's commands, whose result the example checks against PyTorch."""
    import runpy

    import torch

    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/saliency.py"))
    classifier = example["main"](tmp_path)
    convert = [sys.executable, "-m", "gradwire", "convert", "classifier.onnx", "-o", "models"]
    subprocess.run(convert, cwd=tmp_path, check=True)
    with (tmp_path / "models/classifier.gw").open("a") as program:
        program.write("score = max(logits)\n")
    url = start_server("--programs", tmp_path / "models").url
    curl = ["curl", "-sSf", f"{url}/v1/programs/classifier/grad", "--data-binary", "@image.npy"]
    subprocess.run([*curl, "-o", "saliency.npy"], cwd=tmp_path, check=True)

    image = torch.tensor(np.load(tmp_path / "image.npy"), requires_grad=True)
    close(np.load(tmp_path / "saliency.npy"), *torch.autograd.grad(classifier(image).max(), image))
