"""The fused engine of the CPU: what it makes of a graph, and which routine runs each step."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

from gradwire_ops.backends.cpu.codegen.accumulators import Total
from gradwire_ops.backends.cpu.codegen.jit import CpuTarget
from gradwire_ops.backends.cpu.routines import (
    blas,
    concat,
    cumsum,
    indices,
    lapack,
    segments,
    tables,
)
from gradwire_ops.backends.cpu.routines.fortran import load_libraries
from gradwire_ops.backends.cpu.routines.occupied_keys import mark
from gradwire_ops.backends.cpu.runtime.calls import NativeCall, Source
from gradwire_ops.backends.cpu.runtime.executable import CpuExecutable, HostCall
from gradwire_ops.backends.cpu.runtime.interpreter import interpreter
from gradwire_ops.backends.cpu.runtime.launch import launch_calls
from gradwire_ops.backends.cpu.runtime.linker import Compiler
from gradwire_ops.backends.cpu.runtime.rows import rows_calls
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.backends.reference import host_function, host_scratch
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Primitive
from gradwire_ops.interruption import checkpoint
from gradwire_ops.plan.fusion import fuse
from gradwire_ops.plan.kernel import Launch, LibraryCall, Rows, Step
from gradwire_ops.plan.rows import in_rows
from gradwire_ops.plan.storage import Abilities
from gradwire_ops.primitives.indexing import (
    CHECK_INDICES,
    EXPAND_RUNS,
    SCATTER_SUM,
    SEGMENT_SUM,
    expand_runs,
)
from gradwire_ops.primitives.joining import CONCAT
from gradwire_ops.primitives.matmul import MATMUL
from gradwire_ops.primitives.patterns import OCCUPIED, occupied_with
from gradwire_ops.primitives.reductions import CUMSUM
from gradwire_ops.tensor.dtypes import FLOAT32, FLOAT64, INT64
from gradwire_ops.transforms.lower import lower

_ABILITIES = Abilities(scatters=True, reorders=True)
# A library call that is not here, or that its routine declines, is evaluated with NumPy.
_ROUTINES: dict[Primitive, Callable[[LibraryCall, Workers], list[NativeCall] | None]] = {
    CHECK_INDICES: indices.check_indices,
    CONCAT: concat.concatenate,
    CUMSUM: cumsum.running_sums,
    EXPAND_RUNS: segments.over_runs,
    SEGMENT_SUM: segments.over_runs,
    MATMUL: blas.multiply,
    **dict.fromkeys([lapack.GETRF, lapack.GETRS, lapack.POTRF, lapack.TRTRS], lapack.call_lapack),
}
# Nearly every model needs these.
_COMMON: list[Source] = [
    tables.Fill(),
    *(tables.Combine(Total(how, FLOAT64, FLOAT64)) for how in ("sum", "max")),
    blas.Product(with_vector=False),
    blas.Product(with_vector=True),
    indices.IndexCheck(INT64),
]


class CpuEngine:
    """`target` is this processor unless given."""

    def __init__(self, workers: Workers, target: CpuTarget | None = None) -> None:
        self.workers = workers
        self.compiler = Compiler(target)

    def warm_up(self) -> None:
        """Loads what the first request would otherwise wait for."""
        load_libraries()
        interpreter()
        self.compiler.compiled(_COMMON)

    def load(self, roots: Sequence[Node]) -> CpuExecutable:
        plan = fuse(lower(roots, partial(_rewrite, lapack.Factoriser())), _ABILITIES)
        plan = replace(plan, steps=tuple(in_rows(plan.steps)))
        needed = {view.buffer for view in plan.outputs}.union(*(step.reads for step in plan.steps))
        ready = [self._ready(step, needed) for step in plan.steps]
        return CpuExecutable(plan, ready, self.compiler, self.workers)

    def _ready(self, step: Step, needed: Collection[Node]) -> list[NativeCall] | HostCall:
        checkpoint()
        if isinstance(step, Launch):
            return launch_calls(step, self.workers.count)
        if isinstance(step, Rows):
            return rows_calls(step, needed, self.workers.count)
        node, routine = step.node, _ROUTINES.get(step.node.op)
        calls = routine and routine(step, self.workers)
        return calls or HostCall(step, self._host_function(node), host_scratch(node))

    def _host_function(self, node: Node) -> Callable[..., Any]:
        if node.op is OCCUPIED:
            return partial(occupied_with, partial(mark, self.compiler, self.workers), node)
        return host_function(node)


def _rewrite(factoriser: lapack.Factoriser, node: Node) -> Node | None:
    """The routine for runs sums plain floats; a kernel that scatters does the rest."""
    if node.op is SEGMENT_SUM and (
        prod(node.shape[1:]) > 1 or node.dtype not in (FLOAT32, FLOAT64)
    ):
        values, offsets = node.inputs
        return SCATTER_SUM(values, expand_runs(offsets, values.shape[0]), rows=node.attrs.rows)
    return factoriser(node) or node.op.in_kernels(node)
