"""Counts the entries of a sparse pattern that a call derives from those of its inputs."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.reference import ReferenceEngine
from gradwire_ops.errors import InvalidProgramError, UncountedError
from gradwire_ops.graph.node import Node
from gradwire_ops.interruption import will_hold
from gradwire_ops.run.call import Call
from gradwire_ops.run.checks import ValidPattern
from gradwire_ops.tensor.sparse import Sparse

T = TypeVar("T")

# The program is traced once more for each.
_MOST_COUNTS = 32


def counting(attempt: Callable[[Call], T], call: Call) -> T:
    """What `attempt` gives once the call holds all the counts that its trace asks for."""
    while True:
        try:
            return attempt(call)
        except UncountedError as error:
            call = _with_count(call, error)


def _with_count(call: Call, error: UncountedError) -> Call:
    if len(call.entry_counts) == _MOST_COUNTS:
        raise InvalidProgramError(
            f"values and with_values may take at most {_MOST_COUNTS} different derived sparse "
            "patterns"
        )
    assert isinstance(error.culprit, Node)
    executable, patterns = ReferenceEngine().load([error.culprit]), []
    for name in (node.attrs.name for node in executable.inputs):
        ValidPattern(name).verify(call.inputs)
        tensor = call.inputs[name]
        assert isinstance(tensor, Sparse)
        patterns.append(tensor.pattern)
    will_hold(executable.peak_bytes)
    (found,) = executable.run(patterns, RunContext(), ())
    return replace(call, entry_counts=(*call.entry_counts, found.nnz))
