"""Runs this process's share of every agent's tasks, and the log's housekeeping."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial

from rowtide.concurrency.tasks import cancel_all
from rowtide.coordination.heartbeats import WORKERS, TaskName
from rowtide.engine import Engine
from rowtide.errors import (
    CacheError,
    ConnectorError,
    Error,
    Fenced,
    LogError,
    Outage,
    PositionLost,
    TopicGone,
)
from rowtide.host import Host
from rowtide.log import Membership, Partition, Topic
from rowtide.mediation.on_demand.topics import clear_old
from rowtide.suspense.entries import ENTRY
from rowtide_agents.connectors import ConnectorAgent
from rowtide_agents.holds import Hold, holds
from rowtide_agents.idleness import Idleness, is_behind
from rowtide_agents.metrics import WorkerMetrics
from rowtide_agents.pace import Turns
from rowtide_agents.placement.agent import keep_placing, place, seat_of
from rowtide_agents.pulse import Pulse
from rowtide_agents.retention import trim_table
from rowtide_agents.roster import AnyAgent, built_in_agents
from rowtide_agents.runner import Task
from rowtide_agents.steps import Hosted, SelfDriven
from rowtide_agents.views.agent import ViewAgent
from rowtide_agents.views.cut_over import replace_when_ready
from rowtide_agents.vouching import Vouchers

GROUP = "rowtide.workers"

_TICK_SECONDS = 0.2
_HOUSEKEEPING_SECONDS = 30
_LONGEST_BACKOFF_SECONDS = 15
_LONGEST_STORAGE_BACKOFF_SECONDS = 4
"""A fault of the log or of the disk stops every task, and all must be back soon after it ends."""
_PAUSE_AFTER_FAILURE_SECONDS = 2
_CUT_OVER = -1
"""The number of the task that cuts over to a view's replacement. It goes with that agent's first."""

logger = logging.getLogger("rowtide.worker")


class Worker:
    """A task is named by its changelog partition, which the group assigns to one worker."""

    def __init__(self, engine: Engine) -> None:
        self.metrics = WorkerMetrics()
        self._engine = engine
        self._agents: dict[Topic, AnyAgent] = {}
        self._tasks: dict[Partition, asyncio.Task[None]] = {}
        self._stuck: dict[Partition, Exception] = {}
        self._pulse = Pulse(engine.heartbeats)
        self._turns = Turns()
        self._vouchers = Vouchers()
        self._hurried = False

    async def run(self) -> None:
        """Work until cancelled, through any outage of the log."""

        async def take_share() -> None:
            await self._take_share(membership)
            if seat_of(self._engine.catalog) not in membership.assigned:
                await cancel_all(placing)
                placing.clear()
            elif not placing:
                placing.append(asyncio.create_task(keep_placing(self._engine)))

        placing: list[asyncio.Task[None]] = []
        async with self._engine.log.join(GROUP) as membership, self._pulse.beating():
            housekeeping = asyncio.create_task(_repeat(self.keep_house, _HOUSEKEEPING_SECONDS))
            try:
                await _repeat(take_share, _TICK_SECONDS)
            finally:
                await cancel_all([housekeeping, *placing, *self._tasks.values()])

    async def run_until_idle(self) -> None:
        """Work until every agent, here or on another worker, has caught up. Raises if one cannot."""

        async def look() -> list[Hosted]:
            await self._take_share(membership)
            elsewhere.update(await self._stuck_elsewhere(time.monotonic() - began))
            stuck = {partition.topic for partition in (*self._stuck, *elsewhere)}
            return [agent for changelog, agent in self._agents.items() if changelog not in stuck]

        began, elsewhere, self._hurried = time.monotonic(), dict[Partition, Exception](), True
        await self._engine.catalog.finish_interrupted()
        async with self._engine.log.join(GROUP) as membership, self._pulse.beating():
            try:
                await Idleness(self._engine, look).wait()
                if seat_of(self._engine.catalog) in membership.assigned:
                    async with Host.borrowing(self._engine) as host:
                        await place(host.session())
                    await Idleness(self._engine, look).wait()
                failure = await self._lasting_failure(elsewhere)
                if (elsewhere or self._stuck) and not failure:
                    # Nobody waited for those that had failed, so what they have given since may be unread.
                    await Idleness(self._engine, look).wait()
            finally:
                await cancel_all(self._tasks.values())
        await self.keep_house()
        if failure := failure or await self._lasting_failure(elsewhere):
            raise failure

    async def _lasting_failure(self, elsewhere: Mapping[Partition, Exception]) -> Exception | None:
        for partition, error in {**elsewhere, **self._stuck}.items():
            # It may have got past its failure while the others were working.
            agent = self._agents.get(partition.topic)
            if agent and (partition.number == _CUT_OVER or await is_behind(self._engine, agent)):
                return error
        return None

    async def _stuck_elsewhere(self, seconds: float) -> dict[Partition, Exception]:
        """By what has been said in the last so many seconds, since an older word may be a dead worker's."""
        agents, stuck = {agent.id: agent for agent in self._agents.values()}, dict[Partition, Exception]()
        for task, (beat, age, _) in (await self._engine.heartbeats.all()).items():
            if beat.status == "failing" and age < seconds and (agent := agents.get(task.agent_id)):
                if beat.transient and not isinstance(agent, ConnectorAgent):
                    continue
                if (partition := Partition(agent.changelog, task.number)) not in self._tasks:
                    stuck[partition] = Error(f"{agent.name} is failing on {beat.worker}: {beat.error}")
        return stuck

    async def keep_house(self) -> None:
        """Safe on any number of workers at once."""
        engine, held = self._engine, Counter[str]()
        await engine.catalog.finish_interrupted()
        await engine.forget_dropped()
        # Listing before looking for agents means that none is too new to be known.
        heard = await engine.heartbeats.all()
        agents: list[Hosted | Hold] = [*(await self._find_agents()).values(), *holds(engine.catalog)]
        for table in engine.catalog.tables():
            with _looking_after(str(table.name)):
                held.update(await trim_table(engine, table, agents))
        self.metrics.held = held
        await clear_old(engine)
        await engine.log.tidy()
        living = {agent.id for agent in agents}
        gone = [
            task
            for task, each in heard.items()
            if not (each.attended if task.agent_id == WORKERS else task.agent_id in living)
        ]
        if gone:
            await engine.heartbeats.publish(dict.fromkeys(gone))

    async def _find_agents(self) -> dict[Topic, AnyAgent]:
        catalog = self._engine.catalog
        await catalog.registry.register(ENTRY.text)
        await catalog.refresh()
        return {agent.changelog: agent for agent in built_in_agents(self._engine, hurried=self._hurried)}

    async def _take_share(self, membership: Membership) -> None:
        agents = await self._find_agents()
        if agents.keys() != self._agents.keys():
            await membership.subscribe(list(agents))
            # Prometheus sees a rise only in a series that it has seen before.
            failures = self.metrics.failures
            self.metrics.failures = Counter({agent.name: failures[agent.name] for agent in agents.values()})
        altered = {topic for topic, agent in self._agents.items() if _is_altered(agent, agents)}
        self._agents, share = agents, set()
        for partition in membership.assigned:
            if (agent := agents.get(partition.topic)) and not agent.is_halted:
                share.add(partition)
            if isinstance(agent, ViewAgent) and agent.may_cut_over and partition.number == 0:
                share.add(partition._replace(number=_CUT_OVER))
        kept = {partition for partition in share if partition.topic not in altered}
        await cancel_all(self._tasks.pop(partition) for partition in self._tasks.keys() - kept)
        self._stuck = {partition: error for partition, error in self._stuck.items() if partition in kept}
        for partition in share - self._tasks.keys():
            self._tasks[partition] = asyncio.create_task(
                self._keep_running(agents[partition.topic], partition, membership)
            )

    async def _keep_running(self, agent: AnyAgent, partition: Partition, membership: Membership) -> None:
        name = TaskName(agent.id, partition.number)
        on_commit = partial(self._pulse.committed, name)

        async def cut_over() -> None:
            assert isinstance(agent, ViewAgent)
            on_commit(0)
            await replace_when_ready(self._engine, agent.view.table, agent.generation)

        with self._pulse.attending(name):
            if partition.number == _CUT_OVER:
                await self._retry(cut_over, agent, partition, membership)
            elif isinstance(agent, SelfDriven):
                await self._retry(
                    partial(agent.run, partial(self._pulse.going, name)), agent, partition, membership
                )
            else:
                # It keeps its pace from one try to the next, and even making it may fail.
                parts = agent, partition.number, self._turns, on_commit, self._vouchers
                task = cache(partial(Task, self._engine, *parts, hurried=self._hurried))
                await self._retry(lambda: task().run(), agent, partition, membership)

    async def _retry(
        self, work: Callable[[], Awaitable[None]], agent: Hosted, partition: Partition, membership: Membership
    ) -> None:
        loop, backoff = asyncio.get_running_loop(), _TICK_SECONDS
        while True:
            started, asked, longest = loop.time(), 0.0, _LONGEST_STORAGE_BACKOFF_SECONDS
            try:
                if partition._replace(number=max(0, partition.number)) in membership.assigned:
                    return await work()
            except Fenced:
                if not await self._is_outdated(agent):
                    logger.info("%s, partition %d, was taken over.", agent.name, partition.number)
            except Exception as error:
                await self._report(agent, partition, error)
                asked = error.retry_after if isinstance(error, Outage) else 0
                longest = longest if _may_be_storage(error) else _LONGEST_BACKOFF_SECONDS
            backoff = _TICK_SECONDS if loop.time() - started > longest else min(backoff, longest)
            await asyncio.sleep(max(backoff, asked))
            backoff *= 2
            # A worker that was paused may have lost the task, and must not fence its new owner.
            while True:
                with suppress(Error):
                    await membership.rejoin()
                    break
                await asyncio.sleep(_PAUSE_AFTER_FAILURE_SECONDS)

    async def _is_outdated(self, agent: Hosted) -> bool:
        """Whether a statement has stopped it, so that its task is about to be ended."""
        with suppress(Error):
            agents = await self._find_agents()
            return agent.changelog not in agents or _is_altered(agent, agents)
        return False

    async def _report(self, agent: Hosted, partition: Partition, error: Exception) -> None:
        if await self._is_outdated(agent):
            return
        self.metrics.failures[agent.name] += 1
        self._pulse.failed(TaskName(agent.id, partition.number), error)
        expected = isinstance(error, Error)
        logger.error(
            "%s, partition %d, failed: %s",
            agent.name,
            partition.number,
            error,
            exc_info=not expected and error,
        )
        # Another system's outage may last for hours, which is too long to wait for idleness.
        if isinstance(error, ConnectorError) or not (isinstance(error, Error) and error.transient):
            self._stuck[partition] = error


def _may_be_storage(error: Exception) -> bool:
    return isinstance(error, CacheError | LogError) and not isinstance(error, TopicGone | PositionLost)


def _is_altered(agent: Hosted, agents: Mapping[Topic, AnyAgent]) -> bool:
    """A connector then starts afresh, with no error and no back-off from before."""
    now = agents.get(agent.changelog)
    if isinstance(agent, ConnectorAgent) and isinstance(now, ConnectorAgent):
        return not now.connector.is_set_as(agent.connector)
    return False


@contextmanager
def _looking_after(name: str) -> Iterator[None]:
    """What is wrong with one does not keep the others from their turn."""
    try:
        yield
    except Error as error:
        if error.transient:
            raise
        logger.warning("Cannot look after %s: %s", name, error)


async def _repeat(work: Callable[[], Awaitable[None]], seconds: float) -> None:
    """No failure ends it: a full disk may be cleared, and a broker may come back."""
    while True:
        pause = seconds
        try:
            await work()
        except Exception as error:
            logger.error("%s", error, exc_info=not isinstance(error, Error))
            pause = max(seconds, _PAUSE_AFTER_FAILURE_SECONDS)
        await asyncio.sleep(pause)
