"""One caller's dealings with the log: who they are, what they may do, and the database in use."""

import random
import re
from collections.abc import Awaitable, Callable, Collection
from typing import TYPE_CHECKING

from sqlglot import exp

from rowtide.access.access import Access, Login
from rowtide.access.audit import Event, Outcome
from rowtide.backend import Options
from rowtide.catalog import Table
from rowtide.errors import InputError, QueryError
from rowtide.mediation.writes import ForeignTarget
from rowtide.producers.log_registry import LogRegistry
from rowtide.publishing.log_target import LogTarget, Sender
from rowtide.publishing.publication import Published
from rowtide.publishing.targets import Target
from rowtide.results import Result
from rowtide.settings import MAX_ORIGIN_LENGTH
from rowtide.sql.dialect import CACHED_SQL_LENGTH, Statement, Subscribe, parse_one
from rowtide.sql.hints import add_hints
from rowtide.sql.parameters import Bindings
from rowtide.sql.plan import is_query
from rowtide.sql.source import source
from rowtide.sql.user_words import as_current_user, user_words
from rowtide.statements.executor import Executor
from rowtide.subscriptions.planner import Query
from rowtide.subscriptions.subscriber import Subscriber
from rowtide.suspense import settling
from rowtide.suspense.settling import Retried
from rowtide_schemas.table import TableName

if TYPE_CHECKING:
    from rowtide.host import Host


class Session:
    def __init__(
        self, host: "Host", login: Login | None, database: str | None, origin: str | None, address: str | None
    ) -> None:
        self.host = host
        self.engine = host.engine
        self.duck = host.engine.batch_duck
        self.access = Access(host.engine, login)
        self.database = database or host.engine.settings.database
        if origin and len(origin) > MAX_ORIGIN_LENGTH:
            raise InputError(f"An origin has at most {MAX_ORIGIN_LENGTH} characters.")
        if (account := self.access.account) is None:
            self.user = self.origin = origin or host.engine.settings.origin
        else:
            # Only an admin may publish under a name that is not its own.
            prefix = "" if account.admin else f"{account.name}/"
            self.user, self.origin = account.name, f"{prefix}{origin}" if origin else account.name
        self.last_statement: Statement | None = None
        """For the audit of a refusal."""
        self._is_direct, self._address = login is None, address
        # A request is too short-lived to have a lane of its own.
        self._sender = Sender(
            self.access, self.origin, None if login else random.SystemRandom().getrandbits(30)
        )

    @property
    def registry(self) -> LogRegistry:
        return LogRegistry(self)

    async def execute(self, statement: Statement, bindings: Bindings, options: Options) -> Result:
        self.last_statement = statement
        try:
            return await Executor(self, bindings, options).run(await self._with_user_words(statement))
        except QueryError as error:
            add_hints(error, statement.text[:CACHED_SQL_LENGTH])
            raise

    async def _with_user_words(self, statement: Statement) -> Statement:
        tree, text = statement.tree, statement.text.lower()
        has_rows = is_query(tree) or isinstance(tree, exp.Insert | exp.Delete | Subscribe)
        if not (has_rows and ("user" in text or "current_role" in text) and user_words(tree)):
            return statement
        await self.engine.catalog.refresh()
        words = set(re.findall(r"\w+", text))
        tables = [
            each for each in self.engine.catalog.tables(foreign=True) if each.name.table.lower() in words
        ]
        edits = as_current_user(tree, lambda name: any(each.definition.schema.find(name) for each in tables))
        return parse_one(source(tree, edits)) if edits else statement

    async def subscribe(
        self,
        statement: Statement,
        bindings: Bindings,
        *,
        since: int | None,
        resume: str | None,
        name: str | None,
    ) -> Subscriber:
        await self.engine.catalog.refresh()
        return await self.subscribe_as_refreshed(statement, bindings, since=since, resume=resume, name=name)

    async def subscribe_as_refreshed(
        self,
        statement: Statement,
        bindings: Bindings,
        *,
        since: int | None,
        resume: str | None,
        name: str | None,
    ) -> Subscriber:
        """For a request, whose authentication has just refreshed the catalog."""
        self.last_statement = statement
        query = Query.of(await self._with_user_words(statement), bindings, self.database, self.user)
        return await self.host.subscriptions.subscribe(
            self.access, query, since=since, resume=resume, name=name
        )

    async def table(self, name: TableName) -> Table:
        await self.engine.catalog.refresh()
        return self.access.table(name)

    async def target(self, name: TableName) -> LogTarget | ForeignTarget:
        return self.target_for(await self.table(name)).for_rows()

    async def with_target(
        self, name: TableName, publish: Callable[[Target], Awaitable[Published]]
    ) -> Published:
        return await publish(await self.target(name))

    def target_for(self, table: Table, version: int = -1) -> LogTarget | ForeignTarget:
        if table.is_foreign:
            return ForeignTarget(self.host.mediator, self.host.committer, self.access, table)
        return LogTarget(self.engine, self.host.committer, self._sender, table, version)

    async def schema_id(self, text: str) -> int:
        return await self.engine.catalog.registry.register(text)

    async def retry_suspense(self, name: TableName, ids: Collection[str] | None) -> Retried:
        table = await self.table(name)
        for privilege in ("SELECT", "INSERT", "DELETE"):
            self.access.require(privilege, table, "Retrying suspense")
        retried = await settling.retry(self.engine, table, ids, self.user)
        await self.audit("RETRY SUSPENSE", f"{retried.published:,} of {table.name}")
        return retried

    async def discard_suspense(self, name: TableName, ids: Collection[str] | None) -> int:
        table = await self.table(name)
        for privilege in ("SELECT", "DELETE"):
            self.access.require(privilege, table, "Discarding suspense")
        count = await settling.discard(self.engine, table, ids)
        await self.audit("DISCARD SUSPENSE", f"{count:,} of {table.name}")
        return count

    async def audit(
        self, action: str, detail: str, *, outcome: Outcome = "done", always: bool = False
    ) -> None:
        """Record an admin action that has just been taken. A direct connection's, only with `always`."""
        if not self._is_direct:
            await self.host.audit.record(Event(self.user, self._address, action, outcome, detail))
        elif always:
            await self.host.audit.record(Event(None, self.origin, action, outcome, detail))

    async def close(self) -> None:
        """For a direct connection, whose host is its alone."""
        await self.host.close()
