"""The graphs of whole Jacobians and Hessians, dense or sparse."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise

from gradwire_ops.control.jacobians import Pass, own_colours
from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.indexing import expand_runs, gather, scatter_sum
from gradwire_ops.primitives.joining import concat
from gradwire_ops.primitives.leaves import constant, placeholder
from gradwire_ops.primitives.patterns import PatternNode
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.primitives.views import matrix_transpose, reshape, slice_axis
from gradwire_ops.run.passes import run_passes
from gradwire_ops.sparsity.problem import Problem, independent
from gradwire_ops.sparsity.scheme import COLUMN_COLOURS, ROW_COLOURS, Parts, Scheme
from gradwire_ops.tensor.dtypes import INT64, OPAQUE, DType
from gradwire_ops.transforms.differentiate import gradients


class Matrices:
    """`seeds` weight the results of a Hessian. The passes run in chunks of `pass_bytes`."""

    def __init__(
        self, problem: Problem, seeds: Sequence[Node], dtype: DType, pass_bytes: int
    ) -> None:
        self.problem, self._seeds, self._dtype = problem, seeds, dtype
        self._graph, self._pass_bytes = problem.body.results[0].graph, pass_bytes

    def dense(self) -> Sequence[Node]:
        """In the direction that has fewer passes."""
        heights, width = self.problem.heights, self.problem.columns
        if not (width and sum(heights)):
            return [constant(self._graph, 0, self._dtype, (height, width)) for height in heights]
        inputs, results = self.problem.body.parameters, self._rows(self.problem.body)
        passes = partial(run_passes, most_bytes=self._pass_bytes)
        if sum(heights) < width:
            one, colours = Pass.of(results, inputs, is_forward=False), own_colours(results)
            (whole,) = passes(one, colours, sum(heights), arrange=self._side_by_side)
            return [slice_axis(whole, 0, *ends) for ends in pairwise(accumulate([0, *heights]))]
        one, colours = Pass.of(inputs, results, is_forward=True), own_colours(inputs)
        if self.problem.is_hessian:  # Its columns serve as its rows.
            return passes(one, colours, width, arrange=self._side_by_side)
        return passes(one, colours, width, arrange=self._as_columns, axis=1)

    def sparse(self, scheme: Scheme) -> list[SparseNode]:
        specs = dict(scheme.specs)

        def given(name: str) -> Node:
            return placeholder(self._graph, name, "values", specs[name].dtype, specs[name].shape)

        gathered = self.problem.from_gathers() if scheme.from_gathers else None
        body = self.problem.body if gathered is None else independent(gathered)
        inputs, results = body.parameters, self._rows(body)
        forward = self._coloured(inputs, results, True, given(COLUMN_COLOURS), scheme.forward)
        reverse = self._coloured(results, inputs, False, given(ROW_COLOURS), scheme.reverse)
        passes, found = concat([forward, reverse], 0), []
        for parts in map(Parts.of, range(len(self.problem.heights))):
            sources, spec = given(parts.sources), specs[parts.pattern]
            if parts.terms in specs:
                terms, runs = gather(passes, given(parts.terms)), given(parts.runs)
                sums = scatter_sum(terms, expand_runs(runs, terms.size), runs.size - 1)
                alone, summed = (
                    where(sources < 0, -1, sources),
                    where(sources < 0, -1 - sources, -1),
                )
                values = where(sources < 0, gather(sums, summed), gather(passes, alone))
            else:
                values = gather(passes, sources)
            node = placeholder(self._graph, parts.pattern, "pattern", OPAQUE, ())
            assert spec.index_dtype is not None
            pattern = PatternNode(node, "csr", spec.shape, 2, spec.index_dtype, spec.max_nnz)
            found.append(SparseNode(pattern, values))
        return found

    def described(self) -> list[SparseNode]:
        """Sparse matrices whose pattern has not been found. They cannot be computed."""
        nothing, width = constant(self._graph, 0, self._dtype, (0,)), self.problem.columns
        return [
            SparseNode(PatternNode(result, "csr", (height, width), 2, INT64, 0), nothing)
            for height, result in zip(self.problem.heights, self.problem.body.results, strict=False)
        ]

    def _rows(self, body: Body) -> Sequence[Node]:
        """What the matrix is the Jacobian of."""
        if not self.problem.is_hessian:
            return body.results
        slopes = gradients(list(zip(body.results, self._seeds, strict=True)), body.parameters)
        return [slope or x.filled(0) for slope, x in zip(slopes, body.parameters, strict=True)]

    def _coloured(
        self,
        seeded: Sequence[Node],
        sought: Sequence[Node],
        is_forward: bool,
        colours: Node,
        count: int,
    ) -> Node:
        """The results of all the passes in one direction, as one vector."""
        if not count:
            return constant(self._graph, 0, self._dtype, (0,))
        ends = pairwise(accumulate((x.size for x in seeded), initial=0))
        own = [
            reshape(slice_axis(colours, 0, *at), x.shape)
            for x, at in zip(seeded, ends, strict=True)
        ]
        one = Pass.of(seeded, sought, is_forward)
        (whole,) = run_passes(one, own, count, self._pass_bytes, self._side_by_side)
        return reshape(whole, (whole.size,))

    def _side_by_side(self, results: Sequence[Node]) -> list[Node]:
        return [concat(list(map(self._flat, results)), 1)]

    def _as_columns(self, results: Sequence[Node]) -> list[Node]:
        return [matrix_transpose(self._flat(rows)) for rows in results]

    def _flat(self, rows: Node) -> Node:
        return reshape(cast(rows, self._dtype), (rows.shape[0], rows.size // rows.shape[0]))
