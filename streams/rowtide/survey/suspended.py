"""How many entries each table's suspense topic holds, by reading only what is new."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import binary
from rowtide.catalog import Catalog, Table
from rowtide.errors import NotFound, PositionLost, TopicGone
from rowtide.log import Batch, Log, Partition, read_span
from rowtide.log.leaps import offsets_between
from rowtide.survey.ends import known_ends
from rowtide.suspense.entries import ids_in

_PATIENCE_SECONDS = 2
_MOST_OFFSETS = 4_000_000
"""Counting keeps every id in memory, so a longer topic is not counted."""
_OF_A_VIEW = r"^\d+:"


class _Ids(NamedTuple):
    standing: pa.Array
    settled: pa.Array
    """For good: a record's entry may be settled before its agent has written it. A view's may come back."""

    def after(self, batch: Batch) -> "_Ids":
        marks = pa.table({"id": ids_in(batch).cast(pa.binary()), "stands": pc.is_valid(batch.values)})
        marks = marks.drop_null()
        last = marks.group_by("id", use_threads=False).aggregate([("stands", "last")])
        ended = marks.filter(~pc.field("stands") & ~pc.match_substring_regex(pc.field("id"), _OF_A_VIEW))
        settled = pa.concat_arrays([self.settled, *ended["id"].chunks])
        added = last.filter(last["stands_last"])["id"]
        # Only a batch's few ids are ever hashed.
        marked = last["id"].combine_chunks()
        added = added.filter(pc.invert(pc.is_in(added, settled.filter(pc.is_in(settled, marked)))))
        kept = self.standing.filter(pc.invert(pc.is_in(self.standing, marked)))
        return _Ids(pa.concat_arrays([kept, *added.chunks]), settled)

    def count(self, serving: str | None) -> int:
        """Of a view's own entries, only those of the generation with this prefix count."""
        if serving is None:
            return len(self.standing)
        of_a_view = self.standing.filter(pc.match_substring_regex(self.standing, _OF_A_VIEW))
        return len(self.standing) - len(of_a_view.filter(pc.invert(pc.starts_with(of_a_view, serving))))


@dataclass
class _Tally:
    ids: _Ids
    position: int = 0
    count: int = 0
    counted: tuple[int, str | None] | None = None


class Suspended:
    def __init__(self, log: Log, catalog: Catalog) -> None:
        self._log = log
        self._catalog = catalog
        self._tallies: dict[Partition, _Tally] = {}

    async def count(self) -> dict[str, int]:
        """By table id. Leaves out those that cannot be counted quickly. The next call goes on with them."""
        owners = {Partition(table.suspense, 0): table for table in self._catalog.tables()}
        ends, counts = await known_ends(self._log, [each.topic for each in owners]), {}
        self._tallies = tallies = {
            each: self._tallies.get(each) or _Tally(_Ids(binary([]), binary([])))
            for each in owners
            if offsets_between(0, ends.get(each, 0)) <= _MOST_OFFSETS
        }
        # The shortest reads go first, so that a long one costs no other its count.
        turns = sorted(
            tallies.keys() & ends, key=lambda each: offsets_between(tallies[each].position, ends[each])
        )
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                for each in turns:
                    with suppress(NotFound, TopicGone, PositionLost):
                        counts[owners[each].id] = await self._count(tallies[each], owners[each], ends[each])
        return counts

    async def _count(self, tally: _Tally, table: Table, end: int) -> int:
        partition = Partition(table.suspense, 0)
        if tally.position < end:
            async with read_span(self._log, {partition: tally.position}, {partition: end}) as batches:
                async for batch in batches:
                    tally.ids = await asyncio.to_thread(tally.ids.after, batch)
                    tally.position = batch.next_offset
        serving = self._catalog.views.of(table).current.entry_prefix if table.is_view else None
        if tally.counted != (end, serving):
            tally.count, tally.counted = tally.ids.count(serving), (end, serving)
        return tally.count
