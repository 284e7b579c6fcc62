"""What `range`, `zip`, `enumerate` and `reversed` give."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gradwire_ops.catalog.declaring.operands import Weak
from gradwire_ops.program.values.lists import Items
from gradwire_ops.program.values.problems import NotConstantError


@dataclass(frozen=True, eq=False)
class Stream:
    """`count` items, and at most `limit`. `at` takes a position that may not be known yet.

    It `is_short` if it goes through so few items of a list that they are best taken one by one.
    Python would see new items in its `lists`, so those may not grow meanwhile.
    """

    count: int | Weak
    limit: int
    at: Callable[[int | Weak], Any]
    is_short: bool = False
    lists: tuple[Items, ...] = ()

    def known_count(self) -> int:
        if isinstance(self.count, Weak):
            problem = "the length of this range must be a constant here"
            raise NotConstantError.of(problem, self.count.node)
        return self.count
