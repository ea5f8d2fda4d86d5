"""An event loop on a thread of its own, so that blocking calls also work where a loop is already running."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from rowtide.errors import Error

T = TypeVar("T")


class LoopThread:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._process = os.getpid()
        self._stopped = False
        self._deciding = threading.RLock()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="rowtide", daemon=True)
        self._thread.start()

    @property
    def usable(self) -> bool:
        return self._process == os.getpid() and not self._stopped

    def require_usable(self) -> None:
        if not self.usable:
            raise Error("The connection is closed." if self._stopped else "Connect again after a fork.")

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        future = self.start(work)
        try:
            return future.result()
        except CancelledError:
            self.require_usable()
            raise
        finally:
            # On Ctrl-C, the work stops too.
            future.cancel()

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Begin work without waiting for it. Once the loop has stopped, it is cancelled instead."""
        with self._deciding:
            if self.usable:
                return asyncio.run_coroutine_threadsafe(work, self._loop)
        work.close()
        cancelled = Future[T]()
        cancelled.cancel()
        return cancelled

    def stop(self) -> None:
        with self._deciding:
            if self.usable:
                self._stopped = True
                self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stopping.wait())
