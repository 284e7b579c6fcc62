"""The form of a generated kernel, and of a plan. Both renderers read this and nothing else.

A kernel is a loop nest over `rank` axes, whose body is straight-line code on real scalars, and
whose results are each stored, reduced or scattered. It holds no sizes: a `Launch` supplies them.
"""

from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

from gradwire_ops.graph.body import nested
from gradwire_ops.graph.node import Node
from gradwire_ops.plan.strided import View
from gradwire_ops.primitives.leaves import CONSTANT, QUANTITY
from gradwire_ops.tensor.dense import Array, Shape
from gradwire_ops.tensor.dtypes import DType


class Stride(Enum):
    """How an access moves along the innermost axis."""

    ZERO = 0
    ONE = 1
    OTHER = 2

    @classmethod
    def of(cls, stride: int) -> "Stride":
        return cls.ZERO if stride == 0 else cls.ONE if stride == 1 else cls.OTHER


class Slot(NamedTuple):
    """The compiled-in half of an `Access`."""

    dtype: DType
    inner: Stride


class Access(NamedTuple):
    """The position `offset + sum(strides[d] * index[d])`, in elements of its slot's dtype.

    A complex buffer is addressed as twice as many reals. With no buffer the position is itself
    the value. `extra` is the limit for `inside`, or the stride by which a row id is multiplied.
    """

    buffer: Node | None
    offset: int
    strides: tuple[int, ...]
    extra: int = 0


class Instruction(NamedTuple):
    """`args` are earlier instructions. `op` is an `Elementwise` instruction's name, or:

    constant   `subject` holds the value's bytes
    position   the int64 position of slot `subject`
    inside     whether 0 <= the position of slot `subject` < its `extra`
    load       from slot `subject`; with an argument, only where that is true, and else 0
    load_row   as `load`, with a last argument: an int64 row id that is added times `extra`
    total      on a GPU, the `subject` of its argument over the last axis: `sum`, `max` or `min`

    Half types appear only in `constant`, `load`, `load_row`, `where` and `cast` (with float32).
    """

    op: str
    dtype: DType
    args: tuple[int, ...] = ()
    subject: Any = None


class Sink(NamedTuple):
    """Where the result of instruction `value` goes.

    With no `combine` it is stored. Otherwise its `sum`, `max` or `min` over the loop axes `axes`
    is: floats add in float64, NaN wins a max or min, and the sum of bools is `any`.
    With `row`, an int64 instruction, it goes to that row. For a sum, -1 is no row.
    """

    slot: int
    value: int
    combine: str | None = None
    axes: tuple[int, ...] = ()
    row: int | None = None


class Kernel(NamedTuple):
    """`few_rows` says that its outer axes are short, so that threads must share its rows."""

    rank: int
    slots: tuple[Slot, ...]
    code: tuple[Instruction, ...]
    sinks: tuple[Sink, ...]
    few_rows: bool = False


@dataclass(frozen=True)
class Launch:
    """`accesses` follow the kernel's slots. `cost` is roughly the additions in one iteration.

    `origins` are the places in a program that it computes. It `overwrites` if it changes a buffer
    that already holds something.
    """

    kernel: Kernel
    extents: Shape
    accesses: tuple[Access, ...]
    cost: int
    origins: frozenset[str] = frozenset()
    overwrites: bool = False

    @property
    def writes(self) -> list[Node]:
        buffers = (self.accesses[sink.slot].buffer for sink in self.kernel.sinks)
        return [buffer for buffer in dict.fromkeys(buffers) if buffer is not None]

    @property
    def reads(self) -> list[Node]:
        buffers = dict.fromkeys(access.buffer for access in self.accesses)
        writes = set(self.writes)
        return [buffer for buffer in buffers if buffer is not None and buffer not in writes]


@dataclass(frozen=True)
class LibraryCall:
    """`node.op.evaluate`, or a backend's equal. Operands are contiguous, or suit BLAS."""

    node: Node
    operands: tuple[View, ...]
    results: tuple[View, ...]

    @property
    def writes(self) -> list[Node]:
        return [result.buffer for result in self.results]

    @property
    def reads(self) -> list[Node]:
        return [operand.buffer for operand in self.operands]


@dataclass(frozen=True)
class Rows:
    """Kernels and matrix products over `count` rows. All run on `span` rows, then on the next.

    A kernel's first axis has a multiple of that extent, and a product's `axis_of_rows` has it.
    """

    steps: tuple[Launch | LibraryCall, ...]
    count: int
    span: int

    @property
    def writes(self) -> list[Node]:
        return [buffer for step in self.steps for buffer in step.writes]

    @property
    def reads(self) -> list[Node]:
        writes = set(self.writes)
        return [b for step in self.steps for b in step.reads if b not in writes]


@dataclass(frozen=True)
class Loop:
    """`steps`, for as long as the counter is below any element of the first operand.

    `operands` are the loop's inputs, and its carries stay in their buffers. After each step, the
    first of each of `moves` is copied to the second.
    """

    node: Node
    operands: tuple[View, ...]
    steps: tuple["Step", ...]
    moves: tuple[tuple[View, View], ...] = ()

    @property
    def counter(self) -> Node:
        """The buffer that holds it."""
        counter: Node = self.node.attrs.body.parameters[0]
        return counter

    @property
    def writes(self) -> list[Node]:
        return [operand.buffer for operand in self.operands[: len(self.node.parts)]]

    @property
    def reads(self) -> list[Node]:
        """Constants too."""
        inner = (b for step in self.steps for b in step.reads if b.op in (CONSTANT, QUANTITY))
        own = set().union(*(step.writes for step in self.steps))
        constants = (buffer for buffer in inner if buffer not in own)
        return list(dict.fromkeys([*(operand.buffer for operand in self.operands), *constants]))


Step: TypeAlias = Launch | LibraryCall | Rows | Loop


@dataclass(frozen=True)
class Plan:
    """Buffers that no step writes are `inputs`, or `constants`, which are 0-d or empty.

    No loop is empty, and outputs are contiguous.
    """

    steps: tuple[Step, ...]
    inputs: tuple[Node, ...]
    constants: dict[Node, Array]
    outputs: tuple[View, ...]

    @property
    def nodes(self) -> int:
        """Its size, as a number of nodes that would take as much memory."""
        loops = (
            getattr(step.node.attrs, "loop", step.node)
            for step in self.steps
            if hasattr(step, "node")
        )
        return 3 * (len(self.outputs[0].buffer.graph) + sum(1 for _ in nested(loops)))
