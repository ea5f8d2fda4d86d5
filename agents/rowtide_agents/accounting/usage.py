"""Usage by day, which reports read in place of the jobs."""

import json
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

from rowtide_agents.accounting.jobs import Job
from rowtide_agents.accounting.policy import Policy
from rowtide_agents.accounting.rates import ZERO
from rowtide_agents.applications import Turn


class _Group(NamedTuple):
    project: str
    day: date
    machine: str
    queue: str
    user_name: str
    account: str

    @property
    def key(self) -> str:
        return json.dumps(self, default=str)


class _Totals(NamedTuple):
    group: _Group
    jobs: int = 0
    processor_seconds: int = 0
    gpu_seconds: int = 0
    charged: Decimal = ZERO
    site: str = ""
    parents: tuple[str, ...] = ()
    viewers: tuple[str, ...] = ()


class Usage:
    def __init__(self, turn: Turn, policy: Policy) -> None:
        self._turn = turn
        self._policy = policy
        self._store = turn.store("usage", _Totals)
        self._changes: dict[tuple[Any, ...], list[Any]] = {}

    def add(self, job: Job, account: str, jobs: int, charged: Decimal) -> None:
        """`jobs` is 1 to count it, -1 to take it back, or 0."""
        (machine, queue, _, project, user, _), size, day = job
        if (change := self._changes.get(group := (project, day, machine, queue, user, account))) is None:
            change = self._changes[group] = [0, 0, 0, ZERO]
        change[0] += jobs
        change[1] += jobs * size.wall_seconds * size.processors
        change[2] += jobs * size.wall_seconds * size.gpus
        change[3] += charged

    def review(self, start: str, limit: int) -> list[str]:
        """Give a page of the rows today's labels, and return their keys."""
        page = self._store.page(start, limit)
        for totals in page.values():
            if (totals.site, totals.parents, totals.viewers) != self._labels(totals.group):
                self._changes.setdefault(tuple(totals.group), [0, 0, 0, ZERO])
        return list(page)

    def close(self) -> None:
        groups = {each.key: each for each in map(_Group._make, self._changes)}
        self._store.load(groups)
        rows, gone = [], []
        for key, group in groups.items():
            before = self._store.get(key) or _Totals(group)
            jobs, processor_seconds, gpu_seconds, charged = self._changes[group]
            totals = _Totals(
                group,
                before.jobs + jobs,
                before.processor_seconds + processor_seconds,
                before.gpu_seconds + gpu_seconds,
                before.charged + charged,
                *self._labels(group),
            )
            self._store.put(key, totals if totals.jobs else None)
            if totals.jobs:
                rows.append(group._asdict() | dict(zip(_Totals._fields[1:], totals[1:], strict=True)))
            else:
                gone.append(group._asdict())
        self._turn.publish("usage", rows)
        self._turn.delete("usage", gone)

    def _labels(self, group: _Group) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
        """Its site, parents and viewers, so that a report needs no grant on the set-up."""
        people, site = self._policy.people, self._policy.sites.get(group.machine, "")
        viewers = people.viewers_of_usage(group.project, group.user_name)
        return site, tuple(people.line_of(group.project)[1:]), tuple(viewers)
