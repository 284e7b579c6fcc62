"""A caller's words for stored tensors and bundles, checked alike for a server and for `Local`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from gradwire.client.convert import to_argument
from gradwire.client.errors import public_errors
from gradwire.client.function import name_of
from gradwire.client.values import as_dtype
from gradwire.core.changes import ANY_VERSION, Condition, check_name
from gradwire.core.errors import UnknownTensorError
from gradwire.core.request import Ref
from gradwire.wire.storable import bundle_with_data, with_data
from gradwire_ops.errors import InvalidRequestError, blaming, quoted
from gradwire_ops.tensor.values import Tensor

_VERSION = re.compile(r"[\w.:+/=-]+", re.ASCII)


def stored_name(tensor: str | Ref) -> str:
    name = name_of(tensor)
    with public_errors():
        check_name(name)
    return name


def bundle_name(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a bundle is given by its name, not {type(name).__name__}")
    with public_errors():
        check_name(name, kind="bundle")
    return name


def conditions_on(
    subject: str | Ref, if_absent: bool = False, of_bundle: bool = False
) -> tuple[Condition, ...]:
    name, version = name_of(subject), getattr(subject, "if_version", None)
    conditions = (Condition(name, (ANY_VERSION,), True, of_bundle),) if if_absent else ()
    if version is None:
        return conditions
    if not (isinstance(version, str) and _VERSION.fullmatch(version)):  # It goes into a header.
        with public_errors():
            raise InvalidRequestError(f"if_version is a version's string, not {quoted(version)}")
    return (*conditions, Condition(name, (version,)))


def storable(tensor: Any) -> Tensor:
    with public_errors():
        return with_data(to_argument(tensor))


def storable_bundle(tensors: Mapping[str, Any]) -> Mapping[str, Tensor]:
    arguments = {}
    with public_errors():
        for name, tensor in tensors.items():
            if not (isinstance(name, str) and name.isprintable()):
                raise InvalidRequestError(f"{quoted(name)} cannot name a member")
            with blaming(name):
                arguments[name] = to_argument(tensor)
        return bundle_with_data(arguments)


def listed_ref(name: str, listing: Iterable[Mapping[str, Any]]) -> Ref:
    for entry in listing:
        if entry["name"] == name:
            return Ref(name, as_dtype(entry["dtype"]), tuple(entry["shape"]), entry.get("version"))
    with public_errors():
        raise UnknownTensorError(f"unknown stored tensor {quoted(name)}", "name")
