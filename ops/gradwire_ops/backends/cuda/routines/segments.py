"""Sums into rows, without atomics: entries are grouped into runs, and each run is summed."""

from math import prod
from typing import NamedTuple

from gradwire_ops.backends.cuda.codegen.passes import FULL_GPU, WARP, power_of_two
from gradwire_ops.backends.cuda.codegen.source import Accumulation, routine_source
from gradwire_ops.backends.cuda.device.driver import THREADS, DeviceMemory
from gradwire_ops.backends.cuda.device.gpu import Session
from gradwire_ops.backends.cuda.routines.sorting import sort_ids
from gradwire_ops.graph.node import Node
from gradwire_ops.tensor.dtypes import INT64, DType, component

# As in segments.cuh.
_TILE = 256
_ENTRIES_PER_THREAD = 4


class Runs(NamedTuple):
    """Addresses. With an `order`, the runs are of the entries taken in that order."""

    starts: int
    start_dtype: DType
    order: int = 0


class Grouping(NamedTuple):
    order: DeviceMemory
    starts: DeviceMemory

    @property
    def runs(self) -> Runs:
        return Runs(self.starts.address, INT64, self.order.address)


def group(session: Session, ids: Node, address: int, rows: int) -> Grouping:
    """Entries whose id is -1 come first, before any run."""
    ascending, order = sort_ids(session, ids, address, rows)
    starts = session.allocate((rows + 1) * INT64.itemsize)
    source = routine_source("segments.cuh", "StartArguments", "find_starts", ids.dtype)
    words = [starts.address, rows, ascending.address, ids.size]
    session.launch(source, -(-(rows + 1) // THREADS), words)
    return Grouping(order, starts)


def expand_runs(session: Session, node: Node, starts: int) -> DeviceMemory:
    (offsets,) = node.inputs
    ids = session.allocate(node.nbytes)
    template = node.dtype, offsets.dtype
    source = routine_source("segments.cuh", "ExpandArguments", "expand_runs", *template)
    words = [ids.address, node.size, starts, offsets.size - 1]
    session.launch(source, -(-node.size // THREADS), words)
    return ids


def sum_runs(session: Session, node: Node, values: int, runs: Runs) -> DeviceMemory:
    dtype = component(node.dtype)
    combiner, total = Accumulation.of("sum", dtype)
    entries, rows = node.inputs[0].shape[0], node.shape[0]
    width = prod(node.shape[1:]) * node.dtype.itemsize // dtype.itemsize

    def launch(function: str, source: DType, count: int, length: int, *words: int) -> DeviceMemory:
        """`count` sums of about `length` entries each."""
        items, result = count * width, dtype if function == "sum_runs" else total
        output = session.allocate(items * result.itemsize)
        if items:
            size, gap = _team(items, width, length)
            template = combiner, source, total, runs.start_dtype
            session.launch(
                routine_source("segments.cuh", "SumArguments", function, *template),
                -(-items * size // THREADS),
                [output.address, items, size, gap, *words],
            )
        return output

    grouped = values, runs.order, width, runs.starts, rows
    tiles = launch("sum_tiles", dtype, entries // _TILE, _TILE, *grouped, 0, 0)
    of_tiles = tiles.address, 0, width, 0, 0
    great = launch("sum_tiles", total, entries // _TILE**2, _TILE, *of_tiles, 0, 0)
    return launch("sum_runs", dtype, rows, entries // rows, *grouped, tiles.address, great.address)


def _team(items: int, width: int, length: int) -> tuple[int, int]:
    """Its size and gap. Neighbouring threads take neighbouring columns, as far as there are any.

    A team grows until it reads whole cache lines, and beyond that only to fill the GPU.
    """
    gap = min(power_of_two(width), WARP)
    wanted = max(min(length // _ENTRIES_PER_THREAD, WARP // gap), min(length, FULL_GPU // items))
    return min(power_of_two(wanted), THREADS // gap), gap
