"""Tells a change source's deletes from anyone else's. A store that was loaded after one cannot."""

import asyncio

import pyarrow.compute as pc

from rowtide.latest.winners import Winners
from rowtide.log import read_span
from rowtide.mediation.caches.changes import Feed
from rowtide.mediation.caches.charge import PATIENCE_SECONDS, Charge, outcome
from rowtide.tuples import headers
from rowtide_schemas.arrays import flags, present


class Deletes:
    """The log still says who made each. It is read once, when a query first meets such a delete."""

    def __init__(self, charge: Charge, feed: Feed) -> None:
        self.identity = feed.identity
        self._charge = charge
        self._partitions = feed.table.tuples.partitions
        self._origin = feed.source.origin.encode()
        self._read = [range(0)] * len(self._partitions)
        self._strays: set[tuple[int, int]] = set()
        self._reading: asyncio.Task[None] | None = None

    async def are_own(self, deletes: Winners) -> bool:
        """False also for one that has expired from the log."""
        places = [(partition, offset) for partition, offset in deletes.locations().tolist()]
        if any(offset >= self._read[partition].stop for partition, offset in places):
            if not self._reading or self._reading.done():
                self._reading = self._charge.begin(self._read_on())
            await outcome(self._reading, PATIENCE_SECONDS)
        return self._strays.isdisjoint(places) and all(at in self._read[number] for number, at in places)

    async def _read_on(self) -> None:
        log = self._charge.mediator.engine.log
        oldest, ends = await log.starts(self._partitions), await log.ends(self._partitions)
        starts = {each: max(oldest[each], self._read[each.number].stop) for each in self._partitions}
        async with read_span(log, starts, ends) as batches:
            async for batch in batches:
                if batch.values.null_count:
                    are_own = flags(pc.equal(batch.header(headers.ORIGIN), self._origin))
                    strays = batch.offsets()[~(are_own | present(batch.values))].tolist()
                    self._strays.update((batch.partition.number, offset) for offset in strays)
        for each, start in starts.items():
            before = self._read[each.number]
            self._read[each.number] = range(before.start if start == before.stop else start, ends[each])
