"""ResNet-18 and BERT-base with random weights, from both of PyTorch's exporters.

Each is checked against PyTorch's value, gradients and a Hessian-vector product, and then timed.
It needs the extra `onnx-test` and the package `transformers`, and downloads nothing.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import nn

import gradwire
from benchmarks.measuring import Row, medians
from benchmarks.serving import compute_ms
from gradwire.core.members import input_name
from tests.onnx.networks import export
from tests.server.process import Server

SECTION = "onnx"


class ResNet(nn.Module):
    title, shape = "ResNet-18, 4 images of 224 × 224", (4, 3, 224, 224)

    def __init__(self) -> None:
        super().__init__()
        widths = {"hidden_sizes": [64, 128, 256, 512], "depths": [2] * 4}
        config = transformers.ResNetConfig(layer_type="basic", num_labels=1000, **widths)
        self.net = transformers.ResNetForImageClassification(config)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.net(x).logits


class Bert(nn.Module):
    """It takes the tokens' embeddings, since their ids have no gradient."""

    title, shape = "BERT-base, 2 × 128 tokens", (2, 128, 768)

    def __init__(self) -> None:
        super().__init__()
        self.net = transformers.BertModel(transformers.BertConfig(attn_implementation="eager"))
        self.net.embeddings.word_embeddings.requires_grad_(False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.net(inputs_embeds=x).pooler_output


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), 1000 * (time.perf_counter() - start)


def _relative_error(got: Any, want: Any) -> float:
    flat = [np.concatenate([np.ravel(x) for x in side], dtype=float) for side in (got, want)]
    return float(np.linalg.norm(flat[0] - flat[1]) / np.linalg.norm(flat[1]))


def _check(network: nn.Module, file: Path, dynamo: bool) -> None:
    """In float64 and with nothing folded, so that no kink is rounded to its other side."""
    options = {"optimize" if dynamo else "do_constant_folding": False}
    export(network.float(), torch.randn(network.shape), file, dynamo, **options)
    source, weights = gradwire.from_onnx(file)
    x = torch.randn(1, *network.shape[1:], dtype=torch.float64, requires_grad=True)
    trained = ((name, p) for name, p in network.double().named_parameters() if p.requires_grad)
    leaves = {"x": x} | {input_name(name): p for name, p in trained}
    y = network(x)
    seed, along = torch.randn_like(y), torch.randn_like(x)
    first = torch.autograd.grad(y, [*leaves.values()], seed, create_graph=True)
    second = torch.autograd.grad(first[0], [*leaves.values()], along, materialize_grads=True)
    wide = {name: w.astype(float) if w.dtype.kind == "f" else w for name, w in weights.items()}
    inputs, names = wide | {"x": x, "grad_y": seed}, [f"grad_{name}" for name in leaves]
    with gradwire.Local() as gw:
        found = gw.program(source).grad(inputs, outputs=["y", *names])
        errors = [
            _relative_error([found["y"]], [y.detach()]),
            _relative_error([found["grad_x"]], [first[0].detach()]),
        ]
        errors.append(
            _relative_error([found[name] for name in names[1:]], [g.detach() for g in first[1:]])
        )
        found = gw.program(source).double_grad(inputs | {"grad_x_grad": along}, outputs=names)
        errors.append(_relative_error(found.values(), second))
    network.float()
    print(
        f"{network.title}: errors of the value, gradients and product:",
        *(f"{e:.0e}" for e in errors),
    )
    assert max(errors) < 1e-6, errors  # The file holds its constants, such as epsilon, as float32.


def _measure(network: nn.Module, file: Path, dynamo: bool) -> Iterator[Row]:
    title = f"{network.title}, {'dynamo' if dynamo else 'TorchScript'}"
    x = torch.randn(network.shape, requires_grad=True)
    _, exporting = _timed(lambda: export(network, x.detach(), file, dynamo))
    (source, weights), converting = _timed(lambda: gradwire.from_onnx(file))
    yield Row(SECTION, f"{title}: converting", converting, {"exporting": exporting}, ("exporting",))

    def theirs() -> Any:
        y = network(x)
        return torch.autograd.grad(
            y, [x, *(p for p in network.parameters() if p.requires_grad)], torch.ones_like(y)
        )

    with Server("--deadline", 600) as server, gradwire.Client(server.url, timeout=None) as gw:
        gw.put_bundle("model", weights | {"x": x})
        wrt = ["x", *(name for name, w in weights.items() if w.dtype.kind == "f")]
        ours = compute_ms(lambda: gw.program(source).grad(bundle="model", wrt=wrt, device="cpu"))
        first, (_, their_first) = ours(), _timed(theirs)
        times = medians({"ours": ours, "PyTorch": theirs})
    yield Row(SECTION, f"{title}: first call", first, {"PyTorch": their_first}, ("PyTorch",))
    yield Row(SECTION, f"{title}: warm call", times.pop("ours"), times, ("PyTorch",))


def rows() -> Iterator[Row]:
    torch.manual_seed(0)
    for kind in ResNet, Bert:
        network = kind().eval()
        with torch.no_grad():  # An exporter merges weights that are equal.
            for parameter in network.parameters():
                parameter += 0.01 * torch.randn_like(parameter)
        for dynamo in False, True:
            with tempfile.TemporaryDirectory() as folder:
                _check(network, Path(folder, "unfolded.onnx"), dynamo)
                yield from _measure(network, Path(folder, "model.onnx"), dynamo)
