"""Answers from pieces that were loaded from the source, and decides when to load them again."""

import asyncio
import math
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import NamedTuple

import pyarrow as pa

from rowtide.mediation.caches.ages import Moment, Stamp, Standing
from rowtide.mediation.caches.changes import ChangeTable
from rowtide.mediation.caches.charge import PATIENCE_SECONDS, Charge, Keeper, outcome
from rowtide.mediation.caches.checking import Checks, OwnVersion
from rowtide.mediation.caches.loading import Load, Loader, load_name
from rowtide.mediation.caches.portions import Fetched, Groups, Portion, Whole
from rowtide.mediation.caches.reading import rows_of
from rowtide.mediation.caches.store import Holdings, Piece
from rowtide.mediation.offers import Offer, Unsuitable
from rowtide.mediation.suppliers import Unanswered
from rowtide.predicates import Predicate
from rowtide.predicates.reading import predicate_of
from rowtide.sql.needs import Need
from rowtide.tolerance import shown_seconds

_RENEWED_AT = 0.6
"""How much of its ttl a piece has had when a server loads it again."""


class _Stock(NamedTuple):
    standing: Standing
    holdings: Holdings
    fresh: dict[str, Piece]
    """The best for each name that is wanted, if it is within the query's max_staleness."""


class Loaded(Keeper):
    def __init__(self, charge: Charge) -> None:
        super().__init__(charge)
        self._loader = Loader(charge)
        self._scope = charge.cache.predicate & charge.producer.predicate
        self._checks: Checks | None = None
        if charge.options.keep == "invalidation":
            watch = ChangeTable(charge) if charge.options.changes else OwnVersion(self._loader.supplier)
            self._checks = Checks(charge, watch)
        schema, duck = charge.table.definition.schema, charge.mediator.engine.batch_duck
        self._read_predicate = lru_cache(1024)(partial(predicate_of, schema=schema, duck=duck))

    @property
    def is_loading(self) -> bool:
        return bool(self._loader.running)

    async def offer(self, need: Need, max_staleness: float, *, is_last_resort: bool) -> Offer:
        if not (self._checks or max_staleness):
            raise Unsuitable("is kept by ttl, so it may be behind, and max_staleness is 0 s")
        asked, portion = Moment.now(), self._portion(need)
        writes = await self.charge.require_write_token()
        take_stock = partial(self._stock, portion, asked, writes, max_staleness)
        if self._checks and not is_last_resort:
            can_do_without = max_staleness and len((await take_stock()).fresh) == len(portion.names)
            await (self._checks.make_if_quick() if can_do_without else self._checks.make())
        standing, holdings, held = await take_stock()
        is_checked = any(not check.at.seconds_before(asked) for check in standing.checks)
        is_down = not is_checked and self.charge.mediator.slowness(self.charge.producer.entry) == math.inf
        if not ((is_down or is_last_resort) and len(held) == len(portion.names)):
            held = {name: piece for name, piece in held.items() if not self._is_due(piece)}
        if self._may_be_torn(portion, [held[name].stamp if name in held else None for name in portion.names]):
            held = {}
        if missing := [name for name in portion.names if name not in held]:
            if is_last_resort or (self._checks and self._checks.version is None):
                raise Unsuitable("cannot tell whether its source has changed")
            if not (max_staleness or is_checked):
                raise Unsuitable("is not known to have caught up with its source, and max_staleness is 0 s")
            self._require_worth_loading(missing, holdings, max_staleness)
        return self._offer(need, portion, held, missing, standing, max_staleness)

    async def tend(self) -> None:
        portion, writes = self._portion(Need(())), await self.charge.require_write_token()
        if self._checks:
            await self._checks.make()
        _, holdings, held = await self._stock(portion, Moment.now(), writes, math.inf)
        is_good = any(not self._is_due(piece, ahead=True) for piece in held.values())
        is_blind = self._checks and self._checks.version is None
        if not (is_good or is_blind or holdings.refusals or self._loader.running):
            await outcome(
                self._loader.begin(portion, portion.names, self._stamp(writes), may_evict=False).task
            )

    def _portion(self, need: Need) -> Portion:
        charge, columns = self.charge, list(self.charge.cache.entry.columns)
        if charge.options.load == "declared":
            return Whole(columns)
        if charge.options.load == "results":
            used = [name for name in columns if name in need.columns or name in need.where.columns]
            return Fetched(need._replace(columns=used or columns[:1]), self._scope, self._read_predicate)
        by = charge.options.group_columns(charge.table, charge.producer.entry)
        if not by or not set(by) <= set(columns):
            raise Unsuitable("has no key by which to load this producer's rows")
        return Groups(columns, [*map(charge.table.definition.column, by)], need.where & self._scope)

    async def _stock(self, portion: Portion, asked: Moment, writes: str, max_staleness: float) -> _Stock:
        def look() -> _Stock:
            names = None if portion.has_substitutes else portion.names
            holdings = self.charge.store.holdings(self.charge.producer.entry.id, names)
            standing = Standing(
                asked, writes, [*holdings.checks, *(self._checks.passed if self._checks else ())]
            )
            fresh = [each for each in holdings.pieces if standing.allows(each.stamp, max_staleness)]
            fresh.sort(key=lambda each: -standing.staleness(each.stamp))
            return _Stock(standing, holdings, dict(portion.candidates(fresh)))

        ended, stock = self._loader.ended, await asyncio.to_thread(look)
        # A load that ended meanwhile is neither among these nor running.
        return stock if ended == self._loader.ended else await asyncio.to_thread(look)

    def _may_be_torn(self, portion: Portion, stamps: Sequence[Stamp | None]) -> bool:
        """A row that moved between two loads would be in both groups, or in neither. None is a new load."""
        if self._checks or not isinstance(portion, Groups):
            return False
        key = self.charge.producer.entry.key
        return not set(portion.by) <= set(key) and len(set(stamps)) > 1

    def _is_due(self, piece: Piece, *, ahead: bool = False) -> bool:
        """It then answers only in place of a source that is down."""
        if self._checks:
            return self._checks.version not in (None, piece.stamp.version)
        ttl = self.charge.options.ttl.total_seconds()
        return piece.stamp.at.age > (_RENEWED_AT * ttl - piece.seconds if ahead else ttl)

    def _require_worth_loading(self, names: Sequence[str], holdings: Holdings, max_staleness: float) -> None:
        for load in (names, *([name] for name in names)) if holdings.refusals else ():
            if reason := holdings.refusals.get(load_name(load)):
                raise Unsuitable(reason)
        seconds = max((each.seconds for each in holdings.pieces if each.name in names), default=0)
        is_too_slow = not self._checks and seconds > max(max_staleness, PATIENCE_SECONDS)
        if is_too_slow and self.charge.options.load == "declared":
            raise Unsuitable(f"takes {shown_seconds(seconds)} to load, which is more than max_staleness")

    def _offer(
        self,
        need: Need,
        portion: Portion,
        held: Mapping[str, Piece],
        missing: Sequence[str],
        standing: Standing,
        max_staleness: float,
    ) -> Offer:
        running = {name: load for name in missing if (load := self._loader.running.get(name))}
        loads = {name: load for name, load in running.items() if standing.allows(load.stamp, max_staleness)}
        if isinstance(portion, Whole) and len(loads) < len(running):
            raise Unsuitable("is still being loaded, with rows that are too old")
        if self._may_be_torn(portion, [loads[name].stamp if name in loads else None for name in missing]):
            loads = {}
        unloaded, pieces = [name for name in missing if name not in loads], list(held.values())
        has_all = need.limit is None and self._scope.implies(Predicate(need.where.plain.cases))
        patience = PATIENCE_SECONDS if isinstance(portion, Whole) and not has_all else None
        if patience and any(load.stamp.at.age > patience for load in loads.values()):
            raise Unsuitable("is still being loaded")

        async def rows() -> AsyncGenerator[pa.RecordBatch]:
            if unloaded:
                load = self._loader.begin(portion, unloaded, self._stamp(standing.writes), spared=pieces)
                loads.update(dict.fromkeys(unloaded, load))
            loaded = [await self._piece(load, name, patience) for name, load in loads.items()]
            async for batch in rows_of(self.charge.store, [*pieces, *loaded], need):
                yield batch

        async def how() -> str:
            if not unloaded:
                return (
                    "waits for its load"
                    if loads
                    else f"reads {sum(each.rows for each in pieces):,} cached rows"
                )
            with self._sparing_the_producer(Moment.now()):
                return f"is loaded first: {await self._loader.supplier.explain(portion.request(unloaded))}"

        stamps = [*(each.stamp for each in pieces), *(each.stamp for each in loads.values())]
        return Offer(max(map(standing.staleness, stamps), default=0), rows, how)

    def _stamp(self, writes: str) -> Stamp:
        return Stamp(Moment.now(), self._checks.version if self._checks else None, writes)

    async def _piece(self, load: Load, name: str, patience: float | None) -> Piece:
        with self._sparing_the_producer(load.stamp.at):
            return (await outcome(load.task, patience and max(0, patience - load.stamp.at.age)))[name]

    @contextmanager
    def _sparing_the_producer(self, began: Moment) -> Iterator[None]:
        """It may refuse a load and still answer the query, which asks less. Nobody waits out two timeouts."""
        try:
            yield
        except Unanswered:
            if began.age >= self.charge.producer.entry.timeout:
                raise
            raise Unsuitable("cannot be loaded from its producer") from None
