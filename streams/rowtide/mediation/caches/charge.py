"""What a cache holds for one producer, however it is kept."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from rowtide.catalog import Table
from rowtide.concurrency.tasks import cancel_all
from rowtide.mediation.caches.options import CacheOptions
from rowtide.mediation.caches.store import Store
from rowtide.mediation.caches.writes import Writes
from rowtide.mediation.offers import Offer, Unsuitable
from rowtide.mediation.roster import Member
from rowtide.sql.needs import Need

if TYPE_CHECKING:
    from rowtide.mediation.mediator import Mediator

T = TypeVar("T")

PATIENCE_SECONDS = 1.0
"""How long a query waits for rows that it has not asked for, before it goes to the source."""


@dataclass(frozen=True, eq=False)
class Charge:
    mediator: "Mediator"
    table: Table
    cache: Member
    producer: Member
    options: CacheOptions
    store: Store
    writes: Writes
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)

    async def write_token(self) -> str | None:
        """None while a write that the cache must not hide is under way."""
        return await self.writes.token(self.producer.entry) if self.options.writes == "at once" else ""

    async def require_write_token(self) -> str:
        if (token := await self.write_token()) is None:
            raise Unsuitable("waits for a write to its source to end")
        return token

    def begin(self, work: Coroutine[None, None, T]) -> asyncio.Task[T]:
        """Work that outlives the query that wanted it, and whose failure nobody need hear of."""
        self.tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self.tasks.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task


class Keeper(ABC):
    def __init__(self, charge: Charge) -> None:
        self.charge = charge

    @property
    def is_loading(self) -> bool:
        return False

    @abstractmethod
    async def offer(self, need: Need, max_staleness: float, *, is_last_resort: bool) -> Offer:
        """It loads nothing. A last resort asks nothing of the source, now or later."""

    @abstractmethod
    async def tend(self) -> None:
        """A server calls it every few seconds, for a declared cache."""

    async def close(self) -> None:
        await cancel_all(self.charge.tasks)


async def outcome(task: asyncio.Task[T], patience: float | None = None) -> T:
    """The task goes on, whatever becomes of this caller."""
    if not task.done():
        await asyncio.wait([task], timeout=patience)
    if not task.done() or task.cancelled():
        raise Unsuitable("is still being loaded")
    return task.result()
