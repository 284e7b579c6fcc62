"""Named tensors as one flat vector, and back."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gradwire.client.convert import to_argument
from gradwire.client.errors import public_errors
from gradwire.client.sparse import SparseArray
from gradwire_ops.tensor.dense import Array, BareList
from gradwire_ops.tensor.dtypes import COMPLEXES, FLOAT64, FLOATS
from gradwire_ops.tensor.sparse import Sparse


class Packing:
    """The tensors stand in the order of `names`, each row-major, and a sparse one by its values.

    Their shapes are those of the examples last shown. A lone tensor needs none: it is the vector.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self.examples: dict[str, Array | Sparse] = {}

    def show(self, tensors: Mapping[str, Any]) -> None:
        self.examples |= {name: _example(name, value) for name, value in tensors.items()}

    def pack(self, tensors: Mapping[str, Any]) -> Array:
        self.names = self.names or list(tensors)
        if unknown := tensors.keys() - set(self.names):
            raise ValueError(f"{min(unknown)!r} is not in wrt, which is {self.names}")
        self.show(tensors)
        return flattened(self._all_examples())

    def unpack(self, vector: Any) -> dict[str, Any]:
        flat = np.asarray(vector)
        if flat.dtype in COMPLEXES:
            raise TypeError("the vector is complex, and these derivatives are of real tensors")
        if len(self.names) == 1 and not self.examples:
            return {self.names[0]: flat.astype(FLOAT64)}
        examples, found = self._all_examples(), dict[str, Any]()
        likes = list(map(_values, examples))
        ends = np.cumsum([like.size for like in likes])
        if flat.size != ends[-1]:
            sizes = ", ".join(f"{n} {x.size}" for n, x in zip(self.names, likes, strict=True))
            raise ValueError(
                f"the vector has {flat.size} elements, but wrt has {ends[-1]}: {sizes}"
            )
        parts = np.split(flat.reshape(-1), ends[:-1])
        for name, example, like, part in zip(self.names, examples, likes, parts, strict=True):
            values = part.reshape(like.shape).astype(like.dtype)
            if isinstance(example, Sparse):
                found[name] = SparseArray(replace(example, values=values))
            else:
                found[name] = values
        return found

    def _all_examples(self) -> list[Array | Sparse]:
        missing = [name for name in self.names if name not in self.examples]
        if missing or not self.names:
            which = f"the shape of {missing[0]!r} is" if self.names else "the variables are"
            raise ValueError(f"{which} not known yet: give pack() a value for each of wrt")
        return [self.examples[name] for name in self.names]


def flattened(tensors: Iterable[Any]) -> Array:
    return np.concatenate(list(map(_values, tensors)), axis=None, dtype=FLOAT64)


def _values(tensor: Any) -> Array:
    return np.asarray(tensor.values if isinstance(tensor, Sparse | SparseArray) else tensor)


def _example(name: str, value: Any) -> Array | Sparse:
    with public_errors():
        tensor = to_argument(value)
    if isinstance(tensor, BareList | int | float):
        tensor = np.asarray(tensor.array if isinstance(tensor, BareList) else tensor)
    if not isinstance(tensor, np.ndarray | Sparse) or tensor.dtype in COMPLEXES:
        raise TypeError(f"{name} is in wrt, so it must be real numbers, held here")
    values = _values(tensor)
    values = values.astype(values.dtype if values.dtype in FLOATS else FLOAT64)
    return replace(tensor, values=values) if isinstance(tensor, Sparse) else values
