"""Threads for each storage element, so that one which hangs takes none from the others."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

STREAMS = 8


class Crews:
    def __init__(self, purpose: str) -> None:
        self._purpose = purpose
        self._pools: dict[str, ThreadPoolExecutor] = {}

    def submit(self, rse: str, work: Callable[[], T]) -> Future[T]:
        if rse not in self._pools:
            self._pools[rse] = ThreadPoolExecutor(STREAMS, f"{self._purpose} {rse}")
        return self._pools[rse].submit(work)

    def dismiss(self, *, keeping: Iterable[str] = ()) -> None:
        """What they have been given is still done."""
        for rse in self._pools.keys() - set(keeping):
            self._pools.pop(rse).shutdown(wait=False)
