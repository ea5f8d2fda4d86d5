"""Reads the log for subscribers who are behind their feed. Those who are near each other share each read."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from rowtide.catalog import Table
from rowtide.coordination.changelog import Checkpoint
from rowtide.engine import Engine
from rowtide.errors import PositionLost, TokenExpired, TopicGone
from rowtide.latest.earlier import winners_before
from rowtide.log import Batch
from rowtide.subscriptions.entries import Entries, View
from rowtide.subscriptions.index import Index
from rowtide.subscriptions.parcels import Depot, Holder, Parcel
from rowtide.subscriptions.reads import Arrivals, Read, archived_read, place_after, table_for
from rowtide.subscriptions.template import Interest
from rowtide.subscriptions.tokens import Offsets, Place, offsets_of, positions_of

_AT_ONCE = 3
_NEAR = 500_000
"""In offsets, over all partitions."""


class Traveller(Holder, Protocol):
    def arrive(self, place: Place, parcel: Parcel | None) -> None:
        """Take what lies before `place`."""


class _Ticket(NamedTuple):
    traveller: Traveller
    interest: Interest
    start: Offsets
    until: Offsets
    served: asyncio.Future[None]


class Convoys:
    def __init__(self, engine: Engine, depot: Depot) -> None:
        self._engine = engine
        self._depot = depot
        self._waiting: list[_Ticket] = []
        self._drivers = 0

    async def travel(self, traveller: Traveller, interest: Interest, start: Offsets, until: Offsets) -> None:
        """Go part of the way, which may be none of it."""
        served = asyncio.get_running_loop().create_future()
        windowed = interest._replace(window=(start, until))
        self._waiting.append(_Ticket(traveller, windowed, start, until, served))
        if self._drivers < _AT_ONCE:
            self._drivers += 1
            self._depot.workers.spawn(self._drive())
        await served

    async def _drive(self) -> None:
        try:
            while convoy := self._board():
                try:
                    await self._advance(convoy)
                except Exception as error:
                    for ticket in _aboard(convoy):
                        ticket.served.set_exception(error.with_traceback(None))
                for ticket in _aboard(convoy):
                    ticket.served.set_result(None)
                # Let them take their parcels and come back together.
                await asyncio.sleep(0)
        finally:
            self._drivers -= 1

    def _board(self) -> list[_Ticket]:
        """Whoever has waited longest, and all who are near."""
        waiting, self._waiting, convoy = _aboard(self._waiting), [], list[_Ticket]()
        for ticket in waiting:
            first = waiting[0]
            near = _table(ticket) is _table(first) and abs(sum(ticket.start) - sum(first.start)) < _NEAR
            (convoy if near else self._waiting).append(ticket)
        return convoy

    async def _advance(self, convoy: Sequence[_Ticket]) -> None:
        table = _table(convoy[0])
        try:
            read = await self._read(table, convoy)
        except PositionLost:
            kept = offsets_of(table, await self._engine.log.starts(table.tuples.partitions))
            lost = [ticket for ticket in convoy if not Place(ticket.start).reaches(kept)] or convoy
            await self._advance_through_archive(table, lost, kept)
            return
        except TopicGone:
            await table_for(self._engine, table, ())
            raise
        if read:
            self._share_out(read, _aboard(convoy))

    async def _advance_through_archive(self, table: Table, lost: Sequence[_Ticket], kept: Offsets) -> None:
        """Those who stand with the first go on, and the others come back for a turn of their own."""
        ticket = lost[0]
        missing = [number for number, offset in enumerate(ticket.start) if offset < kept[number]]
        replays = missing and ticket.interest.template.view is View.TUPLES
        if replays and (read := await archived_read(self._engine, table, Place(ticket.start), missing[0])):
            if await table_for(self._engine, table, ()) is table:
                alike = (each for each in lost if each.interest.template.view is View.TUPLES)
                self._share_out(read, _aboard([each for each in alike if each.start == ticket.start]))
            return
        for each in _aboard([ticket]):
            each.served.set_exception(
                TokenExpired(f"Tuples of {table.name} were removed before this query read them.")
            )

    async def _read(self, table: Table, convoy: Sequence[_Ticket]) -> Read | None:
        """None if the table has changed, which the travellers will find for themselves."""
        before = Place(tuple(map(min, zip(*(ticket.start for ticket in convoy), strict=True))))
        until = tuple(map(max, zip(*(ticket.until for ticket in convoy), strict=True)))
        async with self._engine.log.reader(
            positions_of(table, before.offsets), positions_of(table, until)
        ) as reader:
            batches = await reader.read()
        if await table_for(self._engine, table, batches) is not table:
            return None
        guarded = any(ticket.interest.template.view is View.GUARDED for ticket in convoy)
        views = await self._views(table, before, batches, guarded=guarded)
        return Read(table, before, place_after(before, batches), views)

    async def _views(
        self, table: Table, before: Place, batches: Sequence[Batch], *, guarded: bool
    ) -> Mapping[View, Entries]:
        arrivals = await Arrivals.decode(self._engine.tuples, table, batches)
        entries = arrivals.entries
        if not guarded or not entries.deleted.any():
            return {View.TUPLES: entries, View.GUARDED: entries} if guarded else {View.TUPLES: entries}
        candidates = await asyncio.to_thread(arrivals.candidates, defaultdict(Checkpoint))
        until, keys = positions_of(table, before.offsets), candidates.keys.filter(entries.deleted).to_pylist()
        standing = await winners_before(self._engine, table, keys, until)
        return await asyncio.to_thread(arrivals.views, candidates, standing, before.horizon)

    def _share_out(self, read: Read, convoy: Sequence[_Ticket]) -> None:
        index, audience = Index(), defaultdict[Interest, list[Holder]](list)
        for ticket in convoy:
            index.add(ticket.interest)
            audience[ticket.interest].append(ticket.traveller)
        parcels = dict(self._depot.pack(read, index, audience))
        for ticket in convoy:
            reached = map(min, map(max, read.after.offsets, ticket.start), ticket.until)
            ticket.traveller.arrive(Place(tuple(reached)), parcels.get(ticket.interest))
        self._depot.trim()


def _table(ticket: _Ticket) -> Table:
    return ticket.interest.template.scan.table


def _aboard(tickets: Sequence[_Ticket]) -> list[_Ticket]:
    return [ticket for ticket in tickets if not ticket.served.done()]
