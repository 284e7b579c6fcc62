"""A parsed program: steps for a stack machine, so that nothing recurses over an expression."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias


class Action(Enum):
    """Each takes `arity` values off the stack. Those before `STORE` put one back."""

    LITERAL = auto()  # subject: the value
    LOAD = auto()  # subject: a name
    FUNCTION = auto()  # subject: a name, as it would be called
    TAKE = auto()  # subject: a hidden name, which is then forgotten
    OPERATOR = auto()  # subject: the name of the op behind a symbol
    CALL = auto()  # subject: a `Callee`
    APPLY = auto()  # subject: an op, and its checked attributes. An absent operand is None
    LIST = auto()
    TUPLE = auto()
    SLICE = auto()
    SUBSCRIPT = auto()
    ATTRIBUTE = auto()  # subject: its name
    DEFINE = auto()  # subject: a `Definition`. It takes the defaults
    STORE = auto()  # subject: the targets that all get the value
    UPDATE = auto()  # subject: an `Item`, and an operator
    APPEND = auto()
    DROP = auto()
    IF = auto()  # subject: two blocks
    FOR = auto()  # subject: a `Repetition`
    BREAK = auto()
    CONTINUE = auto()
    RETURN = auto()


class Step(NamedTuple):
    action: Action
    subject: Any
    arity: int
    origin: str

    @property
    def gives_value(self) -> bool:
        return self.action.value < Action.STORE.value

    def may_reach(self, way_out: Action) -> bool:
        """Whether it holds a `RETURN`, or a `BREAK` of the loop around it."""
        if self.action is Action.IF:
            return any(step.may_reach(way_out) for side in self.subject for step in side)
        if self.action is Action.FOR and way_out is Action.RETURN:
            return any(step.may_reach(way_out) for step in self.subject.body)
        return self.action is way_out


Block: TypeAlias = tuple[Step, ...]


class Item(NamedTuple):
    """`name[first][second]...` as a target. Each block gives an index."""

    name: str
    indices: tuple[Block, ...]


class Unpacking(NamedTuple):
    targets: tuple["Target", ...]


Target: TypeAlias = str | Item | Unpacking


class Callee(NamedTuple):
    """With no `name` it is the first operand. `keywords` are those of the last arguments.

    `wrt` holds the second argument as it was written, if that is a name or a list of names.
    """

    name: str | None
    keywords: tuple[str, ...] = ()
    wrt: str | tuple[str, ...] | None = None


class Repetition(NamedTuple):
    """It `lists_items` if it is a comprehension whose item is a plain formula."""

    target: Target
    body: Block
    assigned: tuple[str, ...]
    lists_items: bool = False

    @property
    def may_leave(self) -> bool:
        """Whether `break` or `return` may end it early."""
        return any(
            step.may_reach(Action.BREAK) or step.may_reach(Action.RETURN) for step in self.body
        )


@dataclass(frozen=True, eq=False)
class Definition:
    """A function, a comprehension, or the program itself.

    It has its own `variables`, of which some are defined as `functions`. Of the names around it,
    it `reads` some and `calls` others. Its `targets` are differentiated by `grad` or the like.
    """

    name: str
    body: Block
    variables: tuple[str, ...]
    targets: frozenset[str] = frozenset()
    parameters: tuple[str, ...] = ()
    positional: int = 0
    with_defaults: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    calls: frozenset[str] = frozenset()
    functions: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Program:
    """`inputs` are the names that it reads before assigning them, as first mentioned.

    Those that are not `required` are missed only if they are reached. `unless_assigned` are
    variables that some paths leave unassigned, which may be sent too. `index_inputs` are known to
    end up as indices. `size` is in steps.
    """

    source: str
    main: Definition = field(compare=False, repr=False)
    inputs: tuple[str, ...] = field(compare=False)
    required: tuple[str, ...] = field(compare=False)
    results: tuple[str, ...] = field(compare=False)
    index_inputs: frozenset[str] = field(compare=False)
    unless_assigned: tuple[str, ...] = field(compare=False, default=())
    size: int = field(compare=False, default=0)

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(name for name in self.main.variables if name.isidentifier())
