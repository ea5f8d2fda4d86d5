"""Answers from the latest rows of a table that a change source fills."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from rowtide.catalog.producers import Producer
from rowtide.connectors.foreign import Given, Request
from rowtide.latest.store import LatestStore
from rowtide.latest.winners import Winners
from rowtide.mediation.caches.ages import Moment, Stamp, Standing
from rowtide.mediation.caches.changes import ChangeTable, Feed, is_alike
from rowtide.mediation.caches.charge import PATIENCE_SECONDS, Charge, Keeper, outcome
from rowtide.mediation.caches.checking import Checks
from rowtide.mediation.caches.deletes import Deletes
from rowtide.mediation.caches.portions import pinned_values
from rowtide.mediation.caches.pursuit import Vigil
from rowtide.mediation.offers import Offer, Unsuitable, require_fresh
from rowtide.mediation.roster import Member
from rowtide.mediation.suppliers import BadRow, Supplier, Unanswered
from rowtide.queries.visibility import decode_winners
from rowtide.sql.needs import Need
from rowtide.suspense.withheld import lacking
from rowtide.tuples.decoding import TupleReader
from rowtide_schemas.arrays import flags, present
from rowtide_schemas.conform import conform_column
from rowtide_schemas.keys import encode_keys

_RECENT_SECONDS = 1
"""A query that can take it makes do with a check this old."""


class Replicated(Keeper):
    def __init__(self, charge: Charge) -> None:
        super().__init__(charge)
        self._engine = charge.mediator.engine
        self._changes = ChangeTable(charge)
        self._checks = Checks(charge, self._changes)
        self._folding: asyncio.Task[None] | None = None
        self._has_folded = False
        self._has_no_gaps_at: object = None
        self._deletes: Deletes | None = None

    async def offer(self, need: Need, max_staleness: float, *, is_last_resort: bool) -> Offer:
        asked, feed = Moment.now(), self._changes.feed()
        writes = await self.charge.require_write_token()
        staleness, check = await self._last_check(feed, asked, writes)
        if not is_last_resort and staleness > min(max_staleness, _RECENT_SECONDS):
            await (self._checks.make_if_quick() if staleness <= max_staleness else self._checks.make())
            staleness, check = await self._last_check(feed, asked, writes)
        if check is None:
            raise Unsuitable("is not known to have caught up with its source")
        require_fresh(staleness, max_staleness)
        await self._require_no_gaps(feed)

        async def how() -> str:
            return f"reads the latest rows of {feed.table.name}"

        return Offer(staleness, partial(self._rows, feed, check, need), how)

    async def tend(self) -> None:
        await self._checks.make()
        await self._fold(self._changes.feed())

    async def _last_check(self, feed: Feed, asked: Moment, writes: str) -> tuple[float, Stamp | None]:
        stored = await asyncio.to_thread(self.charge.store.holdings, self.charge.producer.entry.id, ())
        return Standing(asked, writes, [*stored.checks, *self._checks.passed]).best_check(feed.identity)

    async def _rows(self, feed: Feed, check: Stamp, need: Need) -> AsyncGenerator[pa.RecordBatch]:
        charge = self.charge
        if not self._has_folded and (not self._folding or self._folding.done()):
            self._folding = charge.begin(self._fold(feed))
        if self._folding and not self._has_folded:
            await outcome(self._folding, PATIENCE_SECONDS)
        vigil = await Vigil.begin(self._engine.log, feed.source)
        async with self._engine.latest.snapshot(feed.table) as store:
            if await self._changes.version(feed) != check.version and not await vigil.has_stayed_whole():
                raise Unsuitable("has only a part of a transaction for now")
            await self._require_no_gaps(feed)
            await self._engine.catalog.refresh()
            if (now := self._changes.feed()).identity != feed.identity:
                raise Unsuitable("is being copied again")
            entry = charge.cache.entry.model_copy(update={"columns": self._changes.columns(now)})
            if not self._deletes or self._deletes.identity != now.identity:
                self._deletes = Deletes(charge, now)
            link = _Latest(self._engine.tuples, now, store, self._deletes)
            cache = Member(entry, charge.cache.predicate)
            supplier = Supplier(charge.table, link, self._engine.batch_duck, cache, charge.producer)
            try:
                async with aclosing(supplier.rows(need)) as batches:
                    async for batch in batches:
                        yield batch
            except (BadRow, Unanswered):
                raise Unsuitable("has a row that does not fit the table, or is not its source's") from None

    async def _fold(self, feed: Feed) -> None:
        """This machine's first reading of a large table takes long."""
        async with self._engine.latest.snapshot(feed.table):
            self._has_folded = True

    async def _require_no_gaps(self, feed: Feed) -> None:
        ends = await self._engine.log.ends(feed.table.suspense.partitions)
        if any(ends.values()) and ends != self._has_no_gaps_at:
            async with aclosing(lacking(self._engine, feed.table, feed.source.origin)) as batches:
                async for batch in batches:
                    if len(batch):
                        raise Unsuitable("lacks rows that are in suspense")
            self._has_no_gaps_at = ends


class _Latest:
    """A store, asked as a source would be."""

    def __init__(self, tuples: TupleReader, feed: Feed, store: LatestStore, deletes: Deletes) -> None:
        self._tuples = tuples
        self._table = feed.table
        self._origin = feed.source.origin.encode()
        self._store = store
        self._deletes = deletes

    async def scan(self, entry: Producer, request: Request) -> AsyncGenerator[Given]:
        batches = map(self._parted, self._winners(request))
        while parts := await asyncio.to_thread(next, batches, None):
            rows, unsigned = parts
            if len(unsigned.keys) and not await self._deletes.are_own(unsigned):
                raise Unsuitable("has a delete that may not be its source's")
            yield rows

    async def explain(self, entry: Producer, request: Request) -> str:
        return str(self._table.name)

    async def version(self, entry: Producer) -> str | None:
        return None

    def _parted(self, winners: Winners) -> tuple[pa.RecordBatch, Winners]:
        """Its rows, and the deletes that do not say who made them. Anyone may have written to the table."""
        are_living = present(winners.values)
        are_unsigned = ~(are_living | present(winners.origins))
        if not (flags(pc.equal(winners.origins, self._origin)) | are_unsigned).all():
            raise Unsuitable("has a row that is not its source's")
        rows = decode_winners(self._tuples, self._table, winners.keep(are_living))[0]
        return rows, winners.keep(are_unsigned)

    def _winners(self, request: Request) -> Iterator[Winners]:
        key, asked = self._table.definition.key_columns, {each.name: each for each in request.columns}
        alike = [asked[own.name] for own in key if own.name in asked and is_alike(own, asked[own.name])]
        if len(alike) < len(key) or (pinned := pinned_values(request.where, alike)) is None:
            yield from self._store.scan(with_deletes=True)
            return
        values = {
            own.name: conform_column([each[at] for each in pinned], own)[0] for at, own in enumerate(key)
        }
        keys = encode_keys(pa.record_batch(values).drop_null(), key).to_pylist()
        if found := self._store.holders(keys):
            yield Winners.of([*found.values()])
