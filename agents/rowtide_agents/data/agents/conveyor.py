"""The Conveyor keeps every destination's streams busy, and records many transfers in each transaction."""

import time
from collections import defaultdict
from concurrent.futures import Future, wait
from contextlib import suppress

from rowtide.errors import Error
from rowtide_agents.applications import Shift
from rowtide_agents.data.agents import transfers
from rowtide_agents.data.agents.crews import STOPPED, STREAMS, Crew
from rowtide_agents.data.agents.rounds import catalog_of, seconds_until
from rowtide_agents.data.agents.transfers import Job, Room

_MOST_FILES = 256
_MOST_BYTES = 64 * 2**20
"""Small files are claimed ahead of a destination's streams, within these."""
_PROGRESS_SECONDS = 0.5


class Conveyor:
    def __init__(self, shift: Shift) -> None:
        self._catalog = catalog_of(shift)
        self._wake = shift.wake
        self._crews: dict[str, Crew] = {}
        """By destination, so that one which hangs takes no thread from the others."""
        self._running: dict[Job, Future[None]] = {}
        self._is_new = True
        self._renewed_at = time.monotonic()
        self._is_awake = False

    def step(self) -> float:
        self._is_awake = False
        is_idle = not (self._running or self._is_new)
        if is_idle and (seconds := seconds_until(self._catalog, transfers.next_start)) > 0:
            return seconds
        ended = self._take_ended()
        with self._catalog.writing() as work:
            transfers.record(work, ended)
            if time.monotonic() - self._renewed_at >= _PROGRESS_SECONDS:
                self._renewed_at = time.monotonic()
                transfers.renew(work, [job for job in self._running if job.needs_renewing(work.now)])
            # Whoever had the task before is dead or about to hear so, and its leases need not run out first.
            drafts = [] if work.is_paused else transfers.take_back(work, every=self._is_new)
            jobs = [] if work.is_paused else transfers.claim(work, self._rooms(transfers.destinations(work)))
        self._is_new = False
        for draft in drafts:
            self._crew(draft.depot.name).submit(draft.discard)
        for job in jobs:
            self._running[job] = self._crew(job.target.name).submit(job.run)
            self._running[job].add_done_callback(self._ended)
        return _PROGRESS_SECONDS if self._running else 0

    def _crew(self, rse: str) -> Crew:
        if rse not in self._crews:
            self._crews[rse] = Crew(f"conveyor {rse}")
        return self._crews[rse]

    def _take_ended(self) -> list[Job]:
        ended = []
        for job, future in list(self._running.items()):
            if future.done():
                ended.append(job)
            elif not job.leash.has_stalled:
                continue
            elif future.cancel():
                job.error = STOPPED
                ended.append(job)
            else:
                ended.append(job.abandon())
                # Its thread is lost to that crew.
                self._crews.pop(job.target.name, None)
            del self._running[job]
        return ended

    def _ended(self, _: Future[None]) -> None:
        if not self._is_awake:
            self._is_awake = True
            self._wake()

    def _rooms(self, rses: list[str]) -> dict[str, Room]:
        sizes = defaultdict[str, list[int]](list)
        for job in self._running:
            sizes[job.target.name].append(job.digest.bytes)
        return {
            rse: Room(STREAMS - len(sizes[rse]), _MOST_FILES - len(sizes[rse]), _MOST_BYTES - sum(sizes[rse]))
            for rse in rses
        }

    def close(self) -> None:
        for job, future in self._running.items():
            job.leash.is_stopped = True
            if future.cancel():
                job.error = STOPPED
        if self._running:
            wait([each for each in self._running.values() if not each.done()], _PROGRESS_SECONDS)
            with suppress(Error), self._catalog.writing() as work:
                transfers.record(work, [job for job, each in self._running.items() if each.done()])
