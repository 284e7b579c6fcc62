"""The names that a call may be sent, as far as they can be known without tracing it."""

from collections.abc import Collection

from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.program.of_op import operand_names
from gradwire_ops.program.running.builtins import FUNCTIONS
from gradwire_ops.program.steps import Program
from gradwire_ops.run.modes import derivatives_taken


def accepted_names(target: Op | Program, mode: str, sent: Collection[str]) -> dict[str, None]:
    """The inputs, in order, and then the derivatives that the mode takes."""
    if isinstance(target, Op):
        inputs = operand_names(target, sent)
    else:
        inputs = (*target.inputs, *(name for name in target.unless_assigned if name in sent))
    derivatives = derivatives_taken(mode, inputs, target.results)
    return dict.fromkeys([*inputs, *(meaning.name for meaning in derivatives)])


def optional_and_required(target: Op | Program, sent: Collection[str]) -> list[str]:
    """Every input that could be missed. An op of any number always has room for one more."""
    if isinstance(target, Program):
        return [name for name in target.inputs if name in target.required or name not in FUNCTIONS]
    names, first = operand_names(target, sent), target.inputs[0]
    return [*names, f"{first.name}{len(names)}"] if first.variadic else [*names]
