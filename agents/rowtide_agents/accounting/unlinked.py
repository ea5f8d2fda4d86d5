"""Where runs were charged under only one of Slurm's two ids.

A task of an array is 12_3 as JobID and 15 as JobIDRaw, and only an export that has both links them.
"""

from collections.abc import Iterator

from rowtide_agents.accounting.sightings import DAY, Sighting
from rowtide_agents.applications import Turn
from rowtide_connectors.schedulers.values import ZONE_STEP

_Spans = dict[str, dict[int, tuple[int, int]]]
"""By user and submit time, the first start and the last end. What a record lacks is '' or 0."""


def _column_of(sighting: Sighting) -> str | None:
    """The only one by which it is known."""
    if not sighting.listed_id:
        return "JobIDRaw"
    return None if sighting.raw_id else "JobID"


class Unlinked:
    def __init__(self, turn: Turn) -> None:
        self._store = turn.store("unlinked", _Spans)
        self._in_use = turn.store("unlinked ids", bool)

    def add(self, machine: str, sighting: Sighting) -> None:
        if column := _column_of(sighting):
            self._in_use.put(prefix := f"{machine}/{column}", True)
            start, end, submitted = sighting.start, sighting.ended, sighting.submitted or 0
            for day in sighting.periods(DAY):
                spans = self._store.get(key := f"{prefix}/{day}") or {}
                own = spans.setdefault(sighting.user or "", {})
                first, last = own.get(submitted, (start, end))
                own[submitted] = min(first, start), max(last, end)
                self._store.put(key, spans)

    def doubt(self, machine: str, run: list[Sighting]) -> str | None:
        """Why a run that has not been charged under its own id may have been under the other."""
        if len(columns := set(map(_column_of, run))) > 1 or not (column := columns.pop()):
            return None
        other = "JobID" if column == "JobIDRaw" else "JobIDRaw"
        prefix = f"{machine}/{other}"
        if not (self._in_use.get(prefix) and any(any(self._overlaps(prefix, each)) for each in run)):
            return None
        return (
            f"its export has only {column}, and it may be part of an array or a heterogeneous job that was "
            f"read with only {other}. Export the same days with both: sacct --format JobID,JobIDRaw,..."
        )

    def _overlaps(self, prefix: str, sighting: Sighting) -> Iterator[bool]:
        """In any time zone, where there are submit times to show it."""
        start, end, submitted = sighting.start, sighting.ended, sighting.submitted
        for day in sighting.periods(DAY, margin=DAY):
            spans = self._store.get(f"{prefix}/{day}") or {}
            for user in spans.keys() & {sighting.user, ""} if sighting.user else spans:
                times = spans[user]
                alike = (0, *range(submitted - DAY, submitted + DAY, ZONE_STEP)) if submitted else times
                for time in times.keys() & alike:
                    (first, last), shift = times[time], submitted - time if submitted and time else 0
                    yield first + shift <= end and start <= last + shift
