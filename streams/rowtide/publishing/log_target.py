"""Writes one publish to the log, within its session's grants."""

import asyncio
import zlib
from collections.abc import Collection
from contextlib import nullcontext
from typing import NamedTuple

from rowtide.access.access import Access
from rowtide.access.guard import require_granted
from rowtide.catalog import Table
from rowtide.clock import micros
from rowtide.engine import Engine
from rowtide.errors import Error, QueryError, TableChanged
from rowtide.publishing.committer import Committer
from rowtide.publishing.idempotency import Idempotency
from rowtide.publishing.outgoing import Outgoing

_INLINE_ROWS = 256
"""Below this, handing the work to a thread costs more than doing it."""
_MOMENT_SECONDS = 0.01
"""A write takes about as long itself, so a look at the catalog this recent is as good as another."""


class Sender(NamedTuple):
    access: Access
    origin: str
    lane: int | None
    """Picks the partition for tuples with no key. With None, the origin does."""


class LogTarget:
    def __init__(
        self, engine: Engine, committer: Committer, sender: Sender, table: Table, version: int = -1
    ) -> None:
        """`version` is that of the definition which the rows were checked against."""
        table.require_log()
        if table.read_only_reason:
            raise QueryError(table.read_only_reason)
        engine.catalog.refuse_writing(table)
        engine.catalog.connectors.refuse_publishing(table)
        self.id = table.id
        self.definition = table.versions[version].definition
        self.writable: Collection[str] | None = None
        self._engine = engine
        self._committer = committer
        self._sender = sender
        self._table = table
        self._first_arrival: int | None = None

    def for_rows(self) -> "LogTarget":
        """Refuse at once an account that may not publish. Deletes are granted by another privilege."""
        sight = self._sender.access.sight(self._table, "INSERT")
        self.writable = sight.columns if sight else None
        return self

    def require_suspense(self) -> None:
        # A retry knows nothing of who sent an entry, and would let it past their grants.
        self._sender.access.require("INSERT", self._table, "Keeping bad rows in suspense")

    async def write(self, chunk: Outgoing, *, atomic: bool, once: Idempotency | None) -> int:
        """Only an atomic write, whose rows may have taken long to validate, looks at the catalog again."""
        table, (access, origin, lane) = self._table, self._sender
        if wait := table.seconds_until_in_force():
            await asyncio.sleep(wait)
        # A key's publishes may come by any connection, and must keep their order.
        lane = zlib.crc32(origin.encode()) if once or lane is None else lane
        if len(chunk.batch) < _INLINE_ROWS:
            writes = chunk.records(table, origin.encode(), lane=lane)
        else:
            writes = await asyncio.to_thread(chunk.records, table, origin.encode(), lane=lane)
        if atomic:
            # The server looked as the request came in.
            if not access.account or self._engine.catalog.journal.age > _MOMENT_SECONDS:
                await self._engine.catalog.refresh()
            table = self._engine.catalog.current(table)
            self._require_no_new_rules(table)
        self._engine.catalog.refuse_writing(table)
        account = access.account
        contention, keys = self._committer.contention, chunk.batch["key"]
        async with contention.turn(access, table, keys) if table.definition.key else nullcontext():
            if account and not chunk.is_deletes and (sight := access.sight(table, "INSERT")):
                await require_granted(self._engine, sight, chunk, account.name)
            if once:
                arrival = await self._committer.append(
                    writes, once.within(table.id, account.id if account else "")
                )
            else:
                arrival = await self._engine.log.append(writes, atomic=atomic)
        self._first_arrival = self._first_arrival or arrival
        return len(chunk.batch) if once and arrival is None else 0

    def _require_no_new_rules(self, table: Table) -> None:
        now, then = table.definition, self.definition
        if not set(now.checks) <= set(then.checks) or now.options.max_future < then.options.max_future:
            raise TableChanged(
                f"{table.name} gained a rule after these rows were checked. Publish them again."
            )

    def check_clocks(self, newest: int | None) -> None:
        """Readers judge the tuples again, by the clock of the log's partition."""
        table, arrival = self._table, self._first_arrival
        if arrival is None:
            return
        if newest and newest > arrival * 1000 + micros(table.definition.options.max_future):
            raise Error(
                f"This machine's clock is ahead of the log's. Rows dated more than max_future after the "
                f"log's time went to suspense({table.name}); the others are published."
            )
        if len(table.versions) > 1 and arrival <= table.versions[-1].since:
            raise Error(
                f"The log's clocks disagree, and dated these rows before the last change to {table.name}. "
                f"Those that depend on it went to suspense({table.name}); the others are published."
            )
