"""A stable sort of row ids, over only as many bits as there are rows.

CuPy's sort allocates from inside Thrust, where a refusal by the pool cannot be raised safely.
"""

from typing import NamedTuple

from gradwire_ops.backends.cuda.codegen.source import routine_source
from gradwire_ops.backends.cuda.device.driver import THREADS, DeviceMemory
from gradwire_ops.backends.cuda.device.gpu import Session
from gradwire_ops.backends.cuda.routines.scans import running_sums
from gradwire_ops.graph.node import Node
from gradwire_ops.tensor.dtypes import INT64

# As in sorting.cuh.
_DIGIT_BITS = 4
_CHUNK = 64


class Sorted(NamedTuple):
    """`order` says where each of the ascending `ids` came from."""

    ids: DeviceMemory
    order: DeviceMemory


def sort_ids(session: Session, ids: Node, address: int, rows: int) -> Sorted:
    chunks = -(-ids.size // _CHUNK)
    blocks, cells = -(-chunks // THREADS), chunks << _DIGIT_BITS
    count, place = (
        routine_source("sorting.cuh", "SortArguments", function, ids.dtype)
        for function in ("count_digits", "place_by_digit")
    )

    def by_digit(shift: int, source: int, order: int) -> Sorted:
        words = [source, ids.size, chunks, shift]
        counts = session.allocate(cells * INT64.itemsize)
        session.launch(count, blocks, [*words, counts.address, 0, 0, 0])
        ends = running_sums(session, counts.address, INT64, (cells,), axis=0)
        result = Sorted(session.allocate(ids.nbytes), session.allocate(ids.size * INT64.itemsize))
        targets = result.ids.address, result.order.address
        session.launch(place, blocks, [*words, ends.address, order, *targets])
        return result

    result = by_digit(0, address, 0)
    for shift in range(_DIGIT_BITS, rows.bit_length(), _DIGIT_BITS):
        result = by_digit(shift, result.ids.address, result.order.address)
    return result
