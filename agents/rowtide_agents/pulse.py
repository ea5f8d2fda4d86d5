"""Publishes the heartbeats of one worker's tasks, all in one append."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from rowtide.concurrency.tasks import cancel_all
from rowtide.coordination.heartbeats import EVERY_SECONDS, WORKERS, Heartbeat, Heartbeats, Status, TaskName
from rowtide.errors import Error

_GATHERING_SECONDS = 0.05
_FAREWELL_SECONDS = 1
_LONGEST_ERROR = 2000

logger = logging.getLogger("rowtide.worker")


class Pulse:
    def __init__(self, heartbeats: Heartbeats) -> None:
        self._heartbeats = heartbeats
        self._worker = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
        self._tasks: dict[TaskName, Heartbeat] = {}
        self._news = asyncio.Event()

    @asynccontextmanager
    async def beating(self) -> AsyncIterator[None]:
        beating = asyncio.create_task(self._keep_beating())
        try:
            with self.attending(TaskName(WORKERS, secrets.randbits(48))):
                yield
        finally:
            await cancel_all([beating])
            with suppress(Error, TimeoutError):
                async with asyncio.timeout(_FAREWELL_SECONDS):
                    await self._beat()

    @contextmanager
    def attending(self, task: TaskName) -> Iterator[None]:
        self._note(task, Heartbeat(self._worker))
        try:
            yield
        finally:
            self._note(task, self._tasks[task]._replace(status="stopped"))

    def committed(self, task: TaskName, state_bytes: int) -> None:
        self._note(task, Heartbeat(self._worker, "running", state_bytes))

    def going(self, task: TaskName, status: Status) -> None:
        """For a connector, which is starting until it has caught up."""
        self._note(task, Heartbeat(self._worker, status))

    def failed(self, task: TaskName, error: Exception) -> None:
        text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        failing = self._tasks[task]._replace(status="failing", error=text[:_LONGEST_ERROR])
        self._note(task, failing._replace(transient=isinstance(error, Error) and error.transient))

    def _note(self, task: TaskName, heartbeat: Heartbeat) -> None:
        if task not in self._tasks or self._tasks[task].status != heartbeat.status:
            self._news.set()
        self._tasks[task] = heartbeat

    async def _keep_beating(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(EVERY_SECONDS):
                    await self._news.wait()
            await asyncio.sleep(_GATHERING_SECONDS)
            self._news.clear()
            try:
                await self._beat()
            except Exception as error:
                logger.warning("Cannot publish heartbeats: %s", error, exc_info=not isinstance(error, Error))

    async def _beat(self) -> None:
        if said := dict(self._tasks):
            await self._heartbeats.publish(said)
        for task, heartbeat in said.items():
            if heartbeat.status == "stopped" and self._tasks[task] is heartbeat:
                del self._tasks[task]
