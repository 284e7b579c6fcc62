"""A program's `attrs`: numbers, booleans, strings and lists that act as if written in its text."""

from collections.abc import Collection, Hashable, Mapping

from gradwire_ops.errors import InvalidRequestError, quoted, unknown_name
from gradwire_ops.program.steps import Program
from gradwire_ops.program.text.reserved import is_reserved, why_reserved
from gradwire_ops.program.values.folding import MAX_BITS
from gradwire_ops.tensor.dense import MAX_RANK

# Items and characters, in all. More belong in a tensor.
MOST_CONSTANTS = 2**14


def frozen_constants(attrs: Mapping[str, object]) -> tuple[tuple[str, Hashable], ...]:
    """In one order, and with tuples for lists."""
    room = MOST_CONSTANTS

    def frozen(name: str, value: object, depth: int) -> Hashable:
        nonlocal room
        room -= 1 + (len(value) if isinstance(value, str) else 0)
        if room < 0 or depth > MAX_RANK:
            problem = (
                f"holds more than {MOST_CONSTANTS:,} items, or lists more than {MAX_RANK} deep"
            )
            raise InvalidRequestError(f"attrs {problem}: send data as inputs", f"attrs.{name}")
        if isinstance(value, list | tuple):
            return tuple(frozen(name, item, depth + 1) for item in value)
        is_too_large = isinstance(value, int) and value.bit_length() > MAX_BITS
        for kind in (bool, int, float, str):
            if isinstance(value, kind) and not is_too_large:
                return kind(value)
        raise InvalidRequestError(
            f"the constant {quoted(name)} must be a number, a boolean, a string or a list of "
            f"those, not {quoted(value)}",
            f"attrs.{name}",
        )

    return tuple((name, frozen(name, attrs[name], 0)) for name in sorted(attrs))


def check_constants(program: Program, constants: Collection[str], sent: Collection[str]) -> None:
    for name in constants:
        if name in sent:
            problem = f"{quoted(name)} is both a constant and an input: send it as one of them"
        elif name in program.inputs or name in program.unless_assigned:
            continue
        elif is_reserved(name):
            problem = why_reserved(name)
        elif name in program.variables:
            problem = (
                f"the program assigns {quoted(name)} before reading it, so it is not a constant"
            )
        else:
            unsent = (other for other in program.inputs if other not in sent)
            problem = f"the program does not use it: {unknown_name('constant', name, unsent)}"
        raise InvalidRequestError(problem, f"attrs.{name}")
