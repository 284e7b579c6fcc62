"""How the threads of a row kernel share its rows. That follows from the shapes alone."""

from math import prod
from typing import NamedTuple

from gradwire_ops.backends.cuda.codegen.passes import Geometry, power_of_two, widest_pack
from gradwire_ops.backends.cuda.device.driver import THREADS
from gradwire_ops.plan.kernel import Kernel, Launch

# In elements: what a thread holds if the row lets it choose, and the most that it can.
_USUAL_SHARE, _LARGEST_SHARE = 16, 32
LONGEST_ROW = THREADS * _LARGEST_SHARE
# At least so many threads share a row, to read whole cache lines.
_SMALLEST_TEAM = 8
# Each team that reduces over rows fills a line of a table, so there are few.
_MOST_REDUCING_BLOCKS = 512


def is_row_kernel(kernel: Kernel) -> bool:
    return any(instruction.op == "total" for instruction in kernel.code)


class RowTeams(NamedTuple):
    """`number` teams of `size` threads take rows in turn. A thread holds `packs` of `lanes`."""

    number: int
    size: int
    packs: int
    lanes: int

    @classmethod
    def of(cls, launch: Launch) -> "RowTeams":
        *outer, columns = launch.extents
        lanes = widest_pack(launch)
        lanes = 1 if columns % lanes else lanes
        in_row = columns // lanes
        size = max(power_of_two(-(-columns // _USUAL_SHARE)), _SMALLEST_TEAM)
        size = min(size, power_of_two(in_row), THREADS)
        blocks = -(-prod(outer) * size // THREADS)
        if any(sink.combine for sink in launch.kernel.sinks):
            blocks = min(blocks, _MOST_REDUCING_BLOCKS)
        return cls(blocks * THREADS // size, size, -(-in_row // size), lanes)

    def geometry(self, launch: Launch) -> Geometry:
        """The teams are its kept items, and the rows what they reduce."""
        return Geometry(self.number, prod(launch.extents[:-1]), self.size, 1, 1)
