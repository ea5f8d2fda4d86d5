"""Gathers the rows that show one run, so that it has one charge, under the id of the first of them."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from itertools import chain
from typing import Any, NamedTuple

from rowtide_agents.accounting import sightings
from rowtide_agents.accounting.charges import Charges
from rowtide_agents.accounting.jobs import Job
from rowtide_agents.accounting.sightings import DAY, Sighting
from rowtide_agents.accounting.unlinked import Unlinked
from rowtide_agents.applications import Turn

Charger = Callable[[str, Job], str | None]
"""Charges a job under a run id, or says why not."""

_PERIOD = 4 * DAY
"""A job's rows are filed by when they ran, since one id can have any number of runs."""


class _Seen(NamedTuple):
    sighting: Sighting
    job: Job
    head: str | None = None
    """The row under whose id its run is charged. None while it waits."""
    members: tuple[str, ...] = ()
    """On a head, the run's rows if there are several."""
    is_corrected: bool = False


_Run = dict[str, _Seen]


class Runs:
    def __init__(self, turn: Turn, charges: Charges) -> None:
        self._turn = turn
        self._charges = charges
        self._seen = turn.store("seen", _Seen)
        self._files = turn.store("runs", tuple[str, ...])
        self._unlinked = Unlinked(turn)
        self._parts: dict[str, dict[str, Any] | None] = {}
        self._around: dict[str, list[str]] = {}
        self._stirred: dict[str, None] = {}

    def among(self, run_ids: list[str]) -> set[str]:
        if not self._seen.page(limit=1):
            return set()
        self._seen.load(run_ids)
        return set(filter(self._seen.get, run_ids))

    def load(self, arriving: Iterable[tuple[str, Job, Sighting]]) -> None:
        """The rows that are about to be taken."""
        self._around = {run_id: _keys(job, sighting, DAY) for run_id, job, sighting in arriving}
        self._files.load(keys := list(chain.from_iterable(self._around.values())))
        filed = list(chain(*filter(None, map(self._files.get, keys))))
        self._seen.load(chain(self._around, filed))
        self._charges.load_refunds(chain(self._around, filed))

    def charged_as(self, run_id: str) -> str:
        seen = self._seen.get(run_id)
        return seen.head if seen and seen.head else run_id

    def take(self, run_id: str, sighting: Sighting, job: Job, charge: Charger) -> str | None:
        """Put a row in its run, and charge what that adds. Otherwise say why not."""
        is_alone = not (self._seen.get(run_id) or any(map(self._files.get, self._around[run_id])))
        machine = job.terms.machine
        # Nearly every row is a whole run and its job's only one, and those must be quick.
        if not (is_alone and sighting.has_ended) or self._unlinked.doubt(machine, [sighting]):
            return self._join(run_id, sighting, job, charge)
        if not (reason := charge(run_id, job)):
            self._unlinked.add(machine, sighting)
        self._put(run_id, _Seen(sighting, job, None if reason else run_id))
        return reason

    def _join(self, run_id: str, sighting: Sighting, job: Job, charge: Charger) -> str | None:
        new = _Seen(sighting, job)
        if before := self._seen.get(run_id):
            is_same_record = sighting.fingerprint == before.sighting.fingerprint
            is_corrected = is_same_record and (before.is_corrected or job != before.job)
            new = _Seen(sighting.as_read(before.sighting), job, is_corrected=is_corrected)
        near = self._near(run_id, new)
        heads, doubt = _heads(new.sighting, near) if near else ([], None)
        if before and before.head and before.head not in heads:
            if len(self._run(before.head)) > 1 and new.sighting != before.sighting:
                self.remove(run_id)
                return self._join(run_id, new.sighting, job, charge)
            heads.insert(0, before.head)
        run = {each: seen for head in heads for each, seen in self._run(head).items() if each != run_id}
        run[run_id] = new
        if before and before.head and new.sighting == before.sighting:
            doubt = None
        elif doubt := doubt or self._doubt(run, heads):
            self.remove(run_id)
            self._put(run_id, new)
            self._parts[run_id] = {"run_id": run_id}
            return doubt

        head = next(filter(self._charges.get, heads), heads[0]) if heads else run_id
        if (whole := _whole(run)) and (reason := charge(head, whole)):
            if not (before and before.head):
                self._put(run_id, new)
            return reason
        for other in dict.fromkeys([*heads, run_id]):
            if other != head or not whole:
                self._charges.withdraw(other, head, f"it is a part of the run {head}")
        self._charges.honour_refunds(head)
        if before:
            self._parts[run_id] = None
            self._stir(self._near(run_id, before))
        self._keep(head, run)
        self._unlinked.add(job.terms.machine, new.sighting)
        self._stir(near)
        return None

    def remove(self, run_id: str) -> None:
        """What its run's other rows show stays charged."""
        if not (seen := self._seen.get(run_id)):
            return
        run = self._run(seen.head) if seen.head else {}
        self._put(run_id, None)
        self._parts[run_id] = None
        if not seen.head:
            return
        del run[run_id]
        head = seen.head if seen.head in run else next(iter(run), seen.head)
        if run and (whole := _whole(run)):
            self._charges.pass_on(seen.head, head, whole)
        else:
            self._charges.withdraw(seen.head, head, "the job was deleted")
        self._parts |= dict.fromkeys(run)
        self._keep(head, run)
        self._stir(self._near(run_id, seen))

    def stirred(self) -> list[str]:
        """The rows that wait, beside which something has changed since the last call."""
        run_ids, self._stirred = list(self._stirred), {}
        return run_ids

    def close(self) -> None:
        self._turn.publish("run_parts", [row for row in self._parts.values() if row])
        self._turn.delete("run_parts", [{"run_id": key} for key, row in self._parts.items() if not row])

    def _near(self, run_id: str, seen: _Seen) -> _Run:
        """The other rows of its job from about its time."""
        return {
            each: other
            for key in _keys(seen.job, seen.sighting, DAY)
            for each in self._files.get(key) or ()
            if each != run_id
            and (other := self._seen.get(each))
            and sightings.are_of_one_job(seen.sighting, other.sighting)
        }

    def _run(self, head: str) -> _Run:
        members = seen.members if (seen := self._seen.get(head)) else ()
        return {each: seen for each in members or [head] if (seen := self._seen.get(each))}

    def _doubt(self, run: _Run, heads: list[str]) -> str | None:
        """Its newest row is the last."""
        *others, (_, new) = run.items()
        if not heads:
            return self._unlinked.doubt(new.job.terms.machine, [new.sighting])
        for run_id, other in others:
            if difference := sightings.contradiction(new.sighting, other.sighting):
                return f"it repeats the run {run_id} with {difference}. Delete the row that is wrong"
        shown = [each.sighting for each in run.values()]
        if doubt := sightings.extent(shown).doubt:
            return f"it shows another part of the run {heads[0]}, and {doubt}"
        if any(map(self._charges.get, heads)):
            return None
        return self._unlinked.doubt(new.job.terms.machine, shown)

    def _stir(self, near: _Run) -> None:
        self._stirred.update((run_id, None) for run_id, each in near.items() if not each.head)

    def _keep(self, head: str, run: _Run) -> None:
        members = tuple(run) if len(run) > 1 else ()
        for run_id, (sighting, job, _, _, is_corrected) in run.items():
            self._put(run_id, _Seen(sighting, job, head, members if run_id == head else (), is_corrected))
        if members:
            self._parts |= {run_id: {"run_id": run_id, "charged_as": head} for run_id in run}
            if whole := _whole(run):
                pieces, lead = sightings.extent([each.sighting for each in run.values()]).pieces, _lead(run)
                self._parts[lead] = {
                    "run_id": lead,
                    "charged_as": head,
                    "started_at": _time(pieces[0].started),
                    "ended_at": _time(pieces[-1].ended),
                    "wall_seconds": whole.size.wall_seconds,
                }

    def _put(self, run_id: str, seen: _Seen | None) -> None:
        if before := self._seen.get(run_id):
            for key in _keys(before.job, before.sighting):
                self._files.put(
                    key, tuple(each for each in self._files.get(key) or () if each != run_id) or None
                )
        self._seen.put(run_id, seen)
        for key in _keys(seen.job, seen.sighting) if seen else ():
            self._files.put(key, (*(self._files.get(key) or ()), run_id))


def _keys(job: Job, sighting: Sighting, margin: int = 0) -> list[str]:
    """Where it is filed, or with a margin where to look. Parts that are far apart share a submit time."""
    periods = [*sighting.periods(_PERIOD, margin)]
    if sighting.submitted and (submitted := sighting.submitted // _PERIOD) not in periods:
        periods.append(submitted)
    listed, raw = sighting.listed_id, sighting.raw_id
    machine, names = job.terms.machine, (listed,) if listed == raw else filter(None, (listed, raw))
    return [f"{machine}/{name}/{period}" for name in names for period in periods]


def _heads(new: Sighting, near: _Run) -> tuple[list[str], str | None]:
    """The runs that it is a part of, and why it may be another in the wrong time zone."""
    placed = {run_id: each.sighting for run_id, each in near.items() if each.head}
    joined = {run_id: each for run_id, each in placed.items() if sightings.are_of_one_run(new, each)}
    heads = list(dict.fromkeys(str(near[run_id].head) for run_id in joined))
    if any(sightings.covers(each, new) or sightings.covers(new, each) for each in joined.values()):
        return heads, None
    # An export that has it next to a run that is known is in that run's zone.
    if any(new.previous_end == each.ended or each.previous_end == new.ended for each in placed.values()):
        return heads, None
    for run_id, each in placed.items():
        if sightings.are_zones_apart(new, each):
            return heads, (
                f"it looks like the run {run_id} in another time zone. If so, ingest the file whose times "
                "are off with --timezone and --replace. If not, export the job with Submit and --duplicates, "
                "and without --truncate"
            )
    return heads, None


def _lead(run: Mapping[str, _Seen]) -> str:
    """The row that says who ran what: the last to be corrected, or else the first to show the run ended."""
    corrected = [run_id for run_id, each in run.items() if each.is_corrected]
    ranks = {run_id: (not each.sighting.has_ended, not each.sighting.wall) for run_id, each in run.items()}
    return corrected[-1] if corrected else min(ranks, key=ranks.__getitem__)


def _whole(run: _Run) -> Job | None:
    """None until some row shows that it has ended."""
    if len(run) == 1:
        [only] = run.values()
        return only.job if only.sighting.has_ended else None
    jobs = {each.sighting: each.job for each in run.values()}
    if not any(each.has_ended for each in jobs):
        return None
    (pieces, wall, _), lead = sightings.extent(list(jobs)), run[_lead(run)]
    terms, size, _ = lead.job
    if size.wall_seconds == lead.sighting.wall:
        size = size._replace(wall_seconds=wall)
    return Job(terms._replace(day=jobs[pieces[0]].terms.day), size, jobs[pieces[-1]].ended_on)


def _time(seconds: int | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None
