"""A site's tables, as a mirror pulls them. It remembers nothing between calls, so any server can answer."""

import asyncio
from collections.abc import Mapping
from hashlib import blake2b

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.access.access import Access
from rowtide.access.sight import Sight
from rowtide.arrays import keep
from rowtide.catalog import Table
from rowtide.clock import micros, now_micros
from rowtide.connectors.sinking.taken import Taken
from rowtide.coordination.changelog import Checkpoint, diverged
from rowtide.engine import Engine
from rowtide.errors import ConnectorError, Forbidden, InputError, PositionLost
from rowtide.latest.lineage import STAMP_BYTES, born_in, leaving, short_id
from rowtide.latest.winners import Winners, precede, times_of
from rowtide.log import Positions
from rowtide.log.leaps import any_lost, rewound
from rowtide.remote.description import TableDescription
from rowtide.subscriptions.reads import table_for
from rowtide_connectors.mirror import granted
from rowtide_connectors.mirror.ledger import Ledger
from rowtide_connectors.mirror.messages import Cursor, Label, Offer, Offers, Order, Places
from rowtide_connectors.mirror.parcels import FULL_BYTES, Parcel, packed
from rowtide_connectors.mirror.seen import Vector, as_header, merged, seen_by_each
from rowtide_schemas.arrays import Mask, present
from rowtide_schemas.table import TableName

_WAIT_SECONDS = 0.5
_FORMER_TABLES = 16


class Outlet:
    def __init__(self, engine: Engine, access: Access, database: str) -> None:
        self._engine = engine
        self._access = access
        self._database = database

    async def offers(self, unless: str | None = None) -> Offers:
        """If they are still in that state, waits a moment for news."""
        offers, ends = await self._offers()
        if offers.state != unless:
            return offers
        async with self._engine.log.reader(ends) as reader:
            return (await self._offers())[0] if await reader.read(_WAIT_SECONDS) else offers

    async def _offers(self) -> tuple[Offers, Positions]:
        access = self._access
        await self._engine.catalog.refresh()
        tables = [
            each for each in access.tables(access.database(self._database)) if access.holds("SELECT", each)
        ]
        ends = await self._engine.log.ends([each for table in tables for each in table.tuples.partitions])
        offers = [
            Offer(
                table=_described(table, sight := access.sight(table)),
                is_view=table.is_view,
                ends=[ends[each] for each in table.tuples.partitions],
                refusal=granted.refusal(sight),
            )
            for table in tables
        ]
        state = blake2b(repr(offers).encode(), digest_size=8).hexdigest()
        return Offers(tables=offers, state=state), ends

    async def read(self, order: Order) -> Parcel:
        await self._engine.catalog.refresh()
        table = self._access.table(TableName(self._database, order.table))
        if order.is_peer:
            self._access.require("SELECT", table, "A peer")
        cursor = await self._cursor(table, order)
        if cursor.copying is not None:
            return await self._latest_rows(table, cursor, order)
        try:
            return await self._next_tuples(table, cursor, order)
        except PositionLost:
            rest = "copies its latest rows again" if table.definition.key else "goes on without them"
            raise ConnectorError(
                f"Tuples of {table.name} have expired unread, or its log has lost them. RESET {rest}."
            ) from None

    def _sight(self, table: Table) -> Sight | None:
        if refusal := granted.refusal(sight := self._access.sight(table)):
            raise Forbidden(refusal)
        return sight

    async def _cursor(self, table: Table, order: Order) -> Cursor:
        """The order's own, unless the table is to be begun or copied again."""
        log, partitions, last = self._engine.log, table.tuples.partitions, order.cursor
        terms = granted.digest(self._sight(table)) + order.filters
        had = last.had if last else {}
        is_alike = last is not None and (last.terms == terms or not table.definition.key)
        if last and last.table_id != table.id:
            if last.epoch == order.epoch:
                raise ConnectorError(
                    f"{table.name} was dropped and created again, or this is another site. "
                    "RESET adds the tuples that this site has not had to those that are here."
                )
            is_whole = is_alike and last.copying is None and not order.is_peer
            had = dict([*had.items(), (last.table_id, last.places)][-_FORMER_TABLES:]) if is_whole else {}
            last = None
        if last and not last.fits(table):
            raise InputError(f"The cursor is not one of {table.name}.")
        if last and last.epoch == order.epoch and is_alike:
            return last
        retention, ends = table.definition.options.history_retention, await log.ends(partitions)
        since = max(0, await self._engine.clock.now() - micros(retention) // 1000) if retention else None
        starts = await log.starts(partitions, since=since)
        places, seen = [(starts[each], 0) for each in partitions], Vector()
        is_copied = bool(table.definition.key and (last or order.from_latest or any(starts.values())))
        if is_copied:
            # What it has seen is asked first, so that the rows are sure to show it.
            seen = await Ledger(log).seen(table) if order.is_peer else seen
            async with self._engine.latest.snapshot(table) as store:
                folded = store.checkpoints()
            places = [folded.get(each.number, Checkpoint()) for each in partitions]
        elif last:
            places = [
                (min(max(rewound(log, each, at), starts[each]), ends[each]), 0)
                for each, (at, _) in zip(partitions, last.places, strict=True)
            ]
        return Cursor(
            table_id=table.id,
            epoch=order.epoch,
            terms=terms,
            places=places,
            copying="" if is_copied else None,
            seen=[seen] * len(partitions),
            had=had,
        )

    async def _latest_rows(self, table: Table, cursor: Cursor, order: Order) -> Parcel:
        """With the deletes, so that no older tuple undoes one. What is newer than the cursor comes later."""
        async with self._engine.latest.snapshot(table) as store:
            scan = store.scan(with_deletes=True, start=bytes.fromhex(cursor.copying or ""))
            winners = await asyncio.to_thread(next, scan, None) or Winners.of([])
        table = self._engine.catalog.current(table)
        following = (winners.keys[-1].as_py() + b"\0").hex() if len(winners.keys) else None
        numbers, offsets = winners.locations().T
        winners = winners.keep(offsets < np.array([at for at, _ in cursor.places])[numbers])
        if retention := table.definition.options.latest_retention:
            is_current = times_of(winners.stamps) >= now_micros() - micros(retention)
            winners = winners.keep(is_current | ~present(winners.values))
        taken = await asyncio.to_thread(Taken.of_winners, self._engine.tuples, table, winners)
        seen = pa.repeat(as_header(cursor.seen[0]), len(taken.rows)) if order.is_peer else None
        part = await self._packed(table, taken, seen, None, {})
        return Parcel.of(self._label(table, cursor.model_copy(update={"copying": following})), [part])

    async def _next_tuples(self, table: Table, cursor: Cursor, order: Order) -> Parcel:
        log, checkpoints, seen = self._engine.log, cursor.checkpoints, list(cursor.seen)
        places = dict(zip(table.tuples.partitions, checkpoints, strict=True))
        start, ends = {each: at for each, (at, _) in places.items()}, await log.ends(list(places))
        read = {each: place for each, place in places.items() if place.arrival or place.position > ends[each]}
        if any_lost(log, start) or await diverged(log, read):
            raise PositionLost
        async with log.reader(start, ends) as reader:
            batches = [] if reader.finished else await reader.read()
        table, parts = await table_for(self._engine, table, batches), list[pa.RecordBatch]()
        for batch in sorted(batches, key=lambda batch: places[batch.partition].arrival):
            number, checkpoint = batch.partition.number, places[batch.partition]
            tuples = await asyncio.to_thread(self._engine.tuples.read, table, batch)
            taken = await asyncio.to_thread(Taken.of_tuples, tuples, checkpoint.arrivals(batch))
            known = None
            if order.is_peer:
                known, seen[number] = await asyncio.to_thread(seen_by_each, batch, table.id, seen[number])
                known = known.take(tuples.records)
            parts.append(await self._packed(table, taken, known, start, cursor.had))
            checkpoints[number] = checkpoint.after(batch)
            if sum(part.nbytes for part in parts) >= FULL_BYTES:
                break
        own = {f"{short_id(table.id).hex()}/{number}": at - 1 for number, (at, _) in enumerate(checkpoints)}
        cursor = cursor.model_copy(update={"places": checkpoints, "seen": seen})
        return Parcel.of(self._label(table, cursor, merged(own, *seen) if order.is_peer else {}), parts)

    async def _packed(
        self,
        table: Table,
        taken: Taken,
        seen: pa.Array | None,
        before: Positions | None,
        had: Mapping[str, Places],
    ) -> pa.RecordBatch:
        sight = self._sight(table)
        changes, chosen = await granted.shown(self._engine, table, sight, taken, before)
        sources = self._engine.catalog.connectors.all()
        is_master = any(
            each.options.get("master") is True and table.id in each.feeds.values() for each in sources
        )
        lineages = leaving(changes.stamps, table.id, is_master=is_master)
        part = await asyncio.to_thread(packed, granted.definition(table, sight), changes, lineages, seen)
        return keep(part, ~_were_had(leaving(taken.stamps, table.id), had)[chosen]) if had else part

    def _label(self, table: Table, cursor: Cursor, covers: Vector | None = None) -> Label:
        described = _described(table, self._sight(table))
        return Label(table=described, position=cursor.model_dump_json(), covers=covers or {})


def _were_had(lineages: pa.Array, had: Mapping[str, Places]) -> Mask:
    """Whether the pull has already read each in the table where it was first published."""
    stamps, result = pc.binary_slice(lineages, 0, STAMP_BYTES), np.zeros(len(lineages), bool)
    for table_id, places in had.items():
        result |= born_in(lineages, table_id) & precede(stamps, [Checkpoint(*each) for each in places])
    return result


def _described(table: Table, sight: Sight | None) -> TableDescription:
    return TableDescription.of(
        granted.definition(table, sight), id=table.id, version=granted.digest(sight), may_suspend=False
    )
