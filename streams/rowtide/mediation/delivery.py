"""Hands checked rows to producers' sources, at most once."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from rowtide.access.access import Access
from rowtide.catalog import Table
from rowtide.catalog.producers import Producer
from rowtide.connectors.events import Changes, Op, Shape
from rowtide.errors import AlreadyExists, ConnectorError, Error
from rowtide.mediation.mediator import Mediator
from rowtide.publishing.committer import Committer
from rowtide.publishing.idempotency import Idempotency
from rowtide.tolerance import shown_seconds

_UNKNOWN = "The rows may or may not have been written."


class Part(NamedTuple):
    """What one source is to do, in one transaction."""

    producer: Producer
    rows: pa.RecordBatch
    op: Op


@dataclass(frozen=True)
class Delivery:
    mediator: Mediator
    committer: Committer
    access: Access
    table: Table

    async def make(self, parts: Sequence[Part], once: Idempotency | None) -> bool:
        """False for a repeat. No source can commit a receipt, so the log has one before and one after."""
        if once is None:
            await self._send(parts)
            return True
        account = self.access.account.id if self.access.account else ""
        begun, done = (once.within(self.table.id, account, step) for step in ("begun", "done"))
        if await self.committer.append([], begun) is not None:
            await self._send(parts)
            await self.committer.append([], done)
            return True
        if await self.committer.has_receipt(done):
            return False
        raise AlreadyExists(
            f"An earlier attempt with that idempotency key may or may not have written to {self.table.name}. "
            "See what it has, and send what is missing with a new key."
        )

    async def _send(self, parts: Sequence[Part]) -> None:
        for part in (each for each in parts if len(each.rows)):
            async with (
                self.mediator.caches.writing(self.table, part.producer),
                self._answering(part.producer),
            ):
                await self._write(part)

    async def _write(self, part: Part) -> None:
        entry, rows, op = part
        own = {name: entry.columns[name] for name in rows.schema.names if name in entry.columns}
        columns = [replace(self.table.definition.column(name), name=own[name]) for name in own]
        shape = Shape(entry.name, columns, [own[name] for name in entry.key])
        changes = Changes(entry.name, rows.select(list(own)).rename_columns(list(own.values())), op)
        await self.mediator.connections.ask(
            entry, lambda plugin: plugin.write(shape, changes), is_repeatable=False
        )

    @asynccontextmanager
    async def _answering(self, entry: Producer) -> AsyncIterator[None]:
        """No error is transient, which would invite a retry. A cause may name hosts and others' rows."""
        subject = f"The {entry} of {self.table.name}"
        try:
            async with asyncio.timeout(entry.timeout):
                yield
        except TimeoutError:
            raise ConnectorError(
                f"{subject} timed out after {shown_seconds(entry.timeout)}. {_UNKNOWN}"
            ) from None
        except Error as error:
            cause = f": {str(error).rstrip('.')}" if self.access.is_admin else ""
            if error.transient:
                raise ConnectorError(f"{subject} did not answer{cause}. {_UNKNOWN}") from None
            raise ConnectorError(f"{subject} refused the write{cause}.") from None
