"""`gradwire put` and `gradwire get`."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gradwire.cli.compute import FILE_HELP, Device, Void
from gradwire.cli.failures import UsageError, reporting_failures
from gradwire.cli.session import ApiKey, session
from gradwire.cli.tables import print_rows

if TYPE_CHECKING:
    from gradwire.core.request import Argument
    from gradwire.wire.query import Query

_NAMED = re.compile(r"([\w.-]+)=(.*)", re.DOTALL)
_SOURCES_HELP = (
    "A FILE of named tensors, and each MEMBER=VALUE, go into the bundle NAME. "
    "A file of one unnamed tensor, or JSON such as [1,2], is stored as the tensor NAME."
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="That of a bundle or a tensor.")]
Server = Annotated[str, typer.Option("--url", envvar="GRADWIRE_URL", help="The server.")]
AsTensor = Annotated[bool, typer.Option("--tensor", help="One tensor, and not a bundle.")]
_LOCALHOST = "localhost:8000"


def put(
    name: Name,
    sources: Annotated[list[str], typer.Argument(metavar="FILE...", help=_SOURCES_HELP)],
    as_tensor: AsTensor = False,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="MEMBER", help="Leave this out. Repeatable.")
    ] = None,
    dtype: Annotated[str | None, typer.Option(help="That of bare lists and tables.")] = None,
    ttl: Annotated[float | None, typer.Option(metavar="SECONDS", help="Keep it this long.")] = None,
    device: Device = None,
    void: Void = None,
    url: Server = _LOCALHOST,
    api_key: ApiKey = None,
) -> None:
    """Store tensors on a server: gradwire put model weights.safetensors"""
    from gradwire.cli.results import printing_warnings
    from gradwire.core.checking import read_dtype
    from gradwire.wire.storable import bundle_with_data, with_data

    with reporting_failures(), printing_warnings():
        found = _read(sources, as_tensor, skip or [], [("void", void)] if void else [])
        typed = None if dtype is None else read_dtype(dtype)
        options: dict[str, Any] = {"device": device or "auto", "ttl": ttl}
        with session(url or _LOCALHOST, api_key) as gw:
            if isinstance(found, Mapping):
                refs = list(gw.put_bundle(name, bundle_with_data(found, typed), **options).values())
            else:
                refs = [gw.put(name, with_data(found, typed), **options)]
    rows = [(ref.name, ref.dtype, list(ref.shape or ()), ref.version) for ref in refs]
    print_rows(("stored", "dtype", "shape", "version"), rows)


def get(
    name: Name,
    file: Annotated[Path | None, typer.Option("--output", "-o", help=FILE_HELP)] = None,
    as_tensor: AsTensor = False,
    void: Void = None,
    url: Server = _LOCALHOST,
    api_key: ApiKey = None,
) -> None:
    """Fetch a bundle or a tensor from a server: gradwire get model -o weights.safetensors"""
    from gradwire.cli import results

    with reporting_failures():
        if file is not None:
            results.check_destination(file)
        with session(url or _LOCALHOST, api_key) as gw:
            is_bundle = not as_tensor and any(x.get("bundle") == name for x in gw.tensors())
            tensors = gw.get_bundle(name) if is_bundle else {name: gw.get(name)}
        if file is not None:
            results.save_stored(tensors, is_bundle, file, [("void", void)] if void else [])
    results.print_tensors("member" if is_bundle else "tensor", tensors)


def _read(
    sources: list[str], as_tensor: bool, skipped: list[str], void: "Query"
) -> "Argument | dict[str, Argument]":
    from gradwire.cli.files.opening import File
    from gradwire.cli.inputs import read_value
    from gradwire.core.members import UNNAMED
    from gradwire.core.request import Member
    from gradwire_ops.errors import unknown_name

    if as_tensor and len(sources) > 1:
        raise UsageError("--tensor takes one file")
    if as_tensor or (len(sources) == 1 and re.match(r"\s*[\[{]", sources[0])):
        return read_value(sources[0], sources[0], void)
    members: dict[str, Member] = {}
    for source in sources:
        if named := _NAMED.fullmatch(source):
            more = {named[1]: Member(partial(read_value, named[2], source, void), 0)}
        elif (more := File(source).members(void)).keys() == {UNNAMED}:
            if len(sources) == 1:
                return more[UNNAMED].read()
            raise UsageError(
                f"{source[-80:]} does not name its tensor: write MEMBER={source[-80:]}"
            )
        if repeated := more.keys() & members.keys():
            raise UsageError(f"the member {min(repeated)!r} is given twice; keep one")
        members |= more
    for member in set(skipped) - members.keys():
        raise UsageError(f"--skip: {unknown_name('member', member, members)}")
    try:
        return {member: x.read() for member, x in members.items() if member not in skipped}
    except UsageError as error:
        raise UsageError(f"{error}. To leave a member out, use --skip") from None
