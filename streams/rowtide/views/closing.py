"""Waits for the ticks by which a view closes windows, or lets rows expire, after it has read its input."""

import asyncio
import json
from typing import Any

from rowtide.catalog.views import Generation
from rowtide.coordination.changelog import StateEntry
from rowtide.log import Log
from rowtide.views.operators.base import DAWN, NEVER
from rowtide.views.operators.clock import NOTE_KEY, Dial
from rowtide.views.plan import Timing

PATIENCE = 10_000_000
"""How long, in microseconds, a worker that is about to stop will wait for partitions to fall quiet."""


class Notes:
    """Follows what a generation's tasks have committed about time, which is in microseconds."""

    def __init__(self, log: Log, generation: Generation) -> None:
        self.generation = generation
        self._reading = asyncio.Lock()
        self._entries = [StateEntry(log, each, NOTE_KEY) for each in generation.changelog.partitions]

    async def read(self) -> list[dict[str, Any]]:
        """None of them until every task has taken a step."""
        async with self._reading:
            notes = [await each.value() for each in self._entries]
        return [json.loads(each) for each in notes if each] if all(notes) else []

    async def have_given(self, now: int) -> bool:
        """Whether all that is due at that time has been given. A step gives only so much."""
        return _have_given(await self.read(), now)


def _have_given(notes: list[dict[str, Any]], now: int) -> bool:
    return bool(notes) and all(note.get("due_at", NEVER) > now for note in notes)


class Closer:
    """Follows the clocks of a generation that has a grace period."""

    def __init__(self, notes: Notes) -> None:
        self.timing = Timing.model_validate(notes.generation.recipe.plan["timing"])
        self._notes = notes
        self._goal = NEVER

    async def dial(self) -> Dial | None:
        """None until every task has taken a step."""
        return Dial(notes, self.timing) if (notes := await self._notes.read()) else None

    async def has_closed(self, now: int, *, patient: bool = False) -> bool:
        """Whether the clocks are as far on as they can be at that time, or else as they could be when asked.

        One who is `patient` lets the partitions fall quiet first, if they soon will.
        """
        if not _have_given(notes := await self._notes.read(), now):
            return False
        dial = Dial(notes, self.timing)
        if patient and self.timing.idle <= PATIENCE:
            now = max(now, min(dial.quiet_at, now + self.timing.idle))
        # A tuple that comes meanwhile may hold the clocks back, and must not keep anyone waiting for ever.
        self._goal = min(self._goal, dial.due(now))
        return dial.slowest >= self._goal


async def closed_before(log: Log, old: Generation, new: Generation) -> int:
    """The clock that a replacement must reach, so as to take away no final row that it will give later."""

    def clocked_by(generation: Generation) -> object:
        plan = generation.recipe.plan
        sources = {(each["table_id"], each["time"]) for each in plan["sources"]}
        return plan["timing"] and (plan["timing"]["grace"], sources)

    if not new.recipe.emits_final or clocked_by(old) != clocked_by(new):
        return DAWN
    dial = await Closer(Notes(log, old)).dial()
    return dial.slowest if dial else DAWN
