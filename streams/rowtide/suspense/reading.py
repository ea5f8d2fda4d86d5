"""Reads what is in a table's suspense now, whether or not a worker has got to it."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import Integers
from rowtide.catalog import Table
from rowtide.engine import Engine
from rowtide.log import Batch, Positions, read_span
from rowtide.suspense import entries
from rowtide_schemas.arrays import flags, present


@dataclass(frozen=True)
class SuspenseSnapshot:
    """The suspense topic, and the tail of the table's topic that its agent may not have judged yet."""

    engine: Engine
    table: Table
    tail_start: Positions
    tail_end: Positions
    end: Positions

    @classmethod
    async def take(cls, engine: Engine, table: Table) -> Self:
        log, partitions = engine.log, table.tuples.partitions
        passed = [await log.committed(table.agent_id, partitions), await log.starts(partitions)]
        if application := engine.catalog.applications.reader_of(table):
            passed.append(await log.committed(application.agent_id, partitions))
        start = {partition: max(each[partition] for each in passed) for partition in partitions}
        return cls(
            engine, table, start, await log.ends(partitions), await log.ends(table.suspense.partitions)
        )

    @classmethod
    async def stored(cls, engine: Engine, table: Table) -> Self:
        """With no tail, since judging that is doing its agent's work a second time."""
        ends = await engine.log.ends([*table.tuples.partitions, *table.suspense.partitions])
        tail = {partition: ends[partition] for partition in table.tuples.partitions}
        return cls(engine, table, tail, tail, {each: ends[each] for each in table.suspense.partitions})

    async def tombstones(self) -> pa.Array:
        return (await self._survey())[0]

    async def entries(self) -> AsyncGenerator[pa.RecordBatch]:
        log = self.engine.log
        settled, standing = await self._survey()
        for start, end, read in (
            ({}, self.end, lambda batch: self._stored(batch, standing)),
            (self.tail_start, self.tail_end, self._unjudged),
        ):
            async with read_span(log, start, end) as batches:
                async for batch in batches:
                    if batch.partition.topic == self.table.tuples:
                        await self.engine.catalog.adoptions.learn(self.table, [batch])
                    for found in await asyncio.to_thread(read, batch):
                        yield found.filter(~flags(pc.is_in(found["id"].cast(pa.binary()), settled)))

    async def _survey(self) -> tuple[pa.Array, Integers]:
        """The ids that are settled for good, and the offsets of the entries that stand.

        A record's entry may be settled before its agent has written it, so there any tombstone counts.
        A view's row may fail again, and so may a sink's after a crash, so of each id only the last stands.
        """
        view = self.engine.catalog.views.of(self.table) if self.table.is_view else None
        tombstones, own = [pa.array([], pa.binary())], []
        async with read_span(self.engine.log, {}, self.end) as batches:
            async for batch in batches:
                ids = entries.ids_in(batch)
                is_a_views = flags(pc.match_substring_regex(ids, r"^\d+:")) if view else np.False_
                tombstones.append(ids.filter(~present(batch.values) & ~is_a_views))
                places = pa.table({"id": ids, "offset": batch.offsets()})
                if view:
                    places = places.filter(
                        flags(pc.starts_with(ids, view.current.entry_prefix)) | ~is_a_views
                    )
                own.append(places)
        standing = np.zeros(0, np.int64)
        if own:
            standing = (
                pa.concat_tables(own).group_by("id").aggregate([("offset", "max")])["offset_max"].to_numpy()
            )
        return pa.concat_arrays(tombstones), np.sort(standing)

    def _stored(self, batch: Batch, standing: Integers) -> list[pa.RecordBatch]:
        """Leaves out what the tail also gives."""
        offsets = batch.offsets()
        stands = np.searchsorted(standing, offsets, "right") > np.searchsorted(standing, offsets)
        values = batch.values.filter(stands)
        starts = pa.array(
            np.array([self.tail_start[partition] for partition in self.table.tuples.partitions])
        )
        kept = []
        for found in entries.decode(values, self.engine.catalog.registry):
            judged = pc.if_else(
                pc.is_in(found["stage"], pa.array(entries.INVALID_STAGES)), found["partition"], None
            )
            kept.append(found.filter(~flags(pc.greater_equal(found["position"], starts.take(judged)))))
        return kept

    def _unjudged(self, batch: Batch) -> list[pa.RecordBatch]:
        tuples = self.engine.tuples.read(self.table, batch)
        return [entries.of_rejected(tuples)] if tuples.rejected else []
