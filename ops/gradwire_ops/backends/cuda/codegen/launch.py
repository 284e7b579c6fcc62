"""Packs the arguments of a pass, and launches it."""

from collections.abc import Callable
from math import prod

import numpy as np

from gradwire_ops.backends.cuda.codegen.passes import geometry_of, lanes_of, reduced_axes
from gradwire_ops.backends.cuda.codegen.render import accumulation_of, render, slot_at
from gradwire_ops.backends.cuda.codegen.render_rows import render_rows
from gradwire_ops.backends.cuda.codegen.row_teams import RowTeams, is_row_kernel
from gradwire_ops.backends.cuda.device.gpu import Session
from gradwire_ops.graph.node import Node
from gradwire_ops.plan.kernel import Access, Instruction, Launch, Sink
from gradwire_ops.plan.loops import simplified_launch
from gradwire_ops.tensor.dense import row_major
from gradwire_ops.tensor.dtypes import DType

# Every total in the scratch buffer gets this much room, whatever its dtype.
_CELL = 8


class GridLaunch:
    """A split reduction writes a table of totals to scratch, and a second pass reduces that.

    In that pass, a load with no buffer is from scratch.
    """

    def __init__(self, launch: Launch, may_split: bool = True) -> None:
        kernel = launch.kernel
        if is_row_kernel(kernel):
            teams = RowTeams.of(launch)
            geometry, self.source = teams.geometry(launch), render_rows(launch, teams)
        else:
            lanes = lanes_of(launch)
            geometry, self.source = geometry_of(launch, lanes, may_split), render(kernel, lanes)
        self.scratch = 0
        self.finish: GridLaunch | None = None
        self.blocks = geometry.blocks_per_split * geometry.splits
        slots = list(zip((slot.dtype for slot in kernel.slots), launch.accesses, strict=True))
        in_scratch = {subject for op, _, _, subject in kernel.code if op == "load"}
        if geometry.splits > 1:
            tables = self._split(launch, geometry.splits)
            slots = [tables.get(number, slot) for number, slot in enumerate(slots)]
            in_scratch.update(tables)
        words = [*geometry, *launch.extents]
        self.starts: list[tuple[int, Node | None]] = []
        for number, (dtype, access) in enumerate(slots):
            is_address = access.buffer is not None or number in in_scratch
            words += [access.offset * (dtype.itemsize if is_address else 1), access.extra]
            words += access.strides
            if is_address:
                self.starts.append((slot_at(kernel.rank, number), access.buffer))
        self.words = words

    def run(self, session: Session, address_of: Callable[[Node], int]) -> None:
        if self.finish is None:
            self._launch(session, address_of, 0)
            return
        scratch = session.allocate(self.scratch)
        self._launch(session, address_of, scratch.address)
        self.finish._launch(session, address_of, scratch.address)

    def _launch(self, session: Session, address_of: Callable[[Node], int], scratch: int) -> None:
        words = self.words.copy()
        for position, buffer in self.starts:
            words[position] += scratch if buffer is None else address_of(buffer)
        session.launch(self.source, self.blocks, np.array(words, np.int64))

    def _split(self, launch: Launch, splits: int) -> dict[int, tuple[DType, Access]]:
        """Makes the second pass, and gives the table that stands in for each reduced slot."""
        kernel, axes = launch.kernel, reduced_axes(launch.kernel)
        kept = tuple(1 if axis in axes else n for axis, n in enumerate(launch.extents))
        tables: dict[int, tuple[DType, Access]] = {}
        accesses: list[tuple[DType, Access]] = []
        code: list[Instruction] = []
        sinks: list[Sink] = []
        for sink in (sink for sink in kernel.sinks if sink.combine):
            dtype, output = accumulation_of(kernel, sink).dtype, launch.accesses[sink.slot]
            offset = self.scratch // dtype.itemsize
            self.scratch += splits * prod(kept) * _CELL
            tables[sink.slot] = dtype, Access(None, offset, row_major(kept), prod(kept))
            sinks.append(Sink(len(accesses) + 1, len(code), sink.combine, (0,)))
            code.append(Instruction("load", dtype, subject=len(accesses)))
            accesses += [
                (dtype, Access(None, offset, row_major((splits, *kept)))),
                (kernel.slots[sink.slot].dtype, output._replace(strides=(0, *output.strides))),
            ]
        second = simplified_launch((splits, *kept), accesses, code, sinks, cost=len(code))
        self.finish = GridLaunch(second, may_split=False)
        return tables
