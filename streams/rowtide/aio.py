"""Rowtide in asyncio. The blocking API is a thin layer over this one, and describes the arguments.

async with rowtide.aio.connect("./data") as db:
    await db.publish("jobs", rows)
"""

import asyncio
import os
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Collection, Generator
from contextlib import AsyncExitStack
from datetime import timedelta
from functools import update_wrapper
from typing import Any, Generic, Self, TypeVar, Unpack, get_args

import pyarrow as pa

from rowtide.backend import Backend, OneTimeKind, Options, place_in_script
from rowtide.clock import Since, since_micros
from rowtide.errors import Error, QueryError, SettingsError
from rowtide.mediation.on_demand.calling import Function
from rowtide.mediation.on_demand.service import Service, registration_of
from rowtide.producers.announcer import Announcer
from rowtide.publishing.digest import Digest
from rowtide.publishing.idempotency import Idempotency
from rowtide.publishing.inputs import RowSource
from rowtide.publishing.producer import BufferedProducer
from rowtide.publishing.publication import OnError, Publication, Published
from rowtide.publishing.publisher import Commit, begin_publish, publish_few
from rowtide.publishing.rows import async_input_batches, few_rows, input_batches
from rowtide.results import Result
from rowtide.settings import ConnectOptions, Settings
from rowtide.sql.dialect import parse, parse_one, table_name
from rowtide.sql.parameters import Parameters, bind
from rowtide.sql.plan import require_query
from rowtide.subscriptions.changes import Change
from rowtide.subscriptions.durable import subscription_name
from rowtide.subscriptions.inbox import Inbox
from rowtide.suspense.settling import Retried
from rowtide.tolerance import Tolerance, Tolerances

__all__ = ["Connection", "OnDemand", "Producer", "Subscription", "connect"]

Inner = TypeVar("Inner", Backend, BufferedProducer, Inbox, Service)


class _Resource(Generic[Inner]):
    """Opens when it is awaited or entered, and closes when it or its connection does."""

    def __init__(
        self, open: Callable[[], Awaitable[Inner]], siblings: "set[_Resource[Any]] | None" = None
    ) -> None:
        self._open: Callable[[], Awaitable[Inner]] = open
        self._opened: Inner | None = None
        self._closed = False
        self._closing: asyncio.Task[None] | None = None
        self._siblings = set() if siblings is None else siblings

    @property
    def _inner(self) -> Inner:
        if self._opened is None or self._closed:
            state = "is closed" if self._closed else "is not open yet: await it, or use `async with`"
            raise Error(f"The {type(self).__name__.lower()} {state}.")
        return self._opened

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if self._opened is None and not self._closed:
            self._opened = await self._open()
            self._siblings.add(self)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close it, as leaving an `async with` block does.

        If this is cancelled, closing goes on, and closing again or closing the connection waits for it.
        """
        self._closed = True
        if self._opened is not None and self in self._siblings:
            self._closing = self._closing or asyncio.create_task(self._opened.close())
            await asyncio.wait([self._closing])
            self._siblings.discard(self)
            self._closing.result()


class Producer(_Resource[BufferedProducer]):
    """Publishes rows one at a time, through a bounded buffer. Closing it flushes, or raises."""

    async def send(self, row: Any) -> None:
        """Buffer a row, waiting if the buffer is full."""
        if self._inner.add(row):
            await self.flush()

    async def flush(self) -> None:
        """Return once every row sent so far is durable."""
        await self._inner.flush()


class OnDemand(_Resource[Service]):
    """A function that answers queries until it is closed. Awaiting it raises any mistake in registering."""

    def __init__(self, function: Function, service: Service, siblings: set[_Resource[Any]]) -> None:
        super().__init__(service.opened, siblings)
        self._function = function
        self._opened = self._service = service
        siblings.add(self)
        update_wrapper(self, function, updated=())

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._function(*arguments, **keywords)

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def wait(self) -> None:
        """Return once it is closed. Raises if it has to stop, as when it is dropped or loses its grant."""
        await self._service.ended()


class Subscription(_Resource[Inbox]):
    """A running continuous query. Iterate it for changes, or `batches()` for Arrow."""

    @property
    def token(self) -> str:
        """Resumes after everything taken so far. It can still be read once the subscription is closed."""
        return (self._opened or self._inner).token.encode()

    @property
    def key(self) -> list[str]:
        """The columns by which an upsert replaces a row. Empty where each change is a tuple of its own."""
        return list(self._inner.key)

    @property
    def warnings(self) -> list[str]:
        """What the caller should know about the answer."""
        return list(self._inner.source.warnings)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change:
        return (await self._filled()).take_change()

    def batches(self) -> AsyncIterator[pa.RecordBatch]:
        """The selected columns and then `_op`, a batch at a time."""
        return _Batches(self)

    async def _filled(self) -> Inbox:
        inbox = self._opened or (await self)._inner
        if not inbox.waiting and not await inbox.fill():
            raise StopAsyncIteration
        return inbox

    async def poll(self, timeout: float) -> list[Change]:
        """The next changes, or none if `timeout` seconds pass first."""
        inbox = (await self)._inner
        await inbox.fill(timeout)
        return inbox.take_changes()

    async def ack(self, token: str | None = None) -> None:
        """Make a named subscription start after this token, or else after everything taken so far."""
        await self._inner.ack(token)


class _Batches(AsyncIterator[pa.RecordBatch]):
    """Not a generator, which one cancelled wait would end."""

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription

    async def __anext__(self) -> pa.RecordBatch:
        return (await self._subscription._filled()).take_batch()


async def _open_backend(settings: Settings) -> Backend:
    """Each kind is imported only when it is wanted."""
    if settings.lacks_url:
        raise SettingsError(
            "There is a credential for a server, but no URL. Set ROWTIDE_URL, or give --url or url=. "
            f"For the usual folder, give {settings.url}"
        )
    if settings.url.lower().startswith(("http://", "https://")):
        from rowtide.remote.session import RemoteSession

        return await RemoteSession.open(settings)
    from rowtide.host import Host

    return (await Host.open(settings)).session()


class Connection(_Resource[Backend]):
    """A folder, a Kafka cluster or a server, as one SQL database. `connect` makes it."""

    def __init__(self, to: Settings | Backend) -> None:
        super().__init__(lambda: _open_backend(to) if isinstance(to, Settings) else asyncio.sleep(0, to))
        self._children: set[_Resource[Any]] = set()
        self._announcer: Announcer | None = None
        self._registering: set[asyncio.Task[None]] = set()

    @property
    def backend(self) -> Backend:
        """Not public."""
        return self._inner

    @property
    def database(self) -> str:
        """What a bare table name is looked up in. USE changes it."""
        return self._inner.database

    async def execute(
        self,
        sql: str,
        parameters: Parameters = None,
        *,
        kind: OneTimeKind = "latest",
        since: Since | None = None,
        limit: int | None = None,
        **tolerances: Unpack[Tolerances],
    ) -> Result:
        """Run statements in turn, and return the last one's result, with the warnings of all."""
        if kind not in get_args(OneTimeKind):
            raise QueryError(
                f"kind must be 'latest', 'history' or 'static', not {kind!r}. See also continuous()."
            )
        if limit is not None and not (isinstance(limit, int) and limit >= 0):
            raise QueryError(f"limit must be a number of rows, not {limit!r}.")
        statements = [parse_one(sql)] if parameters else parse(sql)
        result, tolerance = Result.of_rows(), Tolerance.of(**tolerances)
        await self._registered()
        for done, statement in enumerate(statements):
            earlier = result.warnings
            with place_in_script(done, len(statements)):
                bindings = bind(parameters, statement.placeholders)
                result = await self._inner.execute(
                    statement, bindings, Options(kind, since_micros(since), limit, tolerance)
                )
            result.warnings = [*earlier, *result.warnings]
        return result

    async def latest(
        self,
        sql: str,
        parameters: Parameters = None,
        *,
        since: Since | None = None,
        **tolerances: Unpack[Tolerances],
    ) -> Result:
        """Ask what is true now: a table has one row for each key."""
        return await self._query(sql, parameters, "latest", since, tolerances)

    async def history(
        self,
        sql: str,
        parameters: Parameters = None,
        *,
        since: Since | None = None,
        **tolerances: Unpack[Tolerances],
    ) -> Result:
        """Ask what has happened: a table has every tuple published to it."""
        return await self._query(sql, parameters, "history", since, tolerances)

    async def static(
        self, sql: str, parameters: Parameters = None, **tolerances: Unpack[Tolerances]
    ) -> Result:
        """Ask the producers of foreign tables."""
        return await self._query(sql, parameters, "static", None, tolerances)

    async def _query(
        self, sql: str, parameters: Parameters, kind: OneTimeKind, since: Since | None, tolerances: Tolerances
    ) -> Result:
        backend, statement = self._inner, parse_one(sql)
        require_query(statement.tree, kind)
        bindings = bind(parameters, statement.placeholders)
        options = Options(kind, since_micros(since), tolerance=Tolerance.of(**tolerances))
        await self._registered()
        return await backend.execute(statement, bindings, options)

    async def _registered(self) -> None:
        """A query must not miss a function that has just been decorated."""
        if self._registering:
            await asyncio.wait(self._registering)

    def continuous(
        self,
        sql: str,
        parameters: Parameters = None,
        *,
        since: Since | None = None,
        resume: str | None = None,
        name: str | None = None,
    ) -> Subscription:
        """Ask what happens next.

        It starts when the subscription is awaited, entered or iterated.
        """
        backend, statement = self._inner, parse_one(sql)
        bindings, start = bind(parameters, statement.placeholders), since_micros(since)
        name = None if name is None else subscription_name(name)

        async def open() -> Inbox:
            return Inbox(
                await backend.subscribe(statement, bindings, since=start, resume=resume, name=name), name
            )

        return Subscription(open, self._children)

    async def subscriptions(self) -> Result:
        """The account's named subscriptions, and how far behind each one is."""
        return await self.execute("SHOW SUBSCRIPTIONS")

    async def drop_subscription(self, name: str) -> None:
        """Forget a named subscription, and how far it has come."""
        await self.execute(f'DROP SUBSCRIPTION "{subscription_name(name)}"')

    async def publish(
        self,
        table: str,
        rows: Any,
        *,
        on_error: OnError = "refuse",
        create: str | None = None,
        idempotency_key: str | None = None,
        sequence: int | None = None,
    ) -> Published:
        """Publish dicts, dataclasses, Arrow, pandas or polars, and return once they are durable.

        `rows` may also be an async iterable.
        """
        once = Idempotency.of(idempotency_key, sequence)
        if on_error == "refuse" and create is None and (few := few_rows(rows)):
            return await self._publish_few(table, few, once)
        publication, commit = await self._begin_publish(table, on_error, create, once)
        if isinstance(rows, RowSource):
            await asyncio.to_thread(publication.add_all, rows)
        elif isinstance(rows, AsyncIterable):
            async for batch in async_input_batches(rows, publication.definition.schema):
                await asyncio.to_thread(publication.add, batch)
        else:
            # The caller's iterator stays on the caller's thread.
            for batch in input_batches(rows, publication.definition.schema):
                await asyncio.to_thread(publication.add, batch)
        return await commit()

    async def _publish_few(
        self, table: str, rows: list[dict[str, Any]], once: Idempotency | None
    ) -> Published:
        return await publish_few(self._inner, table_name(table, self.database), rows, once)

    async def _begin_publish(
        self, table: str, on_error: OnError, create: str | None, once: Idempotency | None
    ) -> tuple[Publication, Commit]:
        publication, commit = await begin_publish(
            self._inner, table_name(table, self.database), on_error, create, once
        )
        publication.digest = Digest() if once else None
        return publication, commit

    def producer(self, table: str, *, where: str | None = None, on_error: OnError = "refuse") -> Producer:
        """Open a producer, for rows that come one at a time."""
        backend, name = self._inner, table_name(table, self.database)
        return Producer(
            lambda: BufferedProducer.open(backend, self._announcing(), name, where, on_error), self._children
        )

    def on_demand(
        self,
        table: str,
        *,
        name: str | None = None,
        where: str | None = None,
        timeout: float | str | timedelta = 30,
    ) -> Callable[[Function], OnDemand]:
        """Decorate a function, which then answers queries of a foreign table."""
        backend, of_table = self._inner, table_name(table, self.database)

        def decorate(function: Function) -> OnDemand:
            named = getattr(function, "__name__", "") if name is None else name
            registration = registration_of(of_table, named, where, timeout)
            service = Service(backend, self._announcing(), registration, function)
            self._registering.add(service.opening)
            service.opening.add_done_callback(self._registering.discard)
            return OnDemand(function, service, self._children)

        return decorate

    def _announcing(self) -> Announcer:
        self._announcer = self._announcer or Announcer(self._inner.registry)
        return self._announcer

    async def retry_suspense(self, table: str, ids: Collection[str] | None = None) -> Retried:
        """Publish the entries of `suspense(table)`, or those with these ids, that pass now."""
        return await self._inner.retry_suspense(table_name(table, self.database), ids)

    async def discard_suspense(self, table: str, ids: Collection[str] | None = None) -> int:
        """Give up on the entries of `suspense(table)`, or those with these ids, and return how many."""
        return await self._inner.discard_suspense(table_name(table, self.database), ids)

    async def close(self) -> None:
        """Flush and close the producers and subscriptions that are still open, and then the connection."""
        async with AsyncExitStack() as stack:
            stack.push_async_callback(super().close)
            if self._announcer:
                stack.push_async_callback(self._announcer.close)
            for child in self._children:
                stack.push_async_callback(child.close)


def connect(url: str | os.PathLike[str] | None = None, **settings: Unpack[ConnectOptions]) -> Connection:
    """Connect to a folder, `kafka://host:9092` or a server.

    Await the result, or use it with `async with`.
    """
    return Connection(Settings.load(url=None if url is None else os.fspath(url), **settings))
