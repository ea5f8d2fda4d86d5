"""What the demo does with Rowtide, all of it through the public API."""

import asyncio
import itertools
import logging
import random
import socket
import sqlite3
from collections.abc import Awaitable
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from pathlib import Path
from string import Template

import psutil

from rowtide import Error
from rowtide.aio import Connection
from rowtide_app.demo import books, inventory
from rowtide_app.demo.grid import MAX_JOB_ID
from rowtide_app.demo.reports import Reports, Row
from rowtide_schemas.builtin import JOB_OUTPUT, JOB_SAMPLES, JOBS, LOGS

logger = logging.getLogger(__name__)

_HISTORY_SECONDS = 15 * 60
_LOAD = "grid.machine_load"
_PUBLISH_EVERY_SECONDS = {"grid.jobs": 1, LOGS: 2, JOB_OUTPUT: 5, JOB_SAMPLES: 10, JOBS: 10, books.JOBS: 3}


class Scenario:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._inventory = folder / "inventory.db"
        self._reports = Reports(random.Random(1))
        self._failing: set[str] = set()

    async def set_up(self, db: Connection) -> None:
        """Create everything, and give it a past."""
        now = datetime.now(UTC)
        for ago in reversed(range(_HISTORY_SECONDS)):
            self._reports.step(now - timedelta(seconds=ago))
        inventory.record(self._inventory, self._reports.grid.sites)

        definitions = Template(files(__package__).joinpath("grid.sql").read_text()).substitute(
            inventory_url=_sqlite_url(self._inventory), replica_url=_sqlite_url(self._folder / "replica.db")
        )
        await db.execute(definitions)
        await self._reports.books.set_up(db, self._reports.grid.sites, now)
        for table in _PUBLISH_EVERY_SECONDS:
            await db.publish(table, self._reports.take(table))
        await _fill_suspense(db, now)
        for account in ("genomics", "prometheus"):
            [created] = await db.execute(f"CREATE TOKEN FOR {account}")
            (self._folder / f"{account}-token").write_text(created["token"])

    async def play(self, db: Connection) -> None:
        """Publish until cancelled."""
        for second in itertools.count():
            await asyncio.gather(self._play_second(db, second), asyncio.sleep(1))

    async def _play_second(self, db: Connection, second: int) -> None:
        now = datetime.now(UTC)
        self._reports.step(now)
        for table, every in _PUBLISH_EVERY_SECONDS.items():
            if second % every == 0 and (rows := self._reports.take(table)):
                await self._attempt(table, db.publish(table, rows, on_error="suspend"))
        if renewals := self._reports.books.renewals(now):
            await self._attempt(books.ALLOCATIONS, db.publish(books.ALLOCATIONS, renewals))
        if second % 2 == 0:
            await self._attempt(_LOAD, db.publish(_LOAD, [_machine_load(now)], on_error="suspend"))
        if second % 5 == 0:
            sites = self._reports.grid.sites
            await self._attempt("the inventory", asyncio.to_thread(inventory.record, self._inventory, sites))

    async def _attempt(self, target: str, writing: Awaitable[object]) -> None:
        """Visitors may drop or alter anything. That is said once, and the rest of the demo goes on."""
        try:
            await writing
        except (Error, sqlite3.Error) as error:
            if target not in self._failing:
                logger.warning("The demo cannot write to %s: %s", target, error)
            self._failing.add(target)
        else:
            self._failing.discard(target)


async def _fill_suspense(db: Connection, now: datetime) -> None:
    """Three jobs are too wide for a rule that is then relaxed, so they pass a retry. Two never will."""
    job = {"owner": "climate", "site": "alpine", "state": "done", "changed_at": now, "exit_code": 0}
    flaws: list[Row] = [{"cpus": 96}, {"cpus": 128}, {"cpus": 128}, {"cpus": 0}, {"cpus": "eight"}]
    rows = [{"job_id": id, **job, **flaw} for id, flaw in enumerate(flaws, MAX_JOB_ID + 1)]
    await db.publish("grid.jobs", rows, on_error="suspend")
    await db.execute("""
        ALTER TABLE grid.jobs DROP CONSTRAINT fits_a_node;
        ALTER TABLE grid.jobs ADD CONSTRAINT fits_a_node CHECK (cpus <= 128)""")


def _sqlite_url(file: Path) -> str:
    """As a SQL literal."""
    return "'sqlite:///{}'".format(str(file).replace("'", "''"))


def _machine_load(now: datetime) -> Row:
    return {
        "host": socket.gethostname(),
        "measured_at": now,
        "cpu_percent": psutil.cpu_percent(),
        "memory_percent": psutil.virtual_memory().percent,
        "load_average": round(psutil.getloadavg()[0], 2),
    }
