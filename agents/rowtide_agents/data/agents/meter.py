"""The Meter hands each day's storage to accounting, for the accounts that have a project."""

from datetime import datetime, timedelta
from hashlib import blake2b
from typing import Any

from rowtide_agents.applications import Shift
from rowtide_agents.data.agents.rounds import catalog_of, earliest, now_if_any, seconds_until
from rowtide_agents.data.catalog.rows import Account, Charge, Usage
from rowtide_agents.data.catalog.work import PAGE, Work
from rowtide_agents.data.keeping.usage import day_after, usage_of

JOBS = "accounting.jobs"

_IS_CHARGED = Usage.c.account == Account.c.account, Account.c.project.is_not(None)


def due(work: Work) -> datetime | None:
    oldest = earliest(work, Usage.c.counted_from, *_IS_CHARGED)
    return now_if_any(work, Charge.c.account > "") or (oldest and day_after(oldest))


class Meter:
    def __init__(self, shift: Shift) -> None:
        self._catalog = catalog_of(shift)
        self._publish = shift.publish

    def step(self) -> float:
        if (seconds := seconds_until(self._catalog, due)) > 0:
            return seconds
        with self._catalog.writing() as work:
            today = day_after(work.now) - timedelta(days=1)
            for usage in work.find(Usage, Usage.c.counted_from < today, *_IS_CHARGED, limit=PAGE):
                usage_of(work, usage.account, usage.rse)
            charges = work.find(Charge, limit=PAGE)
        if charges:
            # After a crash here they are published again, and their keys make that change nothing.
            self._publish(JOBS, list(map(_as_job, charges)))
            with self._catalog.writing() as work:
                for each in charges:
                    if charge := work.get(Charge, each.account, each.rse, each.started_at):
                        work.remove(charge)
        return 0

    def close(self) -> None:
        pass


def _as_job(charge: Charge) -> dict[str, Any]:
    """With no processors, and the mean of its bytes. It ends within the day that it is for."""
    seconds = max(1, round((charge.ended_at - charge.started_at).total_seconds()))
    period = blake2b(f"{charge.account} {charge.started_at.isoformat()}".encode(), digest_size=6).hexdigest()
    job_id = f"storage-{charge.started_at:%Y-%m-%d}-{period}"
    return {
        "run_id": f"{charge.rse}/{job_id}",
        "machine": charge.rse,
        "job_id": job_id,
        "user_name": charge.account,
        "project": charge.project,
        "queue": "storage",
        "started_at": charge.started_at,
        "ended_at": charge.ended_at - timedelta(microseconds=1),
        "processors": 0,
        "wall_seconds": seconds,
        "disk_bytes": round(charge.byte_seconds / seconds),
    }
