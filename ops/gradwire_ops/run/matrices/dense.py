"""The graph of dense matrices."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from itertools import accumulate, pairwise
from operator import or_

from gradwire_ops.control.branch import Side, choose
from gradwire_ops.control.jacobians import for_every_element, one_pass, own_colours
from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import isnan
from gradwire_ops.primitives.leaves import UNSET, constant, filled, variable
from gradwire_ops.primitives.views import reshape, slice_axis, sum_over
from gradwire_ops.run.matrices.passes import Place, run_passes, side_by_side, varying
from gradwire_ops.sparsity.problem import Problem
from gradwire_ops.tensor.dtypes import INT64, DType
from gradwire_ops.transforms.differentiate import on_the_way
from gradwire_ops.transforms.unbatch import one_row

# In elements. Masks that add less work than this, or than a fifth, do not repay a second graph.
_COSTLY_MASKS = 2**18
# Nor is one made where it would take long to compile, or might pass the limit on nodes.
_MOST_NODES = 4000


def dense_matrices(problem: Problem, dtype: DType, most_bytes: int) -> Sequence[Node]:
    """In the direction that has fewer passes. A chunk of those may take `most_bytes`."""
    heights, width = problem.heights, problem.columns
    inputs, results = problem.body.parameters, problem.differentiated(problem.body)
    graph = results[0].graph
    if not (width and sum(heights)):
        return [constant(graph, 0, dtype, (height, width)) for height in heights]
    if not problem.is_hessian:
        by_row = [_row_by_row(result, inputs, dtype, most_bytes) for result in results]
        if all(by_row):
            return list(filter(None, by_row))

    is_forward = width <= sum(heights)
    seeded, sought = (inputs, results) if is_forward else (results, inputs)
    if is_forward and not problem.is_hessian:
        tables = [filled(UNSET, graph, 0, dtype, (height, width)) for height in heights]
        places = [
            side_by_side([result], (1,), spacing=width)[0]._replace(table=at)
            for at, result in enumerate(results)
        ]
    else:  # A Hessian's columns serve as its rows.
        tables = [filled(UNSET, graph, 0, dtype, (sum(heights), width))]
        places = side_by_side(sought, (width,))
    derive = partial(one_pass, seeded, own_colours(seeded), sought, is_forward)
    exact = derive(masks=True)
    quick = derive(masks=False) if len(graph) < _MOST_NODES else exact
    found = _unless_nan(exact, quick, min(width, sum(heights)), tables, places, most_bytes)
    if len(found) == len(heights):
        return found
    return [slice_axis(found[0], 0, *ends) for ends in pairwise(accumulate(heights, initial=0))]


def _work(nodes: Iterable[Node]) -> int:
    # BLAS does several multiply-adds in the time of one element of a kernel.
    return sum(node.op.work(node) + node.op.multiply_adds(node) // 4 for node in nodes)


def _unless_nan(
    exact: Body,
    quick: Body,
    count: int,
    tables: Sequence[Node],
    places: Sequence[Place],
    most_bytes: int,
) -> Sequence[Node]:
    """A seed's mask only keeps `0 * inf` from being formed. With no NaN, none was needed."""
    with_masks, without = (count * _work(varying(one)) for one in (exact, quick))
    if with_masks - without < max(_COSTLY_MASKS, without // 5):
        return run_passes(exact, count, tables, places, most_bytes)
    # Adding 0 makes 0 of the -0 that a negative slope leaves.
    quick = Body(quick.parameters, tuple(result + 0 for result in quick.results))
    found = run_passes(quick, count, tables, places, most_bytes)
    has_nan = reduce(or_, (reshape(sum_over(isnan(x), range(x.ndim)), ()) for x in found))
    with has_nan.graph.recording() as made:
        again = run_passes(exact, count, found, places, most_bytes)
    return choose(has_nan, Side(again, made), Side(found, set()), found)


def _row_by_row(result: Node, inputs: Sequence[Node], dtype: DType, most_bytes: int) -> Node | None:
    """A Jacobian whose rows each come from one data point: a pass need not cover the others."""
    graph, width = result.graph, sum(x.size for x in inputs)
    if not (result.ndim and result.size and result.shape[0] > 1):
        return None
    count, row = result.shape[0], variable(graph, INT64)
    if (one := one_row(result, row, inputs)) is None:
        return None
    of_one, of_all = (_work(on_the_way(inputs, [node])) for node in (one, result))
    if 2 * result.size * of_one > min(result.size, width) * of_all:
        return None
    pairs = zip(for_every_element(one, inputs, is_forward=False), inputs, strict=True)
    body = Body(
        (row,), tuple(rows or x.filled(0).broadcast((one.size, *x.shape)) for rows, x in pairs)
    )
    table = filled(UNSET, graph, 0, dtype, (result.size, width))
    return run_passes(
        body, count, [table], side_by_side(inputs, (one.size * width, width)), most_bytes
    )[0]
