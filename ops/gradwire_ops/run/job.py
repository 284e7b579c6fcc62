"""A call that has been checked and planned, and can now be run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gradwire_ops.advice import Advice
from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.backends.interface import Executable
from gradwire_ops.graph.node import Node
from gradwire_ops.interruption import interruptible
from gradwire_ops.run.call import Call
from gradwire_ops.run.checks import InputCheck, needed_values
from gradwire_ops.sparsity.scheme import Structure
from gradwire_ops.tensor.dense import DeviceArray
from gradwire_ops.tensor.dtypes import OPAQUE
from gradwire_ops.tensor.sparse import Sparse
from gradwire_ops.tensor.values import Tensor, TensorSpec


@dataclass(frozen=True, slots=True)
class Prepared:
    """All of a job that does not depend on the call's data. A dry run has no executable.

    `reads` names the tensor behind each input of the executable.
    """

    outputs: dict[str, TensorSpec]
    checks: tuple[InputCheck, ...]
    device: str
    engine: str
    work: int
    origin: str
    is_trivial: bool
    repays_gpu: bool
    executable: Executable | None
    reads: tuple[str, ...]
    warnings: tuple[Advice, ...]
    wrt: tuple[str, ...]


class Job:
    """`peak_bytes` is the most host memory that `run` holds beside the inputs.

    `work` is a rough count of the operations that it may take, compiling included.
    It `is_brief` if it would end before another thread could be woken for it.
    `origin` is the place in a program that makes the largest tensor, if there is one.
    """

    def __init__(
        self, call: Call, prepared: Prepared, workers: Workers, structure: Structure | None = None
    ) -> None:
        for check in prepared.checks:
            check.verify(call.inputs)
        self.outputs, self.device, self.engine = prepared.outputs, prepared.device, prepared.engine
        self.work, self.origin, self.peak_bytes = prepared.work, prepared.origin, 0
        self.warnings, self.wrt, self.is_brief = prepared.warnings, prepared.wrt, False
        self._keep, self._workers = call.keep, workers
        self._executable = executable = prepared.executable
        self._inputs: list[Any] = []
        self._to_copy: list[int] = []
        if executable is not None:
            self.peak_bytes = executable.peak_bytes
            self.is_brief = executable.is_brief or (
                prepared.is_trivial and self.engine == "reference"
            )
            tensors = call.inputs
            if structure is not None:  # It is held here even if the cache lets it go.
                tensors = {**tensors, **structure.tensors}
                self.peak_bytes += structure.nbytes
            self._inputs = list(map(tensors.__getitem__, prepared.reads))
            for at, value in enumerate(self._inputs):
                if type(value) is not np.ndarray or not value.flags.carray:
                    self._adapt(at, executable)

    def run(self, context: RunContext) -> dict[str, Tensor]:
        """Outputs are contiguous, and may share memory with inputs or with one another."""
        assert self._executable is not None
        self._workers.limit_blas()
        inputs = self._inputs.copy()
        for at in self._to_copy:
            inputs[at] = _copy(inputs[at], context)
        resident = self._resident() if self._keep else ()
        if self.is_brief:
            values = self._executable.run(inputs, context, resident)
        else:
            with interruptible(context.stop.check):
                values = self._executable.run(inputs, context, resident)
        if len(values) == len(self.outputs):
            return dict(zip(self.outputs, values, strict=False))
        return {name: _tensor(spec, values) for name, spec in self.outputs.items()}

    def _adapt(self, at: int, executable: Executable) -> None:
        """For an input that is not a plain array: the part that is read, and whether to copy it."""
        node = executable.inputs[at]
        if getattr(self._inputs[at], "device", None) == self.device != "cpu":
            return
        value = self._inputs[at] = _part(node, self._inputs[at])
        if isinstance(value, np.ndarray):
            misaligned = node in executable.aligned_inputs and not value.flags.aligned
            usable = value.flags.c_contiguous and not misaligned
        else:
            usable = node.dtype == OPAQUE or value.device == self.device
        if not usable:
            self._to_copy.append(at)
            self.peak_bytes += node.nbytes

    def _resident(self) -> set[int]:
        """The positions, among the roots, of the values of the outputs to keep."""
        resident, position = set(), -1
        for name, spec in self.outputs.items():
            position += 1 if spec.layout == "dense" else 2
            if name in self._keep:
                resident.add(position)
        return resident


def _tensor(spec: TensorSpec, values: list[Any]) -> Any:
    """It takes its own from the front of `values`."""
    first = values.pop(0)
    # A derived pattern may have fewer entries than there was room for.
    return first if spec.layout == "dense" else Sparse(first, values.pop(0)[: first.nnz])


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
