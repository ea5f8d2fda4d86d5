"""Lets blocking code in a thread send and receive on a connection that the event loop owns."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import CancelledError, Future
from typing import Any, Self, TypeVar

from rowtide.errors import Error

T = TypeVar("T")


class Bridge:
    """For one thread. When its block ends, so does that thread's wait, since a thread cannot be cancelled."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._is_closed = False
        self._waiting: Future[Any] = Future()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._waiting.cancel()

    def call(self, function: Callable[..., Coroutine[Any, Any, T]], *arguments: Any) -> T:
        with self._lock:
            if not self._is_closed:
                self._waiting = asyncio.run_coroutine_threadsafe(function(*arguments), self._loop)
            else:
                raise Error("It was stopped.")
        try:
            result: T = self._waiting.result()
        except CancelledError:
            raise Error("It was stopped.") from None
        return result

    def pull(self, chunks: AsyncIterator[bytes]) -> Iterator[bytes]:
        async def following() -> bytes | None:
            return await anext(chunks, None)

        while (chunk := self.call(following)) is not None:
            yield chunk
