"""Runs metrics' queries: once for all who ask together, and so that none keeps another from its answer."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from rowtide.access.access import Access
from rowtide.access.accounts import Accounts
from rowtide.catalog.metrics import Metric
from rowtide.concurrency.tasks import cancel_all
from rowtide.engine import Engine
from rowtide.errors import Error, Forbidden
from rowtide.metrics.series import BadRows, Family, TooManySeries, families_of
from rowtide.queries.one_time import OneTimeQueries
from rowtide.sql.dialect import parse_one
from rowtide.survey.recent import Recent

PATIENCE_SECONDS = 8.0
"""Within Prometheus's default timeout."""

_AT_ONCE = 2
_TURN_SECONDS = 0.1
"""One that takes longer goes on, but no longer keeps the next from starting."""
_GLANCE_SECONDS = 1.5
_GLANCE_EVERY_SECONDS = 10
_FRESH_SECONDS = 30
_REMEMBERED_SECONDS = 300

Reason: TypeAlias = Literal["too_many_series", "bad_rows", "stale", "slow", "forbidden", "error"]

logger = logging.getLogger("rowtide.metrics")


class Outcome(NamedTuple):
    metric: Metric
    families: Sequence[Family] = ()
    series: int = 0
    """Past the cap, as many as were found before the query was stopped."""
    reason: Reason | None = None
    error: str | None = None
    seconds: float = 0

    @property
    def state(self) -> str:
        return "failed" if self.reason else "running"


@dataclass
class _Track:
    """Of one metric."""

    run: asyncio.Task[Outcome] | None = None
    waiting: int = 0
    began_at: float = 0
    answered_at: float = 0
    is_slow: bool = False
    """Whether it was still going when a scrape gave up on it. Those take turns among themselves."""
    last: Outcome | None = None
    last_at: float = 0

    @property
    def place(self) -> tuple[bool, float]:
        """The quickest go first, and of the slow, the one that has waited longest."""
        return self.is_slow, self.began_at if self.is_slow else self.last.seconds if self.last else math.inf

    def has_outcome_within(self, seconds: float) -> bool:
        return bool(self.last) and time.monotonic() - self.last_at < seconds


class Evaluations:
    """Refresh the catalog first. A query runs only while somebody waits for it."""

    def __init__(self, engine: Engine, queries: OneTimeQueries) -> None:
        self._engine = engine
        self._queries = queries
        self._tracks: dict[str, _Track] = {}
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._slow_lane = asyncio.Lock()
        self._glances = Recent(self._run_those_due)

    async def all(self, patience: float = PATIENCE_SECONDS) -> list[Outcome]:
        metrics = self._current()
        tracks = [self._tracks[metric.id] for metric in metrics]
        late = f"The query gave no answer within {patience:g} s. Read a view that keeps its answer ready."
        outcomes = []
        for metric, track, outcome in zip(
            metrics, tracks, await self._within(metrics, patience), strict=True
        ):
            if not outcome:
                outcome = Outcome(metric, reason="slow", error=late, seconds=patience)
                track.last, track.last_at = outcome, time.monotonic()
                track.is_slow |= track.began_at > track.answered_at
            outcomes.append(outcome)
        return outcomes

    async def glance(self) -> list[Outcome]:
        """For polling: recent outcomes, without their series. One that is slow to give may be missing."""
        await self._glances.get([metric.id for metric in self._current()], _GLANCE_EVERY_SECONDS)
        tracks = self._tracks.values()
        return [each.last for each in tracks if each.last and each.has_outcome_within(_REMEMBERED_SECONDS)]

    async def _run_those_due(self) -> None:
        due = [
            each for each in self._current() if not self._tracks[each.id].has_outcome_within(_FRESH_SECONDS)
        ]
        await self._within(due, _GLANCE_SECONDS)

    def _current(self) -> list[Metric]:
        metrics = self._engine.catalog.metrics.all()
        self._tracks = {metric.id: self._tracks.get(metric.id) or _Track() for metric in metrics}
        return metrics

    async def _within(self, metrics: Sequence[Metric], seconds: float) -> list[Outcome | None]:
        tracks, runs = {metric.id: self._tracks[metric.id] for metric in metrics}, {}
        for metric in sorted(metrics, key=lambda metric: tracks[metric.id].place):
            track = tracks[metric.id]
            if not track.run or track.run.done():
                track.run = asyncio.create_task(self._in_turn(metric, track))
            runs[metric.id] = track.run
            track.waiting += 1
        try:
            done = (await asyncio.wait(runs.values(), timeout=seconds))[0] if runs else set()
        finally:
            await cancel_all([run for track in tracks.values() if (run := _leave(track))])
        return [runs[metric.id].result() if runs[metric.id] in done else None for metric in metrics]

    async def _in_turn(self, metric: Metric, track: _Track) -> Outcome:
        if track.is_slow:
            async with self._slow_lane:
                return await self._timed(metric, track)
        timed = None
        try:
            async with self._turns:
                timed = asyncio.create_task(self._timed(metric, track))
                await asyncio.wait([timed], timeout=_TURN_SECONDS)
            return await timed
        finally:
            await cancel_all(filter(None, [timed]))

    async def _timed(self, metric: Metric, track: _Track) -> Outcome:
        began = track.began_at = time.monotonic()
        outcome = await self._outcome(metric)
        outcome = outcome._replace(seconds=time.monotonic() - began)
        track.is_slow, track.answered_at = False, time.monotonic()
        track.last, track.last_at = outcome._replace(families=()), time.monotonic()
        return outcome

    async def _outcome(self, metric: Metric) -> Outcome:
        try:
            statement, limit = parse_one(metric.query), metric.options.max_series + 1
            access = self._creators_access(metric)
            result = await self._queries.run(statement, {}, "latest", access, metric.database, limit=limit)
            # Its grants may have changed while the query waited.
            self._creators_access(metric)
            if result.warnings:
                return Outcome(metric, reason="stale", error=result.warnings[0])
            families = await asyncio.to_thread(lambda: families_of(metric, result.to_arrow()))
        except TooManySeries as error:
            return Outcome(metric, series=error.count, reason="too_many_series", error=str(error))
        except BadRows as error:
            return Outcome(metric, reason="bad_rows", error=str(error))
        except Forbidden as error:
            return Outcome(metric, reason="forbidden", error=str(error))
        except Error as error:
            return Outcome(metric, reason="error", error=str(error))
        except Exception:
            logger.exception("The metric %s failed.", metric.name)
            return Outcome(metric, reason="error", error="Rowtide has a fault, which it has logged.")
        return Outcome(metric, families, sum(len(family.series) for family in families))

    def _creators_access(self, metric: Metric) -> Access:
        """A grant on only some rows would quietly change what the series mean."""
        catalog = self._engine.catalog
        creator = Accounts(catalog.journal).by_id(metric.creator) if metric.creator else None
        remedy = "Replace the metric to run it with the grants of whoever does so."
        if metric.creator and not creator:
            raise Forbidden(f"The account that made the metric {metric.name} has been dropped. {remedy}")
        access = Access(self._engine, (lambda: creator) if creator else None, party="metrics")
        for name in metric.tables:
            if creator and not access.may("SELECT", catalog.table(name)):
                raise Forbidden(f"{creator.name} may no longer read all of {name}. {remedy}")
        return access


def _leave(track: _Track) -> asyncio.Task[Outcome] | None:
    """Returns its run, if nobody else waits for it."""
    track.waiting -= 1
    if track.waiting:
        return None
    run, track.run = track.run, None
    return run
