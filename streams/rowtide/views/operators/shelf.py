"""One operator's rows in the task's state, in the order of their keys."""

import json
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import binary, keep
from rowtide.state import State
from rowtide.state.ranks import stable_order
from rowtide.state.sorting import NOTHING
from rowtide.views.changes import batch_of, nulls, signs
from rowtide.views.groups import Groups
from rowtide.views.operators.base import DAWN, NEVER
from rowtide.views.ordering import after, decoded_time, encode, joined, keys_of
from rowtide.views.packing import bundle, pack, unbundle, unpack
from rowtide.views.plan import Expiry
from rowtide_schemas.arrays import Mask, from_numbers, from_spans, present, spans, take

_PREFIX = struct.Struct(">HBB")
_ROWS, _BY_TIME, _NOTE = range(3)
_TIME_BYTES = 9
_EXPIRING_AT_ONCE = 500_000
_BUNDLE_BYTES = 64 * 1024


class Held(NamedTuple):
    keys: pa.Array
    rows: pa.RecordBatch


class Shelf:
    def __init__(self, operator: int, slot: int, schema: pa.Schema, expiry: Expiry | None = None) -> None:
        self.schema = schema
        self._prefix = prefix_of(operator, slot)
        self._index = _PREFIX.pack(operator, slot, _BY_TIME)
        self._expiry = expiry

    def get(self, state: State, keys: pa.Array) -> tuple[Mask, pa.RecordBatch]:
        """Which of the keys are there, and their rows."""
        values = state.get(joined(self._prefix, keys))
        return present(values), self._unpacked(values.drop_null())

    def scan(
        self,
        state: State,
        lows: pa.Array,
        highs: pa.Array,
        *,
        limit: int | None = None,
        reverse: bool = False,
    ) -> Held:
        keys, values = state.scan(
            joined(self._prefix, lows), joined(self._prefix, highs), limit=limit, reverse=reverse
        )
        return self._held(keys, values) if len(keys) else Held(keys, nulls(self.schema))

    def under(self, state: State, prefixes: pa.Array, limit: int | None = None) -> Held:
        return self.scan(state, prefixes, after(prefixes), limit=limit)

    def put(self, state: State, keys: pa.Array, rows: pa.RecordBatch) -> None:
        self._write(state, keys, rows, np.ones(len(keys), bool))

    def remove(self, state: State, keys: pa.Array, rows: pa.RecordBatch) -> None:
        self._write(state, keys, rows, np.zeros(len(keys), bool))

    def apply(self, state: State, keys: pa.Array, changes: pa.RecordBatch) -> None:
        """For changes that have been netted."""
        self._write(state, keys, changes, signs(changes) > 0)

    def expire(self, state: State, closed: int, *, at_once: bool = False) -> None:
        """Remove the rows that are final once the view is closed up to this time.

        Unless `at_once`, those that are too many for one transaction wait for the next steps.
        """
        self._forget(state, *self._due(state, closed, None if at_once else _EXPIRING_AT_ONCE))

    def release(self, state: State, closed: int) -> pa.RecordBatch:
        """Expire, and give the rows."""
        keys, *others = self._due(state, closed, _EXPIRING_AT_ONCE)
        rows = self._unpacked(state.get(keys)) if len(keys) else nulls(self.schema)
        self._forget(state, keys, *others)
        return rows

    def next_due(self, state: State) -> int:
        """How far the view must be closed for the next row to expire."""
        assert self._expiry
        start = binary([self._prefix if self._expiry.leading else self._index])
        for key in state.scan(start, after(start), limit=1).keys.to_pylist():
            return min(NEVER, decoded_time(key[_PREFIX.size :]) + self._expiry.lag)
        return NEVER

    def _due(self, state: State, closed: int, limit: int | None) -> list[pa.Array]:
        """The state's keys of the rows, and then of their entries in the index if there is one."""
        if not self._expiry or closed - self._expiry.lag <= DAWN:
            return [NOTHING.keys]
        start = self._prefix if self._expiry.leading else self._index
        last = encode(from_numbers(np.array([closed - self._expiry.lag]), pa.int64()))
        due = state.scan(binary([start]), after(joined(start, last)), limit=limit).keys
        if self._expiry.leading:
            return [due]
        return [pc.binary_replace_slice(due, 0, _PREFIX.size + _TIME_BYTES, self._prefix), due]

    def _forget(self, state: State, *keys: pa.Array) -> None:
        for each in filter(len, keys):
            state.put(each, pa.nulls(len(each), pa.binary()))

    def _write(self, state: State, keys: pa.Array, rows: pa.RecordBatch, added: Mask) -> None:
        if not len(keys):
            return
        values = pa.nulls(0, pa.binary())
        if count := int(added.sum()):
            values = pack([keep(rows[name], added) for name in self.schema.names], count)
        state.put(joined(self._prefix, keys), _spread(values, added))
        if self._expiry and not self._expiry.leading:
            entries = joined(self._index, encode(rows[self._expiry.column]), keys)
            state.put(entries, from_spans(np.zeros(len(keys), np.int64), b"", pa.binary(), added))

    def _held(self, keys: pa.Array, values: pa.Array) -> Held:
        return Held(pc.binary_replace_slice(keys, 0, _PREFIX.size, b""), self._unpacked(values))

    def _unpacked(self, values: pa.Array) -> pa.RecordBatch:
        return batch_of(unpack(values, self.schema.types), self.schema, len(values))


class Bundles(Shelf):
    """For rows that are never retracted, and are sought only by the columns that lead their keys.

    Those that come together and agree in these columns share an entry, and are read back with one key.
    """

    def add(self, state: State, rows: pa.RecordBatch, groups: Groups, key: Sequence[str]) -> None:
        if not len(rows):
            return
        order = stable_order([groups.numbers])
        values = take(pack([rows[name] for name in self.schema.names], len(rows)), order)
        numbers, shares = groups.numbers[order], spans(values)[0][1:] // _BUNDLE_BYTES
        starts = np.flatnonzero(np.append(True, (numbers[1:] != numbers[:-1]) | (shares[1:] != shares[:-1])))
        keys = keys_of(rows.select(list(dict.fromkeys(key))).take(order[starts]), key)
        state.put(joined(self._prefix, keys), bundle(np.diff(starts, append=len(rows)), values))

    def _held(self, keys: pa.Array, values: pa.Array) -> Held:
        counts, values = unbundle(values)
        return super()._held(take(keys, np.repeat(np.arange(len(keys)), counts)), values)


class Note:
    """A little JSON, which is written only when it changes."""

    def __init__(self, state: State, operator: int) -> None:
        self._state = state
        self._key = binary([note_key(operator)])
        self._saved = state.get(self._key)[0].as_py() or b"{}"
        self.content: dict[str, Any] = json.loads(self._saved)

    def save(self, *, anyway: bool = False) -> None:
        if (text := json.dumps(self.content).encode()) != self._saved or anyway:
            self._state.put(self._key, binary([text]))


def _spread(values: pa.Array, added: Mask) -> pa.Array:
    """With NULL for each of the others."""
    if len(values) == len(added):
        return values
    offsets, data = spans(values)
    lengths = np.zeros(len(added), np.int64)
    lengths[added] = np.diff(offsets)
    return from_spans(lengths, data, pa.binary(), added)


def prefix_of(operator: int, slot: int) -> bytes:
    return _PREFIX.pack(operator, slot, _ROWS)


def note_key(operator: int) -> bytes:
    return _PREFIX.pack(operator, 0, _NOTE)
