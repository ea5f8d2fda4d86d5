"""All the caches that one process uses."""

import asyncio
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from rowtide.catalog import Table
from rowtide.catalog.producers import Producer
from rowtide.connectors.lifecycle import set_options
from rowtide.errors import CacheError, Error, QueryError
from rowtide.mediation.caches.charge import Charge, Keeper
from rowtide.mediation.caches.defining import require_workable
from rowtide.mediation.caches.loaded import Loaded
from rowtide.mediation.caches.options import CacheOptions
from rowtide.mediation.caches.replicated import Replicated
from rowtide.mediation.caches.status import CacheStatus, status_of
from rowtide.mediation.caches.store import FILE_NAME, Store
from rowtide.mediation.caches.warming import keep_warm
from rowtide.mediation.caches.writes import Writes
from rowtide.mediation.offers import Offer
from rowtide.mediation.roster import Member, Roster
from rowtide.mediation.suppliers import Supplier
from rowtide.predicates.reading import predicate_of
from rowtide.sql.needs import Need

if TYPE_CHECKING:
    from rowtide.mediation.mediator import Mediator

_TICK_SECONDS = 1
_WARMED_AT_ONCE = 8


class _Open(NamedTuple):
    options: CacheOptions
    store: Store
    keepers: dict[str, Keeper]
    """By the id of each producer."""


class Caches:
    def __init__(self, mediator: "Mediator") -> None:
        self._mediator = mediator
        self._engine = mediator.engine
        self._writes = Writes(mediator.engine)
        self._open: dict[str, _Open] = {}

    async def define(self, table: Table, cache: Producer, options: Mapping[str, Any]) -> Producer:
        """Its entry, with these options checked."""
        cache = cache.model_copy(update={"options": set_options(options)})
        opened, roster = self._unshared(cache), await self._mediator.roster(table)
        schema, duck = table.definition.schema, self._engine.batch_duck
        member = Member(cache, await asyncio.to_thread(predicate_of, cache.where, schema, duck))
        producers = _copied(roster, member)
        if opened.options.by is not None:
            opened.options.group_columns(table, cache)
        if opened.options.changes:
            if len(producers) != 1:
                raise QueryError(
                    "The option changes is for one producer's rows. Name it, as in producer = '...'."
                )
            cache = cache.model_copy(update={"original": producers[0].entry.name})
        for producer in producers:
            await require_workable(self._charge(table, member, producer, opened))
        return cache

    async def offer(
        self,
        cache: Member,
        original: Supplier,
        need: Need,
        max_staleness: float,
        *,
        is_last_resort: bool = False,
    ) -> Offer:
        """Of one producer's rows. The need is known to be within the cache's predicate and columns."""
        keeper = self._keeper(original.table, cache, original.member)
        return await keeper.offer(need, max_staleness, is_last_resort=is_last_resort)

    def writing(self, table: Table, producer: Producer) -> AbstractAsyncContextManager[None]:
        """Goes round a write to its source. Once it has ended, no machine answers with rows from before."""

        def is_cached() -> bool:
            copies = (each for each in self._engine.catalog.producers.of(table) if each.role == "cache")
            return any(
                each.copies(producer) and CacheOptions.of(each.options).writes == "at once" for each in copies
            )

        return self._writes.marked(producer, is_cached)

    async def status(self, table: Table, cache: Producer) -> CacheStatus:
        roster = await self._mediator.roster(table)
        if not (member := next((each for each in roster.members if each.entry.id == cache.id), None)):
            return CacheStatus("empty")
        keepers = [self._keeper(table, member, each) for each in _copied(roster, member)]
        try:
            return await status_of(self._opened(cache).store, keepers)
        except CacheError:
            return CacheStatus("unreadable")

    async def keep_warm(self) -> None:
        """Until it is cancelled."""
        catalog, turns = self._engine.catalog, asyncio.Semaphore(_WARMED_AT_ONCE)
        version, warmed = 0, set[Keeper]()
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            with suppress(Error):
                if catalog.journal.age > _TICK_SECONDS:
                    await catalog.refresh()
                if version != (now := catalog.producers.version):
                    await self.forget_dropped()
                    declared = await self._declared()
                    for keeper in declared - warmed:
                        keeper.charge.begin(keep_warm(keeper, turns))
                    version, warmed = now, declared

    async def forget_dropped(self) -> None:
        """Remove what this machine holds of caches and producers that are gone."""
        catalog = self._engine.catalog
        entries = [each for table in self._foreign_tables() for each in catalog.producers.of(table)]
        living = {each.id for each in entries}
        await self._close_all_but(living)
        for cache in (each for each in entries if each.role == "cache"):
            if (store := self._opened(cache).store).path.exists():
                with suppress(CacheError):
                    await asyncio.to_thread(store.forget_all_but, living)
        await self._engine.cache.forget_dropped()

    async def close(self) -> None:
        await self._close_all_but(set())

    async def _close_all_but(self, living: set[str]) -> None:
        keepers = [
            opened.keepers.pop(producer)
            for cache, opened in self._open.items()
            for producer in list(opened.keepers)
            if not living.issuperset((cache, producer))
        ]
        stores = [self._open.pop(cache).store for cache in self._open.keys() - living]
        for keeper in keepers:
            await keeper.close()
        for store in stores:
            await asyncio.to_thread(store.close)

    async def _declared(self) -> set[Keeper]:
        found = set()
        for table in self._foreign_tables():
            if any(each.role == "cache" for each in self._engine.catalog.producers.of(table)):
                roster = await self._mediator.roster(table)
                for cache in (each for each in roster.members if each.entry.role == "cache"):
                    if self._opened(cache.entry).options.load == "declared":
                        found |= {self._keeper(table, cache, each) for each in _copied(roster, cache)}
        return found

    def _foreign_tables(self) -> list[Table]:
        return [table for table in self._engine.catalog.tables(foreign=True) if table.is_foreign]

    def _keeper(self, table: Table, cache: Member, producer: Member) -> Keeper:
        opened = self._opened(cache.entry)
        if producer.entry.id not in opened.keepers:
            kind = Replicated if opened.options.keep == "replication" else Loaded
            opened.keepers[producer.entry.id] = kind(self._charge(table, cache, producer, opened))
        return opened.keepers[producer.entry.id]

    def _charge(self, table: Table, cache: Member, producer: Member, opened: _Open) -> Charge:
        return Charge(self._mediator, table, cache, producer, opened.options, opened.store, self._writes)

    def _opened(self, cache: Producer) -> _Open:
        if cache.id not in self._open:
            self._open[cache.id] = self._unshared(cache)
        return self._open[cache.id]

    def _unshared(self, cache: Producer) -> _Open:
        """No file is made until its store is used."""
        return _Open(CacheOptions.of(cache.options), Store(self._engine.cache.path(cache.id, FILE_NAME)), {})


def _copied(roster: Roster, cache: Member) -> list[Member]:
    return [each for each in roster.overlapping(cache.predicate) if cache.entry.copies(each.entry)]
