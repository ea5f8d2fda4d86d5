"""The thread that sends a process's own channels, and what earlier processes left in the spool."""

import asyncio
import random
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from importlib import import_module

import rowtide
from rowtide_connectors.messages import say
from rowtide_connectors.spool.channel import Channel
from rowtide_connectors.spool.sender import Sender, stops_everything
from rowtide_connectors.spool.spool import Spool

THREAD_NAME = "rowtide-courier"

_MAX_RETRY_SECONDS = 15
_ADOPT_SECONDS = 60
_CHILDREN_SECONDS = 1
_MAX_WAITS = 4
"""A slow server, each of whose answers renews the wait, still holds an exit for only this many."""


class Courier:
    def __init__(self, spool: Spool, channels: Sequence[Channel]) -> None:
        self._spool = spool
        self._channels = channels
        self._own, self._adopted = Sender(spool), Sender(spool)
        self._complaints: set[str] = set()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._started = threading.Event()
        self._saved, self._finishing, self._stopping = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._more_to_adopt = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name=THREAD_NAME, daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._tell(self._saved.set)

    def expect_children(self) -> None:
        self._tell(self._more_to_adopt.set)

    def finish(self) -> bool:
        """Send what is left, for as long as the other end keeps answering. False if it had to give up."""
        wait = self._spool.options.spool_wait
        self._started.wait(wait * _MAX_WAITS)
        self._tell(self._finishing.set)
        self._tell(self._more_to_adopt.set)
        self.wake()
        answered_at = began = time.monotonic()
        answers = self._answers
        while self._thread.is_alive() and time.monotonic() < min(
            answered_at + wait, began + wait * _MAX_WAITS
        ):
            self._thread.join(0.05)
            if answers != self._answers:
                answers, answered_at = self._answers, time.monotonic()
        finished = not self._thread.is_alive()
        self._tell(self._stopping.set)
        self._thread.join(1)
        return finished

    @property
    def _answers(self) -> int:
        return self._own.answers + self._adopted.answers

    def _tell(self, action: Callable[[], None]) -> None:
        if self._loop:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(action)

    def _run(self) -> None:
        with asyncio.Runner() as runner:
            self._loop = runner.get_loop()
            import_module("rowtide.aio")
            self._started.set()
            runner.run(self._work())

    async def _work(self) -> None:
        async with aclosing(self._own), aclosing(self._adopted):
            working = asyncio.gather(self._send_own(), self._adopt())
            working.add_done_callback(lambda _: self._stopping.set())
            await self._stopping.wait()
            working.cancel()
            await asyncio.gather(working, return_exceptions=True)

    async def _send_own(self) -> None:
        delay, retry_at = 0.1, dict[Channel, float]()
        while True:
            finishing = self._finishing.is_set()
            self._saved.clear()
            due = [each for each in self._channels if finishing or time.monotonic() >= retry_at.get(each, 0)]
            try:
                refused = await self._send_round(due)
            except rowtide.Error:
                delay = min(delay * 2, _MAX_RETRY_SECONDS)
                pause = random.uniform(delay / 2, delay)
                await (asyncio.sleep(0.2) if finishing else _until(self._finishing, pause))
                continue
            if finishing:
                return
            delay = 0.1
            retry_at |= dict.fromkeys(refused, time.monotonic() + _MAX_RETRY_SECONDS)
            await _until(self._saved, _MAX_RETRY_SECONDS)

    async def _send_round(self, channels: Sequence[Channel]) -> list[Channel]:
        """Returns the channels that were refused, and raises what is transient."""
        # Looking at the last channel first means that none of its rows overtakes an earlier channel's.
        lasts = {channel: channel.last for channel in reversed(channels)}
        refused = []
        for channel in channels:
            try:
                await self._own.send(channel.disk, lasts[channel])
                await self._own.send(channel.memory, lasts[channel])
            except Exception as error:
                if isinstance(error, rowtide.Error) and error.transient:
                    raise
                refused.append(channel)
                subject = "anything" if stops_everything(error) else f"rows to {channel.address.table}"
                self._complain(f"Cannot send {subject}: {error}{_remedy(error, channel.address.table)}")
                await self._own.aclose()
        return refused

    async def _adopt(self) -> None:
        """The trouble of others' queues is not this process's to tell: `rowtide spool send` does."""
        retry_at: dict[str, float] = {}
        while True:
            finishing, pause = self._finishing.is_set(), _CHILDREN_SECONDS
            try:
                await self._send_unattended(retry_at)
            except Exception as error:
                pause = _MAX_RETRY_SECONDS
                # The other end has answered this process, so a passing fault is worth the rest of the wait.
                if finishing and self._answers and isinstance(error, rowtide.Error) and error.transient:
                    await asyncio.sleep(0.2)
                    continue
            if finishing:
                return
            if not self._spool.has_children:
                await self._adopted.aclose()
                await _until(self._more_to_adopt, _ADOPT_SECONDS)
            await _until(self._finishing, pause)

    async def _send_unattended(self, retry_at: dict[str, float]) -> None:
        await self._adopted.learn_account()
        own = {channel.disk.key for channel in self._channels}
        for queue in self._spool.unattended_queues():
            if queue.key not in own and time.monotonic() >= retry_at.get(queue.key, 0):
                try:
                    await self._adopted.send(queue)
                except Exception as error:
                    if stops_everything(error):
                        raise
                    retry_at[queue.key] = time.monotonic() + _ADOPT_SECONDS
                queue.tidy()

    def _complain(self, message: str) -> None:
        if message not in self._complaints:
            self._complaints.add(message)
            say(message)


def _remedy(error: Exception, table: str) -> str:
    """A table that an account may not use at all is not found."""
    if isinstance(error, rowtide.Forbidden | rowtide.NotFound) and table.startswith("monitor."):
        return f" Ask an admin for: GRANT SELECT, INSERT ON {table} TO public WHERE owner = current_user"
    return ""


async def _until(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
