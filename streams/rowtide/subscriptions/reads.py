"""One read of a table's log, decoded once, and the views that subscribers have of it."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from rowtide.archives.reading import Archived
from rowtide.arrays import Integers
from rowtide.catalog import Table
from rowtide.coordination.changelog import Checkpoint
from rowtide.engine import Engine
from rowtide.latest.winners import Contender, Winners
from rowtide.log import Batch
from rowtide.subscriptions.entries import Entries, View
from rowtide.subscriptions.tokens import Place
from rowtide.tuples.decoding import TupleReader, Tuples

_OVERHEAD_BYTES = 8192
_INLINE_BYTES = 32 * 1024
"""Below this, handing the work to a thread costs more than doing it."""


class Read(NamedTuple):
    table: Table
    before: Place
    after: Place
    views: Mapping[View, Entries]

    @property
    def size(self) -> int:
        """Roughly what holding it costs: the rows, and as much again for the records behind them."""
        return _OVERHEAD_BYTES + 2 * sum(entries.rows.nbytes for entries in set(self.views.values()))


async def table_for(engine: Engine, table: Table, batches: Sequence[Batch]) -> Table:
    """The table as it is now, with every schema known that these records may use."""
    await engine.catalog.refresh()
    table = engine.catalog.current(table)
    await engine.catalog.adoptions.learn(table, batches)
    return table


def place_after(before: Place, batches: Sequence[Batch]) -> Place:
    offsets = list(before.offsets)
    for batch in batches:
        offsets[batch.partition.number] = batch.next_offset
    return Place(tuple(offsets), before.horizon)


async def archived_read(engine: Engine, table: Table, before: Place, partition: int) -> Read | None:
    """Some of a partition's tuples that the log no longer has. None if no archive has them either."""
    backfill = await engine.archives.backfill(table, partition, before.offsets[partition], briefly=True)
    if not backfill.complete:
        return None
    parts = [_archived_entries(partition, batch) async for batch in backfill.batches()]
    order = np.arange(sum(len(part.rows) for part in parts))
    views = {View.TUPLES: await asyncio.to_thread(Entries.gather, parts, order)} if parts else {}
    after = (*before.offsets[:partition], backfill.until, *before.offsets[partition + 1 :])
    return Read(table, before, Place(after), views)


def _archived_entries(partition: int, batch: Archived) -> Entries:
    return Entries(
        batch.rows,
        batch.deleted,
        lambda: batch.times,
        lambda: batch.origins.cast(pa.binary()),
        lambda: np.stack([np.full(len(batch.offsets), partition), batch.offsets], axis=1),
    )


class Arrivals:
    """The tuples of some batches, in the order of their arrival."""

    def __init__(self, reader: TupleReader, table: Table, batches: Sequence[Batch]) -> None:
        self._reader = reader
        self._table = table
        self._parts = [reader.read(table, batch) for batch in batches]
        times = [np.maximum.accumulate(part.batch.append_times)[part.records] for part in self._parts]
        self._order = np.argsort(np.concatenate(times), kind="stable")
        parts = list(map(_entries, self._parts))
        self.entries = parts[0] if len(parts) == 1 else Entries.gather(parts, self._order)

    @classmethod
    async def decode(cls, reader: TupleReader, table: Table, batches: Sequence[Batch]) -> Self:
        runs_sql = any(version.definition.checks for version in table.versions)
        if runs_sql or sum(batch.values.nbytes for batch in batches) > _INLINE_BYTES:
            return await asyncio.to_thread(cls, reader, table, batches)
        return cls(reader, table, batches)

    def candidates(self, checkpoints: Mapping[int, Checkpoint]) -> Winners:
        """Each tuple with its stamp, whether or not it wins."""
        parts = (
            Winners.each_of(part, checkpoints[part.batch.partition.number].arrivals(part.batch))
            for part in self._parts
        )
        return Winners(*(pa.concat_arrays(column).take(self._order) for column in zip(*parts, strict=True)))

    def views(
        self, candidates: Winners, standing: dict[bytes, Contender], horizon: int
    ) -> Mapping[View, Entries]:
        """Every view, given each key's winner before these tuples. `standing` is brought up to date."""
        winning, replacing, replaced = _contest(candidates, standing)
        times = candidates.times_and_arrivals()[0]
        entries = replace(self.entries, times=lambda: times)
        former = Entries.of_winners(self._reader, self._table, Winners.of(replaced), deleted=True)
        former = replace(former, locations=lambda: candidates.locations()[replacing])
        # A former row comes just before the tuple that replaced it.
        ranks = np.concatenate([2 * np.arange(len(times)) + 1, 2 * replacing])

        def in_order(own: Integers, formers: Integers, seen_as: Entries) -> Entries:
            chosen = np.concatenate([own, formers + len(times)])
            return Entries.gather([entries, seen_as], chosen[np.argsort(ranks[chosen])])

        living = winning[~entries.deleted[winning] & (times[winning] >= horizon)]
        latest = in_order(living, np.flatnonzero(former.times() >= horizon), former)
        guarded = self.entries
        if entries.deleted.any():
            removed = replace(
                former, times=lambda: times[replacing], origins=lambda: entries.origins().take(replacing)
            )
            guarded = in_order(
                np.flatnonzero(~entries.deleted), np.flatnonzero(entries.deleted[replacing]), removed
            )
        return {View.TUPLES: self.entries, View.GUARDED: guarded, View.LATEST: latest}


def _entries(tuples: Tuples) -> Entries:
    def locations() -> Integers:
        offsets = tuples.batch.offsets()[tuples.records]
        return np.stack([np.full(len(offsets), tuples.batch.partition.number), offsets], axis=1)

    return Entries(tuples.rows, tuples.deleted, cache(tuples.times), cache(tuples.origins), cache(locations))


def _contest(
    candidates: Winners, standing: dict[bytes, Contender]
) -> tuple[Integers, Integers, list[Contender]]:
    """The candidates that win in their turn, those of them that replace a living row, and those rows."""
    winning, replacing, replaced = [], [], []
    for number, candidate in enumerate(candidates.rows()):
        holder = standing.get(candidate.key)
        if holder is None or candidate.stamp > holder.stamp:
            standing[candidate.key] = candidate
            winning.append(number)
            if holder and holder.value is not None:
                replacing.append(number)
                replaced.append(holder)
    return np.array(winning, np.int64), np.array(replacing, np.int64), replaced
