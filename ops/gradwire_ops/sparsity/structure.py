"""All of a sparse matrix but its values: its pattern, the seeds of its passes, and its sources."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gradwire_ops.backends.cpu.runtime.linker import Compiler
from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node, ancestors
from gradwire_ops.graph.primitive import Form
from gradwire_ops.sparsity.compression import compress_hessian, compress_jacobian, passes_of
from gradwire_ops.sparsity.indices import Indices
from gradwire_ops.sparsity.meter import BYTES_PER_ENTRY, Meter, TooManyEntriesError
from gradwire_ops.sparsity.patterns import pattern_of
from gradwire_ops.sparsity.problem import Problem
from gradwire_ops.sparsity.relations import Relation, index_dtype, lengths, row_numbers
from gradwire_ops.sparsity.scheme import Parts, Scheme, Structure, colours_name
from gradwire_ops.tensor.dense import Array, ShapeOnly
from gradwire_ops.tensor.dtypes import BOOL, INT64
from gradwire_ops.tensor.sparse import CsrPattern, Sparse
from gradwire_ops.tensor.values import spec_of

# Copied variables are given up if their rows are longer than this on average, as where a sum
# over all terms is squared. With no more columns than this, they could not save a pass.
_LONGEST_ROWS = 32
# Slices colour well as they are, so copies of those must do better than this.
_FEW_PASSES = 2


class _Assembly(NamedTuple):
    """`sources` is the place of each entry in the passes, or `-1 - n` for the nth sum.

    That is of the places in `terms` from `runs[n]` up to `runs[n + 1]`.
    """

    pattern: Relation
    sources: Array
    terms: Array | None = None
    runs: Array | None = None


def find_structure(
    problem: Problem, indices: Indices, meter: Meter, compiler: Compiler, budget: int
) -> Structure:
    variables, pattern = _variables(problem, indices, meter, budget)
    compress = compress_hessian if problem.is_hessian else compress_jacobian
    meter.reserve_entries(pattern.nnz + sum(pattern.shape))
    column_colours, row_colours, places = compress(pattern, compiler)
    forward, reverse = passes_of(column_colours), passes_of(row_colours)
    origins = None if variables is problem.body else _origins(problem, variables, indices, meter)
    if interleaves := origins is not None and problem.is_hessian:
        colours, rows = np.divmod(places, pattern.shape[0])
        places = rows * forward + colours
    body = variables.parameters, variables.results
    tensors: dict[str, Array | Sparse] = {
        colours_name(is_forward, at): own
        for is_forward, colours, seeded in zip(
            (True, False), (column_colours, row_colours), body, strict=True
        )
        if passes_of(colours)
        for at, own in enumerate(_by_tensor(colours, seeded))
    }
    dtype = index_dtype(forward * pattern.shape[0] + reverse * pattern.shape[1], pattern.nnz)
    for number, found in enumerate(_assemblies(problem, pattern, places, origins, meter)):
        parts = Parts.of(number)
        tensors[parts.pattern] = _as_tensor(found.pattern)
        for name, array in zip(parts[1:], found[1:], strict=True):
            if array is not None:
                tensors[name] = array.astype(dtype)
    specs = tuple((name, spec_of(tensor)) for name, tensor in tensors.items())
    return Structure(Scheme(origins is not None, interleaves, forward, reverse, specs), tensors)


def _variables(
    problem: Problem, indices: Indices, meter: Meter, budget: int
) -> tuple[Body, Relation]:
    copied = problem.from_copies() if problem.columns > _LONGEST_ROWS else None
    if copied is not None:
        size = sum(x.size for x in (*copied.parameters, *copied.results))
        most = min(_LONGEST_ROWS * size, budget // (3 * BYTES_PER_ENTRY))
        with suppress(TooManyEntriesError), meter.at_most(most):
            pattern = pattern_of(copied, problem.is_hessian, indices, meter)
            is_irregular = any(x.op.form is Form.GATHER for x in ancestors(copied.parameters))
            if is_irregular or np.bincount(pattern.indices).max(initial=0) <= _FEW_PASSES:
                return copied, pattern
    return problem.body, pattern_of(problem.body, problem.is_hessian, indices, meter)


def _origins(problem: Problem, variables: Body, indices: Indices, meter: Meter) -> Array:
    """The column that each variable is a copy of, or -1."""
    copying = pattern_of(Body(problem.body.parameters, variables.parameters), False, indices, meter)
    origins = np.full(copying.shape[0], -1, index_dtype(problem.columns))
    origins[lengths(copying) > 0] = copying.indices
    return origins


def _by_tensor(colours: Array, tensors: Sequence[Node]) -> Iterator[Array]:
    """An axis along which they do not change is dropped, so that kernels test them less often."""
    ends = list(accumulate(tensor.size for tensor in tensors))
    for flat, tensor in zip(np.split(colours, ends), tensors, strict=False):
        own = flat.reshape(tensor.shape)
        for axis in range(own.ndim):
            first = own[(*[slice(None)] * axis, slice(1))]
            own = first if (own == first).all() else own
        yield np.array(own, index_dtype(len(colours)), order="C")


def _assemblies(
    problem: Problem, pattern: Relation, places: Array, origins: Array | None, meter: Meter
) -> Iterator[_Assembly]:
    if problem.is_hessian:
        yield (
            _Assembly(pattern, places)
            if origins is None
            else _symmetric(
                problem.columns,
                origins[row_numbers(pattern)],
                origins[pattern.indices],
                places,
                meter,
            )
        )
        return
    for first, stop in pairwise(accumulate(problem.heights, initial=0)):
        own = pattern if stop - first == pattern.shape[0] else pattern[first:stop]
        sources = places[pattern.indptr[first] : pattern.indptr[stop]]
        if origins is None:
            yield _Assembly(own, sources)
        else:
            shape = stop - first, problem.columns
            yield _added_up(shape, row_numbers(own), origins[own.indices], sources, meter)


def _added_up(
    shape: tuple[int, int], rows: Array, columns: Array, places: Array, meter: Meter
) -> _Assembly:
    """Of entries that may coincide. Those with the column -1 are left out."""
    meter.reserve_entries(len(places))
    keys, places = (rows.astype(INT64) * shape[1] + columns)[columns >= 0], places[columns >= 0]
    order = np.argsort(keys, kind="stable")
    keys, places = keys[order], places[order]
    meter.reserve_entries(len(places))
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    counts, (rows, columns) = np.diff(starts, append=len(keys)), np.divmod(keys[starts], shape[1])
    pointers = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=shape[0]))])
    pattern = sparse.csr_array((np.ones(len(rows), bool), columns, pointers), shape=shape)
    if not (is_sum := counts > 1).any():
        return _Assembly(pattern, places)
    runs = np.concatenate([[0], np.cumsum(counts[is_sum])])
    sources = np.where(is_sum, -np.cumsum(is_sum, dtype=INT64), places[starts])
    return _Assembly(pattern, sources, places[np.repeat(is_sum, counts)], runs)


def _symmetric(size: int, rows: Array, columns: Array, places: Array, meter: Meter) -> _Assembly:
    """The lower triangle is added up, and the upper is its mirror image."""
    lower = _added_up((size, size), rows, np.where(columns <= rows, columns, -1), places, meter)
    numbers = lower.pattern.astype(index_dtype(lower.pattern.nnz + 1))
    numbers.data[:] = np.arange(1, numbers.nnz + 1)
    whole = numbers.maximum(numbers.T.tocsr())
    return lower._replace(pattern=whole, sources=lower.sources[whole.data - 1])


def _as_tensor(pattern: Relation) -> Sparse:
    dtype = index_dtype(pattern.nnz, *pattern.shape)
    shape = int(pattern.shape[0]), int(pattern.shape[1])
    own = CsrPattern(shape, pattern.indptr.astype(dtype), pattern.indices.astype(dtype))
    for array in own.fields.values():
        array.flags.writeable = False  # Every reply shares them.
    return Sparse(own, ShapeOnly(BOOL, (own.nnz,)))
