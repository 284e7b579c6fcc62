"""What the runtime asks of an engine on a device."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol

from gradwire_ops.backends.context import RunContext
from gradwire_ops.graph.node import Node
from gradwire_ops.plan.kernel import Plan


class Executable(Protocol):
    """A graph, ready to run. Its size is known, but nothing need be compiled yet.

    `inputs` are the placeholders that it reads. Those in `aligned_inputs` must be given aligned
    arrays. `peak_bytes` is the most host memory that it holds beside its inputs, and `nodes` the
    size of the graph that it keeps alive.
    """

    inputs: tuple[Node, ...]
    aligned_inputs: set[Node]
    peak_bytes: int
    nodes: int

    @property
    def plan(self) -> Plan: ...

    @property
    def in_python(self) -> Collection[Node]:
        """The library calls that are made by NumPy."""

    @property
    def is_brief(self) -> bool:
        """Whether it is compiled, and known to run in a fraction of a millisecond."""

    def run(
        self, inputs: Sequence[Any], context: RunContext, resident: Collection[int]
    ) -> list[Any]:
        """A value for each root: a pattern, or a contiguous array.

        Inputs follow `inputs`. They are patterns, contiguous host arrays, or `DeviceArray`s
        on this very device. The roots at the positions in `resident` stay there; the rest
        come to the host.
        """


class Engine(Protocol):
    def load(self, roots: Sequence[Node]) -> Executable:
        """`roots` have not been lowered."""
