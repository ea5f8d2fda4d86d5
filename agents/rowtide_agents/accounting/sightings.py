"""What one record shows of a run, and what two such have to do with each other.

sacct's exports differ in their columns, ids and time zones, and --truncate cuts a run to a window.
It leaves Submit alone, which Slurm sets anew for each run.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from rowtide_connectors.schedulers.jobs import MAY_RUN_AGAIN, RUNNING
from rowtide_connectors.schedulers.readings import fingerprints
from rowtide_connectors.schedulers.values import ZONE_STEP

DAY = 86_400
_HOUR = 3600
_LONGEST_FILED = 400 * DAY
_SEAM = 1
"""One window may end at 23:59:59, and the next begin at midnight."""
_EXPORT_WHOLE = "Export the job with Submit, Start, End and Elapsed, and without --truncate"


class Sighting(NamedTuple):
    listed_id: str | None
    raw_id: str | None
    submitted: int | None
    started: int | None
    previous_end: int | None
    ended: int
    wall: int
    user: str | None
    project: str | None
    processors: int
    state: str | None
    fingerprint: int | None

    @property
    def start(self) -> int:
        """The latest that it can be, if the record has none."""
        return min(self.started, self.ended) if self.started else self.ended - self.wall

    @property
    def has_ended(self) -> bool:
        return self.state != RUNNING

    def periods(self, length: int, margin: int = 0) -> range:
        """Those in which it ran. They are few even if its start is wild."""
        start = max(self.start, self.ended - _LONGEST_FILED)
        return range((start - margin) // length, (self.ended + margin) // length + 1)

    def as_read(self, before: Self) -> Self:
        """Other exports are compared with the record, and not with a correction of it."""
        if self.fingerprint is None or self.fingerprint != before.fingerprint:
            return self
        return before._replace(
            listed_id=self.listed_id,
            raw_id=self.raw_id,
            submitted=before.submitted or self.submitted,
            started=before.started or self.started,
            previous_end=self.previous_end,
            state=self.state,
        )


def sightings_of(rows: pa.RecordBatch) -> dict[int, Sighting]:
    """By row. One with neither id is a run of its own."""
    places = pc.indices_nonzero(pc.coalesce(rows["listed_id"], rows["raw_id"]).is_valid())
    rows = rows.take(places)
    times = ("submitted_at", "started_at", "previous_ended_at", "ended_at")
    seconds = (pc.divide(rows[name].cast(pa.int64()), 10**6) for name in times)
    # A row that was corrected before the agent saw it may no longer have its record's names.
    is_as_read = pc.equal(rows["fingerprint"], fingerprints(rows)).fill_null(True)
    names = (pc.if_else(is_as_read, rows[name], None) for name in ("user_name", "project"))
    rest = (rows[name] for name in ("processors", "state", "fingerprint"))
    columns = rows["listed_id"], rows["raw_id"], *seconds, rows["wall_seconds"], *names, *rest
    found = map(Sighting, *(each.to_pylist() for each in columns))
    return dict(zip(places.to_pylist(), found, strict=True))


def are_of_one_job(one: Sighting, other: Sighting) -> bool:
    if one.listed_id and other.listed_id:
        return one.listed_id == other.listed_id
    return one.raw_id == other.raw_id


def are_of_one_run(one: Sighting, other: Sighting) -> bool:
    """Of two of one job, if their times are in one zone."""
    if not _agree(one.submitted, other.submitted):
        return False
    early, late = (one, other) if one.ended <= other.ended else (other, one)
    if early.ended == late.ended or late.start < early.ended:
        return True
    if not (_agree(one.user, other.user) and (not early.has_ended or _agree(early.state, late.state))):
        return False
    if one.wall and other.wall and one.processors != other.processors:
        return False
    is_cut = not early.has_ended or early.state not in MAY_RUN_AGAIN
    may_meet = late.start - early.ended <= _SEAM or bool(late.wall and not late.started)
    if one.submitted and other.submitted:
        return is_cut or may_meet or not early.wall
    return is_cut and may_meet


def are_zones_apart(one: Sighting, other: Sighting) -> bool:
    """As one run is in two time zones, in one of which the clocks may have changed meanwhile."""
    submits = one.submitted - other.submitted if one.submitted and other.submitted else None
    starts, ends = one.start - other.start, one.ended - other.ended
    if submits is not None and (submits % ZONE_STEP or abs(submits) > DAY):
        return False
    is_running = not (one.has_ended and other.has_ended)
    if not (_agree(one.user, other.user) and (is_running or _agree(one.state, other.state))):
        return False
    if submits is None:
        shift = starts if one.started and other.started else ends
        is_moved = one.wall == other.wall or (starts == ends and bool(one.started and other.started))
        return is_moved and not is_running and 0 < abs(shift) < DAY and not shift % ZONE_STEP
    if not 0 < abs(submits) < DAY:
        return False
    if one.start < other.ended and other.start < one.ended:
        return True
    if one.wall == other.wall or starts == ends:
        return abs(ends - submits) in (0, _HOUR)
    # Only one end of a truncated run is its own.
    return submits in (starts, ends) and (is_running or one.state not in MAY_RUN_AGAIN)


def contradiction(one: Sighting, other: Sighting) -> str | None:
    """Between two of one run."""
    for name in ("user", "project", "processors") if one.wall and other.wall else ("user",):
        if not _agree(own := getattr(one, name), held := getattr(other, name)):
            return f"{name} {own}, not {held}"
    if one.started and (one.started, one.ended) == (other.started, other.ended) and one.wall != other.wall:
        return f"wall_seconds {one.wall}, not {other.wall}"
    return None


def covers(one: Sighting, other: Sighting) -> bool:
    is_around = one.ended == other.ended or (one.start <= other.start and other.ended <= one.ended)
    return is_around and one.wall >= other.wall


class Extent(NamedTuple):
    pieces: list[Sighting]
    """In order. The others add nothing to them."""
    wall: int
    doubt: str | None
    """Why it may have run for longer or shorter."""


def extent(sightings: Sequence[Sighting]) -> Extent:
    """All that these show of one run, with no second counted twice."""
    pieces: list[Sighting] = []
    for each in sorted(sightings, key=lambda each: (-each.wall, not each.started, each.start - each.ended)):
        if not pieces or (each.wall and not any(covers(piece, each) for piece in pieces)):
            pieces.append(each)
    pieces.sort(key=lambda each: each.ended)
    wall, doubt = pieces[0].wall, None
    for early, late in pairwise(pieces):
        shared = early.ended - late.start
        wall += late.wall - (min(shared, early.wall, late.wall) if shared >= -_SEAM else 0)
        if not (early.started and late.started):
            doubt = f"with no Start it cannot be told how much time they share. {_EXPORT_WHOLE}"
        elif shared > 0 and (late.start <= early.start or not (_never_paused(early) or _never_paused(late))):
            doubt = f"it cannot be told whether it was suspended in the time they share. {_EXPORT_WHOLE}"
    return Extent(pieces, wall, doubt)


def _never_paused(sighting: Sighting) -> bool:
    return sighting.wall == sighting.ended - sighting.start


def _agree(one: object, other: object) -> bool:
    return one is None or other is None or one == other
