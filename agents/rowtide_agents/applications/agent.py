"""Hosts an application's step as an agent with one task."""

import asyncio
from collections.abc import Mapping
from hashlib import blake2b

import pyarrow as pa

from rowtide.applications.databases import require_known_format
from rowtide.applications.finding import find
from rowtide.catalog import Table
from rowtide.catalog.applications import Installed
from rowtide.engine import Engine
from rowtide.errors import NotFound
from rowtide.latest.store import LatestStore
from rowtide.log import Partition, Records
from rowtide.queries.visibility import decode_winners
from rowtide.state import State
from rowtide_agents.applications.turn import Application, Reference, Turn
from rowtide_agents.steps import Deliveries, Delivery, Moment

_MOST_TUPLES = 25_000
"""A step has Python objects for each, and requests wait behind it."""


class _Gathered(Deliveries):
    @property
    def is_full(self) -> bool:
        return super().is_full or sum(len(each.batch.values) for each in self) >= _MOST_TUPLES


class ApplicationAgent:
    tick_seconds = 1.0
    rest_seconds = 0.0
    is_halted = False

    def __init__(self, engine: Engine, application: Installed) -> None:
        self.id = application.agent_id
        self.name = application.agent_name
        self.owner_id = application.home.id
        self.inputs = application.inputs
        self.changelog = application.changelog
        self.application = application
        self._engine = engine
        self._references: dict[str, Reference] = {}
        self._read_at: dict[str, tuple[Table, int]] = {}

    async def start(self, partition: Partition) -> int:
        return 0

    async def consult(self) -> None:
        engine, tables = self._engine, self._current().references
        ends = await engine.log.ends([Partition(table.tuples, 0) for table in tables.values()])
        for name, table in tables.items():
            if self._read_at.get(name) != (mark := (table, ends[Partition(table.tuples, 0)])):
                self._references[name] = await self._reference(table) if mark[1] else _empty(table)
                self._read_at[name] = mark

    async def _reference(self, table: Table) -> Reference:
        def read(store: LatestStore) -> Reference:
            current = self._engine.catalog.current(table)
            batches = [decode_winners(self._engine.tuples, current, each)[0] for each in store.scan()]
            return _digested(pa.Table.from_batches(batches, current.definition.schema.arrow))

        async with self._engine.latest.snapshot(table) as store:
            return await asyncio.to_thread(read, store)

    def gathering(self) -> Deliveries:
        return _Gathered()

    def step(self, gathered: list[Delivery], state: State, moment: Moment) -> list[Records]:
        installed, application = self._current(), find(self.application.name)
        assert isinstance(application, Application)
        require_known_format(installed)
        references: Mapping[str, Reference] = dict(self._references)
        application.step(turn := Turn(self._engine, installed, gathered, references, state, moment.now))
        return turn.finish()

    def _current(self) -> Installed:
        now = self._engine.catalog.applications.find(self.application.name)
        if now is None or now.id != self.application.id:
            raise NotFound(f"The application {self.application.name} has been dropped.")
        return now


def _empty(table: Table) -> Reference:
    return _digested(table.definition.schema.arrow.empty_table())


def _digested(rows: pa.Table) -> Reference:
    return Reference(rows, blake2b(repr(rows.to_pydict()).encode(), digest_size=12).hexdigest())
