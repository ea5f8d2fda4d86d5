"""Lands a mirror's parcels in this site's log, each exactly once, whether they were pulled or pushed."""

import asyncio
import random
from collections.abc import Sequence
from contextlib import suppress
from typing import Self
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import keep
from rowtide.catalog import Table
from rowtide.catalog.connectors import Connector
from rowtide.clock import micros
from rowtide.connectors import ConnectorError, Outage
from rowtide.engine import Engine
from rowtide.errors import Fenced
from rowtide.latest.lineage import STAMP_BYTES, arriving, born_in, have_left, newest
from rowtide.latest.winners import locations_of
from rowtide.log import Records, Writer
from rowtide.publishing.outgoing import Outgoing
from rowtide.session import Session
from rowtide.tuples import headers
from rowtide_connectors.mirror import claims, peers
from rowtide_connectors.mirror.copies import Copies, Copy
from rowtide_connectors.mirror.encoding import encoded, feed_for
from rowtide_connectors.mirror.messages import Label, Sender
from rowtide_connectors.mirror.parcels import Parcel
from rowtide_connectors.mirror.seen import Vector, merged
from rowtide_schemas.arrays import Mask

_SKEW_SECONDS = 10
_turns = WeakValueDictionary[tuple[Engine, str], asyncio.Lock]()
"""Fencing keeps a table's peers apart. Within a process, taking turns does so more cheaply."""


class Inlet:
    def __init__(
        self, engine: Engine, sender: Sender, mirror: Connector, session: Session | None = None
    ) -> None:
        self._engine = engine
        self._mirror = mirror
        self._session = session
        self._copies = Copies(engine, sender, mirror, session)
        self._ledger = self._copies.ledger

    @classmethod
    def of_push(cls, engine: Engine, sender: Sender, database: str, session: Session | None = None) -> Self:
        return cls(
            engine, sender, Connector(sender.id, sender.name, "sink", "rowtide", database, {}), session
        )

    async def open(self, label: Label) -> Copy:
        return await self._copies.provide(label)

    async def greet(self, label: Label) -> Label:
        """Tell a push where it stands."""
        copy = await self.open(label)
        return label.model_copy(update={"position": copy.position, "inherited": copy.inherited})

    async def land(self, parcel: Parcel) -> None:
        """It may be repeated."""
        copy = await self._copies.current(parcel.label)
        lineages = parcel.tuples["lineage"]
        given = keep(
            parcel.tuples, ~have_left(lineages, copy.table.id) | self._were_lost(copy.table, lineages)
        )
        tuples, suspense = await encoded(self._engine, self._mirror, copy, given, self._session)
        await self._outwait(copy.table, tuples["lineage"])
        await self.append(parcel.label, copy.table, tuples, suspense)

    async def append(
        self, label: Label, table: Table, tuples: pa.RecordBatch, suspense: Sequence[Records] = ()
    ) -> None:
        """These are already encoded for the table."""
        name = f"rowtide.{table.id}.peers" if self._copies.is_peer else self._mirror.mirror_writer
        async with _turns.setdefault((self._engine, name), asyncio.Lock()):
            while True:
                with suppress(Fenced):
                    async with self._engine.log.writer(name) as writer:
                        return await self._commit(writer, label, table, tuples, suspense)
                await asyncio.sleep(random.uniform(0, 0.5))

    async def close(self) -> None:
        access = self._copies.access
        await self._engine.catalog.refresh()
        tables = [each for each in access.tables() if access.may("INSERT", each)]
        await claims.release(self._engine.catalog, self._mirror.id, tables)
        await self._ledger.forget(self._mirror.id, tables)

    async def _commit(
        self, writer: Writer, label: Label, table: Table, tuples: pa.RecordBatch, suspense: Sequence[Records]
    ) -> None:
        """The order of these lines is the guarantee. What is read after fencing holds until the commit."""
        mirror, catalog = self._mirror, self._engine.catalog
        await catalog.refresh()
        if (position := await self._ledger.position(mirror.id, table)) == label.position:
            return
        if position != label.after or (
            mirror.role == "source" and not catalog.connectors.is_in_force(mirror)
        ):
            raise Outage(f"The {mirror} has been changed, or another worker has taken it over.")
        writes, seen = list(suspense), Vector()
        if self._copies.is_peer:
            known, is_master = await self._ledger.seen(table), mirror.options.get("master") is True
            tuples, losers = await peers.winning(self._engine, table, tuples, known, is_master=is_master)
            seen = merged(known, label.covers)
            if losers:
                feed = await feed_for(
                    self._engine, mirror, *await self._copies.conflicts(catalog.current(table))
                )
                writes += (await feed.take(losers)).records(mirror.id)
        writes += await asyncio.to_thread(self._records, table, tuples)
        writes.append(
            await self._ledger.records(mirror.id, table, self._copies.route(label), label.position, seen)
        )
        async with writer.transaction() as transaction:
            await transaction.append(writes)

    def _were_lost(self, table: Table, lineages: pa.Array) -> Mask:
        """Those published here after the backup that this log was restored from, which may come home."""
        lost = np.zeros(len(lineages), bool)
        leaps = [
            (each.number, leap) for each in table.tuples.partitions for leap in self._engine.log.leaps(each)
        ]
        if leaps and (own := born_in(lineages, table.id)).any():
            numbers, offsets = locations_of(pc.binary_slice(lineages, 0, STAMP_BYTES)).T
            for number, leap in leaps:
                lost |= own & (numbers == number) & (leap.start <= offsets) & (offsets < leap.stop)
        return lost

    async def _outwait(self, table: Table, lineages: pa.Array) -> None:
        """Until this log's clock has passed theirs, so that whoever sees one and then writes outranks it."""
        if lineages.null_count == len(lineages):
            return
        time, arrival = newest(lineages)
        now = await self._engine.clock.now()
        if arrival - now > _SKEW_SECONDS * 1000:
            raise Outage(f"The sender's clock is {(arrival - now) // 1000} s ahead. Set both sites' clocks.")
        if time > max(now, arrival) * 1000 + micros(table.definition.options.max_future):
            raise ConnectorError(
                f"A tuple is dated later than the max_future of {table.name} allows. Raise that."
            )
        await asyncio.sleep(max(0, arrival + 1 - now) / 1000)

    def _records(self, table: Table, tuples: pa.RecordBatch) -> list[Records]:
        carried = {headers.LINEAGE: arriving(tuples["lineage"], table.id)}
        carried |= {headers.SEEN: tuples["seen"]} if self._copies.is_peer else {}
        also = {name: values for name, values in carried.items() if values.null_count < len(values)}
        outgoing = Outgoing.of(tuples["key"], tuples["value"]).dated(tuples["time"])
        return outgoing.records(table, tuples["origin"], lane=int(self._mirror.id[:8], 16), also=also)
