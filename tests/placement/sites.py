"""A database whose sources can be slowed or stopped, and whose agent takes a round when it is told to."""

import asyncio
from datetime import UTC, datetime, timedelta

import rowtide
from rowtide_agents.placement.agent import place
from rowtide_schemas.table import TableName
from tests.mediation.sources import sqlite_table
from tests.support import eventually

DELAY = 0.3
QUICK = "response_time = '250 ms'"
IN_STATE = "SELECT count(name) FROM patients WHERE state = ?"
PATIENTS = [(id, f"Patient {id}", ("CA", "NV", "NY")[id % 3], "notes") for id in range(60)]


class Site:
    def __init__(self, db, host, folder):
        self.db, self.host, self.folder = db, host, folder
        self.troubles = {}
        """By a producer's name, "slow" or "down"."""

    async def hospital(self, name, trouble=None, table="patients"):
        columns = "id INTEGER PRIMARY KEY, name TEXT, state TEXT, notes TEXT"
        options = sqlite_table(self.folder / f"{name}.db", columns, PATIENTS, name)
        await self.db.execute(f"""
            CREATE FOREIGN TABLE IF NOT EXISTS {table} (hospital TEXT, id BIGINT, name TEXT, state TEXT, notes TEXT);
            CREATE PRODUCER {name} FOR {table} WITH ({options}) WHERE hospital = '{name}'""")
        self.troubles[name] = trouble

    async def policy(self, options=QUICK, name="p", tables="patients"):
        await self.db.execute(f"CREATE POLICY {name} FOR {tables} WITH ({options}, min_queries = 2)")

    async def ask(self, sql=IN_STATE, values=("CA", "NV"), *, max_staleness="10 minutes", **keywords):
        """Once for each value, and has that logged. Returns the answers and the errors."""
        asking = (
            self.db.execute(sql, [value] if "?" in sql else None, max_staleness=max_staleness, **keywords)
            for value in values
        )
        answers = await asyncio.gather(*asking, return_exceptions=True)
        assert all(isinstance(each, rowtide.Result | rowtide.Error) for each in answers), answers
        await self.db._inner.host.query_log.close()
        return answers

    async def round(self, **later):
        """Returns the advice."""
        await place(self.host.session(), datetime.now(UTC) + timedelta(**later))
        return await self.rows("advice")

    async def rows(self, table):
        return list(await self.db.latest(f"FROM system.{table} ORDER BY 1, 2"))

    async def compliance(self):
        return {row["goal"]: (row["met"], row["queries"]) for row in await self.rows("compliance")}

    async def caches(self, table="patients"):
        catalog = self.host.engine.catalog
        await catalog.refresh()
        entries = catalog.producers.of(catalog.table(TableName("main", table)))
        return [each for each in entries if each.role == "cache"]

    async def until_kept(self, *query, **keywords):
        async def kept():
            await self.ask(*query, **keywords)
            return [row for row in await self.round() if row["state"] == "kept"]

        return await eventually(kept)
