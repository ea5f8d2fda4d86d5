"""The last row that a sink was given for each key, and so which changes are news to it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import Integers, lengths, pick
from rowtide.connectors.events import Changes, Op, Shape
from rowtide.connectors.protocol import RowRefused
from rowtide.connectors.sinking.stored_rows import StoredRows
from rowtide.log.interface import MAX_RECORD_BYTES
from rowtide.state import State
from rowtide_schemas.arrays import Mask, flags, present
from rowtide_schemas.keys import encode_keys

_ROW, _DOUBT = b"row/", b"doubt/"
_LARGEST = MAX_RECORD_BYTES - 100


class Comparison(NamedTuple):
    news: Integers
    """The indexes of the changes that the sink is to be given."""
    keys: pa.Array
    before: pa.Array
    after: pa.Array
    doubts: Integers
    """For each one's key, the offset of a change that the target may have had, or -1."""
    settling: Mask


class Delivered:
    """Changes come with their tuples' offsets, and a key may come many times.

    A write that is cut off may have reached the target, and may be compacted out of the log before the next
    try. So its offset is first noted as a doubt, and the key's next change from there is always news.
    """

    def __init__(self, state: State, shape: Shape, epoch: int) -> None:
        self._state = state
        self._rows = StoredRows(state, shape, epoch)
        self._key = [column for name in shape.key for column in shape.columns if column.name == name]
        self._is_history = shape.is_history

    def compare(self, changes: Changes[pa.RecordBatch], offsets: Integers) -> Comparison:
        keys, living = encode_keys(changes.rows, self._key), ~changes.are(Op.DELETE)
        after, held = self._rows.encode(changes.rows, living), self._state.get(_under(_ROW, keys))
        previous = _previous(keys)
        is_first = previous < 0
        before = pc.if_else(is_first, self._rows.upgraded(held), after.take(np.maximum(previous, 0)))
        doubts = (
            self._state.get(_under(_DOUBT, keys)).cast(pa.string()).cast(pa.int64()).fill_null(-1).to_numpy()
        )
        settling = (doubts >= 0) & (offsets >= doubts) & (is_first | (offsets[previous] < doubts))
        is_owed = self._is_history | (is_first & self._rows.are_before_reset(held))
        is_news = np.where(living, is_owed | ~flags(pc.equal(before, after)), present(before))
        return Comparison(np.flatnonzero(is_news | settling), keys, before, after, doubts, settling)

    def news(self, changes: Changes[pa.RecordBatch], comparison: Comparison) -> Changes[pa.RecordBatch]:
        """An upsert of a key that the sink lacks is an insert."""
        news, keys, before, after, *_ = comparison
        if (lengths(keys) + lengths(after)).max() > _LARGEST:
            raise RowRefused(f"The row is over {_LARGEST:,} bytes, which is too large to remember.")
        ops = np.where(present(after), np.where(present(before), Op.UPSERT, Op.INSERT), Op.DELETE)
        return replace(
            changes.take(news), ops=ops[news].astype(np.uint8), before=self._rows.decode(pick(before, news))
        )

    def doubts(self, changes: Changes[pa.RecordBatch], offsets: Integers) -> tuple[pa.Array, pa.Array]:
        """The keys and values that the log's copy of the state must have while these are being written."""
        comparison = self.compare(changes, offsets)
        rows = comparison.news[offsets[comparison.news] > comparison.doubts[comparison.news]]
        values = pa.array(offsets[rows]).cast(pa.string()).cast(pa.binary())
        return _under(_DOUBT, comparison.keys.take(rows)), values

    def note(self, comparison: Comparison) -> None:
        """The sink has taken the news."""
        news, keys, _, after, _, settling = comparison
        self._state.put(_under(_ROW, pick(keys, news)), pick(after, news))
        self._state.put(_under(_DOUBT, keys.filter(settling)), pa.nulls(int(settling.sum()), pa.binary()))


def _under(prefix: bytes, keys: pa.Array) -> pa.Array:
    return pc.binary_replace_slice(keys, 0, 0, prefix)


def _previous(keys: pa.Array) -> Integers:
    """The index of the same key's last appearance before each, or -1."""
    codes = keys.dictionary_encode().indices.to_numpy()
    order, previous = np.argsort(codes, kind="stable"), np.full(len(codes), -1)
    repeats = codes[order[1:]] == codes[order[:-1]]
    previous[order[1:][repeats]] = order[:-1][repeats]
    return previous
