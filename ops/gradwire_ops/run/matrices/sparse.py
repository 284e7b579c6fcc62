"""The graph of sparse matrices: the passes that a scheme names, and the entries taken from them."""

from gradwire_ops.control.jacobians import one_pass
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.indexing import expand_runs, gather, scatter_sum
from gradwire_ops.primitives.leaves import UNSET, constant, filled, placeholder
from gradwire_ops.primitives.patterns import PatternNode
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.run.matrices.passes import run_passes, side_by_side
from gradwire_ops.sparsity.problem import Problem, independent
from gradwire_ops.sparsity.scheme import Parts, Scheme, colours_name
from gradwire_ops.tensor.dtypes import INT64, OPAQUE, DType


def sparse_matrices(
    problem: Problem, scheme: Scheme, dtype: DType, most_bytes: int
) -> list[SparseNode]:
    """A chunk of passes may take `most_bytes`."""
    graph, specs = problem.body.results[0].graph, dict(scheme.specs)

    def given(name: str) -> Node:
        return placeholder(graph, name, "values", specs[name].dtype, specs[name].shape)

    copied = problem.from_copies() if scheme.from_copies else None
    body = problem.body if copied is None else independent(copied)
    inputs, results = body.parameters, problem.differentiated(body)
    width, height = (sum(x.size for x in side) for side in (inputs, results))
    table = filled(UNSET, graph, 0, dtype, (scheme.forward * height + scheme.reverse * width,))
    pitch, spacing = (1, scheme.forward) if scheme.interleaves else (height, 1)
    columns = side_by_side(results, (pitch,), spacing=spacing)
    rows = side_by_side(inputs, (width,), start=scheme.forward * height)
    directions = [
        (True, inputs, results, scheme.forward, columns),
        (False, results, inputs, scheme.reverse, rows),
    ]
    for is_forward, seeded, sought, count, places in directions:
        if count:
            colours = [given(colours_name(is_forward, at)) for at in range(len(seeded))]
            one = one_pass(seeded, colours, sought, is_forward)
            (table,) = run_passes(one, count, [table], places, most_bytes)

    found = []
    for parts in map(Parts.of, range(len(problem.heights))):
        sources, spec = given(parts.sources), specs[parts.pattern]
        if parts.terms in specs:
            terms, runs = gather(table, given(parts.terms)), given(parts.runs)
            sums = scatter_sum(terms, expand_runs(runs, terms.size), runs.size - 1)
            alone, summed = where(sources < 0, -1, sources), where(sources < 0, -1 - sources, -1)
            values = where(sources < 0, gather(sums, summed), gather(table, alone))
        else:
            values = gather(table, sources)
        node = placeholder(graph, parts.pattern, "pattern", OPAQUE, ())
        assert spec.index_dtype is not None
        pattern = PatternNode(node, "csr", spec.shape, 2, spec.index_dtype, spec.max_nnz)
        found.append(SparseNode(pattern, values))
    return found


def described_matrices(problem: Problem, dtype: DType) -> list[SparseNode]:
    """Those whose pattern has not been found. They cannot be computed.

    A result stands in for each pattern, so that the work is judged by the function's.
    """
    nothing, width = constant(problem.body.results[0].graph, 0, dtype, (0,)), problem.columns
    return [
        SparseNode(PatternNode(result, "csr", (height, width), 2, INT64, 0), nothing)
        for height, result in zip(problem.heights, problem.body.results, strict=False)
    ]
