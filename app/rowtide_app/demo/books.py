"""The simulated grid's accounts: projects, rates and allocations, a month of past jobs, and new ones."""

import itertools
import random
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from typing import Any

from rowtide.aio import Connection
from rowtide_agents.accounting.centre import Centre
from rowtide_app import accounting_metrics
from rowtide_app.demo.grid import OWNERS, Job, Site
from rowtide_app.demo.stores import STORES, site_of

Row = dict[str, Any]

JOBS, ALLOCATIONS = "accounting.jobs", "accounting.allocations"
CHARGE_ONE_JOB_IN = 10
"""Books are kept for ever, and the demo may be left running."""

_PAST_DAYS, _DAYS_LEFT, _PAST_JOBS_A_DAY = 30, 60, 24
_USERS_A_PROJECT = 3
_PARENT, _SUBPROJECT = "genomics", "sequencing"
_ALLOCATIONS = {"astronomy": 220_000, "climate": 64_000, "genomics": 120_000, "materials": 19_000}
_PRICES = {"*": 1, "alpine": 1.5, "island": 0.5}
_DISK_PRICE = 1000
"""For a GiB-hour. The demo's files are tiny."""


class Books:
    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        self._numbers = itertools.count(1)
        self._last_day = date.max

    def job(self, job: Job, ended_at: datetime) -> Row:
        return self._job(job.owner, job.site, job.cpus, job.seconds_run, ended_at)

    async def set_up(self, db: Connection, sites: list[Site], now: datetime) -> None:
        await Centre(db).install()
        first = now.date() - timedelta(_PAST_DAYS + 1)
        regions = {site.name: site.region for site in sites}
        prices = [
            *((machine, "cpu", price) for machine, price in _PRICES.items()),
            ("*", "disk", _DISK_PRICE),
        ]
        tables = {
            "sites": [{"name": region} for region in {site.region for site in sites}],
            "machines": [
                *({"name": name, "site": region} for name, region in regions.items()),
                *({"name": name, "site": regions[site_of(name)]} for name in STORES),
            ],
            "projects": [*({"name": name} for name in OWNERS), {"name": _SUBPROJECT, "parent": _PARENT}],
            "members": list(_members()),
            "rates": [
                {"machine": machine, "resource": resource, "since": first, "price": price}
                for machine, resource, price in prices
            ],
            "allocations": self._allocate(first, "main"),
            "jobs": [*self._past(sites, now), *self._strangers(sites[0], now)],
            "requests": [_hold(name, sites[1], 64 * share) for name, share in OWNERS.items()],
        }
        for table, rows in tables.items():
            await db.publish(f"accounting.{table}", rows)
        await db.execute(accounting_metrics.SQL)

    def renewals(self, now: datetime) -> list[Row]:
        """Without these, every job would in the end wait in suspense."""
        if now.date() < self._last_day:
            return []
        return self._allocate(first := self._last_day + timedelta(1), str(first))

    def _allocate(self, first: date, label: str) -> list[Row]:
        self._last_day = first + timedelta(_PAST_DAYS + 1 + _DAYS_LEFT)
        period = {"starts_on": first, "ends_on": self._last_day}
        return [
            {"name": f"{name}-{label}", "project": name, "amount": amount, **period}
            for name, amount in _ALLOCATIONS.items()
        ]

    def _past(self, sites: list[Site], now: datetime) -> Iterator[Row]:
        """Fewer and larger than the live ones, and fewer still at weekends."""
        chance = self._chance
        for number in reversed(range(_PAST_DAYS * _PAST_JOBS_A_DAY)):
            ended_at = now - timedelta(number / _PAST_JOBS_A_DAY)
            if ended_at.weekday() < 5 or chance.random() < 0.6:
                [owner] = chance.choices(list(OWNERS), list(OWNERS.values()))
                [site] = chance.choices(sites, [site.cores for site in sites])
                yield self._job(
                    owner, site, chance.choice([16, 32, 64]), chance.randint(3600, 28_800), ended_at
                )

    def _strangers(self, site: Site, now: datetime) -> Iterator[Row]:
        """They wait until their user is made a member."""
        return (self._job("climate", site, 8, 1800, now) | {"user_name": "visitor"} for _ in range(3))

    def _job(self, owner: str, site: Site, processors: int, seconds: int, ended_at: datetime) -> Row:
        number, user = next(self._numbers), self._chance.choices(_users(owner), [3, 2, 1])[0]
        return {
            "run_id": f"{site.name}/{number}",
            "machine": site.name,
            "job_id": str(number),
            "user_name": user,
            "project": _SUBPROJECT if user == _users(_PARENT)[1] else owner,
            "queue": "wide" if processors > 16 else "normal",
            "started_at": ended_at - timedelta(seconds=seconds),
            "ended_at": ended_at,
            "processors": processors,
            "wall_seconds": seconds,
        }


def _users(project: str) -> list[str]:
    return [f"{project[:3]}{number:02}" for number in range(1, _USERS_A_PROJECT + 1)]


def _members() -> Iterator[Row]:
    """A project's PI has the project's name, as its account on the server does."""
    for project in OWNERS:
        yield {"project": project, "user_name": project, "role": "pi"}
        yield from ({"project": project, "user_name": user} for user in _users(project))


def _hold(project: str, site: Site, processors: int) -> Row:
    return {
        "request_id": f"{project}-campaign",
        "kind": "hold",
        "machine": site.name,
        "user_name": _users(project)[0],
        "project": project,
        "processors": processors,
        "wall_seconds": 48 * 3600,
    }
