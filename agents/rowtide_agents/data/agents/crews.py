"""Threads for work on stores. A call on a dead mount never returns, so such work can be left behind."""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future, wait
from functools import cache, partial
from typing import Any, ParamSpec, TypeVar

from rowtide.errors import Error

P = ParamSpec("P")
T = TypeVar("T")

STREAMS = 8
"""For each storage element."""
STOPPED = "It was stopped."

_STALL_SECONDS = 600
"""Longer than a slow disk takes to sync a large file."""
_IDLE_SECONDS = 2
_EXIT_SECONDS = 2

_under_way: set[Future[Any]] = set()


@cache
def _linger_at_exit() -> None:
    """Work that has been told to stop gets a moment to take its drafts away.

    It is not registered on import, since multiprocessing clears the exit functions that a child inherits.
    """
    atexit.register(lambda: wait(_under_way.copy(), _EXIT_SECONDS))


class Crew(Executor):
    """Unlike a `ThreadPoolExecutor`'s, its threads end when idle, and cannot keep a process from ending."""

    def __init__(self, name: str, size: int = STREAMS) -> None:
        _linger_at_exit()
        self._name = name
        self._vacancies = size
        self._idle = 0
        self._calls = deque[tuple[Future[Any], Callable[[], Any]]]()
        self._changed = threading.Condition()

    def submit(self, work: Callable[P, T], /, *arguments: P.args, **keywords: P.kwargs) -> Future[T]:
        with self._changed:
            self._calls.append((future := Future[T](), partial(work, *arguments, **keywords)))
            self._changed.notify()
            is_hiring = len(self._calls) > self._idle and self._vacancies > 0
            self._vacancies -= is_hiring
        if is_hiring:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        return future

    def _serve(self) -> None:
        while call := self._next():
            _carry_out(*call)

    def _next(self) -> tuple[Future[Any], Callable[[], Any]] | None:
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._calls, _IDLE_SECONDS)
            self._idle -= 1
            if self._calls:
                return self._calls.popleft()
            self._vacancies += 1
            return None


def _carry_out(future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        _under_way.add(future)
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
        finally:
            _under_way.discard(future)


class Leash:
    """Between some work and the agent that began it."""

    def __init__(self) -> None:
        self.is_stopped = False
        self._heeded_at = time.monotonic()

    def heed(self) -> None:
        """The work calls this as it goes."""
        if self.is_stopped:
            raise Error(STOPPED)
        self._heeded_at = time.monotonic()

    @property
    def has_stalled(self) -> bool:
        return time.monotonic() - self._heeded_at > _STALL_SECONDS
