"""An op as the program that applies it once, so that ops and programs are run in one way."""

import re
from collections.abc import Collection, Hashable, Mapping

from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.program.steps import Action, Definition, Program, Step


def operand_names(op: Op, sent: Collection[str]) -> tuple[str, ...]:
    """The names that it takes, optional ones too. `sent` tells how many a variadic op has."""
    first = op.inputs[0]
    if not first.variadic:
        return tuple(operand.name for operand in op.inputs)
    count = sum(bool(re.fullmatch(rf"{first.name}\d+", name)) for name in sent)
    return tuple(f"{first.name}{at}" for at in range(max(count, 1)))


def program_of(op: Op, attrs: Mapping[str, Hashable], sent: Collection[str]) -> Program:
    """It has no text, so its steps have no place. Its inputs are those that it must be sent."""
    names = operand_names(op, sent)
    absent = {operand.name for operand in op.inputs if operand.optional}.difference(sent)
    steps = [
        Step(Action.LITERAL, None, 0, "") if name in absent else Step(Action.LOAD, name, 0, "")
        for name in names
    ]
    steps.append(Step(Action.APPLY, (op, attrs or op.checked_attrs({})), len(names), ""))
    steps.append(Step(Action.RETURN, None, 1, ""))
    inputs = tuple(name for name in names if name not in absent)
    main = Definition(op.name, tuple(steps), op.results)
    return Program("", main, inputs, inputs, op.results, op.index_inputs)
