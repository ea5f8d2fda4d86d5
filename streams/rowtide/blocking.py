"""The blocking API, which documents each call. `rowtide.aio` does the work."""

import logging
import os
import threading
import weakref
from collections.abc import Callable, Collection, Coroutine, Iterator
from datetime import timedelta
from functools import update_wrapper
from typing import Any, Self, TypeVar, Unpack

import pyarrow as pa

from rowtide import aio
from rowtide.backend import OneTimeKind
from rowtide.clock import Since
from rowtide.concurrency.loop_thread import LoopThread
from rowtide.errors import Error
from rowtide.mediation.on_demand.calling import Function
from rowtide.publishing.idempotency import Idempotency
from rowtide.publishing.publication import OnError, Published
from rowtide.publishing.rows import few_rows
from rowtide.results import Result
from rowtide.settings import ConnectOptions
from rowtide.sql.parameters import Parameters
from rowtide.subscriptions.changes import Change
from rowtide.suspense.settling import Retried
from rowtide.tolerance import Tolerances

T = TypeVar("T")

_open_connections: set["Connection"] = set()


class _Closing:
    def __init__(
        self, loop: LoopThread, resource: aio.Connection | aio.OnDemand | aio.Producer | aio.Subscription
    ) -> None:
        self._loop = loop
        self._resource = resource
        loop.call(resource.__aenter__())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close it, as leaving a `with` block does. Closing again does nothing."""
        if self._loop.usable:
            self._loop.call(self._resource.close())


class Producer(_Closing):
    """Publishes rows one at a time, through a bounded buffer. Closing it flushes, or raises."""

    _resource: aio.Producer

    def send(self, row: Any) -> None:
        """Buffer a row, waiting if the buffer is full.

        A bad row is reported by a later call, as `PublishRefused`. This row is taken even then.
        """
        self._loop.require_usable()
        if self._resource._inner.add(row):
            self.flush()

    def flush(self) -> None:
        """Return once every row sent so far is durable."""
        self._loop.call(self._resource.flush())


class OnDemand(_Closing):
    """A function that answers queries until it is closed."""

    _resource: aio.OnDemand

    def __init__(self, loop: LoopThread, resource: aio.OnDemand) -> None:
        super().__init__(loop, resource)
        update_wrapper(self, resource, updated=())

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._resource(*arguments, **keywords)

    def wait(self) -> None:
        """Return once it is closed. Raises if it has to stop, as when it is dropped or loses its grant."""
        if self._loop.usable:
            self._loop.call(self._resource.wait())


class Subscription(_Closing):
    """A running continuous query. Iterate it for changes, or `batches()` for Arrow."""

    _resource: aio.Subscription

    def __init__(self, loop: LoopThread, resource: aio.Subscription) -> None:
        super().__init__(loop, resource)
        self._inbox = resource._inner
        # `for change in db.continuous(...)` leaves no name to close.
        weakref.finalize(self, lambda: loop.start(resource.close())).atexit = False

    @property
    def token(self) -> str:
        """Resumes after everything taken so far. It can still be read once the subscription is closed."""
        return self._resource.token

    @property
    def key(self) -> list[str]:
        """The columns by which an upsert replaces a row. Empty where each change is a tuple of its own."""
        return list(self._inbox.key)

    @property
    def warnings(self) -> list[str]:
        """What the caller should know about the answer."""
        return list(self._inbox.source.warnings)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Change:
        if not self._filled():
            raise StopIteration
        return self._inbox.take_change()

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The selected columns and then `_op`, a batch at a time."""
        while self._filled():
            yield self._inbox.take_batch()

    def poll(self, timeout: float) -> list[Change]:
        """The next changes, or none if `timeout` seconds pass first."""
        self._filled(timeout)
        return self._inbox.take_changes()

    def ack(self, token: str | None = None) -> None:
        """Make a named subscription start after this token, or else after everything taken so far."""
        self._loop.call(self._resource.ack(token))

    def _filled(self, timeout: float | None = None) -> bool:
        return self._inbox.waiting > 0 or self._loop.call(self._inbox.fill(timeout))


class Connection(_Closing):
    """A folder, a Kafka cluster or a server, as one SQL database. `connect` makes it."""

    _resource: aio.Connection

    def __init__(self, resource: aio.Connection) -> None:
        loop = LoopThread()
        try:
            super().__init__(loop, resource)
        except BaseException:
            loop.stop()
            raise
        _open_connections.add(self)

    @property
    def database(self) -> str:
        """What a bare table name is looked up in. USE changes it."""
        return self._resource.database

    def execute(
        self,
        sql: str,
        parameters: Parameters = None,
        *,
        kind: OneTimeKind = "latest",
        since: Since | None = None,
        limit: int | None = None,
        **tolerances: Unpack[Tolerances],
    ) -> Result:
        """Run statements in turn, and return the last one's result, with the warnings of all.

        `parameters` is a list for `?` or a dict for `$name`, and needs a single statement. The keywords
        apply to SELECTs. `kind` says what a bare table name means, `limit` stops after so many rows, and
        the others are those of `history` and `static`.
        """
        return self._loop.call(
            self._resource.execute(sql, parameters, kind=kind, since=since, limit=limit, **tolerances)
        )

    def latest(
        self,
        sql: str,
        parameters: Parameters = None,
        *,
        since: Since | None = None,
        **tolerances: Unpack[Tolerances],
    ) -> Result:
        """Ask what is true now: a table has one row for each key.

        The arguments are those of `history`.
        """
        return self._loop.call(self._resource.latest(sql, parameters, since=since, **tolerances))

    def history(
        self,
        sql: str,
        parameters: Parameters = None,
        *,
        since: Since | None = None,
        **tolerances: Unpack[Tolerances],
    ) -> Result:
        """Ask what has happened: a table has every tuple published to it.

        `parameters` is a list for `?` or a dict for `$name`. `since` keeps only the tuples that recent: a
        length of time such as "10m", a time such as "2026-03-01 12:00", a timedelta or a datetime.
        `max_staleness` and `allow_partial` are those of `static`.
        """
        return self._loop.call(self._resource.history(sql, parameters, since=since, **tolerances))

    def static(self, sql: str, parameters: Parameters = None, **tolerances: Unpack[Tolerances]) -> Result:
        """Ask the producers of foreign tables.

        A copy may answer if it is at most `max_staleness` behind, such as "5m". A producer that is down
        raises `MissingSource`, unless `allow_partial` asks for a warning instead.
        """
        return self._loop.call(self._resource.static(sql, parameters, **tolerances))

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

        `since` replays history first. `resume` goes on from a token instead, which remembers its `since`.
        One with a `name` goes on from its last `ack`, or else from where it first started.
        """
        return Subscription(
            self._loop, self._resource.continuous(sql, parameters, since=since, resume=resume, name=name)
        )

    def subscriptions(self) -> Result:
        """The account's named subscriptions, and how far behind each one is."""
        return self._loop.call(self._resource.subscriptions())

    def drop_subscription(self, name: str) -> None:
        """Forget a named subscription, and how far it has come."""
        self._loop.call(self._resource.drop_subscription(name))

    def publish(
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

        One bad row raises `PublishRefused` and nothing is written, unless `on_error` is "suspend", which
        keeps the bad rows in suspense. `create` is a CREATE TABLE statement to run if the table is missing,
        once the rows are known to fit it. Within 7 days, a repeat of an `idempotency_key` publishes nothing
        unless it has a higher `sequence`, and raises `AlreadyExists` if it has other rows.
        """
        once = Idempotency.of(idempotency_key, sequence)
        if on_error == "refuse" and create is None and (few := few_rows(rows)):
            return self._loop.call(self._resource._publish_few(table, few, once))
        publication, commit = self._loop.call(self._resource._begin_publish(table, on_error, create, once))
        # The caller's iterator stays on the caller's thread.
        publication.add_all(rows)
        return self._loop.call(commit())

    def producer(self, table: str, *, where: str | None = None, on_error: OnError = "refuse") -> Producer:
        """Open a producer, for rows that come one at a time.

        `where` is a promise about every row, and one that breaks it is refused. `on_error` is that of
        `publish`.
        """
        return Producer(self._loop, self._resource.producer(table, where=where, on_error=on_error))

    def on_demand(
        self,
        table: str,
        *,
        name: str | None = None,
        where: str | None = None,
        timeout: float | str | timedelta = 30,
    ) -> Callable[[Function], OnDemand]:
        """Decorate a function, which then answers queries of a foreign table.

        It is given a `Request`, and returns or yields anything that `publish` takes. Its rows must satisfy
        `where`. `name` is the function's own unless given, and `timeout` is how long it may be silent.
        """
        decorate = self._resource.on_demand(table, name=name, where=where, timeout=timeout)

        async def start(function: Function) -> aio.OnDemand:
            return await decorate(function)

        return lambda function: OnDemand(self._loop, self._loop.call(start(function)))

    def retry_suspense(self, table: str, ids: Collection[str] | None = None) -> Retried:
        """Publish the entries of `suspense(table)`, or those with these ids, that pass now."""
        return self._loop.call(self._resource.retry_suspense(table, ids))

    def discard_suspense(self, table: str, ids: Collection[str] | None = None) -> int:
        """Give up on the entries of `suspense(table)`, or those with these ids, and return how many."""
        return self._loop.call(self._resource.discard_suspense(table, ids))

    def run(self, work: Callable[[aio.Connection], Coroutine[Any, Any, T]]) -> T:
        """Run a coroutine function on this connection's asyncio twin, as an application's API does."""
        return self._loop.call(work(self._resource))

    def close(self) -> None:
        """Flush and close the producers and subscriptions that are still open, and then the connection."""
        _open_connections.discard(self)
        try:
            super().close()
        finally:
            self._loop.stop()


def connect(url: str | os.PathLike[str] | None = None, **settings: Unpack[ConnectOptions]) -> Connection:
    """Connect to a folder, `kafka://host:9092` or a server.

    Each setting that is left out comes from the environment variable ROWTIDE_<NAME>. Close the
    connection, or use it in a `with` block. Threads may share it, but a forked process must connect again.
    """
    return Connection(aio.connect(url, **settings))


def _close_all() -> None:
    for connection in list(_open_connections):
        try:
            connection.close()
        except Error as error:
            logging.getLogger("rowtide").error("%s", error)


# Producers that were left open are flushed at exit. The atexit module's turn comes too late for that,
# since Python has stopped its thread pools by then.
threading._register_atexit(_close_all)  # type: ignore[attr-defined]
