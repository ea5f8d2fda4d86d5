"""Tells a job's runs apart in logs whose times are local, and whose columns vary from one export to the next.

Stored jobs can be looked up only by id, so such a run's id has no more of its start than every time zone
agrees on. The few runs of a job that share this stem are numbered.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count, pairwise
from typing import NamedTuple

import pyarrow as pa

from rowtide_connectors.schedulers.readings import Reading, fingerprints
from rowtide_connectors.schedulers.values import ZONE_STEP

Lookup = Callable[[list[str]], pa.Table]
"""Gives the stored jobs that have these run ids."""

CONSULTED = ("state", "submitted_at", "started_at")
"""The columns that are needed of them, beside those of a fingerprint."""

_HOUR, _DAY = 3600, 86_400
_MAY_RUN_AGAIN = ("requeued", "resized", "preempted", "node_fail", None)


class _Run(NamedTuple):
    file: str
    fingerprint: int
    user: str | None
    state: str | None
    submitted: int | None
    started: int
    ended: int
    wall: int


def numbered(chunk: Sequence[Reading], lookup: Lookup) -> tuple[list[Reading], pa.Table]:
    """The readings, in which each run has the id of the one that it repeats or a new one, and the held."""
    ids = [reading.jobs["run_id"].to_pylist() for reading in chunk]
    plain = [each for reading, own in zip(chunk, ids, strict=True) if not reading.has_stems for each in own]
    stemmed = [at for at, reading in enumerate(chunk) if reading.has_stems]
    held, places = _held(plain, Counter(stem for at in stemmed for stem in ids[at]), lookup)
    if not stemmed:
        return list(chunk), held

    prints = held["fingerprint"].to_pylist()
    first = {stem: prints[row] for row, (stem, number) in places.items() if number == 1}
    shared = {stem for stem, number in places.values() if number > 1}
    for at in stemmed:
        own = zip(ids[at], chunk[at].jobs["fingerprint"].to_pylist(), strict=True)
        shared.update(stem for stem, each in own if first.setdefault(stem, each) != each)
    if not shared:
        return list(chunk), held

    read, stored = (
        defaultdict[str, dict[tuple[int, int], _Run]](dict),
        defaultdict[str, dict[int, _Run]](dict),
    )
    for at in stemmed:
        rows = [row for row, stem in enumerate(ids[at]) if stem in shared]
        for row, run in zip(rows, _runs(chunk[at].jobs, rows, chunk[at].file), strict=True):
            read[ids[at][row]][at, row] = run
    rows = [row for row, (stem, _) in places.items() if stem in shared]
    for row, run in zip(rows, _runs(held, rows), strict=True):
        stored[places[row][0]][places[row][1]] = run

    mixed = {file for runs in read.values() for file in _in_two_zones(list(runs.values()))}
    for stem, runs in read.items():
        for (at, row), number in zip(runs, _numbers(list(runs.values()), stored[stem], mixed), strict=True):
            ids[at][row] = _id(stem, number)
    return [_with_ids(reading, own) for reading, own in zip(chunk, ids, strict=True)], held


def _id(stem: str, number: int) -> str:
    return stem if number == 1 else f"{stem}/{number}"


def _with_ids(reading: Reading, ids: list[str]) -> Reading:
    place = reading.jobs.schema.get_field_index("run_id")
    return reading._replace(jobs=reading.jobs.set_column(place, "run_id", pa.array(ids, pa.string())))


def _held(
    plain: list[str], stems: Mapping[str, int], lookup: Lookup
) -> tuple[pa.Table, dict[int, tuple[str, int]]]:
    """With the stem and number of each row that has them. It looks past the gap that a deleted run leaves."""
    tables, places = list[pa.Table](), dict[int, tuple[str, int]]()
    spans = {stem: range(1, mentions + 2) for stem, mentions in stems.items()}
    while spans or not tables:
        asked = {_id(stem, number): (stem, number) for stem, span in spans.items() for number in span}
        before, further = sum(map(len, tables)), dict[str, range]()
        tables.append(found := lookup([*asked] if tables else [*plain, *asked]))
        for row, run_id in enumerate(found["run_id"].to_pylist() if asked else (), before):
            if place := asked.get(run_id):
                stem, number = places[row] = place
                if 2 * number >= (stop := spans[stem].stop):
                    further[stem] = range(stop, 2 * stop)
        spans = further
    return pa.concat_tables(tables), places


def _runs(jobs: pa.Table | pa.RecordBatch, rows: list[int], file: str = "") -> Iterator[_Run]:
    if not rows:
        return
    jobs = jobs.take(rows)
    for job, as_now in zip(jobs.to_pylist(), fingerprints(jobs).tolist(), strict=True):
        submitted, started = (job[name] and int(job[name].timestamp()) for name in CONSULTED[1:])
        ended, wall = int(job["ended_at"].timestamp()), job["wall_seconds"]
        # A row that was corrected may no longer have its record's user.
        user = job["user_name"] if as_now == job["fingerprint"] else None
        yield _Run(
            file, job["fingerprint"], user, job["state"], submitted, started or ended - wall, ended, wall
        )


def _numbers(runs: list[_Run], stored: dict[int, _Run], mixed: set[str]) -> Iterator[int]:
    """Two runs that one export has are two, however alike, unless its file is `mixed`."""
    by_print = {run.fingerprint: number for number, run in stored.items()}
    by_day = defaultdict[int, list[tuple[int, _Run]]](list)
    for number, run in stored.items():
        by_day[run.started // _DAY].append((number, run))
    listed = {(by_print[run.fingerprint], run.file) for run in runs if run.fingerprint in by_print}
    free = (number for number in count(1) if number not in stored)
    for run in runs:
        if run.fingerprint not in by_print:
            day = run.started // _DAY
            rivals = [
                (abs(run.started - other.started), number)
                for number, other in (*by_day[day - 1], *by_day[day], *by_day[day + 1])
                if _starts_with(run, other)
                or (_is_shifted(run, other) and (run.file in mixed or (number, run.file) not in listed))
            ]
            by_print[run.fingerprint] = number = min(rivals)[1] if rivals else next(free)
            listed.add((number, run.file))
            if not rivals:
                by_day[day].append((number, run))
        yield by_print[run.fingerprint]


def _in_two_zones(runs: list[_Run]) -> Iterator[str]:
    """The files that have a run at two times, where the second cannot be a rerun."""
    for one, other in pairwise(
        sorted(runs, key=lambda run: (run.file, run.wall, run.state or "", run.started))
    ):
        may_follow = one.state in _MAY_RUN_AGAIN and other.started >= one.ended
        if one.file == other.file and not may_follow and _is_shifted(other, one):
            yield one.file


def _shift(run: _Run, other: _Run) -> int:
    return round((run.started - other.started) / ZONE_STEP) * ZONE_STEP


def _starts_with(run: _Run, other: _Run) -> bool:
    return not _shift(run, other) and _agree(run.submitted, other.submitted)


def _is_shifted(run: _Run, other: _Run) -> bool:
    """As one run is in two time zones, in one of which the clocks may have changed meanwhile."""
    shift = _shift(run, other)
    drift = run.submitted - other.submitted - shift if run.submitted and other.submitted else 0
    return (
        0 < abs(shift) < _DAY
        and abs(drift) in (0, _HOUR)
        and (run.ended - other.ended == shift or run.wall == other.wall)
        and _agree(run.user, other.user)
        and _agree(run.state, other.state)
    )


def _agree(one: object, other: object) -> bool:
    return one is None or other is None or one == other
