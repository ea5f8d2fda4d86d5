"""An agent whose work is in stores. Each has rounds of its own, so one that hangs holds up no other."""

import math
from abc import ABC, abstractmethod
from concurrent.futures import Future, wait
from datetime import datetime
from typing import NamedTuple

from rowtide_agents.applications import Shift
from rowtide_agents.data.agents.crews import Crew, Leash
from rowtide_agents.data.agents.rounds import catalog_of, soonest
from rowtide_agents.data.catalog.rows import Rse
from rowtide_agents.data.catalog.work import Work

_CLOSING_SECONDS = 2


class _Round(NamedTuple):
    future: Future[None]
    leash: Leash


class Patrol(ABC):
    def __init__(self, shift: Shift) -> None:
        self._catalog = catalog_of(shift)
        self._wake = shift.wake
        self._crews: dict[str, Crew] = {}
        self._rounds: dict[str, _Round] = {}

    @abstractmethod
    def _due_at(self, work: Work, rse: Rse) -> datetime | None: ...

    @abstractmethod
    def _go_round(self, rse: str, crew: Crew, leash: Leash) -> None:
        """It runs as one of the crew."""

    @abstractmethod
    def _give_up(self, rse: str) -> None:
        """Its round has stalled, and is left behind."""

    def step(self) -> float:
        for rse, (future, leash) in list(self._rounds.items()):
            if future.done():
                self._rounds.pop(rse).future.result()
            elif leash.has_stalled:
                leash.is_stopped = True
                del self._rounds[rse], self._crews[rse]
                self._give_up(rse)
        with self._catalog.reading() as work:
            idle = [] if work.is_paused else work.find(Rse, Rse.c.rse.not_in(self._rounds))
            dues = {rse.rse: self._due_at(work, rse) for rse in idle}
        for rse, due in dues.items():
            if due and due <= work.now:
                self._begin(rse)
        later = soonest(due for rse, due in dues.items() if rse not in self._rounds)
        return (later - work.now).total_seconds() if later else math.inf

    def _begin(self, rse: str) -> None:
        crew, leash = self._crews.setdefault(rse, Crew(f"{type(self).__name__.lower()} {rse}")), Leash()
        future = crew.submit(self._go_round, rse, crew, leash)
        future.add_done_callback(lambda _: self._wake())
        self._rounds[rse] = _Round(future, leash)

    def close(self) -> None:
        for each in self._rounds.values():
            each.leash.is_stopped = True
        wait([each.future for each in self._rounds.values()], _CLOSING_SECONDS)
