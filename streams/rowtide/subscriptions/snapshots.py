"""Brings a follower's copy to one state of its table: by what has changed, or else from nothing.

The answer is spooled at full speed, so the store is held still for no longer if the follower is slow.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from rowtide.arrays import Integers, slices
from rowtide.engine import Engine
from rowtide.errors import Error, PositionLost
from rowtide.latest.earlier import look_back, winners_between
from rowtide.latest.store import LatestStore
from rowtide.latest.winners import Winners
from rowtide.local.spool import Spool
from rowtide.sql.duck import Interrupter
from rowtide.subscriptions.changes import SNAPSHOT_END, Changes, Matches
from rowtide.subscriptions.entries import Entries, View
from rowtide.subscriptions.index import Index
from rowtide.subscriptions.matching import match
from rowtide.subscriptions.template import Interest, Template
from rowtide.subscriptions.tokens import Place, Token, positions_of
from rowtide.subscriptions.workers import Workers
from rowtide_schemas.arrays import Mask, present
from rowtide_schemas.keys import decode_keys, encode_keys

_PAGE_BYTES = 128 * 1024
_MAX_DOUBTFUL_KEYS = 200_000
_LOOKUPS_AT_ONCE = 256
_END_OF_TIME = 2**63 - 1


class Snapshot:
    def __init__(
        self,
        engine: Engine,
        workers: Workers,
        account: str,
        interest: Interest,
        store: LatestStore,
        goal: Token,
    ) -> None:
        self._engine = engine
        self._run = partial(workers.run, account)
        self._interest = interest
        self._table = interest.template.scan.table
        self._store = store
        self._goal = goal
        self._spool = Spool(_PAGE_BYTES)
        self._index = Index()
        self._index.add(interest)

    async def changes(self, start: Token) -> Iterator[Changes]:
        goal = self._goal
        goes_on = start.fingerprint == goal.fingerprint and goal.place.reaches(start.place.offsets)
        if goes_on and await self._add_differences(start.place):
            return _paged(self._spool, start, goal)
        self._spool = Spool(_PAGE_BYTES)
        async for winners in self._winners(with_deletes=False):
            await self._add(winners, winners.times_and_arrivals()[0] >= goal.place.horizon, deleted=False)
        return _marked(self._spool, start, goal, self._interest.template)

    async def _add_differences(self, start: Place) -> bool:
        """False if it cannot be known which of the changed keys the copy has."""
        doubtful: list[bytes] = []
        if start == self._goal.place:
            return True
        async for winners in self._winners(with_deletes=True):
            (partitions, offsets), times = winners.locations().T, winners.times_and_arrivals()[0]
            changed, living = offsets >= np.array(start.offsets)[partitions], present(winners.values)
            was_kept, is_kept = times >= start.horizon, times >= self._goal.place.horizon
            upserted = await self._add(winners, living & is_kept & (changed | ~was_kept), deleted=False)
            await self._add(winners, living & ~changed & was_kept & ~is_kept, deleted=True)
            keys = winners.keys.filter(changed & ~upserted)
            if not self._interest.template.goes_by_key:
                doubtful += keys.to_pylist()
            elif len(keys):
                await self._run(partial(self._match, self._deletes_of(keys)))
            if len(doubtful) > _MAX_DOUBTFUL_KEYS:
                return False
        return not doubtful or await self._add_departures(doubtful, start)

    async def _add_departures(self, keys: list[bytes], start: Place) -> bool:
        """Delete those of these keys whose rows matched at `start`."""
        until = positions_of(self._table, start.offsets)
        first = await look_back(self._engine.log, until)
        if any(first.values()):
            return False
        try:
            earlier = await winners_between(self._engine, self._table, keys, first, until)
        except PositionLost:
            return False
        winners = Winners.of(list(earlier.values()))
        held = present(winners.values) & (winners.times_and_arrivals()[0] >= start.horizon)
        await self._add(winners, held, deleted=True)
        return True

    async def _winners(self, *, with_deletes: bool) -> AsyncIterator[Winners]:
        keys = self._pinned_keys()
        pages = self._store.scan(with_deletes=with_deletes) if keys is None else self._looked_up(keys)
        while (winners := await asyncio.to_thread(next, pages, None)) is not None:
            yield winners if with_deletes else winners.keep(present(winners.values))

    def _pinned_keys(self) -> list[bytes] | None:
        definition, columns = self._table.definition, self._interest.columns
        if not set(definition.key) <= set(columns):
            return None
        schema = pa.schema([definition.schema.arrow.field(name) for name in columns])
        rows = pa.record_batch([*map(list, zip(*self._interest.values, strict=True))], schema=schema)
        return sorted(set(encode_keys(rows, definition.key_columns).to_pylist()))

    def _looked_up(self, keys: list[bytes]) -> Iterator[Winners]:
        for start in range(0, len(keys), _LOOKUPS_AT_ONCE):
            yield Winners.of(list(self._store.holders(keys[start : start + _LOOKUPS_AT_ONCE]).values()))

    def _deletes_of(self, keys: pa.Array) -> Entries:
        definition, count = self._table.definition, len(keys)
        known, _ = decode_keys(keys, definition.key_columns)
        schema = definition.schema.arrow
        columns = [known[f.name] if f.name in definition.key else pa.nulls(count, f.type) for f in schema]
        return Entries(
            pa.record_batch(columns, schema=schema),
            np.ones(count, bool),
            lambda: np.full(count, _END_OF_TIME),
            lambda: pa.nulls(count, pa.binary()),
        )

    async def _add(self, winners: Winners, wanted: Mask, *, deleted: bool) -> Mask:
        """Spool the wanted winners that match, and say which those were."""

        def add(interrupter: Interrupter) -> Integers:
            entries = Entries.of_winners(
                self._engine.tuples, self._table, winners.keep(wanted), deleted=deleted
            )
            return self._match(entries, interrupter)

        matched = np.zeros(len(wanted), bool)
        if wanted.any():
            matched[np.flatnonzero(wanted)[await self._run(add)]] = True
        return matched

    def _match(self, entries: Entries, interrupter: Interrupter) -> Integers:
        if not (claims := list(self._index.route({View.LATEST: entries}))):
            return np.zeros(0, np.int64)
        [outcome] = match(entries, claims, interrupter)
        if isinstance(outcome, Error):
            raise outcome
        matches = outcome.matches
        if len(matches.rows):
            for page in slices(matches.rows.append_column("_op", pa.array(matches.ops)), size=_PAGE_BYTES):
                self._spool.append(page)
        return outcome.entries


def _paged(spool: Spool, start: Token, goal: Token) -> Iterator[Changes]:
    left = spool.row_count
    for page in spool:
        left -= len(page)
        after = goal.torn() if left else goal
        yield Changes(start, after, Matches(page.drop_columns("_op"), page["_op"].to_numpy()), 0, len(page))
        start = after
    yield Changes(start, goal)


def _marked(spool: Spool, start: Token, goal: Token, template: Template) -> Iterator[Changes]:
    torn = goal.torn()
    yield Changes(start, torn, Matches.reset(template.schema, template.key_outputs), 0, 1)
    yield from _paged(spool, torn, torn)
    yield Changes(torn, goal, Matches.mark(SNAPSHOT_END, template.schema), 0, 1)
