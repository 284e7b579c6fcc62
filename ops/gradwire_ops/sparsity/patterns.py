"""The structural pattern of a Jacobian or a Hessian."""

from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import dependents
from gradwire_ops.sparsity.curvature import hessian_pattern
from gradwire_ops.sparsity.dependence import Algebra
from gradwire_ops.sparsity.indices import Indices
from gradwire_ops.sparsity.meter import BYTES_PER_ENTRY, Meter
from gradwire_ops.sparsity.reach import carrying
from gradwire_ops.sparsity.relations import Relation, stacked
from gradwire_ops.sparsity.scope import Scope
from gradwire_ops.sparsity.steps import Steps


def pattern_of(body: Body, is_hessian: bool, indices: Indices, meter: Meter) -> Relation:
    """With sorted columns. The Jacobians of several results stand one below another."""
    sizes = [x.size for x in body.parameters]
    reaching = carrying(body, range(len(body.results))) & dependents(body.steps, body.parameters)
    meter.reserve(BYTES_PER_ENTRY * max((node.size for node in reaching), default=0))
    scope = Scope(Algebra(sum(sizes), meter), indices, Steps())
    given = scope.algebra.own_columns([scope.steps] * len(sizes), sizes)
    if is_hessian:
        pattern = hessian_pattern(scope, body, given)
    else:
        pairs = zip(scope.follow(body, given), body.results, strict=True)
        pattern = stacked([scope.algebra.relation(own, scope.steps, x.size) for own, x in pairs])
    meter.reserve_entries(pattern.nnz)
    pattern.sort_indices()
    return meter.counted(pattern)
