"""What each step of a traced loop appends to a list, as rows of tables that the loop carries."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gradwire_ops.catalog.declaring.operands import carrier_of
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.leaves import UNSET, filled, variable
from gradwire_ops.primitives.tables import write_row
from gradwire_ops.primitives.views import reshape
from gradwire_ops.program.running.carries import UnstableError
from gradwire_ops.program.running.merging import Hole
from gradwire_ops.program.values.cells import Journal
from gradwire_ops.program.values.lists import Column, Items, Run, expanded, mapped
from gradwire_ops.program.values.tensors import describe, is_plain, is_tensor


class Appender(NamedTuple):
    """It adds to `carries` each table before the loop, at the start of a step and at its end."""

    journal: Journal
    counter: Node
    limit: int
    carries: list[tuple[Node, Node, Node]]

    def planned(self, appended: Sequence[Any]) -> Run:
        """With a hole for each table. Its `steps` are an inner loop's, if one appended them all."""
        if len(appended) == 1 and isinstance(appended[0], Run):
            return appended[0]._replace(pattern=self._holed(appended[0].pattern))
        return Run(0, self._holed(tuple(expanded(appended))), self.journal)

    def finished(self, plan: Run, results: Sequence[Node]) -> Run:
        def column(hole: Any) -> Any:
            if not isinstance(hole, Hole):
                return hole
            rows = results[hole.number]
            merged = (self.limit * plan.steps, *rows.shape[2:])
            return Column(reshape(rows, merged) if plan.steps else rows, hole.like)

        pattern = mapped(plan.pattern, column, self.journal)
        return Run(self.limit * max(plan.steps, 1), pattern, self.journal)

    def _holed(self, value: Any) -> Any:
        self.journal.spend(1)
        if type(value) is tuple:
            return tuple(map(self._holed, value))
        if isinstance(value, Items):
            return Items(self.journal, map(self._holed, value.expanded())).standing_for(value)
        if is_plain(value):
            return value
        if not is_tensor(value) and not isinstance(value, Column):
            raise UnstableError(f"it appends {describe(value)} to a list")
        node = value.rows if isinstance(value, Column) else carrier_of(value)
        init = filled(UNSET, node.graph, 0, node.dtype, (self.limit, *node.shape))
        table = variable(node.graph, init.dtype, init.shape)
        self.carries.append((init, table, write_row(table, self.counter, node)))
        return Hole(len(self.carries) - 1, value.like if isinstance(value, Column) else value)
