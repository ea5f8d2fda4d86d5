"""Decides when a worker that runs until idle is done."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from rowtide.applications.databases import prompt
from rowtide.applications.progress import Goal
from rowtide.engine import Engine
from rowtide.errors import NotFound, TopicGone
from rowtide.log import Log, Positions
from rowtide.views.closing import PATIENCE, Closer, Notes, closed_before
from rowtide.views.progress import goal_of, looks, short_of, stages
from rowtide_agents.applications.agent import ApplicationAgent
from rowtide_agents.applications.relay import RelayAgent
from rowtide_agents.connectors import ConnectorAgent
from rowtide_agents.holds import Hold
from rowtide_agents.steps import Hosted, SelfDriven
from rowtide_agents.views.agent import ViewAgent

_ROUNDS_BESIDES_VIEWS = 4
"""A table's agent needs two, for tuples and for moves, and so may whatever follows a view or a table."""


class Idleness:
    """`look` keeps the worker's share up to date, and gives the agents that are not stuck."""

    def __init__(self, engine: Engine, look: Callable[[], Awaitable[Sequence[Hosted]]]) -> None:
        self._engine = engine
        self._look = look
        self._began = time.monotonic()

    async def wait(self) -> None:
        while True:
            known = _ids(await self._look())
            try:
                await self._until(self._connectors_have_caught_up)
                await self._settle()
                await self._finish_duties()
                await self._let_time_tell()
                await self._finish_applications()
                await self._until(self._has_replaced)
            except (NotFound, TopicGone):
                if _ids(await self._look()) == known:
                    raise
            if _ids(await self._look()) == known:
                return

    async def _connectors_have_caught_up(self, agents: Sequence[Hosted]) -> bool:
        """By what has been said since this began, since an older word may be a dead worker's."""
        for agent in agents:
            if isinstance(agent, ConnectorAgent) and not agent.is_halted:
                heard = (await self._engine.heartbeats.of(agent.id)).get(0)
                is_fresh = heard and heard.age_seconds < time.monotonic() - self._began
                if not (heard and is_fresh and heard.heartbeat.status == "running"):
                    return False
        return True

    async def _settle(self) -> None:
        """In each round, every agent takes in what was there at its start, whoever feeds whom.

        One in which nothing is new is the last. Publishers may never stop, so there are only as many as it
        takes for a tuple to go the longest way.
        """
        agents, goals = await self._look(), dict[str, Positions]()
        paths = [await self._path(each) for each in agents if isinstance(each, ViewAgent)]

        async def has_reached(agents: Sequence[Hosted]) -> bool:
            for agent in agents:
                if not agent.is_halted and await short_of(
                    self._engine.log, agent.id, goals.get(agent.id, {})
                ):
                    return False
            return True

        for _ in range(max(map(len, paths), default=0) + _ROUNDS_BESIDES_VIEWS):
            before, goals = goals, {agent.id: await _goal(self._engine.log, agent) for agent in agents}
            if goals == before:
                return
            await self._until(has_reached)
            agents = await self._look()

    async def _let_time_tell(self) -> None:
        """Each view has the ticks that are due, after those that it is built on."""
        views = [each for each in await self._look() if isinstance(each, ViewAgent)]
        timed = {each: len(await self._path(each)) for each in views if each.generation.recipe.needs_ticks}
        for depth in sorted(set(timed.values())):
            now = await self._engine.clock.now() * 1000
            # Windows close as tasks hear of each other's clocks, and their rows may take more ticks to give.
            for _ in range(2):
                for view in (each for each in timed if timed[each] == depth):
                    await self._tell(view, now)
                await self._settle()

    async def _finish_applications(self) -> None:
        """Each has a step at the present time, and as many more as it asks for."""

        async def have_finished(agents: Sequence[Hosted]) -> bool:
            return all([await goals[agent.id].is_reached() for agent in agents if agent.id in goals])

        log, agents = self._engine.log, await self._look()
        if applications := [each.application for each in agents if isinstance(each, ApplicationAgent)]:
            await log.append([prompt(each) for each in applications])
            goals = {each.agent_id: Goal(log, each) for each in applications}
            await self._until(have_finished)
            await self._settle()

    async def _finish_duties(self) -> None:
        """Until an application's database has nothing due, and all that was done is published."""

        async def are_idle(agents: Sequence[Hosted]) -> bool:
            going = {agent.id for agent in agents}
            for application in applications:
                busy = await asyncio.to_thread(self._engine.databases.of(application).busy)
                if application.agent_id in going and going & {application.duty(d).agent_id for d in busy}:
                    return False
            return True

        if applications := [each.application for each in await self._look() if isinstance(each, RelayAgent)]:
            await self._until(are_idle)
            await self._engine.log.append([prompt(each) for each in applications])
            await self._settle()

    async def _tell(self, view: ViewAgent, now: int) -> None:
        notes, recipe = Notes(self._engine.log, view.generation), view.generation.recipe
        is_done = (
            partial(Closer(notes).has_closed, now, patient=recipe.emits_final)
            if recipe.plan["timing"]
            else partial(notes.have_given, now)
        )

        async def is_told(agents: Sequence[Hosted]) -> bool:
            return not any(each.id == view.id and not each.is_halted for each in agents) or await is_done()

        await self._until(is_told)

    async def _has_replaced(self, agents: Sequence[Hosted]) -> bool:
        """But for the replacements that wait for an agent which is stuck or paused, or long for a window."""
        going = {agent.id for agent in agents if not (isinstance(agent, ViewAgent) and agent.view.paused)}
        replacements = (each for each in agents if isinstance(each, ViewAgent) and each.is_replacement)
        for agent in replacements:
            if agent.view.cutting_over:
                return False
            if going.issuperset(await self._path(agent)) and not await self._waits_for_time(agent):
                return False
        return True

    async def _waits_for_time(self, replacement: ViewAgent) -> bool:
        log, generation = self._engine.log, replacement.generation
        if not (generation.recipe.emits_final and (dial := await Closer(Notes(log, generation)).dial())):
            return False
        served = await closed_before(log, replacement.view.current, generation)
        return dial.due(await self._engine.clock.now() * 1000 + PATIENCE) < min(served, dial.last)

    async def _path(self, agent: ViewAgent) -> list[str]:
        return [stage.agent_id for stage in await stages(self._engine.catalog, agent.view, agent.generation)]

    async def _until(self, holds: Callable[[Sequence[Hosted]], Awaitable[bool]]) -> None:
        async for _ in looks():
            if await holds(await self._look()):
                return


def _ids(agents: Sequence[Hosted]) -> set[str]:
    return {agent.id for agent in agents}


async def is_behind(engine: Engine, agent: Hosted) -> bool:
    """For an agent that has failed. Where its lag is not all in the log, its last word decides."""
    if isinstance(agent, SelfDriven):
        heard = (await engine.heartbeats.of(agent.id)).get(0)
        return not heard or heard.heartbeat.error is not None
    return bool(await lag_of(engine.log, agent))


async def lag_of(log: Log, agent: Hosted | Hold) -> int:
    return await short_of(log, agent.id, await _goal(log, agent))


async def _goal(log: Log, agent: Hosted | Hold) -> Positions:
    return await goal_of(log, agent.inputs, agent.changelog if isinstance(agent, ViewAgent) else None)
