"""The maps of an inference request: the request itself, each tensor, and their `parameters`."""

from collections.abc import Collection
from typing import Any

from msgspec import Raw

from gradwire.wire.budget import Reading, check_name
from gradwire.wire.json.reader import JSON
from gradwire.wire.members import MOST_MEMBERS_A_TENSOR
from gradwire_ops.errors import InvalidRequestError, RefusalError, blame, quoted, unknown_name

_MOST_KEYS = 64
_LONGEST_VALUE = 1 << 12
# MLServer's client says this of everything. It names a Python type, which means nothing here.
_IGNORED_PARAMETER = "content_type"


def keys_of(raw: Raw, what: str, allowed: Collection[str]) -> dict[str, Raw]:
    """A map's entries. A null one counts as not given, as clients write an unset field so."""
    if JSON.kind(raw) != "map":
        raise InvalidRequestError(f"the {what}s must be in a map, not a {JSON.kind(raw)}")
    given = {k: v for k, v in JSON.members(raw, _MOST_KEYS).items() if JSON.kind(v) != "null"}
    for key in given:
        if key not in allowed:
            raise InvalidRequestError(unknown_name(what, key, allowed))
    return given


def small_value(raw: Raw) -> Any:
    return JSON.value(raw, _LONGEST_VALUE)


def parameters_of(entry: dict[str, Raw], allowed: Collection[str]) -> dict[str, Any]:
    if "parameters" not in entry:
        return {}
    given = keys_of(entry["parameters"], "parameter", [*allowed, _IGNORED_PARAMETER])
    return {name: small_value(raw) for name, raw in given.items() if name in allowed}


def flag(parameters: dict[str, Any], name: str, default: bool) -> bool:
    value = parameters.get(name, default)
    if not isinstance(value, bool):
        raise InvalidRequestError(f"{name} must be true or false, not {quoted(value)}")
    return value


def named_entries(
    raw: Raw, field: str, allowed: Collection[str], reading: Reading
) -> dict[str, dict[str, Raw]]:
    """The list `inputs` or `outputs`, by name and in order."""
    entries: dict[str, dict[str, Raw]] = {}
    place = field
    try:
        # A tensor is one map, and its parameters are another.
        listed = JSON.maps(raw, 2 * MOST_MEMBERS_A_TENSOR * reading.limits.max_tensors)
        for index, item in enumerate(listed):
            place = f"{field}[{index}]"
            entry = keys_of(item, "key", allowed)
            name = small_value(entry["name"]) if "name" in entry else None
            if not isinstance(name, str):
                raise InvalidRequestError('it needs a name that is a string, as in "name": "x"')
            if entries.setdefault(check_name(name), entry) is not entry:
                raise InvalidRequestError(f"{quoted(name)} is given twice; keep one")
    except RefusalError as error:
        blame(error, place)
        raise
    return entries
