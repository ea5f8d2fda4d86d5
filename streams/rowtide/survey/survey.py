"""The looks that everyone who asks one process shares. They hold everything, whoever asked."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from rowtide.access.access import Access
from rowtide.connectors.protocol import Backlog
from rowtide.connectors.status import Status, staleness, state_of
from rowtide.coordination.heartbeats import WORKERS, Heard, TaskName
from rowtide.engine import Engine
from rowtide.survey.agents import Agents, AgentStatus
from rowtide.survey.backlogs import Backlogs
from rowtide.survey.ends import known_ends
from rowtide.survey.recent import Recent
from rowtide.survey.suspended import Suspended
from rowtide.survey.tables import Upkeeps
from rowtide.survey.traffic import Flow, Traffic

SHARED_SECONDS = 1.0


class LiveWorker(NamedTuple):
    name: str
    last_seen: int
    """In milliseconds."""
    tasks: int
    failing: int


class Survey:
    """Refresh the catalog first. A change of it is seen at once, and with `fresh` so is any other."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._journal = engine.catalog.journal
        self._traffic = Traffic(engine.log)
        self._flows = Recent(self._measure_flows)
        self._suspended = Recent(Suspended(engine.log, engine.catalog).count)
        self._agents = Recent(Agents(engine).measure)
        self._backlogs = Backlogs(engine)

    async def flows(self) -> Mapping[str, Flow]:
        """By table id, of those that could be measured in time."""
        return await self._flows.get(self._journal.position, SHARED_SECONDS)

    async def suspended(self, *, fresh: bool = False) -> Mapping[str, int]:
        """By table id, of those that could be counted in time."""
        return await self._suspended.get(self._journal.position, 0 if fresh else SHARED_SECONDS)

    async def agents(self, *, fresh: bool = False) -> Mapping[str, AgentStatus]:
        """By agent id."""
        return await self._agents.get(self._journal.position, 0 if fresh else SHARED_SECONDS)

    async def upkeeps(self, access: Access, *, fresh: bool = False) -> Upkeeps:
        has_worker = await self._engine.heartbeats.any_worker()
        return Upkeeps(self._engine.catalog, access, await self.agents(fresh=fresh), has_worker)

    async def connectors(self, role: str | None = None, *, fresh: bool = False) -> list[Status]:
        look = self._backlogs.fresh if fresh else self._backlogs.recent
        backlogs, agents, found = {} if role == "sink" else await look(), await self.agents(fresh=fresh), []
        for connector in self._engine.catalog.connectors.all():
            agent = agents.get(connector.agent_id)
            heard, lag, error = (agent.heard.get(0), agent.lag, agent.error) if agent else (None, None, None)
            backlog = backlogs.get(connector.id, Backlog(lag))
            found.append(
                Status(connector, state_of(connector, heard), backlog, error or staleness(connector))
            )
        return [each for each in found if role in (None, each.connector.role)]

    async def workers(self) -> list[LiveWorker]:
        spoken_for = defaultdict[str, dict[TaskName, Heard]](dict)
        for task, heard in (await self._engine.heartbeats.all()).items():
            if heard.attended:
                spoken_for[heard.heartbeat.worker][task] = heard
        return [
            LiveWorker(
                name,
                last_seen=max(each.at for each in tasks.values()),
                tasks=sum(task.agent_id != WORKERS for task in tasks),
                failing=sum(each.heartbeat.status == "failing" for each in tasks.values()),
            )
            for name, tasks in sorted(spoken_for.items())
        ]

    async def close(self) -> None:
        await self._backlogs.close()

    async def _measure_flows(self) -> dict[str, Flow]:
        ids = {table.tuples: table.id for table in self._engine.catalog.tables()}
        ends = await known_ends(self._engine.log, ids)
        flows = await self._traffic.measure(list(ids), ends, await self._engine.heartbeats.now())
        return {ids[topic]: flow for topic, flow in flows.items()}
