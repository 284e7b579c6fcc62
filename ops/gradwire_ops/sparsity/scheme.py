"""How sparse matrices are computed: what shapes their graph, and the tensors that it reads."""

from collections.abc import Mapping
from typing import NamedTuple

from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.sparse import Sparse
from gradwire_ops.tensor.values import TensorSpec, spec_of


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
    """`forward` and `reverse` count the passes."""

    from_gathers: bool
    forward: int
    reverse: int
    specs: tuple[tuple[str, TensorSpec], ...]

    @classmethod
    def of(
        cls, from_gathers: bool, forward: int, reverse: int, tensors: Mapping[str, Array | Sparse]
    ) -> "Scheme":
        specs = tuple((name, spec_of(tensor)) for name, tensor in tensors.items())
        return cls(from_gathers, forward, reverse, specs)


class Structure(NamedTuple):
    scheme: Scheme
    tensors: Mapping[str, Array | Sparse]

    @property
    def nbytes(self) -> int:
        return sum(spec.nbytes for _, spec in self.scheme.specs)
