"""From a program and its inputs to the graph of its variables."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from gradwire_ops.advice import Advice
from gradwire_ops.catalog.declaring.operands import Value
from gradwire_ops.errors import (
    IndexDtypeError,
    InvalidProgramError,
    InvalidRequestError,
    RefusalError,
)
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.program.running.frames import settled, usable
from gradwire_ops.program.running.machine import Machine
from gradwire_ops.program.running.widening import Widths
from gradwire_ops.program.steps import Program
from gradwire_ops.program.values.cells import Journal
from gradwire_ops.program.values.functions import Scope
from gradwire_ops.program.values.lists import Items
from gradwire_ops.program.values.problems import NotConstantError, UnassignedError
from gradwire_ops.program.values.tensors import as_tensor


class Interpreted(NamedTuple):
    """`values` has the last value of every input and variable. Results are always tensors."""

    inputs: Mapping[str, Value]
    values: dict[str, Any]
    advice: list[Advice]
    widths: Widths

    def warnings(self, needed: Iterable[str]) -> list[Advice]:
        """`needed` are the variables that the outputs come from."""
        return self.advice + self.widths.warnings(self.values.get(name) for name in needed)


class MissingInputError(InvalidRequestError):
    """Its `detail` is just the name."""


def interpret(
    program: Program,
    graph: Graph,
    bind: Callable[[frozenset[str]], Mapping[str, Value]],
    constants: Mapping[str, Any],
) -> Interpreted:
    """`bind` gives the inputs, once it is told which are indices.

    It starts again on finding another of those, or that a finished loop must be unrolled after all.
    """
    journal, indices, must_unroll = Journal(graph), program.index_inputs, dict[str, str]()
    while True:
        graph.origin, inputs = "", bind(indices)
        scope = Scope(journal, program.main, None, (*program.inputs, *constants))
        machine = Machine(journal, scope, Widths(inputs), must_unroll)
        try:
            return _run(machine, program, inputs, constants)
        except RecursionError:
            error: RefusalError = InvalidProgramError(
                "calls, loops and branches are nested too deeply"
            )
        except RefusalError as refusal:
            error = refusal
        known = len(indices) + len(must_unroll)
        if isinstance(error, IndexDtypeError) and isinstance(error.culprit, Node):
            indices |= machine.lineage.inputs_behind(error.culprit)
        elif isinstance(error, NotConstantError):
            loops = error.loops or machine.lineage.culprits(error.node)
            must_unroll |= dict.fromkeys(loops, error.at(graph.origin).detail)
        if len(indices) + len(must_unroll) == known:
            raise _placed(program, error, graph.origin) from None


def _run(
    machine: Machine, program: Program, inputs: Mapping[str, Value], constants: Mapping[str, Any]
) -> Interpreted:
    frame, graph = machine.frame, machine.graph
    for name, value in [*inputs.items(), *((k, _listed(machine, v)) for k, v in constants.items())]:
        machine.store(name, value)
    machine.run(program.main.body)
    machine.unless_left(_no_result)
    frame.stretch.is_over = True
    values = {name: settled(cell.value) for name, cell in frame.scope.cells.items()}
    returned = usable("", frame.result.value)
    results = returned if len(program.results) > 1 else [returned]
    for name, result in zip(program.results, results, strict=True):
        values[name] = machine.widths.follow([result], as_tensor(graph, result))
    graph.origin = ""
    return Interpreted(inputs, values, machine.advice, machine.widths)


def _no_result() -> None:
    raise InvalidProgramError("the program can end without a result: end it with return")


def _listed(machine: Machine, constant: Any) -> Any:
    if not isinstance(constant, tuple):
        return constant
    return Items(machine.journal, [_listed(machine, item) for item in constant])


def _placed(program: Program, error: RefusalError, origin: str) -> RefusalError:
    if isinstance(error, UnassignedError) and not error.is_local and error.name in program.inputs:
        return MissingInputError(error.name)
    if origin and isinstance(error, InvalidRequestError) and not error.is_placed:
        return InvalidProgramError(error.detail).at(origin)
    return error.at(origin)
