"""A foreign table whose client is asynchronous, since only cancelling can end a wait on a silent server."""

from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from rowtide.concurrency.loop_thread import LoopThread
from rowtide.connectors import Foreign

T = TypeVar("T")


class Awaiting(Foreign):
    _loop: LoopThread | None = None
    _work: Future[Any] | None = None
    _is_interrupted = False

    async def disconnect(self) -> None:
        """Lets go of whatever its coroutines have opened."""

    def outcome(self, work: Coroutine[Any, Any, T]) -> T:
        self._loop = self._loop or LoopThread()
        self._work = future = self._loop.start(work)
        if self._is_interrupted:
            future.cancel()
        return future.result()

    def interrupt(self) -> None:
        self._is_interrupted = True
        if self._work:
            self._work.cancel()

    def close(self) -> None:
        if self._loop:
            try:
                self._loop.call(self.disconnect())
            finally:
                self._loop.stop()
