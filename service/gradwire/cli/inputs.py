"""A command line's NAME=VALUE and FILE arguments, as a request."""

import re
from collections.abc import Sequence

import numpy as np

from gradwire import wire
from gradwire.cli.failures import UsageError
from gradwire.cli.files.opening import NO_LIMITS, File
from gradwire.client.advice import LOGGER
from gradwire.core.members import UNNAMED, take_members
from gradwire.core.request import Argument, Ref, Request
from gradwire.wire.budget import Reading, reserve_nothing
from gradwire.wire.fields import Fields, merge
from gradwire.wire.media import LARGE
from gradwire.wire.members import by_field
from gradwire.wire.query import Query, constant_from_text, read_query, void_is_bfloat16
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.catalog.registry import OPS_AND_ALIASES
from gradwire_ops.errors import InvalidProgramError, InvalidRequestError, RefusalError
from gradwire_ops.program.parse import parse_program
from gradwire_ops.tensor.dense import BareList

_NAMED = re.compile(r"((?:expect\.)?\w+)=(.*)", re.DOTALL)
_JSON = re.compile(
    r"\s*([\[{].*|true|false|NaN|-?Inf(inity)?|-?\d+(\.\d+)?([eE][-+]?\d+)?)", re.DOTALL
)


def read_request(
    op_name: str | None, mode: str, arguments: list[str], query: Query, settings: Sequence[str] = ()
) -> Request:
    """`settings` are a program's constants, each written NAME=VALUE."""
    # An op that is unknown here may be known to a newer server, and that is who will say.
    op = OPS_AND_ALIASES.get(op_name or "")
    attr_names = {attr.name for attr in op.attrs} if op else set()
    void = [("void", "bfloat16")] if void_is_bfloat16(query) else []
    query = list(query)
    fields: Fields = {}
    has_lone = False
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise UsageError(f"--set {setting[:80]}: write NAME=VALUE, as in --set steps=1000")
        merge(fields, {"attrs": {name: constant_from_text(text)}})
    for argument in arguments:
        if (named := _NAMED.fullmatch(argument)) is None:
            held = File(argument).request(op, void)
            has_lone |= held.get("members", {}).keys() == {UNNAMED}
            merge(fields, held)
        elif named[1] in attr_names:
            query.append((named[1], named[2]))
        else:
            merge(fields, by_field({named[1]: read_value(named[2], argument, void)}))
    merge(fields, read_query(query, op, Reading(NO_LIMITS, reserve_nothing)))
    request = Request(**fields)
    if op_name is not None and request.program is not None:
        raise InvalidRequestError("a request with a program goes to `gradwire eval`", "program")
    if request.members:
        _take_members(request, op, mode, has_lone)
    return request


def pack_long_lists(request: Request) -> None:
    """A bare list travels as items, of which a server takes only so many. As an array it is the
    same, unless it is to serve as indices."""
    room = wire.Limits().max_items
    for group in request.inputs, request.expect or {}:
        lists = {name: x.array for name, x in group.items() if isinstance(x, BareList)}
        for name, array in sorted(lists.items(), key=lambda item: item[1].size):
            if array.size > room or (array.nbytes >= LARGE and (array != np.trunc(array)).any()):
                group[name] = array.astype(np.float64)
            else:
                room -= array.size


def read_value(text: str, argument: str, void: Query) -> Argument:
    """The VALUE of `argument`: a stored tensor, JSON or a file."""
    if text.startswith("ref:"):
        name, _, version = text.removeprefix("ref:").partition("@")
        return Ref(name, if_version=version if "@" in text else None)
    if not _JSON.fullmatch(text):
        return File(text, argument).tensor(void)
    written = f'"{text.strip()}"' if text.endswith("Inf") else text
    try:
        body = memoryview(written.encode(errors="surrogateescape"))
        return wire.decode_tensor(body, None, void, NO_LIMITS)
    except RefusalError as error:
        raise UsageError(f"{argument[:80]}: {error.detail}") from None


def _take_members(request: Request, op: Op | None, mode: str, has_lone: bool) -> None:
    """Here and not on the server, so that what is unused is neither read nor sent."""
    try:
        definition = op if request.program is None else parse_program(request.program)
    except InvalidProgramError as error:
        try:  # A newer server may know the function, so it is sent everything, if that can be read.
            take_members(request, None, mode, (), has_lone)
        except UsageError:
            raise error from None
        return
    for advice in take_members(request, definition, mode, (), has_lone):
        LOGGER.warning("%s [%s]", advice.detail, advice.code)
