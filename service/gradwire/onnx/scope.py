"""What the nodes of one graph or function share while they are converted."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gradwire.onnx.errors import ModelError, UnconvertibleError
from gradwire.onnx.listing import Listing, Names
from gradwire.onnx.loading import Proto, read_tensor
from gradwire.onnx.numbers import short_float, written
from gradwire.onnx.ordering import reads
from gradwire.onnx.values import Known, Type, Value, dtype_text
from gradwire_ops.errors import quoted
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import FLOAT32, INEXACT, UINT64

# A larger constant goes with the weights, and not into the text.
_MOST_WRITTEN = 16


@dataclass
class Conversion:
    """What a whole model comes to. `walk` converts nodes, and is here so that rules can use it.

    `definitions` has the name of each function by its parameters and body. `constants` are the
    inputs that decide shapes.
    """

    folder: Path | None
    names: Names
    functions: Mapping[tuple[str, str, str], Proto]
    walk: Callable[["Scope", Sequence[Proto]], None]
    weights: dict[str, Array] = field(default_factory=dict)
    definitions: dict[tuple[str, ...], str] = field(default_factory=dict)
    constants: set[str] = field(default_factory=set)
    nodes: int = 0


@dataclass
class Scope:
    """In a function, `attributes` are those of its call, which left out the inputs in `absent`."""

    conversion: Conversion
    opset: int
    names: Names
    values: ChainMap[str, Value] = field(default_factory=ChainMap)
    listing: Listing = field(default_factory=Listing)
    attributes: Mapping[str, Proto] = field(default_factory=dict)
    declared: Mapping[str, Proto] = field(default_factory=dict)  # The types that its graph states.
    absent: frozenset[str] = frozenset()
    depth: int = 0

    def block(self) -> "Scope":
        """The scope of a loop's body or a branch."""
        values = self.values.new_child()
        return replace(self, values=values, listing=Listing(), depth=self.depth + 1)

    def look_up(self, name: str) -> Value:
        if name not in self.values:
            raise ModelError(f"the value {quoted(name)} is used, and nothing gives it")
        return self.values[name]

    def run(self, graph: Proto) -> list[Value]:
        """Its inputs have been bound. Gives its outputs."""
        self.declared = {x.name: x.type for x in (*graph.value_info, *graph.output)}
        self.load(graph)
        self.conversion.walk(self, graph.node)
        return [self.look_up(output.name) for output in graph.output]

    def load(self, graph: Proto) -> None:
        for sparse in graph.sparse_initializer:
            self.values[sparse.values.name] = Value.failed(["an initializer: it is sparse"])
        exponents = _only_exponents(graph)
        for tensor in graph.initializer:
            try:
                array = read_tensor(tensor, self.conversion.folder)
                is_power = (
                    tensor.name in exponents and not array.ndim and array == np.trunc(array.real)
                )
                value = self.constant(tensor.name, array, array.dtype in INEXACT and not is_power)
            except UnconvertibleError as error:
                value = Value.failed([f"an initializer: {error}"])
            self.values[tensor.name] = value

    def constant(self, wish: str, array: Array, is_weight: bool = False) -> Value:
        is_writable = array.dtype.kind != "c" and not (
            array.dtype == UINT64 and array.size and array.max() >= 2**63
        )
        is_local = self.names is not self.conversion.names  # A definition stands by itself.
        name = self.names.fresh(wish)
        if is_writable and not is_weight and (is_local or array.size <= _MOST_WRITTEN):
            self.listing.assign([name], _literal(array))
        else:
            self.conversion.weights[name] = array
        return Value(name, Type(array.dtype, array.shape), Known.of(array, not is_weight))


def _only_exponents(graph: Proto) -> set[str]:
    """PyTorch writes the 2 of `x ** 2` as an initializer. As a weight, its gradient can be NaN."""
    exponents, others = set[str](), {output.name for output in graph.output}
    for node in graph.node:
        is_power = node.op_type == "Pow"
        exponents.update(node.input[1:] if is_power else ())
        others.update(node.input[:1] if is_power else reads(node))
    return exponents - others


def _literal(array: Array) -> str:
    if not array.size:
        return f"zeros({written(array.shape)}, {dtype_text(array.dtype)})"
    shown = np.frompyfunc(short_float, 1, 1)(array) if array.dtype == FLOAT32 else array
    return f"astype({written(shown)}, {dtype_text(array.dtype)})"
