"""Reads a program, and works out its inputs and results."""

import ast
from collections.abc import Sequence

from gradwire_ops.caching import BoundedCache
from gradwire_ops.errors import InvalidProgramError, unknown_name
from gradwire_ops.program.running.builtins import FUNCTIONS
from gradwire_ops.program.steps import Action, Item, Program, Step, Unpacking
from gradwire_ops.program.text.inputs import Inputs
from gradwire_ops.program.text.statements import StatementReader
from gradwire_ops.program.text.syntax import MAX_BYTES, Source, origin, position_of

__all__ = ["PROGRAM_CACHE", "Program", "parse_program", "parsing_bytes"]

PROGRAM_CACHE: BoundedCache[Program] = BoundedCache(16 * 2**20)

_OUT = ("out",)
_BYTES_PER_STEP = 250
_PARSING_BYTES_PER_CHARACTER = 600  # Mostly Python's syntax tree. Dense programs took up to 550.


def parsing_bytes(text: str) -> int:
    """The most memory that parsing takes. A text that is too long is refused unread."""
    return _PARSING_BYTES_PER_CHARACTER * len(text) if len(text) <= MAX_BYTES else 0


def parse_program(text: str) -> Program:
    program = PROGRAM_CACHE.get(text)
    if program is None:
        source = Source(text)
        try:
            program = _parse(text, source)
        except RecursionError:
            raise source.too_deep() from None
        PROGRAM_CACHE.put(text, program, 2000 + 4 * len(text) + _BYTES_PER_STEP * program.size)
    return program


def _parse(text: str, source: Source) -> Program:
    if not source.statements:
        raise InvalidProgramError("the program is empty").at(origin(1, 1))
    reader, (*before, last) = StatementReader(source), source.statements
    for statement in before:
        if isinstance(statement, ast.Return):
            raise source.refuse(statement, "return must come last, and name the results")
    steps, endings = reader.block(before), list[tuple[ast.stmt, tuple[str, ...]]]()
    if isinstance(last, ast.Expr):
        if isinstance(last.value, ast.Tuple):
            raise source.refuse(last, "for several results, name them and write: return a, b")
        steps += reader.returning(last, last.value)
        endings.append((last, _OUT))
    else:
        steps += reader.block([last])
    if isinstance(last, ast.Assign | ast.AugAssign):
        name = _last_assigned(steps[-1])
        steps += reader.step(last, Action.LOAD, name), reader.step(last, Action.RETURN, None, 1)
        endings.append((last, (name,)))
    endings[:0] = [(node, _returned_names(source, node)) for node in reader.returns]
    results = _results(source, endings, last)
    if results == _OUT:
        reader.names.assign("out")

    inputs, names = Inputs(steps), reader.names
    for name, place in names.calls.items():
        if name not in names.variables and name not in FUNCTIONS:
            known = sorted([*FUNCTIONS, *names.functions])
            raise InvalidProgramError(unknown_name("function", name, known)).at(place)
    # Where functions are values, an op's name may stand for the op.
    as_values = FUNCTIONS if reader.has_functions or not names.calls.keys() <= FUNCTIONS else ()
    ordered = sorted(inputs.names, key=lambda name: position_of(names.reads[name]))
    return Program(
        text,
        names.finished("the program", steps),
        tuple(ordered),
        tuple(name for name in ordered if name in inputs.certain and name not in as_values),
        results,
        inputs.indices,
        tuple(name for name in inputs.unless_assigned if name not in inputs.names),
        reader.size,
    )


def _last_assigned(step: Step) -> str:
    target = step.subject[0 if step.action is Action.UPDATE else -1]
    while isinstance(target, Unpacking):
        target = target.targets[-1]
    return target.name if isinstance(target, Item) else str(target)


def _returned_names(source: Source, node: ast.Return) -> tuple[str, ...]:
    if node.value is not None and not isinstance(node.value, ast.Tuple):
        return (source.name(node.value),) if isinstance(node.value, ast.Name) else _OUT
    items = node.value.elts if node.value else []
    names = tuple(source.name(item) for item in items if isinstance(item, ast.Name))
    if not items or len(set(names)) != len(items):
        problem = "return takes names, each once: assign every result to a name first"
        raise source.refuse(node, problem)
    return names


def _results(
    source: Source, endings: Sequence[tuple[ast.stmt, tuple[str, ...]]], last: ast.stmt
) -> tuple[str, ...]:
    """A single result that is not named alike wherever the program ends is `out`."""
    if not endings:
        raise source.refuse(last, "the program has no result: end it with return and their names")
    first = endings[0][1]
    for node, names in endings:
        if names != first and len(names) + len(first) > 2:
            raise source.refuse(node, "every return of the program must name the same results")
    return first if all(names == first for _, names in endings) else _OUT
