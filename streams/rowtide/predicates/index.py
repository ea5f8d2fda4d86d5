"""Finds which of many predicates can overlap another, without trying each."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from rowtide.predicates.predicate import Predicate
from rowtide.predicates.values import Cut, Values
from rowtide_schemas.arrays import Mask


class PredicateIndex:
    def __init__(self, predicates: Sequence[Predicate]) -> None:
        self._predicates = predicates
        names = {name for predicate in predicates for name in predicate.columns}
        self._columns = {name: _Column([each.values(name) for each in predicates]) for name in names}

    def overlapping(self, predicate: Predicate) -> list[int]:
        """Their places, in order."""
        possible = np.zeros(len(self._predicates), bool)
        for case in predicate.cases:
            inside = np.ones(len(self._predicates), bool)
            for name in case.keys() & self._columns.keys():
                inside &= self._columns[name].meeting(case[name])
            possible |= inside
        return [at for at in np.flatnonzero(possible).tolist() if self._predicates[at].overlaps(predicate)]


class _Column:
    """Every span of every set, with each end as its rank among all the cuts."""

    def __init__(self, sets: Sequence[Values]) -> None:
        self._cuts = sorted({cut for values in sets for cut in values.cuts})
        self._has_null = np.array([values.has_null for values in sets], bool)
        spans = [(at, *self._ranks(*span)) for at, values in enumerate(sets) for span in values.spans()]
        self._owners, self._lows, self._highs = np.array(spans, np.int64).reshape(-1, 3).T.copy()

    def meeting(self, values: Values) -> Mask:
        found: Mask = self._has_null & values.has_null
        beyond = 2 * len(self._cuts) + 2
        lows, highs = np.array([*(self._ranks(*span) for span in values.spans()), (beyond, beyond)]).T
        first_ending_after = np.searchsorted(highs, self._lows, side="right")
        found[self._owners[lows[first_ending_after] < self._highs]] = True
        return found

    def _ranks(self, low: Cut | None, high: Cut | None) -> tuple[int, int]:
        return -2 if low is None else self._rank(low), 2 * len(self._cuts) if high is None else self._rank(
            high
        )

    def _rank(self, cut: Cut) -> int:
        """Odd for one that falls between two of them."""
        at = bisect_left(self._cuts, cut)
        return 2 * at - (at == len(self._cuts) or self._cuts[at] != cut)
