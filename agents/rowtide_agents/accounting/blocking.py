"""Accounting from Python. Its set-up is plain tables, for `publish` or SQL.

with rowtide.connect("./data") as db:
    accounting = Accounting(db)
    accounting.ingest("/var/spool/pbs/server_priv/accounting", machine="alpha")
    accounting.usage(["month"], project="physics")
"""

import os
from collections.abc import Awaitable, Callable, Sequence
from decimal import Decimal
from typing import Any, TypeVar

from rowtide.aio import Connection as AsyncConnection
from rowtide.blocking import Connection
from rowtide.errors import InputError
from rowtide.results import Result
from rowtide_agents.accounting import reports
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.accounting.collecting import Collector, Tally
from rowtide_agents.accounting.decisions import Decision

T = TypeVar("T")
AnyPath = str | os.PathLike[str]


class Accounting:
    """On a folder, a Kafka cluster or a server. A request gives a `Decision`, with `granted` and `reason`."""

    def __init__(self, db: Connection) -> None:
        self._db = db

    def install(self) -> None:
        """Make the database `accounting`, unless it is there. `ingest` does so too."""
        self._db.run(lambda db: Centre(db).install())

    def ingest(
        self,
        paths: AnyPath | Sequence[AnyPath],
        *,
        machine: str,
        format: str | None = None,
        columns: str | None = None,
        timezone: str | None = None,
        replace: bool = False,
    ) -> Tally:
        """Read a scheduler's logs and charge their jobs. If a file is refused, it raises after the others."""

        async def work(centre: Centre) -> Tally:
            collector = Collector(
                centre, machine, format=format, columns=columns, timezone=timezone, replace=replace
            )
            tally = await collector.ingest([os.fspath(each) for each in listed])
            await collector.charge()
            return tally

        listed = [paths] if isinstance(paths, str | os.PathLike) else paths
        self.install()
        if (tally := self._run(work)).refusals:
            others = len(tally.refusals) - 1
            raise InputError(tally.refusals[0] + f" {others:,} more could not be read." * bool(others))
        return tally

    def usage(
        self,
        by: str | Sequence[str] = "project",
        *,
        start: str | None = None,
        end: str | None = None,
        project: str | None = None,
        user: str | None = None,
        machine: str | None = None,
    ) -> Result:
        """Jobs, hours and charges, of the jobs that ended from `start` to `end`, such as "2027-03"."""
        groups, filters = (
            [by] if isinstance(by, str) else by,
            {"project": project, "user": user, "machine": machine},
        )
        return self._run(lambda centre: reports.usage(centre, groups, start=start, end=end, **filters))

    def balances(
        self,
        *,
        project: str | None = None,
        machine: str | None = None,
        current: bool = False,
        days: int = reports.BURN_DAYS,
    ) -> Result:
        """Each allocation's balance, its burn rate over the last `days`, and when it runs out."""
        return self._run(
            lambda centre: reports.balances(
                centre, project=project, machine=machine, current=current, days=days
            )
        )

    def hold(
        self,
        *,
        machine: str,
        user_name: str,
        project: str | None,
        processors: int,
        wall_seconds: int,
        **more: Any,
    ) -> Decision:
        """Admit a job, and set aside the most that it can cost. `more` are other columns of `requests`."""
        job: dict[str, Any] = {
            "user_name": user_name,
            "project": project,
            "processors": processors,
            "wall_seconds": wall_seconds,
        }
        return self._run(lambda centre: centre.hold(machine=machine, **(more | job)))

    def release(self, machine: str, hold_id: str) -> Decision:
        """Free the hold of a job that will not run."""
        return self._run(lambda centre: centre.release(machine, hold_id))

    def grant(self, allocation: str, amount: Decimal | int, note: str | None = None) -> Decision:
        """Give an allocation credits, on top of its own amount."""
        return self._run(lambda centre: centre.grant(allocation, amount, note))

    def withdraw(self, allocation: str, amount: Decimal | int, note: str | None = None) -> Decision:
        """Take back credits that `grant` gave, if they are neither spent nor held."""
        return self._run(lambda centre: centre.withdraw(allocation, amount, note))

    def transfer(self, source: str, target: str, amount: Decimal | int, note: str | None = None) -> Decision:
        """Move credits that are neither spent nor held from one allocation to another."""
        return self._run(lambda centre: centre.transfer(source, target, amount, note))

    def refund(self, run_id: str, amount: Decimal | int | None = None, note: str | None = None) -> Decision:
        """Give back all that is left of a job's charge, or this much of it."""
        return self._run(lambda centre: centre.refund(run_id, amount, note))

    def _run(self, work: Callable[[Centre], Awaitable[T]]) -> T:
        async def run(db: AsyncConnection) -> T:
            await (centre := Centre(db)).require_installed()
            return await work(centre)

        return self._db.run(run)
