"""A call that has been checked and planned, and can now be run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gradwire_ops.advice import Advice
from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.backends.interface import Executable
from gradwire_ops.graph.node import Node
from gradwire_ops.interruption import interruptible
from gradwire_ops.run.call import Call
from gradwire_ops.run.checks import InputCheck, needed_values
from gradwire_ops.tensor.dense import DeviceArray
from gradwire_ops.tensor.dtypes import OPAQUE
from gradwire_ops.tensor.sparse import Sparse
from gradwire_ops.tensor.values import Input, Tensor, TensorSpec


class Prepared(NamedTuple):
    """All of a job that does not depend on the call's data. A dry run has no executable."""

    outputs: dict[str, TensorSpec]
    checks: tuple[InputCheck, ...]
    device: str
    engine: str
    work: int
    origin: str
    is_trivial: bool
    repays_gpu: bool
    executable: Executable | None
    warnings: tuple[Advice, ...]


class Job:
    """`peak_bytes` is the most host memory that `run` holds beside the inputs.

    `work` is a rough count of the operations that it may take, compiling included.
    It `is_brief` if it would end before another thread could be woken for it.
    `origin` is the place in a program that makes the largest tensor, if there is one.
    """

    def __init__(self, call: Call, prepared: Prepared, workers: Workers) -> None:
        for check in prepared.checks:
            check.verify(call.inputs)
        self.outputs, self.device, self.engine = prepared.outputs, prepared.device, prepared.engine
        self.work, self.origin, self.peak_bytes = prepared.work, prepared.origin, 0
        self.warnings, self.is_brief = prepared.warnings, False
        self._keep, self._workers = call.keep, workers
        self._executable = prepared.executable
        self._inputs: dict[Node, Any] = {}
        self._to_copy: list[Node] = []
        if prepared.executable is not None:
            self._bind(call.inputs, prepared.executable)
            self.is_brief = (
                prepared.is_trivial if self.engine == "reference" else prepared.executable.is_brief
            )

    def run(self, context: RunContext) -> dict[str, Tensor]:
        """Outputs are contiguous, and may share memory with inputs or with one another."""
        assert self._executable is not None
        self._workers.limit_blas()
        inputs = self._inputs
        if self._to_copy:
            inputs = inputs | {node: _copy(inputs[node], context) for node in self._to_copy}
        resident = self._resident() if self._keep else ()
        if self.is_brief:
            values = iter(self._executable.run(inputs, context, resident))
        else:
            with interruptible(context.stop.check):
                values = iter(self._executable.run(inputs, context, resident))
        outputs: dict[str, Tensor] = {}
        for name, spec in self.outputs.items():
            first = next(values)
            # A derived pattern may have fewer entries than there was room for.
            outputs[name] = (
                first if spec.layout == "dense" else Sparse(first, next(values)[: first.nnz])
            )
        return outputs

    def _bind(self, inputs: Mapping[str, Input], executable: Executable) -> None:
        self.peak_bytes, bound = executable.peak_bytes, self._inputs
        for node in executable.inputs:
            value: Any = inputs[node.attrs.name]
            if type(value) is np.ndarray and value.flags.carray:  # As nearly all stored ones are.
                bound[node] = value
                continue
            bound[node] = value = _part(node, value)
            if isinstance(value, np.ndarray):
                misaligned = node in executable.aligned_inputs and not value.flags.aligned
                usable = value.flags.c_contiguous and not misaligned
            else:
                usable = node.dtype == OPAQUE or value.device == self.device
            if not usable:
                self._to_copy.append(node)
                self.peak_bytes += node.nbytes

    def _resident(self) -> set[int]:
        """The positions, among the roots, of the values of the outputs to keep."""
        resident, position = set(), -1
        for name, spec in self.outputs.items():
            position += 1 if spec.layout == "dense" else 2
            if name in self._keep:
                resident.add(position)
        return resident


def _part(node: Node, tensor: Any) -> Any:
    if node.attrs.part == "pattern":
        return tensor.pattern
    values = needed_values(node.attrs.name, tensor)
    # Native code finds an array's data by its layout, which a NumPy scalar lacks.
    return np.asarray(values) if isinstance(values, np.generic) else values


def _copy(values: Any, context: RunContext) -> Any:
    if isinstance(values, DeviceArray):
        return values.to_host()
    copy = context.empty(values.shape, values.dtype)
    np.copyto(copy, values)
    return copy
