"""Takes each job to its charge, or to wait."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from rowtide_agents.accounting.charges import Charges
from rowtide_agents.accounting.holds import Hold, Holds
from rowtide_agents.accounting.jobs import Job, jobs_of
from rowtide_agents.accounting.policy import Policy
from rowtide_agents.accounting.rules import breaches
from rowtide_agents.accounting.runs import Runs
from rowtide_agents.accounting.sightings import sightings_of
from rowtide_agents.accounting.waiting import Waiting
from rowtide_agents.applications import Arrivals, Turn


class Charging:
    def __init__(
        self, turn: Turn, policy: Policy, charges: Charges, runs: Runs, holds: Holds, waiting: Waiting
    ) -> None:
        self._turn = turn
        self._policy = policy
        self._charges = charges
        self._runs = runs
        self._holds = holds
        self._waiting = waiting

    def take(self, arrivals: Arrivals) -> None:
        """Only the last word on each run counts."""
        last = {run_id: row for row, run_id in enumerate(arrivals.rows["run_id"].to_pylist())}
        deleted = arrivals.deleted.tolist()
        if self._policy.is_paused:
            self._waiting.load(last)
            for run_id, row in last.items():
                self._waiting.set_aside(run_id, None if deleted[row] else arrivals.frozen(row))
            return
        self._remove([run_id for run_id, row in last.items() if deleted[row]])
        self._judge(arrivals.take([row for row in last.values() if not deleted[row]]))
        self._judge_stirred()

    def retry(self, start: str, limit: int) -> list[str]:
        """Judge a page of the waiting jobs again, and return their keys."""
        page = self._waiting.page(start, limit)
        self._remove([run_id for run_id, each in page.items() if each.frozen is None])
        if frozen := [each.frozen for each in page.values() if each.frozen is not None]:
            self._judge(self._turn.thaw("jobs", frozen))
        self._judge_stirred()
        return list(page)

    def _judge_stirred(self) -> None:
        """One row can settle the doubt about another."""
        while frozen := self._waiting.frozen(self._runs.stirred()):
            self._judge(self._turn.thaw("jobs", frozen))

    def _remove(self, run_ids: list[str]) -> None:
        self._charges.load(run_ids)
        self._waiting.load(run_ids)
        self._charges.load_refunds(seen := self._runs.among(run_ids))
        for run_id in run_ids:
            if run_id in seen:
                self._runs.remove(run_id)
                self._charges.forget_refunds(run_id)
            self._charges.reverse(run_id)
            self._waiting.end(run_id)

    def _judge(self, arrivals: Arrivals) -> None:
        rows = arrivals.rows
        run_ids, broken = rows["run_id"].to_pylist(), breaches(self._policy.rules, rows, self._turn.query)
        self._charges.load(run_ids)
        waiting, hold_ids, refused = self._waiting.among(run_ids), self._hold_ids(rows), {}
        jobs, sightings, seen = jobs_of(rows), sightings_of(rows), self._runs.among(run_ids)
        self._runs.load((run_ids[row], jobs[row], each) for row, each in sightings.items())

        def charge(row: int, run_id: str, job: Job) -> str | None:
            if (before := self._charges.get(run_id)) and before.job == job:
                return None
            hold = self._hold_of(job, hold_ids[row]) if hold_ids and not before else None
            reason = broken.get(row) or self._charges.charge(run_id, job, hold and hold.allocation)
            if hold and not reason:
                self._holds.release_one_job(hold)
            return reason

        for row, (run_id, job) in enumerate(zip(run_ids, jobs, strict=True)):
            if row in sightings:
                reason = self._runs.take(run_id, sightings[row], job, partial(charge, row))
            else:
                if run_id in seen:
                    self._runs.remove(run_id)
                reason = charge(row, run_id, job)
                if run_id in seen:
                    self._charges.honour_refunds(run_id)
            if reason:
                refused[run_id] = row, reason
            elif run_id in waiting:
                self._waiting.end(run_id)
        self._waiting.load(refused)
        for run_id, (row, reason) in refused.items():
            self._waiting.suspend(run_id, arrivals, row, reason)

    def _hold_ids(self, rows: pa.RecordBatch) -> list[str]:
        if not self._holds.exist():
            return []
        names: list[str] = pc.coalesce(rows["hold_id"], rows["job_id"]).to_pylist()
        self._holds.load(zip(rows["machine"].to_pylist(), names, strict=True))
        return names

    def _hold_of(self, job: Job, hold_id: str) -> Hold | None:
        """Users can write a hold's name in their own jobs, and must not free another's by it."""
        hold = self._holds.get(job.terms.machine, hold_id)
        return hold if hold and hold.user_name == job.terms.user_name else None
