"""Finds whole numbers that a loop would take past 64 bits, where Python's would stay exact."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gradwire_ops.catalog.declaring.operands import Weak, carrier_of
from gradwire_ops.program.running.carries import Carry, UnstableError
from gradwire_ops.program.values.integers import Span, Spans, is_integer
from gradwire_ops.program.values.tensors import as_tensor

if TYPE_CHECKING:
    from gradwire_ops.program.running.machine import Machine

# Whatever multiplies up is out of range by then.
_STEPS_FOLLOWED = 100


def check_growth(machine: "Machine", limit: int, carries: Sequence[Carry]) -> None:
    """A factorial, say. Only numbers that no input affects are followed."""
    whole = [
        carry
        for carry in carries
        if isinstance(carry.start, Weak)
        and is_integer(carry.start)
        and machine.lineage.culprits(carrier_of(carry.last))
    ]
    if not whole:
        return
    starts, lasts = ([carrier_of(getattr(x, end)) for x in whole] for end in ("start", "last"))
    spans = [machine.spans.of(carrier_of(as_tensor(machine.graph, x.init))) for x in whole]
    for step in range(min(limit, _STEPS_FOLLOWED)):
        known = Spans(machine.spans.known | dict(zip(starts, spans, strict=True)))
        before, spans = spans, list(map(known.of, lasts))
        lost = {span == Span.whole(last) for span, last in zip(spans, lasts, strict=True)}
        if True in lost and step:
            raise UnstableError("a whole number in it outgrows 64 bits")
        if True in lost or spans == before:  # Nothing is known of it, or it does not grow.
            return
