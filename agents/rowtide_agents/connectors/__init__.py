"""Runs sources and sinks. Each is one task, since it has one position."""

from collections.abc import Callable
from typing import NoReturn

from rowtide.catalog.connectors import Connector
from rowtide.coordination.heartbeats import Status
from rowtide.engine import Engine
from rowtide.errors import Fenced
from rowtide_agents.connectors.sink import run_sink
from rowtide_agents.connectors.source import run_source
from rowtide_agents.steps import SelfDriven


class ConnectorAgent(SelfDriven):
    def __init__(self, engine: Engine, connector: Connector) -> None:
        self.connector = connector
        self.id = connector.agent_id
        self.name = f"{connector.role}({connector.name})"
        self.owner_id = connector.id
        self.inputs = connector.inputs
        self.changelog = connector.changelog
        self.is_halted = connector.paused
        self._engine = engine

    async def run(self, report: Callable[[Status], None]) -> NoReturn:
        """Raises `Fenced` when the connector is altered, and is then called again."""
        catalog = self._engine.catalog
        async with self._engine.log.writer(self.connector.writer) as writer:
            # Whoever fenced this task to stop it has said so in the catalog first.
            await catalog.refresh()
            now = catalog.connectors.find(self.connector.name)
            if now and now.id == self.connector.id and now.state == "ready" and not now.paused:
                await (run_sink if now.reading else run_source)(self._engine, now, writer, report)
        raise Fenced(f"The {self.connector} has been changed.")
