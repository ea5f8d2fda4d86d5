"""The tasks that work for subscribers, and the threads for their SQL, of which no account can take all."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from rowtide.concurrency.tasks import cancel_all
from rowtide.sql.duck import Interrupter

T = TypeVar("T")

_THREADS = 16
_FOR_ONE_ACCOUNT = 2
"""Fewer than a server has processes to run them in."""


class Workers:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="rowtide-subscription")
        self._turns: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_FOR_ONE_ACCOUNT)
        )

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def run(self, account: str, work: Callable[[Interrupter], T]) -> T:
        """Cancelling this stops the work, and waits until it has stopped."""
        async with self._turns[account]:
            interrupter = Interrupter()
            running = asyncio.wrap_future(self._threads.submit(work, interrupter))
            try:
                return await asyncio.shield(running)
            finally:
                while not running.done():
                    interrupter.interrupt()
                    await asyncio.wait([running], timeout=0.05)
                running.exception()

    async def close(self) -> None:
        await cancel_all(self._tasks)
        self._threads.shutdown(wait=False)
