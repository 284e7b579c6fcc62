"""Which columns each element of a tensor can depend on, and how a primitive passes that on.

A dependence is a union of terms, and a term gives each element the number of a set. So elementwise
ops and views cost no sets, and a sum that every element shares is held once.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, TypeAlias
from weakref import WeakValueDictionary
from zlib import crc32

import numpy as np
from scipy import sparse

from gradwire_ops.sparsity import relations
from gradwire_ops.sparsity.meter import Meter
from gradwire_ops.sparsity.relations import Relation, index_dtype
from gradwire_ops.sparsity.steps import Steps, innermost
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import INT64

_MOST_TERMS = 32
# In entries. Equal sets this small become one object, or each step of a loop would add terms.
_SMALL_SETS = 2**12


@dataclass(frozen=True, eq=False)
class Term:
    """At step s, element i depends on row `ids[s, i]` of `sets`, or for -1 on nothing."""

    steps: Steps
    ids: Array
    sets: Relation


Dependence: TypeAlias = tuple[Term, ...]


class Numbering(NamedTuple):
    """A number, or -1, for each element at each of the steps."""

    steps: Steps
    numbers: Array


class Algebra:
    """Makes and combines dependences on so many `columns`. Equal terms are one object."""

    def __init__(self, columns: int, meter: Meter) -> None:
        self.columns, self.meter = columns, meter
        meter.reserve(16 * columns)
        self.single = meter.counted(sparse.eye_array(columns, dtype=bool, format="csr"))
        self._small_sets: WeakValueDictionary[object, Relation] = WeakValueDictionary()
        self._terms: WeakValueDictionary[object, Term] = WeakValueDictionary()

    def own_columns(self, steps: Sequence[Steps], sizes: Sequence[int]) -> list[Dependence]:
        """For tensors whose elements, one after another, are the columns."""
        found, start = [], 0
        for own, size in zip(steps, sizes, strict=True):
            ids = start + np.arange(own.count * size).reshape(own.count, size)
            found.append(self._term(own, ids, self.single))
            start += ids.size
        return found

    def union(self, dependences: Iterable[Dependence]) -> Dependence:
        terms = tuple(dict.fromkeys(chain(*dependences)))
        if len(terms) <= _MOST_TERMS:
            return terms
        by_steps = defaultdict(list)
        for term in terms:
            by_steps[term.steps].append(term)
        return tuple(chain(*(self.merged(own, steps) for steps, own in by_steps.items())))

    def picked(self, dependence: Dependence, sources: Numbering) -> Dependence:
        """Each element takes that of the element whose position is its number."""
        found, numbers = [], sources.numbers
        for term in dependence:
            steps = innermost(term.steps, sources.steps)
            self.meter.reserve(16 * steps.count * numbers.shape[1])
            at = steps.spread(numbers, sources.steps)
            rows = steps.spread(np.arange(term.steps.count)[:, None], term.steps)
            ids = term.ids[0][at] if term.steps.count == 1 else term.ids[rows, at]
            found.append(self._term(steps, np.where(at < 0, -1, ids), term.sets))
        return self.union(found)

    def from_steps(self, dependence: Dependence, steps: Steps, sources: Array) -> Dependence:
        """Each of the steps takes that of the step whose position is its source, or for -1 none.

        Terms of inner steps stay as they are.
        """
        found: list[Dependence] = [tuple(x for x in dependence if x.steps.depth > steps.depth)]
        for term in (x for x in dependence if x.steps.depth <= steps.depth):
            self.meter.reserve(16 * steps.count * term.ids.shape[1])
            ids = term.ids[steps.within(term.steps)[sources]]
            found.append(self._term(steps, np.where(sources[:, None] < 0, -1, ids), term.sets))
        return self.union(found)

    def summed(
        self, parts: Iterable[tuple[Dependence, Numbering]], count: int, most: Steps
    ) -> Dependence:
        """For `count` groups: that of all the elements which have the group's number.

        Steps that lie within `most` are not told apart.
        """
        by_steps = defaultdict(list)
        for dependence, groups in parts:
            for term in dependence:
                steps = innermost(term.steps, groups.steps)
                by_steps[most if steps.depth > most.depth else steps].append((term, groups))
        found = (
            self.of_rows(steps, self._by_group(own, steps, count))
            for steps, own in by_steps.items()
        )
        return tuple(chain(*found))

    def merged(self, dependence: Sequence[Term], steps: Steps) -> Dependence:
        """As one term, for `steps`."""
        if not dependence:
            return ()
        return self.of_rows(steps, self.relation(dependence, steps, dependence[0].ids.shape[1]))

    def relation(self, dependence: Sequence[Term], steps: Steps, size: int) -> Relation:
        """With a row for each element at each step."""
        own = Numbering(steps, np.arange(size)[None])
        return self._by_group([(term, own) for term in dependence], steps, size)

    def of_rows(self, steps: Steps, sets: Relation) -> Dependence:
        """From what `relation` gives."""
        ids = np.arange(sets.shape[0]).reshape(steps.count, -1)
        if sets.nnz + ids.size <= _SMALL_SETS:
            sets.sort_indices()
            key = (x.astype(INT64).tobytes() for x in (sets.indptr, sets.indices))
            sets = self._small_sets.setdefault(tuple(key), sets)
        return self._term(steps, ids, sets) if sets.nnz else ()

    def expanded(self, members: Relation, sets: Relation) -> Relation:
        """From numbers of `sets` to columns."""
        return members if sets is self.single else relations.product(members, sets, self.meter)

    def _by_group(
        self, parts: Sequence[tuple[Term, Numbering]], target: Steps, count: int
    ) -> Relation:
        rows = target.count * count

        def pair(term: Term, groups: Numbering) -> tuple[Array, Array]:
            steps = innermost(term.steps, groups.steps, target)
            self.meter.reserve(24 * steps.count * term.ids.shape[1])
            numbers = groups.numbers
            if len(numbers) > 1:
                numbers = steps.spread(numbers, groups.steps)
            if target.count > 1:
                numbers = np.where(numbers < 0, -1, steps.within(target)[:, None] * count + numbers)
            return numbers, steps.spread(term.ids, term.steps)

        self.meter.reserve(8 * rows)
        by_sets, found = defaultdict(list), relations.Union((rows, self.columns), self.meter)
        for term, groups in parts:
            by_sets[id(term.sets)].append((term, groups))
        for own in by_sets.values():
            sets, pairs = own[0][0].sets, (pair(*part) for part in own)
            members = relations.from_pairs(pairs, (rows, sets.shape[0]), self.meter)
            found.add(self.expanded(members, sets))
        return found.total()

    def _term(self, steps: Steps, ids: Array, sets: Relation) -> Dependence:
        if ids.max(initial=-1) < 0:
            return ()
        whole = np.broadcast_to(ids, (steps.count, ids.shape[1]))
        ids = np.array(whole, index_dtype(sets.shape[0]), order="C")
        key = steps, id(sets), ids.shape, crc32(ids.data)
        term = self._terms.get(key)
        if term is None or not np.array_equal(term.ids, ids):
            term = self._terms[key] = Term(steps, self.meter.counted(ids), sets)
        return (term,)
