"""How sparse matrices are computed: what shapes their graph, and the tensors that it reads."""

from collections.abc import Mapping
from typing import NamedTuple

from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.sparse import Sparse
from gradwire_ops.tensor.values import TensorSpec


def colours_name(is_forward: bool, position: int) -> str:
    """For one of the tensors that are seeded. No input's name has a space in it."""
    return f"{'column' if is_forward else 'row'} colours {position}"


class Parts(NamedTuple):
    """The names of one matrix's tensors. It has the last two only if some entries are sums."""

    pattern: str
    sources: str
    terms: str
    runs: str

    @classmethod
    def of(cls, number: int) -> "Parts":
        return cls(*(f"matrix {number} {part}" for part in cls._fields))


class Scheme(NamedTuple):
    """`forward` and `reverse` count the passes.

    If it `interleaves` them, what they give for one element lies together. That saves cache misses
    where the entries are taken in the order of random indices.
    """

    from_copies: bool
    interleaves: bool
    forward: int
    reverse: int
    specs: tuple[tuple[str, TensorSpec], ...]


class Structure(NamedTuple):
    scheme: Scheme
    tensors: Mapping[str, Array | Sparse]

    @property
    def nbytes(self) -> int:
        return sum(spec.nbytes for _, spec in self.scheme.specs)
