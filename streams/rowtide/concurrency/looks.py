"""Lets many callers who ask the log the same question share one answer, though never a stale one."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from rowtide.errors import Error

T = TypeVar("T")


class Looks(Generic[T]):
    """All who wait for a look go on together, where a lock would free one in each turn of the loop."""

    def __init__(self, look: Callable[[], Awaitable[T]]) -> None:
        self._look = look
        self._begun = 0
        self._answered = 0
        self._answer: T | Error
        self._ending: asyncio.Event | None = None

    async def fresh(self) -> T:
        """The outcome of a look that began after this call did."""
        begun_before = self._begun
        while self._answered <= begun_before:
            await (self._ending.wait() if self._ending else self._take())
        if isinstance(self._answer, Error):
            raise self._answer
        return self._answer

    async def _take(self) -> None:
        """If its caller is cancelled, one of those who wait takes another."""
        self._begun += 1
        self._ending = ending = asyncio.Event()
        try:
            self._answer = await self._look()
        except Error as error:
            self._answer = error
        finally:
            self._ending = None
            ending.set()
        self._answered = self._begun
