"""A native call as it is planned: a function and its fields, before either has an address."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.errors import RefusalError
from gradwire_ops.graph.node import Node
from gradwire_ops.plan.strided import View
from gradwire_ops.tensor.dense import Array

# In additions: starting one call.
CALL_COST = 2**10


class Source(Hashable, Protocol):
    """What a function is generated from. It holds no sizes."""

    def write(self, e: Emitter) -> None: ...


@dataclass(frozen=True, eq=False)
class Scratch:
    """Memory that belongs to no node."""

    nbytes: int


Buffer: TypeAlias = Node | Scratch


class Address(NamedTuple):
    """`offset` is in bytes."""

    buffer: Buffer
    offset: int = 0

    @classmethod
    def of(cls, view: View) -> "Address":
        return cls(view.buffer, view.offset * view.buffer.dtype.itemsize)


@dataclass(frozen=True)
class NativeCall:
    """`fields` follow the header. One that is itself a call stands there whole, header and all.

    `work` is in additions. If the function refuses an item, `refusal` is given its number and
    the operands and results of the library call.
    """

    source: Source
    fields: Sequence["int | Address | NativeCall"]
    work: int
    chunks: int = 1
    threads: int = 1
    refusal: Callable[[int, Sequence[Array]], RefusalError] | None = None

    def buffers(self) -> Iterator[Buffer]:
        for field in self.fields:
            if isinstance(field, Address):
                yield field.buffer
            elif isinstance(field, NativeCall):
                yield from field.buffers()


class KernelCalls(NamedTuple):
    """A call, between those that fill and combine its tables."""

    before: list[NativeCall]
    kernel: NativeCall
    after: list[NativeCall]
