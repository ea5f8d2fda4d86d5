"""What the tests of caches share."""

import sqlite3
from contextlib import asynccontextmanager, closing

import rowtide.aio
from rowtide_schemas.table import TableName
from tests.mediation.sources import sqlite_table, tuples

PATIENTS = "id INTEGER PRIMARY KEY, name TEXT, state TEXT"
ROWS = [(1, "Ada", "CA"), (2, "Ben", "NV"), (3, "Cy", "CA"), (4, "Di", None)]


class Hospital:
    """A SQLite file, which the foreign table `t` reads."""

    def __init__(self, path, rows=ROWS, columns=PATIENTS):
        self.path, self.options = path, sqlite_table(path, columns, rows)

    def __call__(self, sql, *parameters):
        with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
            return database.execute(sql, parameters).fetchall()

    def go_down(self):
        self.path.rename(self.path.with_suffix(".away"))

    def come_back(self):
        self.path.with_suffix(".away").rename(self.path)


async def ask(db, sql="FROM t", staleness="1 hour"):
    return sorted(tuples(await db.static(sql, max_staleness=staleness)), key=repr)


async def verdict(db, sql="FROM t", staleness="1 hour", name="c"):
    """What EXPLAIN says of a cache: True if it is chosen, and otherwise why not."""
    plan = [
        row for row in await db.execute(f"EXPLAIN {sql}", max_staleness=staleness) if row["producer"] == name
    ]
    return plan[0]["chosen"] or plan[0]["how"]


class Insider:
    """Another process, through which a test reaches `Caches` itself."""

    def __init__(self, host):
        self.caches, self._catalog = host.mediator.caches, host.engine.catalog

    async def entry(self, name):
        await self._catalog.refresh()
        table = self._catalog.table(TableName("main", "t"))
        return table, self._catalog.producers.find(table, name)

    async def status(self, name="c"):
        return await self.caches.status(*await self.entry(name))

    @asynccontextmanager
    async def writing(self, name="t"):
        async with self.caches.writing(*await self.entry(name)):
            yield


def elsewhere(url, tmp_path):
    """A connection on another machine."""
    return rowtide.aio.connect(url, cache_dir=tmp_path / "elsewhere")
