"""Bounds what uploads and downloads can hold of a server: each has a thread, and an upload has a draft."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rowtide.errors import LimitExceeded
from rowtide.session import Session

T = TypeVar("T")

SILENCE_SECONDS = 60.0
SLOWEST_BYTES_A_SECOND = 4096
MOST_AT_ONCE = 64
"""For one account."""

_going = Counter[tuple[int, str]]()


class Pace:
    """Waiting for the client uses up its time, and bytes earn it back. Waiting for a store is not counted."""

    def __init__(self) -> None:
        self._seconds = SILENCE_SECONDS

    async def wait(self, step: Awaitable[T]) -> T:
        began = time.monotonic()
        try:
            async with asyncio.timeout(self._seconds):
                return await step
        except TimeoutError:
            raise LimitExceeded(
                f"The content stopped, or moved at less than {SLOWEST_BYTES_A_SECOND:,} bytes a second."
            ) from None
        finally:
            self._seconds -= time.monotonic() - began

    def earn(self, size: int) -> None:
        self._seconds = min(self._seconds + size / SLOWEST_BYTES_A_SECOND, SILENCE_SECONDS)


async def paced(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    pace = Pace()
    while (chunk := await pace.wait(anext(chunks, None))) is not None:
        pace.earn(len(chunk))
        yield chunk


@contextmanager
def counted(caller: Session) -> Iterator[None]:
    if _going[key := (id(caller.host), caller.user)] >= MOST_AT_ONCE:
        raise LimitExceeded(f"{caller.user} already has {MOST_AT_ONCE} uploads and downloads under way.")
    _going[key] += 1
    try:
        yield
    finally:
        _going[key] -= 1
        if not _going[key]:
            del _going[key]
