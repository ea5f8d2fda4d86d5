"""Hosts one of an application's duties, and wakes it when the tables that it watches change."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from rowtide.aio import Connection
from rowtide.applications.finding import find
from rowtide.catalog.applications import Installed
from rowtide.concurrency.own_thread import OwnThread
from rowtide.concurrency.tasks import all_of
from rowtide.coordination.heartbeats import Status
from rowtide.engine import Engine
from rowtide.errors import Error
from rowtide.host import Host
from rowtide.log import Reader, Topic
from rowtide_agents.applications.service import Post, Service, Shift
from rowtide_agents.steps import SelfDriven

_LONGEST_SLEEP_SECONDS = 30
_YIELDING_SECONDS = 0.01
"""Even with more to do, so that others can write."""
_CLOSING_SECONDS = 3


class DutyAgent(SelfDriven):
    inputs: Sequence[Topic] = ()
    """It only wakes on tuples, and finds its work in the database, so it has no position to keep."""

    def __init__(self, engine: Engine, application: Installed, duty: str) -> None:
        self.id, self.name, self.changelog = application.duty(duty)
        self.owner_id = application.home.id
        self.application = application
        self.duty = duty
        self._engine = engine

    async def run(self, report: Callable[[Status], None]) -> NoReturn:
        service = await asyncio.to_thread(find, self.application.name)
        assert isinstance(service, Service)
        log, post, woken = self._engine.log, service.duties[self.duty], asyncio.Event()
        watched = [
            each for name in post.wakes_on for each in self.application.outputs[name].tuples.partitions
        ]
        async with log.reader(await log.ends(watched)) as reader:
            await all_of([_watch(reader, woken, post), self._work(post, woken, report)])
        raise AssertionError

    async def _work(self, post: Post, woken: asyncio.Event, report: Callable[[Status], None]) -> NoReturn:
        def wake() -> None:
            # A copy may outlast the loop.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(woken.set)

        def publish(table: str, rows: Sequence[Mapping[str, Any]]) -> None:
            asyncio.run_coroutine_threadsafe(self._publish(table, rows), loop).result()

        loop, databases = asyncio.get_running_loop(), self._engine.databases
        duty = post.start(Shift(databases.of(self.application), wake, publish))
        thread = OwnThread(self.name, _as_error)
        try:
            while True:
                woken.clear()
                seconds = await thread.call(duty.step)
                await databases.announce(self.application)
                report("running")
                await asyncio.sleep(rest := post.rest_seconds if seconds > 0 else _YIELDING_SECONDS)
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(seconds - rest, _LONGEST_SLEEP_SECONDS)):
                        await woken.wait()
        finally:
            await asyncio.wait([thread.end_with(duty.close)], timeout=_CLOSING_SECONDS)
            # A step that was cut off may still have committed, and queries must wait for that.
            with suppress(Error, TimeoutError):
                async with asyncio.timeout(_CLOSING_SECONDS):
                    await databases.announce(self.application)

    async def _publish(self, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
        async with Host.borrowing(self._engine) as host:
            # Closing it would close the engine.
            db = await Connection(host.session(origin=self.name))
            await db.publish(table, rows, on_error="suspend")


async def _watch(reader: Reader, woken: asyncio.Event, post: Post) -> NoReturn:
    while True:
        await reader.read()
        woken.set()
        await asyncio.sleep(post.rest_seconds)


def _as_error(error: BaseException) -> Error:
    if isinstance(error, Error):
        return error
    unexpected = Error(f"{type(error).__name__}: {error}")
    unexpected.__cause__ = error
    return unexpected
