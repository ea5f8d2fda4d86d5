"""A thread for other people's blocking code."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from rowtide.errors import Error

T = TypeVar("T")


class OwnThread:
    """It is a daemon, so that a call which hangs cannot keep the process from ending."""

    def __init__(self, name: str, as_error: Callable[[BaseException], Error]) -> None:
        self._as_error = as_error
        self._calls = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def call(self, method: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        """Calls run in order, and their errors are Rowtide's."""
        future = Future[T]()
        self._calls.put((future, partial(copy_context().run, method, *arguments)))
        return asyncio.wrap_future(future)

    def end_with(self, method: Callable[[], None]) -> "asyncio.Future[None]":
        """The last call, whose outcome nobody need ask for."""
        ending = self.call(method)
        ending.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._calls.put(None)
        return ending

    def _serve(self) -> None:
        while call := self._calls.get():
            future, work = call
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except BaseException as error:
                    future.set_exception(self._as_error(error))
