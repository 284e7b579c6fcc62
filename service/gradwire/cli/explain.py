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
    Outputs,
    Source,
    Void,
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
    as_json: AsJson = False,
    outputs: Outputs = None,
    device: Device = None,
    engine: Engine = None,
    cast: Cast = None,
    void: Void = None,
) -> None:
    """Show how a program would run: gradwire explain 'sum(softplus(x @ w))' grad x=x.npy w=w.npy"""
    options = {"outputs": outputs, "device": device, "engine": engine, "cast": cast, "void": void}
    with reporting_failures():
        source = read_source(program)
        query = [(name, value) for name, value in options.items() if value is not None]
        found = _explanation(*split_mode(arguments or []), [*query, ("program", source)])
    if as_json:
        print(json.dumps(asdict(found)))
        return

    from gradwire.core.sizes import format_size
    from gradwire_ops.program.text.syntax import lines_of

    for line in _lines(found.steps, lines_of(source)):
        print_line(line)
    kernels, calls = (len(found.each(kind)) for kind in ("kernel", "library"))
    print_line(
        f"{found.device}, {found.engine} engine: {_counted(kernels, 'kernel')}, "
        f"{_counted(calls, 'library call')}, peak memory {format_size(found.peak_bytes)}"
    )


def _explanation(mode: str, arguments: list[str], query: list[tuple[str, str]]) -> "Explanation":
    from gradwire.cli.inputs import read_request
    from gradwire.core.request import Ref
    from gradwire_ops.program.parse import parse_program
    from gradwire_ops.run.call import Call
    from gradwire_ops.run.runtime import Runtime

    asked = read_request(None, arguments, query)
    inputs = {name: x for name, x in asked.inputs.items() if not isinstance(x, Ref)}
    if len(inputs) < len(asked.inputs) or asked.expect is not None or asked.store:
        raise UsageError(
            "explain plans in this process, so it takes no ref:, expect or store. "
            'For an input it is enough to write x={"dtype":"float64","shape":[100,3]}'
        )
    program = parse_program(asked.program or "")
    call = Call(program, mode, inputs, {}, asked.outputs, asked.device, asked.engine, asked.cast)
    with closing(Runtime()) as runtime:
        return runtime.explain(call)


def _lines(steps: Sequence["ShownStep"], source: Sequence[str], indent: str = "") -> Iterator[str]:
    for step in steps:
        if step.kind == "rows":
            yield f"{indent}for each block of {_counted(step.extents[0], 'row')}:"
            yield from _lines(step.steps, source, indent + "    ")
            continue
        where = "library call, from Python" if step.in_python else "library call"
        what = f"kernel over {list(step.extents)}" if step.kind == "kernel" else where
        yield f"{indent}{what}: {', '.join(step.computes)}"
        writes = ", ".join(f"{name} {spec}" for name, spec in step.writes.items())
        yield f"{indent}    {', '.join(step.reads) or 'nothing'} -> {writes}"
        for number in step.lines:
            text = source[number - 1].strip()
            quote = text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."
            yield f"{indent}    line {number}: {quote}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
