"""A call's tensors: those that were sent, and those from refs, a bundle and defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gradwire.core.changes import Condition, check_name
from gradwire.core.errors import UnknownTensorError
from gradwire.core.members import UNNAMED, by_input_name, input_name, unused_members
from gradwire.core.request import Ref, Request
from gradwire.core.store import Entry, Found, Snapshot
from gradwire_ops.advice import Advice
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.program.parse import Program
from gradwire_ops.run.names import accepted_names, optional_and_required
from gradwire_ops.tensor.values import Input, Tensor


@dataclass(slots=True)
class Gathered:
    """`stored` names the inputs that came from the store, and `supplied` those that were not sent.

    `entries` keep those counted. The request holds only if its `conditions` do at the end.
    """

    inputs: dict[str, Any]
    expect: dict[str, Any] | None = None
    stored: frozenset[str] = frozenset()
    supplied: frozenset[str] = frozenset()
    entries: Sequence[Entry] = ()
    conditions: tuple[Condition, ...] = ()
    warnings: tuple[Advice, ...] = ()


def uses_store(request: Request) -> bool:
    arguments = (*request.inputs.values(), *(request.expect or {}).values())
    has_refs = any(isinstance(x, Ref) for x in arguments)
    return has_refs or bool(request.store) or request.bundle is not None


def gather(
    request: Request,
    definition: Op | Program,
    mode: str,
    snapshot: Snapshot,
    defaults: Mapping[str, Tensor],
) -> Gathered:
    """What was sent comes before the bundle, and that before the defaults."""
    gathered = Gathered(request.inputs.copy(), request.expect and request.expect.copy())
    places, names, conditions = [], {}, {}
    for group, arguments in ("inputs.", gathered.inputs), ("expect.", gathered.expect or {}):
        for name, ref in arguments.items():
            if type(ref) is Ref:
                names[field := group + name] = ref.name
                places.append((arguments, name, field))
                if ref.if_version is not None:
                    conditions[field] = Condition(ref.name, (ref.if_version,), field=field)
    others: list[str] = []
    if places or request.bundle is not None:
        found = _read(request, definition, mode, snapshot, names, conditions)
        if members := found.members:
            _supply(gathered, {n: members[m].tensor for n, m in by_input_name(members).items()})
        stored = set(gathered.supplied)
        for arguments, name, field in places:
            arguments[name] = found.tensors[field].tensor
            if arguments is gathered.inputs:
                stored.add(name)
        gathered.stored, gathered.conditions = frozenset(stored), tuple(conditions.values())
        gathered.entries, others = [*found.tensors.values(), *found.members.values()], found.others
    else:
        snapshot.close()
    if UNNAMED in request.inputs and request.bundle is not None:
        _name_the_unnamed(definition, gathered, {*request.attrs, *defaults})
    if others:
        gathered.warnings = _near_misses(request, definition, gathered, others)
    if defaults:
        given = {*gathered.inputs, *request.attrs}
        _supply(gathered, {name: x for name, x in defaults.items() if name not in given})
    return gathered


def _supply(gathered: Gathered, tensors: Mapping[str, Input]) -> None:
    gathered.inputs |= tensors
    gathered.supplied |= frozenset(tensors)


def _name_the_unnamed(definition: Op | Program, gathered: Gathered, given: set[str]) -> None:
    """Only now is it known which input the bundle lacks."""
    names = optional_and_required(definition, ())
    absent = [name for name in names if name not in given and name not in gathered.inputs]
    if absent and UNNAMED not in names:
        gathered.inputs[absent[0]] = gathered.inputs.pop(UNNAMED)


def _read(
    request: Request,
    definition: Op | Program,
    mode: str,
    snapshot: Snapshot,
    names: Mapping[str, str],
    conditions: Mapping[str, Condition],
) -> Found[Entry]:
    """`names` and `conditions` go by the request's fields."""
    try:
        if request.bundle is None:
            found = snapshot.read(names)
        else:
            check_name(request.bundle, "bundle", "bundle")
            lacking = _Lacking(request, definition, mode)
            found = snapshot.read(names, request.bundle, lacking.wants)
    except UnknownTensorError as error:
        if error.field is not None and error.field in conditions:
            raise conditions[error.field].refusal(None) from None
        raise
    for field, condition in conditions.items():
        condition.check(found.tensors[field].version)
    return found


class _Lacking:
    """The names that a call takes, and that its request does not give."""

    def __init__(self, request: Request, definition: Op | Program, mode: str) -> None:
        self._given = {*request.inputs, *(() if isinstance(definition, Op) else request.attrs)}
        self._stem, may_be_sent = None, [*request.inputs]
        if isinstance(definition, Program):
            may_be_sent += definition.unless_assigned
        elif definition.inputs[0].variadic:
            self._stem = definition.inputs[0].name
        self._accepted = accepted_names(definition, mode, may_be_sent)

    def wants(self, member: str) -> bool:
        name = input_name(member)
        is_numbered = name[-1].isdigit() and name.rstrip("0123456789") == self._stem
        return name not in self._given and (name in self._accepted or is_numbered)


def _near_misses(
    request: Request, definition: Op | Program, gathered: Gathered, others: list[str]
) -> tuple[Advice, ...]:
    """A bundle may hold more than a call needs. That is odd only if the call also lacks some."""
    given = {*gathered.inputs, *request.attrs}
    absent = [name for name in optional_and_required(definition, given) if name not in given]
    unused = [member for member in others if input_name(member) not in given]
    if not (absent and unused):
        return ()
    return (unused_members("the bundle", unused, f"{absent[0]!r} was not given, and "),)
