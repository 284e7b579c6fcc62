"""A stage as a node in PyTorch's autograd graph."""

from typing import Any

import numpy as np
import torch

from gradwire.client.sparse import SparseArray, coordinates
from gradwire.client.stages import Invocation, Stage
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import BFLOAT16


def is_tensor(value: object) -> bool:
    return isinstance(value, torch.Tensor)


def apply(stage: Stage, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    node = Invocation(stage, list(tensors))
    run: Any = _Remote.apply
    outputs = run(node, *tensors.values())
    return dict(zip(node.outputs, outputs, strict=True))


class _Remote(torch.autograd.Function):
    @staticmethod
    def forward(node: Invocation, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = node.run(tensors)
        device = tensors[0].device if tensors else torch.device("cpu")
        return tuple(_tensor(value).to(device) for value in result.values())

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.node = inputs[0]
        ctx.save_for_backward(*inputs[1:])
        # A zero standing in for an absent gradient would turn an infinite derivative into NaN.
        ctx.set_materialize_grads(False)
        exact = [t for t in output if not (t.is_floating_point() or t.is_complex())]
        ctx.mark_non_differentiable(*exact)

    @staticmethod
    def vmap(
        info: Any, axes: tuple[int | None, ...], node: Invocation, *tensors: torch.Tensor
    ) -> tuple[tuple[torch.Tensor, ...], tuple[int, ...]]:
        results = node.run_batch(apply, torch.movedim, torch.Tensor.expand, tensors, axes[1:])
        return tuple(results), (0,) * len(results)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        node: Invocation = ctx.node
        inputs = dict(zip(node.inputs, ctx.saved_tensors, strict=True))
        incoming = {n: g for n, g in zip(node.outputs, gradients, strict=True) if g is not None}
        needs = zip(node.inputs, ctx.needs_input_grad[1:], strict=True)
        found = node.stage.backward(apply, inputs, incoming, [name for name, need in needs if need])
        return None, *(found[n].to(inputs[n].device) if n in found else None for n in node.inputs)


def _tensor(value: Array | SparseArray) -> torch.Tensor:
    if not isinstance(value, SparseArray):
        if value.dtype == BFLOAT16:
            return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(value)
    if value.layout == "csr":
        batch = value.shape[:-2]
        pointers = value.crow_indices.reshape(*batch, value.shape[-2] + 1)
        counts = np.unique(pointers[..., -1])
        if len(counts) == 1:  # PyTorch needs as many entries in every matrix of a batch.
            entries = (a.reshape(*batch, counts[0]) for a in (value.col_indices, value.values))
            crow, col, values = map(_tensor, (pointers, *entries))
            return torch.sparse_csr_tensor(crow, col, values, value.shape, check_invariants=False)
    positions = coordinates(value)
    indices = _tensor(np.array(positions, np.int64).reshape(len(positions), value.nnz))
    return torch.sparse_coo_tensor(
        indices, _tensor(value.values), value.shape, check_invariants=False
    )
