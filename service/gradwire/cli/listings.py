"""`gradwire ops` and `gradwire info`."""

import json
from typing import Annotated, Any

import typer

from gradwire.cli.failures import reporting_failures
from gradwire.cli.session import ApiKey, AsJson, Url, session
from gradwire.cli.tables import print_line, print_rows
from gradwire.core.sizes import format_size
from gradwire_ops.errors import UnknownOpError, unknown_name

_SIZES = (
    "max_body",
    "max_json_body",
    "max_memory",
    "max_gpu_memory",
    "max_store",
    "max_tenant_store",
)
_DURATIONS = ("deadline", "io_timeout")


def ops(
    name: Annotated[str | None, typer.Argument(metavar="[OP]", help="Describe this one.")] = None,
    as_json: AsJson = False,
    url: Url = None,
    api_key: ApiKey = None,
) -> None:
    """List the ops, or describe one."""
    with reporting_failures(), session(url, api_key) as gw:
        listed = gw.ops()
        by_name = {alias: op for op in listed for alias in (op["name"], *op["aliases"])}
        if name is not None and name not in by_name:
            raise UnknownOpError(unknown_name("op", name, by_name))
    if as_json:
        print(json.dumps({"ops": listed} if name is None else by_name[name], indent=2))
    elif name is None:
        print_rows(("op", "summary"), [(_signature(op), op["summary"]) for op in listed])
    else:
        _describe(by_name[name])


def info(as_json: AsJson = False, url: Url = None, api_key: ApiKey = None) -> None:
    """Show the version, devices and limits."""
    with reporting_failures(), session(url, api_key) as gw:
        found = gw.info()
    if as_json:
        print(json.dumps(found, indent=2))
        return
    print_line(f"gradwire {found['version']}, {'on the server' if url else 'in this process'}")
    print_line()
    devices = [(d["name"], d["description"], _size(d["memory"])) for d in found["devices"]]
    print_rows(("device", "description", "memory"), devices)
    print_line()
    print_rows(("limit", "value"), [(k, _limit(k, v)) for k, v in found["limits"].items()])


def _signature(op: dict[str, Any]) -> str:
    inputs = ", ".join(
        f"{i['name']}0, ..." if i["variadic"] else i["name"] + ("" if i["required"] else "?")
        for i in op["inputs"]
    )
    attrs = ", ".join(attr["name"] for attr in op["attrs"])
    return f"{op['name']}({inputs}{'; ' if attrs else ''}{attrs})"


def _describe(op: dict[str, Any]) -> None:
    print_line(_signature(op))
    print_line(op["summary"])
    print_line()
    for key in ("aliases", "modes", "dtypes", "layouts"):
        if op[key]:
            print_line(f"{key + ':':9}{', '.join(op[key])}")
    if op["attrs"]:
        print_line()
        rows = [
            (a["name"], "required" if a["required"] else json.dumps(a["default"]), a["summary"])
            for a in op["attrs"]
        ]
        print_rows(("attribute", "default", "summary"), rows)


def _size(nbytes: int | None) -> str | None:
    return None if nbytes is None else format_size(nbytes)


def _limit(name: str, value: Any) -> object:
    if value is None:
        return "none"
    return _size(value) if name in _SIZES else f"{value:g} s" if name in _DURATIONS else value
