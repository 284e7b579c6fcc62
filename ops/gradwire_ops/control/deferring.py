"""Takes a matrix's gradient out of a step, so that many steps' shares become one product.

A step adds `left @ right` to the total, which is slow where the inner axis is short. Stacked along
that axis, the factors of many steps give the same sum at the full rate of BLAS.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gradwire_ops.graph.node import Node, ancestors
from gradwire_ops.primitives.arithmetic import ADD
from gradwire_ops.primitives.matmul import MATMUL, matmul
from gradwire_ops.primitives.views import matrix_transpose, reshape

# In elements. A smaller total stays in registers or the nearest cache.
_LARGE = 2**9


class Deferred(NamedTuple):
    """Each of `products` belongs to the total at the same place in `positions`.

    `nexts` are the totals without them.
    """

    nexts: Sequence[Node]
    positions: Sequence[int]
    products: Sequence[Node]

    @property
    def factors(self) -> list[Node]:
        """Two for each product, with the inner axis first."""
        return [
            x for one in self.products for x in (matrix_transpose(one.inputs[0]), one.inputs[1])
        ]

    def added(self, totals: Sequence[Node], stacked: Sequence[Node]) -> list[Node]:
        """`stacked` holds the `factors` of many steps."""
        sums = list(totals)
        tall = [reshape(x, (x.shape[0] * x.shape[1], x.shape[2])) for x in stacked]
        for at, left, right in zip(self.positions, tall[::2], tall[1::2], strict=True):
            sums[at] += matmul(matrix_transpose(left), right)
        return sums


def defer_products(given: Sequence[Node], nexts: Sequence[Node], first_total: int) -> Deferred:
    """Of the flows that a step is `given`, those from `first_total` on are only added to."""
    uses = Counter([*nexts, *(source for node in ancestors(nexts) for source in node.inputs)])
    rests, positions, products = list(nexts), [], []
    for at in range(first_total, len(nexts)):
        node, terms = nexts[at], []
        while node.op is ADD and uses[node] == 1:
            node, term = node.inputs
            terms.append(term)
        if node is not given[at] or not any(map(_is_thin, terms)):
            continue
        for term in reversed(terms):
            if _is_thin(term):
                positions.append(at)
                products.append(term)
            else:
                node += term
        rests[at] = node
    return Deferred(rests, positions, products)


def _is_thin(term: Node) -> bool:
    is_product = term.op is MATMUL and term.ndim == 2
    return is_product and term.size >= max(_LARGE, sum(factor.size for factor in term.inputs))
