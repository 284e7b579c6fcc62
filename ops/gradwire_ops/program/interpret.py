"""Runs a program's steps on graph values, which builds its graph."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gradwire_ops.advice import Advice
from gradwire_ops.catalog.declaring.call_op import call_op
from gradwire_ops.catalog.declaring.operands import Value, Weak, carrier_of, literal
from gradwire_ops.catalog.registry import OPS_AND_ALIASES
from gradwire_ops.errors import (
    InvalidProgramError,
    InvalidRequestError,
    NotDifferentiableError,
    RefusalError,
    UnsupportedDtypeError,
    quoted,
)
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.primitives.arithmetic import distinct
from gradwire_ops.primitives.leaves import full_like
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.program.arguments import as_tensor, bind_attrs, bind_op, describe, is_tensor
from gradwire_ops.program.folding import FOLDABLE, checked_number, fold, is_number
from gradwire_ops.program.makers import MAKERS
from gradwire_ops.program.reserved import CONSTANTS, why_reserved
from gradwire_ops.program.steps import Action, Program, Step
from gradwire_ops.program.subscripts import make_slice, subscript
from gradwire_ops.program.widening import Widths
from gradwire_ops.tensor.dtypes import BOOL, INEXACT
from gradwire_ops.transforms.differentiate import gradients

# Python's builtins compare their arguments. Ours reduce over an axis.
_ELEMENTWISE_TWINS = {"max": "maximum", "min": "minimum"}


class Interpreted(NamedTuple):
    """`values` has the last value of every input and variable. Results are always tensors."""

    values: dict[str, Any]
    advice: list[Advice]
    widths: Widths

    def warnings(self, needed: Iterable[str]) -> list[Advice]:
        """`needed` are the variables that the outputs come from."""
        return self.advice + self.widths.warnings(needed)


def interpret(program: Program, graph: Graph, inputs: Mapping[str, Value]) -> Interpreted:
    machine = _Machine(program, graph, inputs)
    try:
        for step in program.steps:
            graph.origin = step.origin
            machine.run(step)
        for name in program.results:
            machine.names[name] = as_tensor(graph, machine.load(name))
    except RefusalError as error:
        if graph.origin and isinstance(error, InvalidRequestError):
            raise InvalidProgramError(error.detail).at(graph.origin) from None
        raise error.at(graph.origin) from None
    graph.origin = ""
    return Interpreted(machine.names, machine.advice, machine.widths)


class _Machine:
    def __init__(self, program: Program, graph: Graph, inputs: Mapping[str, Value]) -> None:
        self.graph = graph
        self.grad_targets = program.grad_targets
        self.stack: list[Any] = []
        self.names: dict[str, Any] = {}
        self.last_loaded = ""
        self.advice: list[Advice] = []
        self.widths = Widths(inputs)
        for name, value in inputs.items():
            self.store(name, value)

    def run(self, step: Step) -> None:
        operands = [self.stack.pop() for _ in range(step.arity)][::-1]
        result = None
        if step.action is Action.STORE:
            for name in step.subject:
                self.store(name, operands[0])
        elif step.action is Action.UNPACK:
            self.unpack(step.subject, operands[0])
        else:
            result = self.evaluate(step, operands)
            self.stack.append(result)
        self.widths.follow(step, operands, result)

    def load(self, name: str) -> Any:
        self.last_loaded = name
        return self.names[name] if name in self.names else CONSTANTS[name]

    def store(self, name: str, value: Any) -> None:
        self.names[name] = self.set_apart(value) if name in self.grad_targets else value

    def set_apart(self, value: Any) -> Any:
        """Equal expressions share a node, but `grad` must see only the uses of its own variable."""
        if is_number(value):
            value = literal(self.graph, value * 1.0)
        elif isinstance(value, list):
            value = as_tensor(self.graph, value)
        if isinstance(value, SparseNode):
            return value.with_values(distinct(value.values))
        if isinstance(value, Weak):
            return Weak(distinct(value.node))
        return distinct(value) if isinstance(value, Node) else value

    def unpack(self, names: Sequence[str], items: Any) -> None:
        if not isinstance(items, list | tuple) or len(items) != len(names):
            raise InvalidProgramError(f"{len(names)} names need a list of as many values")
        for name, item in zip(names, items, strict=True):
            self.store(name, item)

    def evaluate(self, step: Step, operands: list[Any]) -> Any:
        match step.action:
            case Action.LITERAL:
                return checked_number(step.subject)
            case Action.LOAD:
                return self.load(step.subject)
            case Action.OPERATOR:
                return self.operate(step.subject, operands)
            case Action.CALL:
                return self.call(step.subject[0], operands, step.subject[1])
            case Action.APPLY:
                return call_op(step.subject[0], operands, step.subject[1])
            case Action.LIST:
                return operands
            case Action.TUPLE:
                return tuple(operands)
            case Action.SLICE:
                return make_slice(*operands)
            case Action.SUBSCRIPT:
                return subscript(self.graph, *operands)
        return as_tensor(self.graph, operands[0]).shape

    def operate(self, name: str, operands: list[Any]) -> Any:
        if name in FOLDABLE and all(map(is_number, operands)):
            return fold(name, *operands)
        if name == "floor_divide":
            raise InvalidProgramError(
                "// is for plain numbers only: for tensors write floor(x / y)"
            )
        if any(isinstance(value, list | tuple) for value in operands) and not any(
            map(is_tensor, operands)
        ):
            # Python would join or repeat them, and NumPy would do arithmetic.
            raise InvalidProgramError("arithmetic on lists alone is ambiguous: use stack([...])")
        values = [as_tensor(self.graph, operand) for operand in operands]
        if name == "positive":
            return values[0]
        if name.startswith("logical_") and any(value.dtype != BOOL for value in values):
            found = " and ".join(str(value.dtype) for value in values)
            raise UnsupportedDtypeError(
                f"& | ^ ~ take bool, not {found}: put brackets round comparisons, "
                "and write a power as **"
            )
        return self.call(name, values, ())

    def call(self, name: str, arguments: Sequence[Any], keywords: Sequence[str]) -> Value:
        if name == "grad":
            y, x = arguments
            return self.grad(y, x, self.last_loaded)
        if name in MAKERS:
            build, attrs = MAKERS[name]
            return build(self.graph, *bind_attrs(name, attrs, arguments, keywords).values())
        if name in _ELEMENTWISE_TWINS and len(arguments) > 1 and not keywords:
            return self.extreme(name, arguments)
        return self.apply(name, arguments, keywords)

    def apply(self, name: str, arguments: Sequence[Any], keywords: Sequence[str]) -> Value:
        op = OPS_AND_ALIASES[name]
        return call_op(op, *bind_op(self.graph, op, arguments, keywords))

    def extreme(self, name: str, arguments: Sequence[Any]) -> Value:
        """`max` or `min`, written as Python's would be."""
        x, axis = arguments[:2]
        twin = f"to compare two values, use {_ELEMENTWISE_TWINS[name]}(a, b)"
        try:
            result = self.apply(name, arguments, ())
        except RefusalError as error:
            if is_number(axis) or is_tensor(axis):
                error.detail += f"; {name} reduces over an axis: {twin}"
            raise
        is_scalar = not as_tensor(self.graph, x).shape
        if len(arguments) == 2 and is_number(axis) and (is_scalar or type(axis) is float):
            problem = f"{name} takes {quoted(axis)} as an axis, and compares nothing with it"
            self.advice.append(Advice("python_builtin", f"{self.graph.origin}: {problem}; {twin}"))
        return result

    def grad(self, y: Any, x: Any, name: str) -> Value:
        if name not in self.names:
            raise InvalidProgramError(why_reserved(name))
        if not is_tensor(x):
            raise InvalidProgramError(f"grad needs an input or a variable, not {describe(x)}")
        result = as_tensor(self.graph, y)
        for role, value in [("y", result), ("x", x)]:
            if value.dtype not in INEXACT:
                raise NotDifferentiableError(
                    f"grad(y, x) needs {role} to be floating or complex, not {value.dtype}: "
                    "use astype, or the request's cast field"
                )
        summed, target = carrier_of(result), carrier_of(x)
        (gradient,) = gradients([(summed, full_like(summed, 1))], [target])
        if gradient is None:
            problem = (
                f"this grad is 0 whatever the values: what it differentiates does not depend on "
                f"{quoted(name)} as last assigned, or only through steps with no derivative"
            )
            self.advice.append(Advice("no_dependence", f"{self.graph.origin}: {problem}"))
        found = full_like(target, 0) if gradient is None else gradient
        return x.with_carrier(found) if isinstance(x, SparseNode) else found
