"""How much work a traced call is, from which its engine and device follow."""

from dataclasses import dataclass

from gradwire_ops.control.loop import over_steps
from gradwire_ops.errors import OverBudgetError
from gradwire_ops.graph.body import nested
from gradwire_ops.graph.node import Node, ancestors
from gradwire_ops.graph.primitive import Form
from gradwire_ops.primitives.leaves import INPUT
from gradwire_ops.program.steps import Program
from gradwire_ops.run.signature import Signature
from gradwire_ops.run.trace import Trace
from gradwire_ops.tensor.dense import Shape

# A kernel could loop over more without storing it, but would not finish in any deadline.
MAX_ELEMENTS = 2**36

_LARGE = 2**15
# Compiling takes time in proportion to the graph, so a long one needs larger tensors to repay it.
_ELEMENTS_PER_NODE = 16
# A program with more computing nodes than the first is compiled whatever its tensors' sizes,
# up to a graph that takes some seconds.
_FEW_NODES, _MOST_NODES = 4, 10_000
# So is any graph whose loops run its nodes more often than this.
_REPEATS = 4
_TRIVIAL_ELEMENTS = 2**16
# A NumPy call; or compiling, spread over the many calls that find the kernel cached.
_OVERHEAD_PER_NODE = {"reference": 512, "fused": 2**14}
# Rough rates, a second: of one CPU thread, and of copies to and from a GPU.
_ELEMENT_RATE, _MULTIPLY_ADD_RATE, _COPY_RATE = 4e9, 2e10, 1e10
_GPU_START_SECONDS, _GPU_NODE_SECONDS = 3e-4, 4e-6


@dataclass(frozen=True)
class Workload:
    """`elements` is summed over all `nodes`; `multiply_adds` counts matrix products apart.
    Those, and the `runs` of nodes, count every step that a loop may take.

    For a GPU, `copied_bytes` would have to be copied.
    A model is a program of more than a few ops, which is likely to be called again and again.
    """

    nodes: int
    runs: int
    largest: int
    largest_shape: Shape
    largest_origin: str
    elements: int
    multiply_adds: int
    copied_bytes: int
    is_model: bool

    @classmethod
    def of(cls, signature: Signature, trace: Trace, is_call: bool) -> "Workload":
        """`is_call` says that it is the call's own trace, and not a check's."""
        order = ancestors(trace.roots)
        every = list(nested(order))
        computing = sum(node.op.form not in (Form.LEAF, Form.VIEW) for node in every)
        largest = max(every, key=lambda node: node.size)
        indices = sum(sent.sparse.items for sent in signature.inputs if sent.sparse is not None)
        indices += sum(spec.items for spec in trace.specs.values() if spec.layout != "dense")
        elements = indices + sum(node.op.work(node) for node in order)
        on_host = [node for node in order if node.op.form is Form.HOST]
        copied = {*trace.roots, *(node for node in order if node.op is INPUT), *on_host}
        copied.update(source for node in on_host for source in node.inputs)
        return cls(
            len(every),
            sum(map(_runs, order)),
            largest.size,
            largest.shape,
            largest.origin,
            elements,
            sum(node.op.multiply_adds(node) for node in order),
            sum(node.nbytes for node in copied),
            is_call and isinstance(signature.target, Program) and computing > _FEW_NODES,
        )

    def repays_gpu(self, threads: int) -> bool:
        """Whether the CPU's `threads` would take longer than copying to a GPU and back."""
        on_cpu = (self.elements / _ELEMENT_RATE + self.multiply_adds / _MULTIPLY_ADD_RATE) / threads
        launching = _GPU_START_SECONDS + _GPU_NODE_SECONDS * self.runs
        return on_cpu > launching + self.copied_bytes / _COPY_RATE

    @property
    def repays_compiling(self) -> bool:
        if (self.is_model and self.nodes <= _MOST_NODES) or self.runs > _REPEATS * self.nodes:
            return True
        return self.largest >= max(_LARGE, _ELEMENTS_PER_NODE * self.nodes)

    @property
    def is_trivial(self) -> bool:
        """Whether NumPy finishes it sooner than another thread could be woken for it."""
        return self.operations("reference") <= _TRIVIAL_ELEMENTS

    def operations(self, engine: str) -> int:
        calls = self.runs if engine == "reference" else self.nodes
        return self.elements + self.multiply_adds + _OVERHEAD_PER_NODE[engine] * calls

    def check_possible(self) -> None:
        if self.largest > MAX_ELEMENTS:
            raise OverBudgetError(
                f"a tensor of shape {list(self.largest_shape)} has {self.largest:,} elements; "
                f"the limit is {MAX_ELEMENTS:,}"
            ).at(self.largest_origin)


def _runs(node: Node) -> int:
    return over_steps(_runs)(node) if node.op.form is Form.LOOP else 1
