"""Which rows of a batch agree in some columns."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from rowtide.arrays import Integers
from rowtide.state.ranks import sortable_bits, stable_order
from rowtide.views.ordering import encode, is_whole, keys_of
from rowtide_schemas import arrays
from rowtide_schemas.arrays import Mask, Numbers

_WORTH_CODING = 500
_SLOTS_A_ROW = 8
"""A table with a slot for every code that there could be beats hashing, while it is no larger than this."""


class Groups(NamedTuple):
    keys: pa.Array
    """Each once."""
    numbers: Integers
    """Each row's."""

    @classmethod
    def of(cls, keys: pa.Array) -> Self:
        encoded = keys.dictionary_encode()
        return cls(encoded.dictionary, arrays.numbers(encoded.indices).astype(np.int64))

    @classmethod
    def by(cls, rows: pa.RecordBatch, columns: Sequence[str]) -> Self:
        """Of many rows, only one of each group has its key made."""
        if len(rows) < _WORTH_CODING:
            return cls.of(keys_of(rows, columns))
        numbers, count = _numbered(rows, columns)
        members = np.empty(count, np.int64)
        members[numbers] = np.arange(len(rows))
        return cls(keys_of(rows.select(list(dict.fromkeys(columns))).take(members), columns), numbers)

    def firsts(self) -> Integers:
        rows = np.full(len(self.keys), len(self.numbers))
        np.minimum.at(rows, self.numbers, np.arange(len(self.numbers)))
        return rows

    def lasts(self) -> Integers:
        rows = np.full(len(self.keys), -1)
        np.maximum.at(rows, self.numbers, np.arange(len(self.numbers)))
        return rows

    def least(self, values: Integers) -> Integers:
        """The first row of each group that has its least value, or else the number of rows."""
        least = np.full(len(self.keys), np.iinfo(np.int64).max)
        np.minimum.at(least, self.numbers, values)
        winners = np.flatnonzero(values == least[self.numbers])
        return np.append(winners, len(values))[self.of_rows(winners).firsts()]

    def total(self, values: Numbers) -> Integers:
        totals = np.zeros(len(self.keys), np.int64)
        np.add.at(totals, self.numbers, values.astype(np.int64, copy=False))
        return totals

    def of_rows(self, wanted: Mask | Integers) -> Self:
        return self._replace(numbers=self.numbers[wanted])


def _numbered(rows: pa.RecordBatch, columns: Sequence[str]) -> tuple[Integers, int]:
    """The columns' codes are the digits of one number."""
    codes, bound = np.zeros(len(rows), np.int64), 1
    for name in columns:
        digits, base = _codes(rows[name])
        if (bound * base).bit_length() >= sortable_bits(len(rows)):
            codes, bound = _without_gaps(codes, bound)
        codes, bound = digits if bound == 1 else codes * base + digits, bound * base
    return _without_gaps(codes, bound)


def _codes(values: pa.Array) -> tuple[Integers, int]:
    """A number for each value that only its equals share, and a bound on those."""
    if is_whole(values.type) and not values.null_count:
        numbers = arrays.numbers(values)
        least = int(numbers.min())
        if (bound := int(numbers.max()) - least + 1) <= _SLOTS_A_ROW * len(values):
            return np.subtract(numbers, least, dtype=np.int64), bound
    is_plain = is_whole(values.type) or values.type in (pa.string(), pa.binary())
    encoded = (values if is_plain else encode(values)).dictionary_encode("encode")
    return arrays.numbers(encoded.indices).astype(np.int64), len(encoded.dictionary)


def _without_gaps(codes: Integers, bound: int) -> tuple[Integers, int]:
    if bound <= _SLOTS_A_ROW * len(codes):
        is_used = np.zeros(bound, bool)
        is_used[codes] = True
        used, numbers = np.flatnonzero(is_used), np.empty(bound, np.int64)
        numbers[used] = np.arange(len(used))
        return numbers[codes], len(used)
    order = stable_order([codes]) if bound.bit_length() < sortable_bits(len(codes)) else np.argsort(codes)
    rising, numbers = codes[order], np.empty_like(codes)
    numbers[order] = np.cumsum(np.append(False, rising[1:] != rising[:-1]))
    return numbers, int(numbers[order[-1]]) + 1
