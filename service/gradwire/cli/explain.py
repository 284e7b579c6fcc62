"""`gradwire explain`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from typing import TYPE_CHECKING

from gradwire.cli.compute import (
    Arguments,
    Cast,
    Device,
    Engine,
    Layout,
    Outputs,
    Settings,
    Source,
    Vmap,
    Void,
    Wrt,
    read_source,
    split_mode,
)
from gradwire.cli.failures import UsageError, reporting_failures
from gradwire.cli.session import AsJson
from gradwire.cli.tables import print_line

if TYPE_CHECKING:
    from gradwire_ops.plan.show import ShownStep
    from gradwire_ops.run.explanation import Explanation

_LONGEST_QUOTE = 80


def explain(
    program: Source,
    arguments: Arguments = None,
    settings: Settings = None,
    as_json: AsJson = False,
    outputs: Outputs = None,
    device: Device = None,
    engine: Engine = None,
    cast: Cast = None,
    wrt: Wrt = None,
    layout: Layout = None,
    vmap: Vmap = None,
    void: Void = None,
) -> None:
    """Show how a program would run: gradwire explain 'sum(softplus(x @ w))' grad x=x.npy w=w.npy"""
    options = {"outputs": outputs, "device": device, "engine": engine, "cast": cast, "void": void}
    options |= {"wrt": wrt, "layout": layout, "vmap": vmap}
    with reporting_failures():
        source = read_source(program)
        query = [(name, value) for name, value in options.items() if value is not None]
        query.append(("program", source))
        found = _explanation(*split_mode(arguments or []), query, settings or [])
    if as_json:
        print(json.dumps(asdict(found)))
        return

    from gradwire.core.sizes import format_size
    from gradwire_ops.program.text.syntax import lines_of

    for line in _lines(found.steps, lines_of(source)):
        print_line(line)
    kernels = len(found.each("kernel")) + len(found.each("loop kernel"))
    calls = len(found.each("library"))
    print_line(
        f"{found.device}, {found.engine} engine: {_counted(kernels, 'kernel')}, "
        f"{_counted(calls, 'library call')}, peak memory {format_size(found.peak_bytes)}"
    )


def _explanation(
    mode: str, arguments: list[str], query: list[tuple[str, str]], settings: list[str]
) -> "Explanation":
    from gradwire.cli.inputs import read_request
    from gradwire.cli.results import printing_warnings
    from gradwire.core.gathering import Gathered
    from gradwire.core.pipeline import call_of
    from gradwire.core.request import Ref
    from gradwire_ops.program.parse import parse_program
    from gradwire_ops.run.runtime import Runtime

    with printing_warnings():
        asked = read_request(None, mode, arguments, query, settings)
    inputs = {name: x for name, x in asked.inputs.items() if not isinstance(x, Ref)}
    if len(inputs) < len(asked.inputs) or asked.expect is not None or asked.store or asked.bundle:
        raise UsageError(
            "explain plans in this process, so it takes no ref:, bundle, expect or store. "
            'For an input it is enough to write x={"dtype":"float64","shape":[100,3]}'
        )
    call = call_of(parse_program(asked.program or ""), mode, asked, Gathered(inputs), {})
    with closing(Runtime()) as runtime:
        return runtime.explain(call)


def _lines(steps: Sequence["ShownStep"], source: Sequence[str], indent: str = "") -> Iterator[str]:
    for step in steps:
        if step.kind in ("rows", "loop"):
            yield f"{indent}{_title(step)}:"
            yield from _lines(step.steps, source, indent + "    ")
            continue
        yield f"{indent}{_title(step)}: {', '.join(step.computes)}"
        writes = ", ".join(f"{name} {spec}" for name, spec in step.writes.items())
        yield f"{indent}    {', '.join(step.reads) or 'nothing'} -> {writes}"
        for number in step.lines:
            text = source[number - 1].strip()
            quote = text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."
            yield f"{indent}    line {number}: {quote}"


def _title(step: "ShownStep") -> str:
    steps = f"up to {_counted(step.limit or 0, 'step')}"
    match step.kind:
        case "rows":
            return f"for each block of {_counted(step.extents[0], 'row')}"
        case "loop":
            return f"loop of {steps}"
        case "loop kernel":
            return f"loop kernel of {steps}, for {_counted(step.extents[0], 'row')}"
        case "kernel":
            return f"kernel over {list(step.extents)}"
    return "library call, from Python" if step.in_python else "library call"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
