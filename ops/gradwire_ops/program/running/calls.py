"""Calls a function that the program defined."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gradwire_ops.errors import InvalidProgramError, quoted
from gradwire_ops.program.running.frames import Frame, usable
from gradwire_ops.program.text.statements import COMPREHENSION
from gradwire_ops.program.text.syntax import position_of
from gradwire_ops.program.values.arguments import by_name
from gradwire_ops.program.values.functions import Function, Scope

if TYPE_CHECKING:
    from gradwire_ops.program.running.machine import Machine

MOST_CALLS = 64


def call_function(
    machine: "Machine", function: Function, arguments: Sequence[Any], keywords: Sequence[str]
) -> Any:
    definition, caller, origin = function.definition, machine.frame, machine.graph.origin
    name, is_written = definition.name[:80], definition.name != COMPREHENSION
    if len(arguments) - len(keywords) > definition.positional:
        raise InvalidProgramError(
            f"{name} takes at most {definition.positional} arguments by position, "
            f"not {len(arguments) - len(keywords)}"
        )
    given = {**function.defaults, **by_name(name, definition.parameters, arguments, keywords)}
    for parameter in definition.parameters:
        if parameter not in given:
            raise InvalidProgramError(f"{name} needs the argument {quoted(parameter)}")
    # The same function on other functions is no recursion, as in twice(lambda x: twice(f, x), x).
    call = function, tuple(id(x) for x in given.values() if isinstance(x, Function))
    if call in machine.calls:
        raise InvalidProgramError(
            f"{name} calls itself, and recursion is not supported: use a loop"
        )
    if caller.depth + is_written > MOST_CALLS:
        raise InvalidProgramError(
            f"calls are nested more than {MOST_CALLS} deep; recursion is not supported"
        )
    callers = (position_of(origin)[0], *caller.callers) if is_written else caller.callers
    scope = Scope(machine.journal, definition, function.scope)
    frame = machine.frame = Frame(machine.journal, scope, callers, caller.depth + is_written)
    machine.calls.append(call)
    try:
        for parameter, value in given.items():
            machine.store(parameter, value)
        machine.run(definition.body)
    finally:
        machine.frame = caller
        machine.calls.pop()
    frame.stretch.is_over, machine.graph.origin = True, origin
    return usable("", frame.result.value)
