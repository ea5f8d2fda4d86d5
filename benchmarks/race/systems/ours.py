"""Rowtide: `rowtide worker` with its default settings, on a catalog that holds only the job."""

import asyncio
import signal
import sys
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import ClassVar
from unittest import mock

import rowtide.aio
from benchmarks.race.checks import Output
from benchmarks.race.inputs import Input
from benchmarks.race.meter import POLL_SECONDS, Meter, Sample
from benchmarks.race.processes import Processes
from benchmarks.race.systems.entrant import Entrant, Launch
from rowtide.catalog import Catalog
from rowtide.coordination.heartbeats import WORKERS
from rowtide.engine import Engine
from rowtide.log import Topic
from rowtide.settings import Settings
from rowtide.views.progress import goal_of, short_of, stages
from rowtide_agents.roster import built_in_agents
from rowtide_agents.views.agent import ViewAgent
from rowtide_schemas.table import TableName

_VIEW = "answer"


class Rowtide(Entrant):
    title = "Rowtide"
    lengths: ClassVar = {
        "filter": 48_000_000,
        "aggregate": 24_000_000,
        "window": 24_000_000,
        "latest": 24_000_000,
        "join": 12_000_000,
    }
    # One agent could do all of its work while another warmed up, so the first commit starts the clock.
    warm_up = 0
    stop_signal = signal.SIGTERM

    _passes: list[tuple[str, Sequence[Topic]]]
    """Every agent that the workers run, with its inputs, in the order in which a change goes through them."""

    @classmethod
    def install(cls) -> str:
        libraries = ", ".join(f"{name} {version(name)}" for name in ("duckdb", "pyarrow", "aiokafka"))
        return f"{version('rowtide')} ({libraries})"

    async def prepare(self) -> Launch:
        async with self._engine() as engine:
            for each in self.dataset.inputs.values():
                await engine.catalog.registry.register(each.schema.text)
            await self._define()
            await engine.catalog.refresh()
            self._passes = await _passes(engine)
            output = self._output(engine.catalog)
        loaded = {each.topic for each in self.inputs}
        groups = list({id for id, topics in self._passes if loaded & {topic.name for topic in topics}})
        worker = [sys.executable, "-m", "rowtide_app", "--url", self.cluster.url, "worker"]
        return Launch([worker] * self.workers, {"ROWTIDE_CACHE_DIR": str(self.folder)}, groups, output)

    async def finish(self, processes: Processes, meter: Meter, total: int) -> Sample:
        await meter.reach(total)
        for agent, topics in self._passes:
            goal = await goal_of(self.cluster.log, topics, None)
            while await short_of(self.cluster.log, agent, goal):  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)
        return meter.sample(total)

    async def shares(self) -> list[int]:
        async with self._engine() as engine:
            heard = await engine.heartbeats.all()
        workers = Counter(each.heartbeat.worker for task, each in heard.items() if task.agent_id != WORKERS)
        return sorted(workers.values())

    async def _define(self) -> None:
        database = self.dataset.database
        async with rowtide.aio.connect(self.cluster.url, cache_dir=self.folder / "harness") as db:
            await db.execute(f"CREATE DATABASE {database}")
        async with rowtide.aio.connect(
            self.cluster.url, database=database, cache_dir=self.folder / "harness"
        ) as db:
            # A table refuses a topic that is there already. These were loaded for it, and it owns them.
            with mock.patch.object(Catalog, "_refuse_others_topics"):
                for each in self.inputs:
                    await db.execute(self._table(each))
            if self.job.name != "latest":
                await db.execute(self._view())

    def _table(self, source: Input) -> str:
        is_keyed = self.job.name == "latest" or not source.time
        constraint = "PRIMARY KEY" if is_keyed else "NOT NULL"
        columns = (
            f'"{each.name}" {each.sql_type} {"" if each.nullable else constraint}'
            for each in source.schema.columns
        )
        options = f"WITH (event_time = '{source.time}')" if source.time else ""
        return f"CREATE TABLE {source.name} ({', '.join(columns)}) {options}"

    def _view(self) -> str:
        grace = self.job.grace_seconds
        # A table that has been read to its end must not hold the clock back, as it does not for Flink.
        options = f"WITH (grace = '{grace} seconds', idle = '1 second')" if grace else ""
        return f"CREATE MATERIALIZED VIEW {_VIEW} {options} AS {self.job.sql}"

    def _output(self, catalog: Catalog) -> Output:
        for each in self.inputs:
            table = catalog.table(TableName(each.database, each.name))
            assert table.schema_id == self.dataset.schema_id(each.name), "the tuples carry another schema id"
        if self.job.name == "latest":
            return Output(table.latest, table.definition.schema, is_updating=True)
        view = catalog.table(TableName(self.dataset.database, _VIEW))
        return Output(view.tuples, view.definition.schema, bool(self.job.key) or self.job.is_nexmark)

    @asynccontextmanager
    async def _engine(self) -> AsyncIterator[Engine]:
        engine = await Engine.open(Settings.load(url=self.cluster.url, cache_dir=self.folder / "harness"))
        try:
            yield engine
        finally:
            await engine.close()


async def _passes(engine: Engine) -> list[tuple[str, Sequence[Topic]]]:
    catalog = engine.catalog
    views = [await catalog.views.ready(table) for table in catalog.tables() if table.is_view]
    passes = [
        (each.agent_id, each.topics) for view in views for each in await stages(catalog, view, view.current)
    ]
    # A view with a grace keeps itself busy as time passes, so only its stages tell when it has caught up.
    others = [agent for agent in built_in_agents(engine) if not isinstance(agent, ViewAgent)]
    return passes + [(agent.id, [topic]) for agent in others for topic in agent.inputs]
