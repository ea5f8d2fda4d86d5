"""A primary producer that takes rows one at a time, and sends them in batches."""

import asyncio
import threading
from collections.abc import Container
from dataclasses import replace
from typing import Any, Self
from uuid import uuid4

import pyarrow as pa

from rowtide.backend import Backend
from rowtide.errors import (
    Error,
    NotFound,
    PublishIncomplete,
    PublishRefused,
    Refusal,
    RowsForbidden,
    TableChanged,
)
from rowtide.mediation.on_demand.messages import printable
from rowtide.producers.announcer import Announcer
from rowtide.producers.registry import Badge
from rowtide.publishing.inputs import InputBatch
from rowtide.publishing.publication import OnError
from rowtide.publishing.publisher import begin
from rowtide.publishing.rows import as_dict, input_batches
from rowtide.publishing.targets import Target
from rowtide_schemas.table import TableName

MAX_BUFFERED_ROWS = 20_000
MAX_BUFFERED_BYTES = 16 * 1024 * 1024


class BufferedProducer:
    """Sends at once when idle. What arrives while a batch is on its way makes up the next."""

    def __init__(
        self, backend: Backend, announcer: Announcer, target: Target, where: str | None, on_error: OnError
    ) -> None:
        self._backend = backend
        self._announcer = announcer
        self._name = target.definition.name
        self._table_id = target.id
        self._where = where
        self._on_error: OnError = on_error
        self._loop = asyncio.get_running_loop()
        self._guard = threading.Lock()
        self._rows: list[Any] = []
        self._bytes = 0
        self._refusals: list[Refusal] = []
        self._closed = False
        self._failure: Exception | None = None
        self._taken = 0
        self._published = 0
        self._waiting = asyncio.Event()
        self._sending = asyncio.Lock()
        self._badge = Badge(
            instance=uuid4().hex, id=target.id, where=printable(where), **self._name._asdict()
        )
        self._background = asyncio.create_task(self._send_until_closed())
        announcer.add(self._badge)

    @classmethod
    async def open(
        cls, backend: Backend, announcer: Announcer, name: TableName, where: str | None, on_error: OnError
    ) -> Self:
        target = await backend.target(name)
        await begin(backend, target, on_error, where)
        return cls(backend, announcer, target, where, on_error)

    def add(self, row: Any) -> bool:
        """Buffer a row, from any thread. True means that the caller must `flush` before adding more."""
        row = as_dict(row)
        size = (
            sum([len(v) for v in row.values() if isinstance(v, str | bytes | list)])
            if type(row) is dict
            else 0
        )
        with self._guard:
            if self._failure:
                raise self._failure
            if self._closed:
                raise Error("The producer is closed.")
            self._rows.append(row)
            self._bytes += size
            if len(self._rows) == 1:
                self._loop.call_soon_threadsafe(self._waiting.set)
            return (
                len(self._rows) >= MAX_BUFFERED_ROWS
                or self._bytes >= MAX_BUFFERED_BYTES
                or bool(self._refusals)
            )

    async def flush(self) -> None:
        """Wait until every row added so far is durable, and raise for those that were refused."""
        # Cancelling the caller must not abandon rows that have left the buffer.
        await asyncio.shield(self._send())
        if self._failure:
            raise self._failure
        refusals, self._refusals = self._refusals, []
        if refusals:
            others = f"{len(refusals) - 1:,} more rows were refused. " if len(refusals) > 1 else ""
            raise PublishRefused(refusals, f"{others}The producer's other rows are published.")

    async def close(self) -> None:
        with self._guard:
            self._closed = True
        self._announcer.remove(self._badge)
        self._waiting.set()
        await self._background
        await self.flush()

    async def _send_until_closed(self) -> None:
        while not (self._failure or self._closed):
            await self._waiting.wait()
            self._waiting.clear()
            await self._send()

    async def _send(self) -> None:
        async with self._sending:
            with self._guard:
                rows, self._rows, self._bytes = self._rows, [], 0
            if not rows or self._failure:
                return
            try:
                await self._publish(rows)
            except Exception as error:
                # Going on after a gap would put later rows in the log without the earlier ones.
                self._failure = PublishIncomplete(
                    f"The producer stopped, and only its first {self._published:,} rows are known to be "
                    f"published: {error}",
                    self._published,
                )
                self._failure.__cause__ = error

    async def _publish(self, rows: list[Any]) -> None:
        forbidden: dict[int, Refusal] = {}
        while True:
            try:
                refusals = await self._attempt(rows, forbidden)
                break
            except RowsForbidden as error:
                forbidden |= {refusal.row: refusal for refusal in error.refusals}
            except TableChanged:
                continue
        self._taken += len(rows)
        self._refusals += sorted([*refusals, *forbidden.values()], key=lambda refusal: refusal.row)

    async def _attempt(self, rows: list[Any], left_out: Container[int]) -> list[Refusal]:
        target = await self._backend.target(self._name)
        if target.id != self._table_id:
            raise NotFound(f"Table {self._name} has been dropped.")
        publication = await begin(self._backend, target, self._on_error, self._where)
        batches = input_batches(rows, publication.definition.schema, first=self._taken + 1)
        refusals = await asyncio.to_thread(
            lambda: [
                refusal
                for batch in batches
                for refusal in publication.add_good_rows(_without(batch, left_out))
            ]
        )
        self._published += (await publication.commit(target, atomic=False)).published
        return refusals


def _without(batch: InputBatch, numbers: Container[int]) -> InputBatch:
    if not numbers:
        return batch
    kept = [index for index, number in enumerate(batch.numbers) if number not in numbers]
    rows = batch.rows
    rows = (
        rows.take(pa.array(kept, "int64"))
        if isinstance(rows, pa.RecordBatch)
        else [rows[each] for each in kept]
    )
    return replace(batch, rows=rows, numbers=[batch.numbers[each] for each in kept])
