"""Writes `system.queries`, for the queries of tables that a policy covers."""

import logging
import random
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

from rowtide.access.recording import Allowance, Background
from rowtide.backend import Backend
from rowtide.engine import Engine
from rowtide.placement.entries import Entries, Entry, Outcome, outcome_of
from rowtide.placement.tables import QUERIES
from rowtide.queries.one_time import Finished

_BURST_ROWS = 1000
_ROWS_A_SECOND = 5
_MOST_UNWRITTEN = 10_000

logger = logging.getLogger("rowtide.placement")


class _Sample:
    """Of the queries since the last write: all while the allowance lasts, and then a fair share."""

    def __init__(self) -> None:
        self._allowance = Allowance(_BURST_ROWS, _ROWS_A_SECOND)
        self._kept: list[Entry] = []
        self._count = 0
        self._has_room = True

    def __bool__(self) -> bool:
        return bool(self._kept)

    def offer(self, entry: Callable[[], Entry]) -> None:
        self._count += 1
        self._has_room = self._has_room and (self._allowance.take() or len(self._kept) < _ROWS_A_SECOND)
        if self._has_room and len(self._kept) < _BURST_ROWS:
            self._kept.append(entry())
        elif (place := random.randrange(self._count)) < len(self._kept):
            self._kept[place] = entry()

    def take(self) -> list[Entry]:
        taken = [each._replace(weight=self._count / len(self._kept)) for each in self._kept]
        self._kept, self._count, self._has_room = [], 0, True
        return taken


class QueryLog:
    def __init__(self, engine: Engine, trusted: Backend) -> None:
        self._engine = engine
        self._trusted = trusted
        self._entries = Entries()
        self._samples = defaultdict[tuple[Outcome, tuple[str, ...]], _Sample](_Sample)
        """Apart, so that a flood hides neither a rare failure nor another policy's queries."""
        self._unwritten = deque[Entry](maxlen=_MOST_UNWRITTEN)
        self._background = Background(QUERIES, self._is_waiting, self._write)

    def note(self, finished: Finished) -> None:
        """It never waits, and never raises."""
        try:
            self._note(finished)
        except Exception:
            logger.exception("Cannot note a query for %s.", QUERIES.name)

    async def close(self) -> None:
        await self._background.close()

    def _note(self, finished: Finished) -> None:
        if not (policies := self._engine.catalog.policies.all()):
            return
        topics = [route.scan.table.name.topic for route in finished.inquiry.routes]
        if covering := tuple(each.id for each in policies if each.covers(topics)):
            outcome = outcome_of(finished, self._engine.limits)
            self._samples[outcome, covering].offer(lambda: self._entries.of(finished, outcome))
            self._background.wake()

    def _is_waiting(self) -> bool:
        return bool(self._unwritten) or any(self._samples.values())

    async def _write(self) -> None:
        self._unwritten.extend(entry for sample in self._samples.values() for entry in sample.take())
        await QUERIES.publish(self._trusted, [*map(_row, self._unwritten)])
        self._unwritten.clear()


def _row(entry: Entry) -> dict[str, Any]:
    return entry._asdict() | {"asked": [each._asdict() for each in entry.asked]}
