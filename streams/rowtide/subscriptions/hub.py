"""Opens a process's subscriptions, counts them by account, and keeps time for them."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from rowtide.access.access import Access
from rowtide.access.accounts import Accounts
from rowtide.engine import Engine
from rowtide.errors import Error, TooManySubscriptions
from rowtide.queries.one_time import OneTimeQueries
from rowtide.results import Result
from rowtide.subscriptions.convoys import Convoys
from rowtide.subscriptions.durable import Durable, Durables, subscription_name
from rowtide.subscriptions.entries import View
from rowtide.subscriptions.feed import Feeds
from rowtide.subscriptions.kinds import Follower, TupleSubscriber
from rowtide.subscriptions.listing import COLUMNS, listing
from rowtide.subscriptions.offering import OfferingSubscriber
from rowtide.subscriptions.outline import NeedsState
from rowtide.subscriptions.parcels import Depot
from rowtide.subscriptions.planner import Planner, Query
from rowtide.subscriptions.starting import starting_token, stateful_starting_token
from rowtide.subscriptions.subscriber import Order, Services, Subscriber
from rowtide.subscriptions.tokens import Token
from rowtide.subscriptions.workers import Workers
from rowtide.system.watcher import Watcher, watched_plan
from rowtide.views.freshness import Freshness
from rowtide_schemas.table import TableName

TICK_SECONDS = 0.5
_OPENING_SECONDS = 5
"""How long to wait for views and for a snapshot. A client takes twice this silence for a dead server."""
_SNAPSHOTS_AT_ONCE = 4
_NAMES_TRUSTED_SECONDS = 5


class Hub:
    def __init__(self, engine: Engine, freshness: Freshness, queries: OneTimeQueries) -> None:
        self.depot = depot = Depot(Workers())
        self._engine = engine
        self._freshness = freshness
        self._queries = queries
        self._durables = Durables(engine.log, engine.catalog)
        self._services = Services(
            engine,
            Planner(engine, depot.workers),
            depot,
            Feeds(engine, depot),
            Convoys(engine, depot),
            asyncio.Semaphore(_SNAPSHOTS_AT_ONCE),
            defaultdict(lambda: asyncio.Semaphore(_SNAPSHOTS_AT_ONCE // 2)),
            self._durables,
        )
        self._subscribers: set[Subscriber] = set()
        self._running: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
        """By account, and then by name."""
        self._stateful: Counter[str] = Counter()
        self._clock: list[asyncio.Task[None]] = []

    async def subscribe(
        self, access: Access, query: Query, *, since: int | None, resume: str | None, name: str | None
    ) -> Subscriber:
        """Refresh the catalog first."""
        order = Order(access, _account(access), query, None if name is None else subscription_name(name))
        deadline = time.monotonic() + _OPENING_SECONDS
        self._clock = self._clock or [
            self.depot.workers.spawn(self._tick()),
            self.depot.workers.spawn(self._watch()),
        ]
        stale = time.monotonic() > self._durables.refreshed_at + _NAMES_TRUSTED_SECONDS
        if order.name or (self._engine.limits and stale):
            await self._durables.refresh()
        self._admit(order)
        try:
            subscriber = await self._open(order, since, None if resume is None else Token.decode(resume))
        except BaseException:
            self._discharge(order)
            raise
        self._subscribers.add(subscriber)
        try:
            staleness = await self._freshness.wait(subscriber.tables, access, following=True)
            subscriber.warnings = [*staleness, *subscriber.warnings]
            await subscriber.start(deadline - time.monotonic())
        except BaseException:
            subscriber.stop()
            raise
        return subscriber

    async def ack(self, access: Access, name: str, token: str) -> None:
        await self._durables.ack(_account(access), subscription_name(name), Token.decode(token))

    async def drop(self, access: Access, name: str, holder: str | None = None) -> None:
        account = _account(access)
        if holder:
            access.require_admin("drop an account's subscription")
            account = Accounts(self._engine.catalog.journal).get(holder).id
        await self._durables.drop(account, subscription_name(name))

    async def named(self, access: Access) -> Result:
        """The account's durable subscriptions."""
        await self._durables.refresh()
        return await self._listing(access, _account(access))

    async def all_named(self, access: Access) -> Result:
        """Those of direct connections have no account."""
        access.require_admin("list every account's subscriptions")
        await self._durables.refresh()
        holders = {each.id: each.name for each in Accounts(self._engine.catalog.journal).all()}
        rows = []
        for account in filter(self._durables.names, ["", *holders]):
            rows += [{"account": holders.get(account), **row} for row in await self._listing(access, account)]
        return Result.of_rows(rows, account="string", **COLUMNS)

    async def _listing(self, access: Access, account: str) -> Result:
        found = (self._durables.find(account, name) for name in sorted(self._durables.names(account)))
        return await listing(self._engine, access, list(filter(None, found)))

    async def close(self) -> None:
        for subscriber in list(self._subscribers):
            subscriber.stop()
        await self.depot.workers.close()

    async def _open(self, order: Order, since: int | None, resume: Token | None) -> Subscriber:
        if plan := watched_plan(self._queries, order):
            with self._counted_as_stateful(order):
                return Watcher(self._services, order, self._queries, plan, resume, self._forget)
        try:
            interest = await self._services.planner.interest(order.query, order.access, order.account)
        except NeedsState:
            interest = None
        if not interest:
            return await self._open_stateful(order, since, resume)
        template, durable = interest.template, self._named(order)
        token, warnings = await starting_token(self._services, template, since, resume, durable)
        if not durable:
            await self._name(order, template.scan.table.name, (), token)
        kind = Follower if template.view is View.LATEST else TupleSubscriber
        return kind(self._services, order, interest, token, warnings, self._forget)

    async def _open_stateful(self, order: Order, since: int | None, resume: Token | None) -> Subscriber:
        # The compiler is slow to import, and few programs come here.
        from rowtide.subscriptions.stateful.subscriber import StatefulSubscriber, compile_order

        with self._counted_as_stateful(order):
            compiled = await compile_order(self._services, order)
            scans, durable = compiled.scans, self._named(order)
            token, warnings = await stateful_starting_token(self._services, scans, since, resume, durable)
            if not durable:
                await self._name(
                    order, scans[0].table.name, [(s.table.name, s.reading) for s in scans], token
                )
        return StatefulSubscriber(self._services, order, compiled, token, warnings, self._forget)

    @contextmanager
    def _counted_as_stateful(self, order: Order) -> Iterator[None]:
        """From now on, unless it fails to open."""
        if (limits := self._engine.limits) and self._stateful[order.account] >= limits.max_stateful_queries:
            raise TooManySubscriptions(
                f"An account may run {limits.max_stateful_queries:,} continuous queries that keep state, as "
                "joins and aggregates do. Close some, subscribe to a materialized view instead, or raise "
                "ROWTIDE_MAX_STATEFUL_QUERIES on the server."
            )
        self._stateful[order.account] += 1
        try:
            yield
        except BaseException:
            self._stateful[order.account] -= 1
            raise

    def _named(self, order: Order) -> Durable | None:
        """What its name remembers, if anything."""
        if not order.name or not (durable := self._durables.find(order.account, order.name)):
            return None
        self._durables.require_same(order.account, order.name, order.query)
        return durable

    async def _name(
        self, order: Order, table: TableName, sources: Sequence[tuple[TableName, str]], start: Token
    ) -> None:
        if order.name:
            durable = Durable(order.name, table, sources, order.query.sql, start)
            await self._durables.create(order.account, order.query, durable)

    def _admit(self, order: Order) -> None:
        running, names = self._running[order.account], self._durables.names(order.account)
        running[order.name] += 1
        if not (limits := self._engine.limits):
            return
        # A durable subscription counts while it is not running too, but then only once.
        idle = len(names) - sum(name in names for name in running) if names else 0
        if running.total() + idle > limits.max_subscriptions:
            self._discharge(order)
            raise TooManySubscriptions(
                f"An account may have {limits.max_subscriptions:,} subscriptions, named ones included. "
                "Close or drop some, or raise ROWTIDE_MAX_SUBSCRIPTIONS on the server."
            )

    def _discharge(self, order: Order) -> None:
        running = self._running[order.account]
        running[order.name] -= 1
        if not running[order.name]:
            del running[order.name]

    def _forget(self, subscriber: Subscriber) -> None:
        self._subscribers.remove(subscriber)
        self._discharge(subscriber.order)
        if isinstance(subscriber, OfferingSubscriber):
            self._stateful[subscriber.order.account] -= 1

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._services.feeds.tick()
            self.depot.trim()
            for subscriber in self._subscribers:
                subscriber.tick()

    async def _watch(self) -> None:
        """Hear of revoked grants even when no tuple comes. Apart from `_tick`, which no outage may stop."""
        while True:
            await asyncio.sleep(2 * TICK_SECONDS)
            if self._subscribers:
                with suppress(Error):
                    await self._engine.catalog.refresh()


def _account(access: Access) -> str:
    return account.id if (account := access.account) else ""
