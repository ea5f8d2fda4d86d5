"""Turns what a table gives into changes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import Integers, keep
from rowtide.views.changes import SIGN, concat, differ, nulls, signed
from rowtide.views.operators.base import DAWN, Failure, Turn, as_json, with_sign
from rowtide.views.operators.clock import Clock
from rowtide.views.operators.shelf import Shelf
from rowtide.views.plan import OFFSET, PARTITION, Expiry, Source
from rowtide_schemas.arrays import Mask, flags, numbers, present

_STAMP, _LIVING, _TIME = "rowtide stamp", "rowtide living", "rowtide time"


class Appended(NamedTuple):
    """The next tuples of one partition of a table."""

    source: int
    partition: int
    rows: pa.RecordBatch
    """With at least the source's columns."""
    offsets: Integers
    arrival: int
    """The last one's append time, in microseconds."""


class Contended(NamedTuple):
    """Tuples of a keyed table, one for each key, in any order. The greatest stamp of a key wins."""

    source: int
    keys: pa.Array
    stamps: pa.Array
    times: Integers
    living: Mask
    rows: pa.RecordBatch
    """One for each that is living."""


class History:
    def __init__(self, source: Source, schema: pa.Schema) -> None:
        self._source = source
        self._schema = schema

    def take_in(self, turn: Turn, arrivals: Sequence[Appended], clock: Clock | None) -> pa.RecordBatch:
        return concat([nulls(with_sign(self._schema)), *(self._admitted(turn, a, clock) for a in arrivals)])

    def _admitted(self, turn: Turn, arrival: Appended, clock: Clock | None) -> pa.RecordBatch:
        rows = arrival.rows
        if OFFSET in self._schema.names:
            rows = rows.append_column(PARTITION, pa.array(np.full(len(rows), arrival.partition, np.int32)))
            rows = rows.append_column(OFFSET, pa.array(arrival.offsets))
        changes = signed(rows.select(self._schema.names), 1).cast(with_sign(self._schema))
        if not clock:
            return changes
        name = self._source.time
        dated = present(rows[name])
        on_time = clock.admit(arrival[:2], numbers(rows[name]), dated, arrival.arrival)
        self._set_aside(turn, arrival, dated & ~on_time, f"its {name} is past the view's grace period")
        self._set_aside(turn, arrival, ~dated, f"its {name} is NULL, so it is in no window that could close")
        return keep(changes, on_time)

    def _set_aside(self, turn: Turn, arrival: Appended, which: Mask, reason: str) -> None:
        if not which.any():
            return
        table, offsets = self._source.table, arrival.offsets[which].tolist()
        for offset, row in zip(offsets, as_json(arrival.rows.filter(which)), strict=True):
            turn.failures.append(
                Failure(f"{table}-{arrival.partition}-{offset}", "late", reason, table, offset, row)
            )


class Latest:
    """Keeps each key's row, to retract it when it is replaced, is deleted or expires."""

    def __init__(self, number: int, source: Source, schema: pa.Schema) -> None:
        self._schema = schema
        self._retention = source.retention
        own = {_STAMP: pa.binary(), _LIVING: pa.bool_(), _TIME: pa.int64()}
        expiry = Expiry(column=_TIME, lag=source.retention + 1, leading=False) if source.retention else None
        self._shelf = Shelf(number, 0, pa.schema([*schema, *own.items()]), expiry)

    def take_in(self, turn: Turn, arrivals: Sequence[Contended], now: int) -> pa.RecordBatch:
        oldest = now - self._retention if self._retention else DAWN
        parts = [nulls(with_sign(self._schema)), *(self._contest(turn, each, oldest) for each in arrivals)]
        if self._retention:
            expired = self._shelf.release(turn.state, now)
            parts.append(self._shown(expired, flags(expired[_LIVING]), -1))
            turn.due_at = min(turn.due_at, self._shelf.next_due(turn.state))
        return concat(parts)

    def _contest(self, turn: Turn, arrival: Contended, oldest: int) -> pa.RecordBatch:
        found, holders = self._shelf.get(turn.state, arrival.keys)
        wins = np.ones(len(found), bool)
        wins[found] = flags(pc.greater(keep(arrival.stamps, found), holders[_STAMP]))
        places = pa.array(np.cumsum(arrival.living) - 1, mask=~arrival.living)
        living = arrival.living & (arrival.times >= oldest)
        columns = [*(arrival.rows[name].take(places) for name in self._schema.names), arrival.stamps]
        rows = pa.record_batch(
            [*columns, pa.array(living), pa.array(arrival.times)], schema=self._shelf.schema
        )
        if self._retention:
            self._shelf.remove(turn.state, arrival.keys.filter(wins & found), holders.filter(wins[found]))
        self._shelf.put(turn.state, keep(arrival.keys, wins), keep(rows, wins))
        was_living, changed = flags(holders[_LIVING]), wins.copy()
        shown = self._schema.names
        changed[found] &= differ(holders.select(shown), keep(rows, found).select(shown)) | (
            was_living != living[found]
        )
        return concat(
            [self._shown(holders, was_living & changed[found], -1), self._shown(rows, living & changed, 1)]
        )

    def _shown(self, rows: pa.RecordBatch, wanted: Mask, sign: int) -> pa.RecordBatch:
        return keep(signed(rows, sign).select([*self._schema.names, SIGN]), wanted)
