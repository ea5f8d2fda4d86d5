"""Several Rowtide sites in one process, for the tests of mirrors."""

import asyncio
from contextlib import AsyncExitStack

import pytest

import rowtide
from rowtide.engine import Engine
from rowtide.settings import Settings
from rowtide_agents.connectors import ConnectorAgent
from tests.connectors.helpers import catch_up, in_state, rows, working
from tests.engine.helpers import running, table_of
from tests.serving import Served
from tests.support import eventually


class Site:
    def __init__(self, name, url, db, engine):
        self.name, self.url, self.db, self.engine = name, url, db, engine
        self.execute = db.execute

    @property
    def options(self):
        return f"connector = 'rowtide', url = '{self.url}'"

    async def pull(self, other, more=""):
        await self.execute(f"CREATE SOURCE {other.name} WITH ({other.options}{more and ', '}{more})")

    async def rows(self, table, columns="*, _ts, _origin"):
        return await rows(self.db, f"SELECT {columns} FROM {table}")

    async def catch_up(self):
        await catch_up(self.engine)

    def mirroring(self, name, report=lambda status: None):
        """One connector runs for as long as the block, without the cost of a whole worker."""
        return running(ConnectorAgent(self.engine, self.engine.catalog.connectors.get(name)).run(report))

    async def run_mirrors(self):
        async def until_caught_up(name):
            statuses = []
            async with self.mirroring(name, statuses.append) as task:
                await eventually(lambda: "running" in statuses or (task.done() and task.result()))

        await self.engine.catalog.refresh()
        connectors = self.engine.catalog.connectors.all()
        if any(each.reading for each in connectors):
            await self.catch_up()  # A sink may wait for its table's agent.
        else:
            await asyncio.gather(*(until_caught_up(each.name) for each in connectors))

    async def failure(self, name):
        async with working(self.engine):
            return (await in_state(self.db, name, "failed"))["error"]

    async def trim(self, table):
        await self.catch_up()
        topic = (await table_of(self.engine, table)).tuples
        await self.engine.log.trim(await self.engine.log.ends(topic.partitions))

    async def ends(self):
        await self.engine.catalog.refresh()
        tables = self.engine.catalog.tables("main")
        return await self.engine.log.ends([each for table in tables for each in table.tuples.partitions])


@pytest.fixture
async def site(tmp_path):
    """Opens a site in a folder, or at a URL. Its publisher has its name."""
    async with AsyncExitStack() as stack:

        async def open_site(name, url=None):
            url = url or str(tmp_path / name)
            db = await stack.enter_async_context(rowtide.aio.connect(url, origin=name))
            engine = await Engine.open(Settings.load(url=url))
            stack.push_async_callback(engine.close)
            return Site(name, url, db, engine)

        yield open_site


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Serves the site `hub`. ANA is the token of an account with no grants."""
    with Served(tmp_path / "hub") as server:
        monkeypatch.setenv("ANA", server.token_for("ana"))
        yield f"connector = 'rowtide', url = '{server.url}', token = 'env:ANA'"


async def exchange(*sites):
    """Run every mirror at once, until a round in which no table grows. A loop would never get there."""
    for _ in range(8):
        before = [await each.ends() for each in sites]
        await asyncio.gather(*(each.run_mirrors() for each in sites))
        if before == [await each.ends() for each in sites]:
            return
    raise AssertionError("The sites have not fallen quiet.")
