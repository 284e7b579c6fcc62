"""Runs a program's steps on graph values, which builds its graph."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from gradwire_ops.advice import Advice, Code
from gradwire_ops.catalog.declaring.call_op import call_op
from gradwire_ops.catalog.declaring.operands import Weak, literal
from gradwire_ops.catalog.registry import OPS_AND_ALIASES
from gradwire_ops.errors import InvalidProgramError, placed, quoted, unknown_name
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import distinct
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.program.running import branches, items, iteration, operators
from gradwire_ops.program.running.builtins import FUNCTIONS, call_builtin
from gradwire_ops.program.running.calls import call_function
from gradwire_ops.program.running.frames import Frame, settled, usable
from gradwire_ops.program.running.lineage import Lineage
from gradwire_ops.program.running.loops import run_loop
from gradwire_ops.program.running.mapping import call_mapped
from gradwire_ops.program.running.widening import Widths, names_a_dtype
from gradwire_ops.program.steps import Action, Block, Callee, Item, Step, Target, Unpacking
from gradwire_ops.program.text.reserved import CONSTANTS
from gradwire_ops.program.values.arguments import apply_op
from gradwire_ops.program.values.cells import UNASSIGNED, Journal
from gradwire_ops.program.values.folding import checked_number, is_number
from gradwire_ops.program.values.functions import Builtin, Function, Mapped, Scope, is_function
from gradwire_ops.program.values.integers import Spans
from gradwire_ops.program.values.lists import Items, is_sequence
from gradwire_ops.program.values.problems import UnassignedError, Unusable
from gradwire_ops.program.values.streams import Stream
from gradwire_ops.program.values.subscripts import make_slice
from gradwire_ops.program.values.tensors import as_tensor, describe, is_tensor

_LEAVING = (Action.CONTINUE, Action.BREAK, Action.RETURN)
_MAY_LEAVE = (Action.IF, Action.FOR, *_LEAVING)
_MOST_CALLERS = 3


class Machine:
    """`must_unroll` gives, by the place of a loop, why it cannot be traced.

    The step that is running is taken `repeats` times, and is within `guards` branches on values.
    """

    def __init__(
        self, journal: Journal, scope: Scope, widths: Widths, must_unroll: Mapping[str, str]
    ) -> None:
        self.journal, self.graph, self.widths = journal, journal.graph, widths
        self.frame, self.must_unroll = Frame(journal, scope, (), 0), must_unroll
        self.spans, self.lineage = Spans(), Lineage()
        self.advice: list[Advice] = []
        self.calls: list[object] = []
        # For a loop's carry, what has been differentiated with respect to it.
        self.derived_by: dict[Node, list[Node]] = {}
        self.repeats, self.guards, self.loop_steps = 1, 0, 0

    # These have their own modules, which need one another.
    truth, operate = operators.truth, operators.operate
    all_items, unless_left = iteration.all_items, branches.unless_left

    def run(self, block: Block, start: int = 0) -> list[Any]:
        """Gives what is left on the stack."""
        stack: list[Any] = []
        frame, callers = self.frame, _called_from(self.frame.callers)
        for at in range(start, len(block)):
            step = block[at]
            self.journal.spend(1)
            self.graph.origin = step.origin and step.origin + callers
            operands = [stack.pop() for _ in range(step.arity)][::-1]
            if step.gives_value:
                stack.append(self._evaluate(step, operands))
                continue
            self._perform(step, operands)
            if step.action in _MAY_LEAVE and frame.skipping.value is not False:
                if at + 1 < len(block):
                    self.unless_left(partial(self.run, block, at + 1))
                break
        return stack

    def load(self, name: str) -> Any:
        owner = self.frame.scope.owner(name)
        held = UNASSIGNED if owner is None else owner.cells[name].value
        if held is not UNASSIGNED:
            return usable(name, held)
        if owner is None or owner.outer is None:
            if name in CONSTANTS:
                return CONSTANTS[name]
            if name in FUNCTIONS:
                return Builtin(name)
        where = " in this function, which hides the outer one" if owner and owner.outer else ""
        error = UnassignedError(f"{quoted(name)} is read before it is assigned{where}")
        error.name, error.is_local = name, bool(where)
        raise error

    def store(self, target: Target, value: Any, operator: str | None = None) -> None:
        scope = self.frame.scope
        if isinstance(target, Unpacking):
            for part, item in zip(target.targets, self._unpacked(target, value), strict=True):
                self.store(part, item)
        elif isinstance(target, Item):
            origin, owner = self.graph.origin, self.load(target.name)
            indices = [self.run(index)[0] for index in target.indices]
            self.graph.origin = origin
            changed = items.with_item(self, owner, indices, value, operator)
            self.widths.follow([owner, value], changed)
            if not isinstance(changed, Items):
                if target.name not in scope.cells:
                    raise InvalidProgramError(
                        f"tensors are values, so a function cannot change the outer "
                        f"{quoted(target.name)}: pass it in, and return it"
                    )
                self.store(target.name, changed)
        else:
            is_apart = target in scope.definition.targets
            scope.cells[target].set(self._set_apart(value) if is_apart else value)

    def invoke(self, function: Any, arguments: Sequence[Any], keywords: Sequence[str]) -> Any:
        return self._call(function, Callee(None, tuple(keywords)), arguments)

    def apply(self, name: str, arguments: Sequence[Any], keywords: Sequence[str] = ()) -> Any:
        return apply_op(self.graph, OPS_AND_ALIASES[name], arguments, keywords)

    def advise(self, code: Code, words: str) -> None:
        self.advice.append(Advice(code, placed(self.graph.origin, words)))

    def _evaluate(self, step: Step, operands: list[Any]) -> Any:
        match step.action:
            case Action.LITERAL:
                return checked_number(step.subject)
            case Action.LOAD:
                return self.load(step.subject)
            case Action.FUNCTION:
                return self._function(step.subject)
            case Action.TAKE:
                value = self.load(step.subject)
                self.store(step.subject, UNASSIGNED)
                return value
            case Action.LIST:
                return Items(self.journal, operands)
            case Action.TUPLE:
                return tuple(operands)
            case Action.SLICE:
                return make_slice(*operands)
            case Action.DEFINE:
                defaults = dict(zip(step.subject.with_defaults, operands, strict=True))
                return Function(step.subject, self.frame.scope, defaults)
            case Action.CALL:
                name = step.subject.name
                function = operands.pop(0) if name is None else self._function(name)
                return self._call(function, step.subject, operands)
            case Action.APPLY:
                result = call_op(step.subject[0], operands, step.subject[1])
                return self.widths.follow(operands, result, is_chosen=True)
            case Action.OPERATOR:
                result = self.operate(step.subject, operands)
            case Action.SUBSCRIPT:
                result = items.item_at(self, *operands)
            case _:
                result = items.attribute(self, step.subject, *operands)
        return self.widths.follow(operands, result)

    def _perform(self, step: Step, operands: list[Any]) -> None:
        frame = self.frame
        match step.action:
            case Action.STORE:
                for target in step.subject:
                    self.store(target, operands[0])
            case Action.UPDATE:
                self.store(step.subject[0], operands[0], step.subject[1])
            case Action.APPEND if isinstance(operands[0], Items):
                operands[0].to_change().extend(operands[1:])
            case Action.APPEND:
                raise InvalidProgramError(f"only a list has append, not {describe(operands[0])}")
            case Action.DROP if operands[0] is not None:
                raise InvalidProgramError("this value is not used: assign it to a name")
            case Action.IF:
                condition = self.truth(operands[0])
                if isinstance(condition, Node):
                    branches.branch(self, condition, *(partial(self.run, x) for x in step.subject))
                else:
                    self.run(step.subject[0 if condition else 1])
            case Action.FOR:
                run_loop(self, step.subject, iteration.stream_of(self, operands[0]), step.origin)
            case Action.CONTINUE | Action.BREAK | Action.RETURN:
                for flag in frame.flags[: 1 + _LEAVING.index(step.action)]:
                    flag.set(True)
                if operands:
                    frame.result.set(operands[0])

    def _function(self, name: str) -> Any:
        """A tensor hides no op."""
        owner = self.frame.scope.owner(name)
        value = UNASSIGNED if owner is None else settled(owner.cells[name].value)
        if is_function(value):
            return value
        # A function that only some paths define must not pass for the op that it hides.
        is_hidden = owner and name in owner.definition.functions and isinstance(value, Unusable)
        if name in FUNCTIONS and not is_hidden:
            return Builtin(name)
        if value is UNASSIGNED:
            raise InvalidProgramError(unknown_name("function", name, sorted(FUNCTIONS)))
        return usable(name, value)

    def _call(self, function: Any, callee: Callee, arguments: Sequence[Any]) -> Any:
        if isinstance(function, Function):
            return call_function(self, function, arguments, callee.keywords)
        if isinstance(function, Mapped):
            return call_mapped(self, function, arguments, callee.keywords)
        if not isinstance(function, Builtin):
            raise InvalidProgramError(f"only a function can be called, not {describe(function)}")
        result = call_builtin(self, function.name, callee, arguments)
        return self.widths.follow(arguments, result, names_a_dtype(function.name, arguments))

    def _unpacked(self, target: Unpacking, value: Any) -> Sequence[Any]:
        count = len(target.targets)
        has_items = (
            is_sequence(value) or isinstance(value, Stream) or (is_tensor(value) and value.shape)
        )
        if not has_items or iteration.stream_of(self, value).known_count() != count:
            raise InvalidProgramError(f"{count} names need as many values, in a list or a tensor")
        return [self.widths.follow([value], item) for item in self.all_items(value)]

    def _set_apart(self, value: Any) -> Any:
        """Equal expressions share a node, but `grad` must see only the uses of its own variable."""
        given = value
        if is_number(value):
            value = literal(self.graph, value * 1.0)
        elif isinstance(value, Items):
            value = as_tensor(self.graph, value)
        if isinstance(value, SparseNode):
            value = value.with_values(distinct(value.values))
        elif isinstance(value, Weak):
            value = Weak(distinct(value.node))
        elif isinstance(value, Node):
            value = distinct(value)
        return self.widths.follow([given], value)


def _called_from(lines: Sequence[int]) -> str:
    shown = [
        *(f"line {line}" for line in lines[:_MOST_CALLERS]),
        *["..."] * (len(lines) > _MOST_CALLERS),
    ]
    return f"; called from {', from '.join(shown)}" if lines else ""
