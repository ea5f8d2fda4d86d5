"""A continuous query of system tables, which is run again and again. What differs is delivered."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
from sqlglot import exp

from rowtide.catalog import Table
from rowtide.errors import BadToken, Error, LimitExceeded, QueryError
from rowtide.metrics.keys import key_columns
from rowtide.queries.one_time import OneTimeQueries
from rowtide.settings import shown_size
from rowtide.sql.dialect import parse_one
from rowtide.sql.plan import Plan
from rowtide.subscriptions.changes import refuse_reserved
from rowtide.subscriptions.offering import OfferingSubscriber
from rowtide.subscriptions.subscriber import Order, Services, Subscriber
from rowtide.subscriptions.tokens import Place, Token
from rowtide.system.definitions import CLOCKED, SYSTEM_DATABASE
from rowtide.system.difference import Differ
from rowtide.system.tables import SystemTable
from rowtide_schemas.table import HIDDEN_KEY

EVERY_SECONDS = 1.0

_TOKEN = Token(SYSTEM_DATABASE.encode().ljust(20), None, Place((0,)), 1)
"""There is no position to keep, since resuming starts again."""


class _Answer(NamedTuple):
    rows: pa.RecordBatch
    standing: object
    """The caller's, when it was given."""


def watched_plan(queries: OneTimeQueries, order: Order) -> Plan | None:
    """If the query reads system tables and no others. Its mistakes are for the usual planner to tell."""
    sql, _, database = order.query
    if SYSTEM_DATABASE in f"{database} {sql}".lower():
        with suppress(Error):
            plan = queries.plan(parse_one(sql), "latest", order.access, database)
            if plan.scans and all(isinstance(scan.table, SystemTable) for scan in plan.scans):
                return plan
    return None


class Watcher(OfferingSubscriber):
    def __init__(
        self,
        services: Services,
        order: Order,
        queries: OneTimeQueries,
        plan: Plan,
        resume: Token | None,
        on_close: Callable[[Subscriber], None],
    ) -> None:
        if order.name:
            raise QueryError("A query of system tables has no position to remember. Leave out its name.")
        if resume and resume.identity != _TOKEN.identity:
            raise BadToken("The resume token is not from a query of system tables.")
        super().__init__(services, order, _TOKEN.torn(), [], on_close)
        self._queries = queries
        self._plan = plan
        self._statement = parse_one(order.query.sql)
        self._key: Sequence[str] = ()
        self._first: _Answer | None = None
        self._delivering: _Answer | None = None

    @property
    def tables(self) -> Sequence[Table]:
        return ()

    @property
    def key(self) -> Sequence[str]:
        return self._key

    async def start(self, patience: float) -> None:
        """It is run once here, so that a mistake is refused at once."""
        self._first = await self._answer()
        names = self._first.rows.schema.names
        refuse_reserved(names)
        if HIDDEN_KEY in map(str.lower, names):
            raise QueryError(f"The name {HIDDEN_KEY} is reserved for a pseudo-column. Choose another.")
        self._key = key_columns(self._statement.tree, self._plan, names) or [HIDDEN_KEY]
        await super().start(patience)

    def _fits(self) -> bool:
        """Rows that wait to be taken may hold what has been revoked since."""
        return not self._delivering or self._delivering.standing == self.order.access.standing

    async def _plan_again(self) -> None:
        self._delivering = None

    async def _catch_up(self) -> None:
        differ = Differ(self._key, CLOCKED - _selected(self._statement.tree))
        while True:
            began = time.monotonic()
            answer, self._first = self._first or await self._answer(), None
            changes = await asyncio.to_thread(differ.changes, answer.rows)
            seconds, self._key = time.monotonic() - began, differ.key
            if answer.standing != self.order.access.standing:
                return
            self._delivering = answer
            for matches in changes:
                await self._offer(matches, _TOKEN if matches is changes[-1] else _TOKEN.torn())
            self._delivering = None
            # However costly the query, it runs for at most half of the time.
            await asyncio.sleep(max(EVERY_SECONDS, seconds))

    async def _answer(self) -> _Answer:
        (_, bindings, database), access = self.order.query, self.order.access
        while True:
            standing = access.standing
            result = await self._queries.run(self._statement, bindings, "latest", access, database)
            if standing == access.standing:
                break
        limits = self._services.engine.limits
        if limits and sum(batch.nbytes for batch in result.batches()) > limits.max_query_state:
            raise LimitExceeded(
                f"The query's answer is past the size limit of {shown_size(limits.max_query_state)}. "
                "Narrow it, or raise the server's ROWTIDE_MAX_QUERY_STATE."
            )
        columns = [column.combine_chunks() for column in result.to_arrow().columns]
        return _Answer(pa.record_batch(columns, schema=result.schema), standing)


def _selected(query: exp.Expr) -> set[str]:
    """The names that it selects other than by a star."""
    results = (each for select in query.find_all(exp.Select) for each in select.expressions)
    return {name.name.lower() for each in results for name in each.find_all(exp.Identifier)}
