"""The fused engine of the CPU: what it makes of a graph, and which routine runs each step."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

from gradwire_ops.backends.cpu.codegen.accumulators import Total
from gradwire_ops.backends.cpu.codegen.jit import CpuTarget
from gradwire_ops.backends.cpu.routines import (
    argmax,
    blas,
    concat,
    cumsum,
    indices,
    lapack,
    loop_kernel,
    products,
    segments,
    tables,
)
from gradwire_ops.backends.cpu.routines.fortran import load_libraries
from gradwire_ops.backends.cpu.routines.occupied_keys import mark
from gradwire_ops.backends.cpu.runtime.calls import NativeCall, Source
from gradwire_ops.backends.cpu.runtime.executable import CpuExecutable
from gradwire_ops.backends.cpu.runtime.interpreter import interpreter
from gradwire_ops.backends.cpu.runtime.launch import launch_calls
from gradwire_ops.backends.cpu.runtime.linker import Compiler
from gradwire_ops.backends.cpu.runtime.loops import Repeat
from gradwire_ops.backends.cpu.runtime.ready import HostCall, Native, Ready
from gradwire_ops.backends.cpu.runtime.rows import rows_calls
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.backends.factorising import ROUTINES, Factoriser
from gradwire_ops.backends.reference import host_function, host_scratch
from gradwire_ops.catalog.numerics.products import COFACTORS, PRODUCTS
from gradwire_ops.control.serial import one_at_a_time
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Primitive
from gradwire_ops.interruption import checkpoint
from gradwire_ops.plan.fusion import fuse
from gradwire_ops.plan.kernel import Launch, LibraryCall, Loop, Rows, Step
from gradwire_ops.plan.registers.kernel import LOOP_KERNEL
from gradwire_ops.plan.rows import in_rows
from gradwire_ops.plan.storage import Abilities
from gradwire_ops.primitives.casts import raw_cast
from gradwire_ops.primitives.indexing import (
    CHECK_INDICES,
    EXPAND_RUNS,
    SCATTER_SUM,
    SEGMENT_SUM,
    expand_runs,
)
from gradwire_ops.primitives.joining import CONCAT
from gradwire_ops.primitives.matmul import MATMUL
from gradwire_ops.primitives.ordering import SCATTER_ARGMAX
from gradwire_ops.primitives.patterns import OCCUPIED, occupied_with
from gradwire_ops.primitives.reductions import CUMSUM
from gradwire_ops.tensor.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from gradwire_ops.transforms.lower import lower

_ABILITIES = Abilities(scatters=True, reorders=True)
# A library call that is not here, or that its routine declines, is evaluated with NumPy.
_ROUTINES: dict[Primitive, Callable[[LibraryCall, Workers], list[NativeCall] | None]] = {
    CHECK_INDICES: indices.check_indices,
    CONCAT: concat.concatenate,
    CUMSUM: cumsum.running_sums,
    EXPAND_RUNS: segments.over_runs,
    SCATTER_ARGMAX: argmax.largest_in_groups,
    SEGMENT_SUM: segments.over_runs,
    LOOP_KERNEL: loop_kernel.run_loop_kernel,
    MATMUL: blas.multiply,
    **dict.fromkeys((PRODUCTS, COFACTORS), products.along_lanes),
    **dict.fromkeys(ROUTINES, lapack.call_lapack),
}
# Nearly every model needs these.
_COMMON: list[Source] = [
    tables.Fill(),
    *(tables.Combine(Total(how, FLOAT64, FLOAT64)) for how in ("sum", "max")),
    blas.Product(with_vector=False),
    blas.Product(with_vector=True),
    indices.IndexCheck(INT64),
    Repeat(),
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
        plan = fuse(lower(roots, partial(_rewrite, Factoriser())), _ABILITIES)
        plan = replace(plan, steps=tuple(in_rows(plan.steps, self.workers.own_blas)))
        callbacks: list[HostCall] = []
        ready = self._all_ready(plan.steps, [view.buffer for view in plan.outputs], callbacks)
        return CpuExecutable(plan, ready, callbacks, self.compiler, self.workers)

    def _all_ready(
        self, steps: Sequence[Step], kept: Iterable[Node], callbacks: list[HostCall]
    ) -> list[Ready]:
        needed = set(kept).union(*(step.reads for step in steps))
        needed.update(
            x for step in steps if isinstance(step, Launch) and step.overwrites for x in step.writes
        )
        return [self._ready(step, needed, callbacks) for step in steps]

    def _ready(self, step: Step, needed: Collection[Node], callbacks: list[HostCall]) -> Ready:
        checkpoint()
        if isinstance(step, Launch):
            return Native(step, launch_calls(step, self.workers.count))
        if isinstance(step, Rows):
            return Native(step, rows_calls(step, needed, self.workers.count))
        if isinstance(step, Loop):
            inner = self._all_ready(step.steps, [made.buffer for made, _ in step.moves], callbacks)
            return Native.of_loop(step, inner, callbacks)
        node, routine = step.node, _ROUTINES.get(step.node.op)
        if calls := routine and routine(step, self.workers):
            return Native(step, calls)
        return HostCall(step, self._host_function(node), host_scratch(node))

    def _host_function(self, node: Node) -> Callable[..., Any]:
        if node.op is OCCUPIED:
            return partial(occupied_with, partial(mark, self.compiler, self.workers), node)
        return host_function(node)


def _rewrite(factoriser: Factoriser, node: Node) -> Node | None:
    """The routines for runs and for `cumsum` take plain floats."""
    if node.op is SEGMENT_SUM and (
        prod(node.shape[1:]) > 1 or node.dtype not in (FLOAT32, FLOAT64)
    ):
        values, offsets = node.inputs
        return SCATTER_SUM(values, expand_runs(offsets, values.shape[0]), rows=node.attrs.rows)
    if node.op is CUMSUM and node.dtype == BOOL:
        return node.remade([raw_cast(node.inputs[0], FLOAT32)], FLOAT32) > 0
    return factoriser(node) or one_at_a_time(node) or node.op.in_kernels(node)
