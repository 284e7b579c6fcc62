"""Which members of a file, a bundle or a program's defaults a call uses, and as which inputs."""

from collections.abc import Collection, Iterable, Mapping

from gradwire.core.request import Argument, Member, Request
from gradwire_ops.advice import Advice
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.errors import InvalidRequestError, blaming, quoted
from gradwire_ops.program.parse import Program
from gradwire_ops.program.text.reserved import is_reserved
from gradwire_ops.run.mistakes import unknown_input
from gradwire_ops.run.names import accepted_names, optional_and_required
from gradwire_ops.suggestions import nearest_name

EXPECT_PREFIX = "expect."
# The name under which `numpy.savez` saves an array that was given none.
UNNAMED = "arr_0"

_NEVER_SKIPPED = ("grad_", "tangent_")
_MOST_LISTED = 8


def input_name(member: str) -> str:
    """What a program calls it: `fc.weight` is `fc_weight`, and `0.bias` is `_0_bias`."""
    name = member
    if not name.isidentifier():
        name = "".join(c if f"_{c}".isidentifier() else "_" for c in member)
        name = name if name.isidentifier() else f"_{name}"
    return f"{name}_" if is_reserved(name) else name


def by_input_name(members: Iterable[str]) -> dict[str, str]:
    """Each member by what a program calls it. Refuses two that it could not tell apart."""
    named: dict[str, str] = {}
    for member in members:
        name = input_name(member)
        if named.setdefault(name, member) != member:
            raise InvalidRequestError(
                f"the members {quoted(named[name])} and {quoted(member)} would both be known as "
                f"{quoted(name)}; rename one",
                f"inputs.{name}",
            )
    return named


def take_members(
    request: Request,
    definition: Op | Program | None,
    mode: str,
    defaults: Collection[str] = (),
    has_lone: bool = False,
) -> list[Advice]:
    """Read the members that the call uses into `inputs` and `expect`: with no definition, all.

    `has_lone` says that they are those of several files, and that one held only `UNNAMED`.
    """
    members, request.members = request.members, {}
    expected = {m.removeprefix(EXPECT_PREFIX): m for m in members if m.startswith(EXPECT_PREFIX)}
    named = by_input_name(m for m in members if not m.startswith(EXPECT_PREFIX))
    if has_lone or named.keys() == {UNNAMED}:
        lone = members[named.pop(UNNAMED)]
        _read(
            request.inputs, "inputs", {_first_input(request, definition, {*defaults, *named}): lone}
        )
    unused = {} if definition is None else _unused(request, definition, mode, named)
    _read(request.inputs, "inputs", {n: members[m] for n, m in named.items() if n not in unused})
    if expected:
        request.expect = request.expect or {}
        chosen = {n: members[expected[m]] for n, m in by_input_name(expected).items()}
        _read(request.expect, "expect", chosen)
    return [unused_members("the file", unused.values())] if unused else []


def unused_members(holder: str, members: Collection[str], remark: str = "") -> Advice:
    listed = ", ".join(map(quoted, [*members][:_MOST_LISTED]))
    more = f" and {len(members) - _MOST_LISTED} more" if len(members) > _MOST_LISTED else ""
    return Advice("unused_member", f"{remark}the call does not use {listed}{more} in {holder}")


def _first_input(
    request: Request, definition: Op | Program | None, defaults: Collection[str]
) -> str:
    """A program's is `x`, or else the first that nothing else gives."""
    if isinstance(definition, Op):
        return definition.first_input
    if definition is None:
        return "x"
    names = (*definition.inputs, *definition.unless_assigned)
    given = {*request.inputs, *request.attrs, *defaults}
    wanting = [name for name in optional_and_required(definition, ()) if name not in given]
    if UNNAMED in names:
        return UNNAMED
    if not wanting or ("x" in names and "x" not in given):
        return "x"
    return wanting[0] if request.bundle is None else UNNAMED  # The bundle's members will tell.


def _unused(
    request: Request, definition: Op | Program, mode: str, named: Mapping[str, str]
) -> dict[str, str]:
    """Refuses any that may be a misspelt input, since skipping it could change the answer."""
    sent = {*request.inputs, *named}
    accepted = accepted_names(definition, mode, sent)
    unused = {name: member for name, member in named.items() if name not in accepted}
    if not unused:
        return unused
    absent = [n for n in optional_and_required(definition, sent) if n not in sent]
    absent = [n for n in absent if isinstance(definition, Op) or n not in request.attrs]
    culprit = next((name for name in unused if name.startswith(_NEVER_SKIPPED)), None)
    if culprit is not None:
        rule = "A member that is named like a derivative is never skipped"
    elif absent:
        culprit = nearest_name(absent[0], unused) or next(iter(unused))
        rule = f"A member is skipped only if every input is sent, and {quoted(absent[0])} is not"
    else:
        return unused
    label = definition.name if isinstance(definition, Op) else "the program"
    problem = unknown_input(definition, culprit, accepted)
    stop = "" if problem.endswith("?") else "."
    raise InvalidRequestError(
        f"{label} in {mode} mode: {problem}{stop} {rule}", f"inputs.{culprit}"
    )


def _read(into: dict[str, Argument], group: str, members: Mapping[str, Member]) -> None:
    for name, member in members.items():
        field = f"{group}.{name}"
        if name in into:
            raise InvalidRequestError(f"{quoted(field)} is given twice; keep one", field)
        with blaming(field):
            into[name] = member.read()
