"""Runs latest, history and static queries."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import AsyncExitStack
from typing import Any, NamedTuple, TypeVar

from rowtide.access.access import Access
from rowtide.backend import Options
from rowtide.concurrency.tasks import cancel_all
from rowtide.errors import Error, LogError, NotFound, QueryError, TopicGone
from rowtide.mediation.explaining import explanation
from rowtide.mediation.inquiry import Inquiry, Route
from rowtide.mediation.mediator import Mediator
from rowtide.mediation.views import ViewCopies
from rowtide.queries.adopted import adoption_warnings
from rowtide.queries.archived import archive_warnings
from rowtide.queries.evaluation import Evaluator
from rowtide.queries.feeds import Feed
from rowtide.queries.lookup import LookupResult
from rowtide.queries.sources import Sources
from rowtide.queries.visibility import Horizon, expiry_warnings
from rowtide.results import Result
from rowtide.sql.dialect import CACHED_SQL_LENGTH, Statement
from rowtide.sql.parameters import Bindings
from rowtide.sql.plan import Kind, Plan, plan_query
from rowtide.tolerance import STRICT, Tolerance
from rowtide.views.freshness import Freshness
from rowtide.views.health import note_coming_columns

_CACHED_PLANS = 512
_INLINE_KEYS = 16


T = TypeVar("T")


class Finished(NamedTuple):
    statement: Statement
    database: str
    inquiry: Inquiry
    seconds: float
    error: Error | None


class OneTimeQueries:
    def __init__(
        self, mediator: Mediator, freshness: Freshness, fill_system: Callable[[Inquiry], Awaitable[None]]
    ) -> None:
        self.watchers: list[Callable[[Finished], None]] = []
        """Told of each query that was planned, however it ended."""
        self._mediator = mediator
        self._engine = mediator.engine
        self._freshness = freshness
        self._views = ViewCopies(mediator.engine, freshness)
        self._fill_system = fill_system
        self._plans: dict[tuple[object, ...], Plan] = {}
        self._running: set[asyncio.Task[Any]] = set()
        self._evaluator = Evaluator(mediator.engine)

    def plan(
        self, statement: Statement, kind: Kind, access: Access, database: str, *, deleting: bool = False
    ) -> Plan:
        key = statement.text, kind, access.account, database, deleting
        plan = self._plans.pop(key, None)
        if plan is None or not plan.is_current(access):
            plan = plan_query(statement.tree, kind, access, database, deleting=deleting)
        if len(statement.text) < CACHED_SQL_LENGTH:
            self._plans[key] = plan
        if len(self._plans) > _CACHED_PLANS:
            del self._plans[next(iter(self._plans))]
        return plan

    async def run(
        self,
        statement: Statement,
        bindings: Bindings,
        kind: Kind,
        access: Access,
        database: str,
        *,
        since: int | None = None,
        limit: int | None = None,
        tolerance: Tolerance = STRICT,
        deleting: bool = False,
        for_writing: bool = False,
    ) -> Result:
        """With `deleting`, the outermost table has the rows that may be deleted, expired ones included.

        An answer `for_writing` is refused if it may be out of date, since a warning would come too late.
        """
        catalog, began = self._engine.catalog, time.monotonic()
        may_use_views = since is None and not deleting
        await catalog.refresh()
        while True:
            plan = self.plan(statement, kind, access, database, deleting=deleting)
            inquiry = Inquiry(self._mediator, plan, bindings, access, tolerance)
            try:
                await inquiry.choose(limit)
                if may_use_views:
                    await inquiry.choose_views(self._views, statement, database if kind == "latest" else None)
                    may_use_views = not inquiry.standings
                result = await self._answer(inquiry, bindings, since, limit, for_writing)
            except Error as error:
                if inquiry.standings and isinstance(error, LogError):
                    continue
                if isinstance(error, TopicGone):
                    await catalog.refresh()
                    if not plan.is_current(access):
                        continue
                if isinstance(error, NotFound | QueryError):
                    note_coming_columns(error, catalog, plan.scans)
                self._tell(Finished(statement, database, inquiry, time.monotonic() - began, error))
                raise
            if result is not None:
                self._tell(Finished(statement, database, inquiry, time.monotonic() - began, None))
                return result

    async def explain(
        self,
        statement: Statement,
        bindings: Bindings,
        kind: Kind,
        access: Access,
        database: str,
        options: Options,
    ) -> Result:
        plan = self.plan(statement, kind, access, database)
        inquiry = Inquiry(self._mediator, plan, bindings, access, options.tolerance)
        await inquiry.choose(options.limit)
        if options.since is None:
            await inquiry.choose_views(self._views, statement, database if kind == "latest" else None)
        await inquiry.ask(only_explaining=True)
        return explanation(inquiry, self._engine.catalog)

    def _tell(self, finished: Finished) -> None:
        for watcher in self.watchers:
            watcher(finished)

    async def _answer(
        self, inquiry: Inquiry, bindings: Bindings, since: int | None, limit: int | None, for_writing: bool
    ) -> Result | None:
        logged = [route for route in inquiry.routes if route.scan.reading != "static"]
        scans = [route.scan for route in logged]
        staleness = await self._freshness.wait((scan.table for scan in scans), inquiry.access)
        if staleness and for_writing:
            raise QueryError(
                f"{staleness[0]} Nothing was written. Allow a partial answer to go on regardless."
            )
        horizons = {scan.view: Horizon() if scan.deleting else Horizon.of(scan, since) for scan in scans}
        await self._fill_system(inquiry)
        if inquiry.supplies:
            await self._until_closed(inquiry.gather())
        if (result := await self._attempt(inquiry, bindings, horizons, limit)) is not None:
            archives = [route.archive for route in logged]
            archived = [route.scan.view for route in logged if route.archive]
            result.warnings += staleness + inquiry.warnings() + expiry_warnings(scans, since, archived)
            result.warnings += archive_warnings(self._engine.catalog, scans, archives, since)
            result.warnings += await adoption_warnings(self._engine, scans)
        return result

    async def _attempt(
        self, inquiry: Inquiry, bindings: Bindings, horizons: Mapping[str, Horizon], limit: int | None
    ) -> Result | None:
        """None if a table changed meanwhile, since its snapshot may hold what the plan cannot read."""
        plan, access = inquiry.plan, inquiry.access
        async with AsyncExitStack() as stack:
            sources = Sources(self._engine, stack)
            exact = [scan.keys.exact_keys(bindings) if scan.keys else None for scan in plan.scans]
            if plan.picks and limit is None and exact[0] is not None and len(exact[0]) <= _INLINE_KEYS:
                [scan] = plan.scans
                found = (await sources.store(scan.table)).lookup(exact[0])
                result = LookupResult(self._engine.tuples, scan, plan.picks, found, horizons[scan.view])
                return result if await self._still_current(plan, access) else None
            if inquiry.whole:
                standing, reading = inquiry.whole
                feeds = {standing.scan.view: await sources.open(standing.scan, None, Horizon())}
            else:
                reading, feeds = plan, {}
                for route, keys in zip(inquiry.routes, exact, strict=True):
                    horizon = horizons.get(route.scan.view, Horizon())
                    feeds[route.scan.view] = await self._feed(sources, route, keys, bindings, horizon)
            if not await self._still_current(plan, access):
                return None
            if not all([await self._views.holds(each) for each in inquiry.standings]):
                return None
            return await self._until_closed(
                self._evaluator.evaluate(reading, bindings, feeds, limit, access.party)
            )

    async def _feed(
        self, sources: Sources, route: Route, keys: list[bytes] | None, bindings: Bindings, horizon: Horizon
    ) -> Feed:
        scan = route.scan
        if route.rows is not None:
            return sources.open_gathered(route.schema, route.rows)
        if route.standing:
            return await sources.open_copy(route, route.standing)
        if route.archive and route.need:
            return await sources.open_archived(scan, route.need, route.archive, horizon)
        if scan.keys and keys is None:
            keys = await asyncio.to_thread(scan.keys.candidate_keys, bindings, self._engine.batch_duck)
        return await sources.open(scan, keys, horizon)

    async def _until_closed(self, work: Coroutine[None, None, T]) -> T:
        self._running.add(task := asyncio.create_task(work))
        try:
            await asyncio.wait([task])
        finally:
            await cancel_all([task])
            self._running.discard(task)
        if task.cancelled():
            raise Error("The connection was closed while the query ran.")
        return task.result()

    async def _still_current(self, plan: Plan, access: Access) -> bool:
        await self._engine.catalog.refresh()
        return plan.is_current(access)

    async def close(self) -> None:
        await cancel_all(self._running)
        self._evaluator.close()
