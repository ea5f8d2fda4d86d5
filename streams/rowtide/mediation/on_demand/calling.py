"""Calls a user's function, of whichever kind, so that a plain one cannot hold up the event loop."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterator
from contextlib import AsyncExitStack, aclosing
from contextvars import copy_context
from typing import Any, TypeAlias

from rowtide.concurrency.own_thread import OwnThread
from rowtide.errors import Error
from rowtide.mediation.on_demand.request import Request
from rowtide.publishing.inputs import InputBatch
from rowtide.publishing.rows import async_input_batches, input_batches
from rowtide_schemas.schema import RecordSchema

Function: TypeAlias = Callable[[Request], Any]


class Raised(Error):
    """The function did, and its exception is this one's cause."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(f"Its function raised {type(error).__name__}: {error}".rstrip(": "))
        self.__cause__ = error


class Call:
    """All of a generator runs on one thread, as a database's cursor that it holds may require."""

    def __init__(self, function: Function, request: Request, schema: RecordSchema) -> None:
        self._function = function
        self._request = request
        self._schema = schema
        self._thread = OwnThread("on-demand producer", Raised)
        # A generator may set a variable before one yield, and reset it after another.
        self._run = copy_context().run
        self._rows: Any = None

    async def batches(self) -> AsyncGenerator[InputBatch]:
        """Raises only `Raised`."""
        try:
            await self._thread.call(self._run, self._begin)
            if inspect.isawaitable(self._rows):
                self._rows = await self._rows
            if isinstance(self._rows, AsyncIterable):
                async with AsyncExitStack() as stack:
                    if inspect.isasyncgen(self._rows):
                        await stack.enter_async_context(aclosing(self._rows))
                    async for each in async_input_batches(self._rows, self._schema):
                        yield each
            else:
                batches = input_batches(self._rows, self._schema)
                while (batch := await self._thread.call(self._run, _next, batches)) is not None:
                    yield batch
        except Raised:
            raise
        except Exception as error:
            raise Raised(error) from error

    def end(self) -> "asyncio.Future[None]":
        """It is done once a plain function has returned, which nothing can make it do."""
        return self._thread.end_with(lambda: self._run(self._close))

    def _begin(self) -> None:
        self._rows = self._function(self._request)

    def _close(self) -> None:
        if inspect.isgenerator(self._rows) or inspect.iscoroutine(self._rows):
            self._rows.close()


def _next(batches: Iterator[InputBatch]) -> InputBatch | None:
    return next(batches, None)
