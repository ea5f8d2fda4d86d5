"""Leads from a publication's tuples back to the rows that they came from."""

from bisect import bisect_right
from collections.abc import Sequence

from rowtide.arrays import Integers
from rowtide.errors import RowsForbidden
from rowtide.publishing.inputs import InputBatch


class Places:
    def __init__(self) -> None:
        self._starts = [0]
        self._batches: list[tuple[str, Sequence[int]]] = []

    def add(self, given: InputBatch, kept: Integers) -> None:
        numbers = given.numbers
        if len(kept) < len(numbers):
            numbers = [numbers[row] for row in kept.tolist()]
        if numbers and numbers[-1] - numbers[0] == len(numbers) - 1:
            numbers = range(numbers[0], numbers[-1] + 1)
        self._batches.append((given.place, numbers))
        self._starts.append(self._starts[-1] + len(numbers))

    def renumbered(self, error: RowsForbidden, tuples_before: int) -> RowsForbidden:
        """The error counts the tuples of one write."""
        refusals = []
        for refusal in error.refusals:
            index = tuples_before + refusal.row - 1
            if (batch := bisect_right(self._starts, index) - 1) < len(self._batches):
                place, numbers = self._batches[batch]
                refusal = refusal._replace(place=place, row=int(numbers[index - self._starts[batch]]))
            refusals.append(refusal)
        return RowsForbidden(refusals, "" if tuples_before else error.args[1])
