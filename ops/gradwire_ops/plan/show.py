"""A plan's steps, as a person would read them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from gradwire_ops.graph.body import nested
from gradwire_ops.graph.node import Node
from gradwire_ops.plan.kernel import Launch, LibraryCall, Loop, Rows, Step
from gradwire_ops.plan.registers.kernel import EFFECTS, LOOP_KERNEL
from gradwire_ops.primitives.leaves import INPUT
from gradwire_ops.program.text.syntax import position_of
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import OPAQUE

_PLUMBING = ("constant", "position", "inside", "load", "row", *EFFECTS)
_BY_ROW = {None: "write", "sum": "scatter"}


@dataclass(frozen=True)
class ShownStep:
    """`kind` is `kernel`; `library`; `rows`, whose `steps` take `extents` of rows in turns; `loop`,
    which repeats its `steps` up to `limit` times; or `loop kernel`, which does so by itself.

    A kernel loops over `extents`. A library call is `in_python` if it leaves the native run.
    `writes` gives each buffer's dtype and shape.
    """

    kind: str
    computes: list[str] = field(default_factory=list)
    extents: Shape = ()
    reads: list[str] = field(default_factory=list)
    writes: dict[str, str] = field(default_factory=dict)
    lines: list[int] = field(default_factory=list)
    in_python: bool = False
    steps: list["ShownStep"] = field(default_factory=list)
    limit: int | None = None


def show(
    steps: Iterable[Step], outputs: Mapping[Node, str], in_python: Collection[Node]
) -> list[ShownStep]:
    """`outputs` names buffers. Those that are neither inputs nor outputs are numbered."""
    numbers: dict[Node, int] = {}

    def name(buffer: Node) -> str:
        if buffer.op is INPUT:
            return str(buffer.attrs.name)
        return outputs.get(buffer) or f"%{numbers.setdefault(buffer, len(numbers) + 1)}"

    def shown(step: Step) -> ShownStep:
        if isinstance(step, Rows):
            return ShownStep("rows", extents=(step.span,), steps=list(map(shown, step.steps)))
        known = (b for b in step.reads if b.inputs or b.op is INPUT or b in numbers)
        reads = list(dict.fromkeys(map(name, known)))
        writes = {name(buffer): _described(buffer) for buffer in step.writes}
        if isinstance(step, Loop):
            inner, lines = list(map(shown, step.steps)), _lines([step.node.origin])
            return ShownStep(
                "loop", [], (), reads, writes, lines, False, inner, step.node.attrs.limit
            )
        if isinstance(step, LibraryCall) and step.node.op is LOOP_KERNEL:
            kernel, loop = step.node.attrs.kernel, step.node.attrs.loop
            lines = _lines(node.origin for node in nested([loop]) if node.inputs)
            ops = [op for op in dict.fromkeys(one.op for one in kernel.code) if op not in _PLUMBING]
            shown_as = ShownStep("loop kernel", ops, (kernel.rows,), reads, writes, lines)
            return replace(shown_as, limit=getattr(loop.attrs, "limit", 1))
        if isinstance(step, LibraryCall):
            node, lines = step.node, _lines([step.node.origin])
            return ShownStep("library", [node.op.name], (), reads, writes, lines, node in in_python)
        return ShownStep(
            "kernel", _computes(step), step.extents, reads, writes, _lines(step.origins)
        )

    return list(map(shown, steps))


def _described(buffer: Node) -> str:
    return "pattern" if buffer.dtype == OPAQUE else f"{buffer.dtype}{list(buffer.shape)}"


def _lines(origins: Iterable[str]) -> list[int]:
    return sorted({position_of(origin)[0] for origin in origins if origin})


def _computes(launch: Launch) -> list[str]:
    code = ("gather" if one.op == "load_row" else one.op for one in launch.kernel.code)
    sinks = (
        sink.combine if sink.row is None else _BY_ROW[sink.combine] for sink in launch.kernel.sinks
    )
    return [op for op in dict.fromkeys([*code, *sinks]) if op and op not in _PLUMBING] or ["copy"]
