"""The structural pattern of a Jacobian or a Hessian."""

from collections.abc import Sequence

from gradwire_ops.graph.body import Body
from gradwire_ops.sparsity.curvature import hessian_pattern
from gradwire_ops.sparsity.dependence import Algebra
from gradwire_ops.sparsity.indices import Indices
from gradwire_ops.sparsity.meter import Meter
from gradwire_ops.sparsity.relations import Relation, stacked
from gradwire_ops.sparsity.scope import Scope
from gradwire_ops.sparsity.steps import Steps


def pattern_of(body: Body, is_hessian: bool, indices: Indices, meter: Meter) -> Relation:
    """With sorted columns. The Jacobians of several results stand one below another."""
    sizes: Sequence[int] = [x.size for x in body.parameters]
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
