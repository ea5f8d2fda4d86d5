"""Rows that are seldom read again before they expire, kept in the batches that they came in."""

from collections.abc import Iterator
from itertools import accumulate, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import binary, keep
from rowtide.state import State
from rowtide.views.operators.base import DAWN
from rowtide.views.operators.shelf import prefix_of
from rowtide.views.ordering import after, encode, joined, keys_of
from rowtide.views.plan import Expiry, Names
from rowtide_schemas.arrays import Numbers, from_list, from_numbers, from_spans, numbers

_BLOCK_BYTES = 512 * 1024
_MOST_BLOCKS = 512
"""A search may read them all, so this bounds its cost."""
_BLOCKS_AT_ONCE = 32
_ANY = from_list([b""], pa.binary())


class Pile:
    """A block is an Arrow record batch, under its newest time and the key of its first row. No time is NULL.

    Each has a label too, with the same key and no value, so that it can be counted and removed unread.
    """

    def __init__(
        self, operator: int, slots: tuple[int, int], schema: pa.Schema, key: Names, expiry: Expiry
    ) -> None:
        self._labels, self._blocks = (prefix_of(operator, slot) for slot in slots)
        self._schema = schema
        self._key = key
        self._expiry = expiry

    def add(self, state: State, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Returns the rows for which there is no room."""
        room = max(0, _MOST_BLOCKS - len(self._listed(state)))
        if not (blocks := list(islice(_cut(rows.select(self._schema.names)), room))):
            return rows
        *starts, count = accumulate(map(len, blocks), initial=0)
        newest = np.maximum.reduceat(numbers(rows[self._expiry.column])[:count], starts)
        keys = joined(_encoded(newest), keys_of(rows.take(starts), self._key))
        contents = (block.serialize() for block in blocks)
        values = pa.concat_arrays([from_spans(np.array([len(each)]), each, pa.binary()) for each in contents])
        state.put(joined(self._labels, keys), binary([b""] * len(keys)))
        state.put(joined(self._blocks, keys), values)
        return rows[count:]

    def since(self, state: State, time: int) -> Iterator[pa.RecordBatch]:
        """The rows of that time or later."""
        keys = self._listed(state, low=_encoded([time]))
        for start in range(0, len(keys), _BLOCKS_AT_ONCE):
            values = state.get(joined(self._blocks, keys[start : start + _BLOCKS_AT_ONCE]))
            rows = pa.concat_batches(pa.ipc.read_record_batch(v.as_buffer(), self._schema) for v in values)
            yield keep(rows, numbers(rows[self._expiry.column]) >= time)

    def expire(self, state: State, closed: int) -> None:
        last = closed - self._expiry.lag
        if last > DAWN and len(keys := self._listed(state, high=_encoded([last]))):
            for prefix in (self._labels, self._blocks):
                state.put(joined(prefix, keys), pa.nulls(len(keys), pa.binary()))

    def _listed(self, state: State, low: pa.Array = _ANY, high: pa.Array = _ANY) -> pa.Array:
        labels = state.scan(joined(self._labels, low), after(joined(self._labels, high))).keys
        return pc.binary_replace_slice(labels, 0, len(self._labels), b"")


def _encoded(times: Numbers | list[int]) -> pa.Array:
    return encode(from_numbers(np.asarray(times), pa.int64()))


def _cut(rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    if len(rows) > 1 and (count := rows.nbytes // _BLOCK_BYTES) > 1:
        length = max(1, len(rows) // count)
        for start in range(0, len(rows), length):
            yield from _cut(rows.slice(start, length))
    elif len(rows):
        yield rows
