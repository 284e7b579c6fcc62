"""A command line's NAME=VALUE and FILE arguments, as a request."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from gradwire import wire
from gradwire.cli.failures import UsageError
from gradwire.core.request import Argument, Ref, Request
from gradwire.wire.budget import Reading, reserve_nothing
from gradwire.wire.fields import NAMES, Fields, merge
from gradwire.wire.members import by_field
from gradwire.wire.query import Query, constant_from_text, read_query, void_is_bfloat16
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.catalog.registry import OPS_AND_ALIASES
from gradwire_ops.errors import InvalidRequestError, RefusalError

# The files are the user's own, so a server's limits on them do not apply.
NO_LIMITS = wire.Limits(max_body=sys.maxsize, max_json_body=sys.maxsize, max_items=sys.maxsize)

_NAMED = re.compile(r"((?:expect\.)?\w+)=(.*)", re.DOTALL)
_JSON = re.compile(
    r"\s*([\[{].*|true|false|NaN|-?Infinity|-?\d+(\.\d+)?([eE][-+]?\d+)?)", re.DOTALL
)
_DEFAULTS = Request()


def read_request(
    op_name: str | None, arguments: list[str], query: Query, settings: Sequence[str] = ()
) -> Request:
    """`settings` are a program's constants, each written NAME=VALUE."""
    # An op that is unknown here may be known to a newer server, and that is who will say.
    op = OPS_AND_ALIASES.get(op_name or "")
    attr_names = {attr.name for attr in op.attrs} if op else set()
    void = [("void", "bfloat16")] if void_is_bfloat16(query) else []
    query = list(query)
    fields: Fields = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise UsageError(f"--set {setting[:80]}: write NAME=VALUE, as in --set steps=1000")
        merge(fields, {"attrs": {name: constant_from_text(text)}})
    for argument in arguments:
        named = _NAMED.fullmatch(argument)
        try:
            if named is None:
                more = _whole_file(argument, op, void)
            elif named[1] in attr_names:
                query.append((named[1], named[2]))
                continue
            else:
                more = by_field({named[1]: _tensor(named[2], void)})
        except RefusalError as error:
            raise UsageError(f"{argument[:80]}: {error.detail}") from None
        except OSError as error:
            raise UsageError(f"{argument[:80]}: cannot read the file: {error.strerror}") from None
        merge(fields, more)
    merge(fields, read_query(query, op, Reading(NO_LIMITS, reserve_nothing)))
    request = Request(**fields)
    if op_name is not None and request.program is not None:
        raise InvalidRequestError("a request with a program goes to `gradwire eval`", "program")
    return request


def _tensor(text: str, void: Query) -> Argument:
    if text.startswith("ref:"):
        return Ref(text.removeprefix("ref:"))
    written = _JSON.fullmatch(text)
    body = memoryview(text.encode(errors="surrogateescape")) if written else _read(text)
    return wire.decode_tensor(body, None, void, NO_LIMITS)


def _whole_file(name: str, op: Op | None, void: Query) -> Fields:
    request, _ = wire.decode_request(_read(name), None, void, op, NO_LIMITS)
    given = {field: getattr(request, field) for field in NAMES}
    return {field: value for field, value in given.items() if value != getattr(_DEFAULTS, field)}


def _read(name: str) -> memoryview:
    if name == "-":
        return memoryview(sys.stdin.buffer.read())
    # The @ is for fingers that are used to curl.
    return memoryview(Path(name.removeprefix("@")).expanduser().read_bytes())
