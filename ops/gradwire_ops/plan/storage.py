"""Decides which nodes get a buffer. All others are computed inside the kernels that use them.

A node is stored if it is an input, an output, a reduction, or the operand or result of a library
call or a loop; if a gather reads it, or a reshape regroups it beyond what strides can say; if it
reads what is later overwritten; or if recomputing it would cost too much.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gradwire_ops.graph.node import Node, ancestors
from gradwire_ops.graph.primitive import RESULT, Elementwise, Form, overwritten
from gradwire_ops.interruption import checkpoint
from gradwire_ops.plan.layout import LONG, laid_out, short_axes_first
from gradwire_ops.plan.scalars import is_left_to_numpy
from gradwire_ops.plan.strided import (
    View,
    identity_map,
    is_regrouping,
    source_map,
    suits_blas,
    whole,
)
from gradwire_ops.primitives.indexing import SCATTER_SUM
from gradwire_ops.primitives.leaves import INPUT, PARAMETER, QUANTITY, refilled
from gradwire_ops.primitives.tables import READ, WRITE
from gradwire_ops.primitives.views import BROADCAST, PAD, RESHAPE, SLICE, TRANSPOSE
from gradwire_ops.primitives.windows import WINDOWS
from gradwire_ops.tensor.dense import row_major
from gradwire_ops.tensor.dtypes import COMPLEXES, FLOAT64

# Costs, in additions. Writing a value to memory and reading it back is worth about fifty.
_LOAD_COST = 3
_WORTH_STORING = 48
_MOST_UNDER_BROADCAST = 24
_MOST_UNDER_VIEW = 128
# What one step of a loop stores is usually read from the cache.
_MOST_UNDER_VIEW_IN_A_STEP = 64
# In elements: enough to repay a kernel of its own.
_LARGE = 2**14
# Compile time grows faster than a kernel's length.
MOST_IN_A_KERNEL = 1000


class Abilities(NamedTuple):
    """What a device's kernels can do: add into rows, and gain from the order of `layout`.

    Unless it `fuses`, each node is computed by itself.
    """

    scatters: bool = False
    reorders: bool = False
    fuses: bool = True


class Storage:
    """`views` says where to read a node that is stored, or is a strided part of one that is.

    Those of parameters are `given`. `readers` holds the other users of what is overwritten.
    """

    def __init__(
        self, outputs: Sequence[Node], abilities: Abilities, given: Mapping[Node, View]
    ) -> None:
        self.order = ancestors(outputs)
        self.stored: set[Node] = set()
        self.views = dict(given)
        self._makers: dict[Node, Node] = {}
        self.readers: dict[Node, list[Node]] = {
            source: [] for node in self.order for source in node.inputs[: node.op.overwrites(node)]
        }
        self.costs: dict[Node, int] = {}
        self.abilities = abilities
        is_cpu_step = bool(given) and abilities.reorders
        self._most_under_view = _MOST_UNDER_VIEW_IN_A_STEP if is_cpu_step else _MOST_UNDER_VIEW
        self._row_major = self._needing_row_major(outputs)
        for node in self.order:
            self._store_what_it_needs(node)
            self._store_if_urgent(node)
        for node in outputs:
            self._make_contiguous(node)
        self._store_costly()

    def is_library(self, node: Node) -> bool:
        if node.op is SCATTER_SUM:
            return not self.abilities.scatters
        return node.op.form in (Form.LIBRARY, Form.HOST, Form.LOOP) or is_left_to_numpy(node)

    def is_worth_keeping(self, node: Node) -> bool:
        """From one kernel for the next."""
        return self.time_of(node) >= _WORTH_STORING or self.costs[node] > _WORTH_STORING

    def time_of(self, node: Node) -> int:
        """Its own cost. On a processor, a function of doubles has a much longer series."""
        is_function = isinstance(node.op, Elementwise) and node.op.from_libm
        is_slow = is_function and node.dtype == FLOAT64 and self.abilities.reorders
        return own_cost(node) * (3 if is_slow else 1)

    def maker(self, node: Node) -> Node:
        """The stored node whose step fills the buffer that `node` is read from."""
        return self._makers.get(node, node)

    def layout(self, node: Node) -> View:
        """How a buffer that holds `node` is ordered."""
        if node in self._row_major or not self.abilities.reorders:
            return whole(node)
        return laid_out(node, short_axes_first(node.shape))

    def _needing_row_major(self, outputs: Sequence[Node]) -> set[Node]:
        """What is exchanged with the caller or a library. BLAS takes one matrix either way."""
        found = set(outputs)
        for node in reversed(self.order):
            if self.is_library(node):
                found.update(
                    () if node.op.reads_matrices and node.ndim == 2 else (node, *node.inputs)
                )
            elif node.op in (INPUT, SCATTER_SUM, RESULT):
                found.add(node)
            elif node.op in (READ, WRITE):
                found.add(node.inputs[0])
            elif is_regrouping(node) or (node in found and _is_strided_view(node)):
                found.update((node, *node.inputs))
        return found

    def _store(self, node: Node) -> None:
        if is_regrouping(node):  # No kernel computes one, but it can be a view of a copy.
            flat = self._make_contiguous(node.inputs[0])
            self.views[node] = flat._replace(shape=node.shape, strides=row_major(node.shape))
            self._makers[node] = self.maker(node.inputs[0])
            return
        self.stored.add(node)
        self.views[node], self._makers[node] = self.layout(node), node

    def _store_if_urgent(self, node: Node) -> None:
        read = [x for x in node.inputs[node.op.overwrites(node) :] if x in self.readers]
        for source in read:
            self.readers[source].append(node)
        is_alone = not self.abilities.fuses and node.op.form in (Form.ELEMENTWISE, Form.GATHER)
        if (read or is_alone) and node not in self.views:
            self._store(node)

    def _store_what_it_needs(self, node: Node) -> None:
        if node.op is PARAMETER:
            return
        if node.op is RESULT:
            earlier, self._makers[node] = overwritten(node), node.inputs[0]
            self.views[node] = whole(node) if earlier is None else self.views[earlier]
        elif not node.size:
            self.views[node] = whole(node)
        elif node.op is WRITE:
            self.views[node] = self._make_contiguous(node.inputs[0])
            self.stored.add(node)
        elif node.op is READ:
            self._make_contiguous(node.inputs[0])
        elif self.is_library(node):
            for source in node.inputs:
                (self._make_matrix if node.op.reads_matrices else self._make_contiguous)(source)
            self._store(node)
        elif node.op in (INPUT, SCATTER_SUM) or node.op.form is Form.REDUCTION:
            self._store(node)
        elif node.op is QUANTITY:
            scalar = refilled(node, ())
            self.views[node] = View(scalar, node.shape, 0, (0,) * node.ndim)
        elif node.op.form is Form.GATHER:
            self._make_table(node.inputs[0], node.shape[0])
        elif is_regrouping(node):
            self._regroup(node)
        elif _is_strided_view(node) and node.inputs[0] in self.views:
            self._derive_view(node)

    def _regroup(self, node: Node) -> None:
        source = self.views.get(node.inputs[0])
        if source and not source.is_contiguous and (view := source.reshaped(node.shape)):
            self.views[node], self._makers[node] = view, self.maker(node.inputs[0])
        else:
            self._store(node)

    def _derive_view(self, node: Node) -> None:
        index_map = source_map(node, identity_map(node.shape))
        self.views[node] = self.views[node.inputs[0]].through(index_map, node.shape)
        self._makers[node] = self.maker(node.inputs[0])

    def _make_strided(self, node: Node) -> View:
        """Stores as little as gives `node` a view."""
        chain = [node]
        while chain[-1] not in self.views and _is_strided_view(chain[-1]):
            if chain[-1].op is SLICE and chain[-1].inputs[0] not in self.views:
                break
            chain.append(chain[-1].inputs[0])
        if chain[-1] not in self.views:
            self._store(chain[-1])
        for view in reversed(chain[:-1]):
            self._derive_view(view)
        return self.views[node]

    def _make_contiguous(self, node: Node) -> View:
        if node not in self.views and _only_adds_ones(node):
            self._make_strided(node)
        if node not in self.views or not self.views[node].is_contiguous:
            self._store(node)
        return self.views[node]

    def _make_table(self, node: Node, reads: int) -> None:
        """Long rows that are each read several times should lie together."""
        is_long = self.abilities.reorders and node.ndim > 1 and node.shape[-1] >= LONG
        if (
            is_long
            and node.op is TRANSPOSE
            and node not in self.stored
            and reads > 2 * node.shape[0]
        ):
            self._store(node)
        self._make_strided(node)

    def _make_matrix(self, node: Node) -> None:
        if node.op is BROADCAST and node.inputs[0].shape[-2:] != node.shape[-2:]:
            self._store(node)
        view = self._make_strided(node)
        if not suits_blas(view.shape, view.strides):
            self._store(node)

    def _store_costly(self) -> None:
        """A cone holds the cost of each node that a kernel would compute to get one value."""
        cones: dict[Node, dict[Node, int]] = {}
        uses_left = Counter(source for node in self.order for source in node.inputs)

        def cone_of(source: Node) -> dict[Node, int]:
            return {source: _LOAD_COST} if source in self.views else cones[source]

        for node in self.order:
            checkpoint()
            inputs = () if self.is_library(node) else node.inputs
            if node.op.form is Form.VIEW:
                if sum(cone_of(inputs[0]).values()) > _most_under(node, self._most_under_view):
                    self._store(inputs[0])
                # Under another index map, nothing is shared with other uses of the same nodes.
                cone = {node: 1 + sum(cone_of(inputs[0]).values())}
            else:
                while True:
                    cone = {node: own_cost(node)}
                    for source in inputs:
                        cone.update(cone_of(source))
                    if sum(cone.values()) <= MOST_IN_A_KERNEL:
                        break
                    self._store(max(inputs, key=lambda source: sum(cone_of(source).values())))
            cones[node] = cone
            self.costs[node] = sum(cone.values())
            for source in node.inputs:
                uses_left[source] -= 1
                if not uses_left[source]:
                    del cones[source]


def own_cost(node: Node) -> int:
    if isinstance(node.op, Elementwise):
        return node.op.cost * (4 if node.dtype in COMPLEXES else 1)
    return 4 * _LOAD_COST if node.op.form is Form.GATHER else bool(node.inputs)


def _most_under(view: Node, usual: int) -> int:
    """The cost above which a view's input is stored, since each position would compute it."""
    source = view.inputs[0]
    if view.op is BROADCAST:
        # A large tensor that a whole batch shares is computed anew for each of the batch.
        is_shared = source.size >= _LARGE and source.shape[0] < view.shape[0]
        saved = _LOAD_COST + _WORTH_STORING * source.size // max(view.size, 1)
        return min(saved, _MOST_UNDER_BROADCAST) if is_shared else _MOST_UNDER_BROADCAST
    if view.op is WINDOWS and view.size > source.size:
        return _LOAD_COST
    share = source.size / view.size if view.op is PAD else 1
    return max(_MOST_UNDER_BROADCAST, int(usual * share**2))


def _is_strided_view(node: Node) -> bool:
    return node.op.form is Form.VIEW and node.op is not PAD and not is_regrouping(node)


def _only_adds_ones(node: Node) -> bool:
    return node.op is RESHAPE and not is_regrouping(node)
