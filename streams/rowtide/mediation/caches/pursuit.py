"""Proves that a change source has caught up with some moment, though it may never be without a backlog."""

import json
from typing import NamedTuple, Self

import pyarrow.compute as pc

from rowtide.catalog.connectors import Connector
from rowtide.connectors.progress import Progress
from rowtide.connectors.protocol import Source
from rowtide.coordination.changelog import StateChanges
from rowtide.log import Log, Positions, read_span
from rowtide.mediation.caches.ages import Stamp


class _Goal(NamedTuple):
    """At that moment, the database's changes ended so far beyond the landmark."""

    at: Stamp
    landmark: str | None
    distance: int


class Pursuit:
    """Notes where the database's changes end, and sees later whether the source has passed that place."""

    def __init__(self) -> None:
        self._goal: _Goal | None = None

    def caught_up_to(self, source: Source, position: str | None, now: Stamp) -> Stamp | None:
        """`position` is in the log, and `now` has passed. This blocks."""
        goal = self._goal
        # In this order, a write between the two makes the source seem less far on, and never further.
        beyond = source.backlog(goal.landmark).lag if goal else None
        if (lag := source.backlog(position).lag) is None:
            self._goal = None
            return None
        is_reached = goal is not None and beyond is not None and beyond - lag >= goal.distance
        if not lag:
            self._goal = None
            return now
        if is_reached or beyond is None:
            # A log that counts changes forgets old positions, but it can always count from its start.
            landmark = None if source.lag_unit == "changes" else position
            distance = source.backlog(landmark).lag
            self._goal = None if distance is None else _Goal(now, landmark, distance)
        return goal.at if goal and is_reached else None


class Vigil(NamedTuple):
    """Watches for a time at which a source has part of a transaction, or of a snapshot, in the log."""

    log: Log
    start: Positions
    progress: Progress

    @classmethod
    async def begin(cls, log: Log, source: Connector) -> Self:
        start = await log.ends(source.changelog.partitions)
        return cls(log, start, await Progress.load(log, source))

    async def has_stayed_whole(self) -> bool:
        stored = []
        if (ends := await self.log.ends(list(self.start))) != self.start:
            async with read_span(self.log, self.start, ends) as batches:
                async for batch in batches:
                    changes = StateChanges.read(batch)
                    stored += changes.values.filter(pc.equal(changes.keys, b"progress")).to_pylist()
        return self.progress.is_whole and all(json.loads(each)["is_whole"] for each in stored)
