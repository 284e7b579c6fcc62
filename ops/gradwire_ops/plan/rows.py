"""Finds the runs of kernels and matrix products that can take their rows a block at a time.

Softmax, variance, a regression and their like pass over each row several times. Step by step, every
pass reads memory; block by block, only the first does.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import prod

from gradwire_ops.interruption import checkpoint
from gradwire_ops.plan.chunks import CHUNK_WORK, ENOUGH_CHUNKS, MOST_CHUNKS
from gradwire_ops.plan.kernel import Launch, LibraryCall, Loop, Rows, Step
from gradwire_ops.plan.walks import Walk, is_thin_product, walk_of

# A block stays in a core's own cache.
_BLOCK_BYTES = 256 * 2**10
# One row may take more, since a step needs only some of its buffers.
_LARGEST_ROW = 2**20
# A smaller tensor is in the cache anyway when the next kernel reads it.
_WORTH_BLOCKING = 2**20
_MOST_STEPS = 16
_FEWEST_ROWS = 16
# In elements: a kernel that takes so little memory may be moved out of a run's way.
_SLIGHT = 2**14
# With fewer rows in a block, BLAS spends its time on the matrix that they share.
_FEWEST_FOR_BLAS = 32


def in_rows(steps: Sequence[Step], with_products: bool) -> Iterator[Step]:
    """The same steps, with runs of them joined where that saves reading.

    Slight kernels may go before or after a run that they would part. Products need a BLAS
    that keeps to the thread which calls it.
    """
    run: list[Walk] = []
    waiting: list[Step] = []  # Slight kernels that need the run's results.
    for step in steps:
        checkpoint()
        walk = _walk(step, with_products)
        if walk and run and not _reads_from(step, waiting) and _can_join(run, walk):
            run.append(walk)
        elif walk and _is_slight(step) and _is_large(run) and len(waiting) < _MOST_STEPS:
            if _reads_from(step, [*waiting, *(one.step for one in run)]):
                waiting.append(step)
            else:
                yield step
        else:
            yield from (*_joined(run), *waiting)
            run, waiting = [walk] if walk else [], []
            if isinstance(step, Loop):
                yield replace(step, steps=tuple(in_rows(step.steps, with_products)))
            elif not walk:
                yield step
    yield from (*_joined(run), *waiting)


def _walk(step: Step, with_products: bool) -> Walk | None:
    if isinstance(step, LibraryCall):
        return walk_of(step) if with_products and is_thin_product(step) else None
    return walk_of(step) if isinstance(step, Launch) and not step.overwrites else None


def _reads_from(step: Step, others: Iterable[Step]) -> bool:
    reads = set(step.reads)
    return any(not reads.isdisjoint(other.writes) for other in others)


def _is_slight(step: Step) -> bool:
    return isinstance(step, Launch) and prod(step.extents) <= _SLIGHT


def _is_large(run: Sequence[Walk]) -> bool:
    return any(buffer.nbytes >= _WORTH_BLOCKING for one in run for buffer in one.walked)


def _is_flat(walk: Walk) -> bool:
    return isinstance(walk.step, Launch) and walk.step.kernel.rank == 1


def _rows(run: Sequence[Walk]) -> int:
    return min(one.rows for one in run)


def _joined(run: Sequence[Walk]) -> Sequence[Step]:
    passes = Counter(buffer for one in run for buffer in one.walked)
    saves = any(count > 1 and buffer.nbytes >= _WORTH_BLOCKING for buffer, count in passes.items())
    steps = tuple(one.step for one in run)
    # A block cannot split a row, so with few threads would go idle, as they do in a batch anyway.
    has_batch = any(isinstance(step, LibraryCall) and step.node.ndim > 2 for step in steps)
    if saves and (has_batch or _rows(run) >= ENOUGH_CHUNKS):
        return [Rows(steps, _rows(run), _span(run))]
    return steps


def _can_join(run: Sequence[Walk], walk: Walk) -> bool:
    longer = [*run, walk]
    rows = _rows(longer)
    if rows < _FEWEST_ROWS or len(longer) > _MOST_STEPS or all(map(_is_flat, longer)):
        return False
    # A kernel's first axis may have merged with its next.
    if any(one.rows % rows if isinstance(one.step, Launch) else one.rows != rows for one in longer):
        return False
    if walk.rows != _rows(run) and not any(walk.apart & one.finished for one in run):
        return False
    for earlier in run:
        passed_on = set(earlier.step.writes).intersection(walk.step.reads)
        if not passed_on <= earlier.finished & walk.apart:
            return False
    span = _span(longer)
    is_cut = any(isinstance(x.step, LibraryCall) and x.step.node.ndim == 2 for x in longer)
    fewest = _FEWEST_FOR_BLAS if is_cut else 1
    return span >= fewest and all(-(-rows // span) <= one.most_blocks for one in longer)


def _span(run: Sequence[Walk]) -> int:
    """0 if a single row is too much for the cache."""
    rows, work = _rows(run), sum(one.work for one in run)
    nbytes = sum(buffer.nbytes for buffer in set().union(*(one.walked for one in run)))
    # Costly rows get shorter blocks, so that there are enough for every thread.
    enough = max(-(-rows * len(run) * CHUNK_WORK // work), -(-rows // MOST_CHUNKS))
    if nbytes > rows * _LARGEST_ROW:
        return 0
    return min(max(rows * _BLOCK_BYTES // max(nbytes, 1), 1), enough, rows)
