"""What a caller asks for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.program.parse import Program
from gradwire_ops.tensor.values import Input

ENGINES = ("auto", "fused", "reference")


@dataclass(slots=True)  # Not frozen, which would triple the time that it takes to make one.
class Call:
    """The fields mean what they do in a request; `Runtime.prepare` checks all of them.

    Outputs named in `keep` stay on the device that computed them. Inputs named in
    `stored` come from a store, and `auto` runs where they are. Those that are `supplied` get a
    derivative only if `wrt` or `outputs` asks. The runtime fills in `entry_counts`.
    """

    target: Op | Program
    mode: str
    inputs: Mapping[str, Input]
    attrs: Mapping[str, object] = field(default_factory=dict)
    outputs: Sequence[str] | None = None
    device: str = "auto"
    engine: str = "auto"
    cast: str | None = None
    dry_run: bool = False
    keep: frozenset[str] = frozenset()
    stored: frozenset[str] = frozenset()
    wrt: Sequence[str] | None = None
    layout: str | None = None
    vmap: Sequence[str] | Sequence[Sequence[str]] | None = None
    supplied: frozenset[str] = frozenset()
    entry_counts: tuple[int, ...] = ()
