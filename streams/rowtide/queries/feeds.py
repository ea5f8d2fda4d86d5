"""Hands batches from the event loop to DuckDB's threads, reading only a little ahead."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from typing import Generic, TypeAlias, TypeVar

import pyarrow as pa

from rowtide.concurrency.tasks import cancel_all

Rows: TypeAlias = pa.RecordBatch | pa.Table
"""A table crosses between threads once, however many batches it has."""

Source = Callable[[], AsyncGenerator[Rows]]
"""Each call reads the same rows again."""

T = TypeVar("T")

_READ_AHEAD = 4


class ReadAhead(Generic[T]):
    """Starts on a source at once, and keeps up to `most` items ready. A failure comes after them."""

    def __init__(self, source: AsyncGenerator[T], most: int) -> None:
        self._ready: asyncio.Queue[T] = asyncio.Queue(most)
        self._pump = asyncio.create_task(self._fill(source))

    async def next(self) -> T | None:
        """None at the end."""
        if self._ready.empty():
            getting = asyncio.create_task(self._ready.get())
            try:
                await asyncio.wait([getting, self._pump], return_when=asyncio.FIRST_COMPLETED)
            finally:
                was_waiting = getting.cancel()
            if not was_waiting:
                return getting.result()
        return self._pump.result() if self._ready.empty() else self._ready.get_nowait()

    async def aclose(self) -> None:
        await cancel_all([self._pump])

    async def _fill(self, source: AsyncGenerator[T]) -> None:
        async with aclosing(source):
            async for item in source:
                await self._ready.put(item)


class Feed:
    """A stream that DuckDB may scan more than once, and may leave unfinished."""

    def __init__(self, schema: pa.Schema, source: Source) -> None:
        self.failure: Exception | None = None
        """DuckDB passes on only the text of an error."""
        self.schema = schema
        self._source = source
        self._loop = asyncio.get_running_loop()
        self._scans: dict[object, ReadAhead[Rows]] = {}
        self._stopped = False

    async def stop(self) -> None:
        self._stopped = True
        await asyncio.gather(*(scan.aclose() for scan in self._scans.values()))

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        scan = object()
        try:
            while (
                rows := asyncio.run_coroutine_threadsafe(self._next(scan), self._loop).result()
            ) is not None:
                yield from rows.to_batches() if isinstance(rows, pa.Table) else [rows]
        except Exception as error:
            self.failure = error
            raise

    async def _next(self, scan: object) -> Rows | None:
        if self._stopped:
            raise asyncio.CancelledError
        if scan not in self._scans:
            self._scans[scan] = ReadAhead(self._source(), _READ_AHEAD)
        return await self._scans[scan].next()
