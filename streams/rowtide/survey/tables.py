"""How a table or view is doing, by the agents that keep it up, and how much of that a caller may know."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rowtide.access.access import Access
from rowtide.catalog import Catalog, Table
from rowtide.errors import Forbidden, NotFound
from rowtide.survey.agents import AgentStatus
from rowtide.views.progress import sources_of


class Upkeep(NamedTuple):
    state: str | None = None
    lag: int | None = None
    state_bytes: int | None = None
    error: str | None = None


class Upkeeps:
    def __init__(
        self, catalog: Catalog, access: Access, agents: Mapping[str, AgentStatus], has_worker: bool
    ) -> None:
        self._catalog = catalog
        self._access = access
        self._agents = agents
        self._has_worker = has_worker

    def of(self, table: Table) -> Upkeep:
        """Raises `NotFound` for a view that is being dropped."""
        if table.is_view:
            return self._of_view(table)
        if (agent := self._agents.get(table.agent_id)) and self._access.may("SELECT", table):
            return self._together([agent], "running")
        return Upkeep()

    def _of_view(self, table: Table) -> Upkeep:
        """While it is being replaced, it is the replacement that is described."""
        access, view = self._access, self._catalog.views.of(table)
        generation = view.next or view.current
        sources = sources_of(self._catalog, generation)
        readings = zip(sources, generation.recipe.readings, strict=True)
        # A table's own agent stands between its tuples and a view of its latest state.
        ids = dict.fromkeys([generation.agent_id, *(t.agent_id for t, reading in readings if reading.latest)])
        agents = [self._agents[each] for each in ids if each in self._agents]
        if len(agents) < len(ids) or not (access.holds("SELECT", table) or access.holds("ALTER", table)):
            return Upkeep()
        is_backfilling = any(agent.is_short_of(agents[0].duty.backfill) for agent in agents)
        going = "replacing" if view.next else "backfilling" if is_backfilling else "running"
        upkeep = self._together(agents, going)
        # Its lag and its size count the rows of what it reads, and its errors may quote them.
        if all(access.may("SELECT", each) for each in (table, *sources)):
            return upkeep
        is_creator = access.account and access.account.id == generation.recipe.creator
        return Upkeep(upkeep.state, error=agents[0].error if is_creator else None)

    def _together(self, agents: Sequence[AgentStatus], going: str) -> Upkeep:
        """The first agent is its own. Any worker will soon take up a task that has none."""
        troubles = (agent.state for agent in agents if agent.state in ("paused", "failed"))
        lags = [agent.lag for agent in agents]
        return Upkeep(
            next(troubles, going if self._has_worker else "no worker"),
            None if None in lags else sum(filter(None, lags)),
            agents[0].state_bytes,
            next(filter(None, (agent.error for agent in agents)), None),
        )


def may_count_suspense(access: Access, table: Table) -> bool:
    try:
        access.require_suspense(table)
    except (Forbidden, NotFound):
        return False
    return True
