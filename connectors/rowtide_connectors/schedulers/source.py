"""Follows a machine's logs into the accounting application's table of jobs."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import NonNegativeFloat

from rowtide.connectors import Backlog, Column, Commit, Context, Event, Input, Options, Shape, Source
from rowtide.publishing.inputs import InputBatch
from rowtide_connectors.following.follower import Follower
from rowtide_connectors.following.listing import listed
from rowtide_connectors.schedulers.jobs import COLUMNS
from rowtide_connectors.schedulers.machine import Given, Machine
from rowtide_connectors.schedulers.repeats import sift
from rowtide_connectors.schedulers.watch import FINISHED_AFTER_SECONDS, POLL_SECONDS, Watch

_JOBS = "jobs"
_STORING_SECONDS = 0.01


class SchedulerOptions(Options, frozen=True):
    machine: str
    path: Path
    format: str | None = None
    columns: str | None = None
    timezone: str | None = None
    finished_after: NonNegativeFloat = FINISHED_AFTER_SECONDS


class SchedulerSource(Source):
    """Its position counts its inputs, to tell when they are stored. Its notes hold the bookmarks."""

    Options = SchedulerOptions
    application = "accounting"
    lag_unit = "bytes"

    def __init__(self, options: SchedulerOptions, context: Context) -> None:
        super().__init__(options, context)
        self._machine = Machine(Given(options.machine, options.format, options.columns, options.timezone))
        self._inputs = 0

    def discover(self) -> Sequence[Shape]:
        listed(self.options.path)
        self._consult()
        return [_shape()]

    def read(self, position: str | None) -> Iterator[Event]:
        yield _shape()
        self._inputs = int(position or 0)
        watch = Watch(self.options.path, self.context.notes(), self.options.finished_after)
        chosen = [name for name in COLUMNS if self.context.wants(_JOBS, name)]
        while True:
            chunk = watch.read(self._consult())
            if self._is_paused():
                watch.rewind()
                while self._is_paused():
                    yield from self._resting(POLL_SECONDS)
                continue
            batches: list[InputBatch] = []
            if chunk:
                # A lookup sees only what is in the log.
                while int(self.context.stored or 0) < self._inputs:
                    yield Commit(str(self._inputs))
                    time.sleep(_STORING_SECONDS)
                batches = sift(chunk, lambda _, ids: self.context.lookup(_JOBS, run_id=ids)).batches
            for batch in batches:
                yield self._input(replace(batch, rows=batch.rows.select(chosen)), {})  # type: ignore[union-attr]
            if notes := watch.keep():
                yield self._input(InputBatch([], []), notes)
            if not chunk:
                yield from self._resting(watch.rest_seconds)

    def backlog(self, position: str | None) -> Backlog:
        follower = Follower(self.options.path, self.context.notes(), self.options.finished_after)
        return Backlog(sum(follower.unread_bytes()))

    def _consult(self) -> Machine:
        rows = self.context.lookup("machines", name=[self._machine.name]).to_pylist()
        self._machine = self._machine.with_row(rows[0] if rows else None)
        return self._machine

    def _is_paused(self) -> bool:
        return len(self.context.lookup("pauses", activity=["collection"])) > 0

    def _input(self, batch: InputBatch, notes: dict[str, str | None]) -> Input:
        self._inputs += 1
        return Input(_JOBS, batch, str(self._inputs), notes)

    def _resting(self, seconds: float) -> Iterator[Commit]:
        for _ in range(round(seconds / POLL_SECONDS)):
            yield Commit(str(self._inputs), caught_up=True)
            time.sleep(POLL_SECONDS)


def _shape() -> Shape:
    return Shape(
        _JOBS, [Column.from_sql(name, each.split()[0]) for name, each in COLUMNS.items()], ["run_id"]
    )
