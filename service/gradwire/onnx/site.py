"""One node, as the rule for its operator sees it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import onnx

from gradwire.onnx.errors import UnconvertibleError
from gradwire.onnx.loading import Proto, read_tensor
from gradwire.onnx.numbers import Formula, Number, operand, short_float, written
from gradwire.onnx.scope import Scope
from gradwire.onnx.values import Known, Type, Value
from gradwire_ops.errors import quoted
from gradwire_ops.tensor.dtypes import FLOAT32, UINT64

T = TypeVar("T")

_REQUIRED: Any = object()


class Unpacked(NamedTuple):
    """An expression that gives `size` outputs at once."""

    expression: str
    size: int


# The expression for each of the first outputs, or the finished values. None leaves the node to
# ONNX's own definition of it.
Outcome: TypeAlias = str | Unpacked | Sequence[str | Value] | None
Rule: TypeAlias = Callable[["Site"], Outcome]


class Site:
    """Text from the file reaches a program only as a number, or through `choice` or `Names`.

    `types` are the outputs', as far as ONNX can infer them.
    """

    def __init__(self, scope: Scope, node: Proto, inputs: Sequence[Value | None]) -> None:
        self.scope, self.node, self.inputs = scope, node, inputs
        self.operator: str = node.op_type
        self.types: list[Type | None] = [None] * len(node.output)
        self._attributes = {attribute.name: attribute for attribute in node.attribute}

    def __getitem__(self, at: int) -> str:
        return self.value(at).name

    def has(self, at: int) -> bool:
        return at < len(self.inputs) and self.inputs[at] is not None

    def wants(self, at: int) -> bool:
        return at < len(self.node.output) and bool(self.node.output[at])

    def value(self, at: int) -> Value:
        if not self.has(at) or (value := self.inputs[at]) is None:
            raise UnconvertibleError(f"its input number {at + 1} is missing")
        return value

    def optional(self, at: int) -> str:
        return self[at] if self.has(at) else "None"

    def operands(self, *places: int) -> list[str]:
        """A 0-d constant is written as a number, if a tensor is left to give the dtype."""
        texts = {at: self.number(at) for at in places}
        if all(texts.values()):
            texts[places[0]] = None
        return [texts[at] or self[at] for at in places]

    def number(self, at: int) -> str | None:
        value = self.value(at)
        if value.firm is None or value.firm.elements.ndim or value.dtype == UINT64:
            return None
        element = value.firm.elements.item()
        if isinstance(element, Formula):
            return operand(element) if value.dtype.kind == "i" else None
        return operand(short_float(element) if value.dtype == FLOAT32 else element)

    def known(self, at: int, role: str) -> Known:
        """An input that the program must know before it runs. `role` names it, for a refusal."""
        if (known := self.value(at).known) is None:
            raise UnconvertibleError(
                f"its {role} would depend on the values of tensors, or on an unknown rank"
            )
        self.scope.conversion.constants |= known.inputs
        return known

    def sizes(self, at: int, role: str) -> list[Number]:
        return list(self.known(at, role).elements.flat)

    def declared_shape(self, at: int) -> list[int] | None:
        """The first output's, if the model fixes it and the input `at` varies from call to call.

        That input can then stay a tensor, and be checked against the shape as the program runs.
        """
        known, stated = self.value(at).known, self.scope.declared.get(self.node.output[0])
        if (known is not None and not known.inputs) or stated is None:
            return None
        shape = Type.of(stated).shape
        return None if shape is None or None in shape else [extent or 0 for extent in shape]

    def copied_shape(self, at: int) -> str | None:
        """The text of a shape that is another tensor's, whose rank is unknown."""
        source = self.value(at).shape_of
        return None if source is None else f"{source}.shape"

    def settled(self, at: int, role: str) -> list[Any]:
        """An input that must be known already, as axes must."""
        known = self.value(at).known
        if known is None or (values := known.declared()) is None:
            raise UnconvertibleError(f"its {role} must be constant")
        return values

    def axis(self, axis: int, of: int = 0) -> int:
        """Counted from the start of the input `of`."""
        rank = self.value(of).rank
        if not -rank <= axis < rank:
            raise ValueError(f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        if name not in self._attributes:
            if default is _REQUIRED:
                raise ValueError(f"it lacks the attribute {name}")
            return default
        value = onnx.helper.get_attribute_value(self._attributes[name])
        if isinstance(value, onnx.TensorProto):
            return read_tensor(value, self.scope.conversion.folder)
        return short_float(value) if isinstance(value, float) else value

    def text(self, name: str, default: Any = _REQUIRED) -> str:
        """A numeric attribute as program text."""
        return written(self.attribute(name, default))

    def flag(self, name: str, default: int = 0) -> bool:
        return bool(self.attribute(name, default))

    def choice(self, name: str, default: str, options: Mapping[str, T]) -> T:
        word = self.attribute(name, default.encode()).decode(errors="replace")
        if word not in options:
            raise UnconvertibleError(f"its {name} is {quoted(word)}")
        return options[word]

    def word(self, name: str, *options: str) -> str:
        """One of `options`, of which the first is the default."""
        return self.choice(name, options[0], {option: option for option in options})

    def let(self, role: str, expression: str) -> str:
        """A line of its own, for something that several outputs need."""
        name = self.scope.names.fresh(f"{next(filter(None, self.node.output), '')}_{role}")
        self.scope.listing.assign([name], expression)
        return name

    def has_rank(self, rank: int) -> None:
        """Tell that of the first output, which ONNX loses where a shape is a formula."""
        if (found := self.types[0]) is not None and found.shape is None:
            self.types[0] = Type(found.dtype, (None,) * rank)


def keywords(**given: tuple[object, object]) -> str:
    """`, name=value` for each `name=(value, default)` that is not its default."""
    changed = ((name, value) for name, (value, default) in given.items() if value != default)
    return "".join(f", {name}={written(value)}" for name, value in changed)
