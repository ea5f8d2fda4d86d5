"""Each agent's state and lag, by the catalog, the log and workers' heartbeats. It needs no worker."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple, TypeAlias

from rowtide.catalog.views import Generation, View
from rowtide.coordination.changelog import BEGUN
from rowtide.coordination.heartbeats import Heard, TaskName
from rowtide.engine import Engine
from rowtide.errors import Forbidden, NotFound, TopicGone
from rowtide.log import Log, Partition, Positions, Topic
from rowtide.log.leaps import offsets_between
from rowtide.survey.ends import known_ends
from rowtide.views.progress import sources_of, topics_read
from rowtide.views.sights import sources_in_sight

Kind: TypeAlias = Literal["table", "view", "archive", "source", "sink", "application"]
State: TypeAlias = Literal["running", "starting", "paused", "failed", "no worker"]

_ASKED_AT_ONCE = 16


class Duty(NamedTuple):
    """What the catalog asks of one agent."""

    agent_id: str
    name: str
    kind: Kind
    tasks: int
    starts: Positions
    """Of each partition that it reads."""
    begun: Mapping[Partition, int] = {}
    """For a view: what it commits with the first step of each task."""
    backfill: Mapping[Partition, int] = {}
    """For a view: what it, and the agents that feed it, had to commit of what was there at CREATE."""
    paused: bool = False
    refusal: str | None = None


class AgentStatus(NamedTuple):
    duty: Duty
    state: State
    error: str | None
    heard: Mapping[int, Heard]
    done: Positions | None
    lag: int | None
    """In offsets. None for a source, and while the log hides an end."""

    @property
    def state_bytes(self) -> int | None:
        has_state = self.heard and self.duty.kind not in ("source", "sink")
        return sum(each.heartbeat.state_bytes for each in self.heard.values()) if has_state else None

    def is_short_of(self, goal: Positions) -> bool:
        """In the partitions that are its to commit."""
        return any(self.done.get(each, at) < at for each, at in goal.items()) if self.done else False


class Agents:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._last: dict[str, AgentStatus] = {}

    async def measure(self) -> dict[str, AgentStatus]:
        """By agent id."""
        log, duties = self._engine.log, list(_duties(self._engine))
        heard = await self._engine.heartbeats.all()
        tasks = _by_agent(heard)
        ends = await known_ends(log, {partition.topic for duty in duties for partition in duty.starts})
        asking = asyncio.Semaphore(_ASKED_AT_ONCE)

        async def status(duty: Duty) -> AgentStatus:
            last = self._last.get(duty.agent_id)
            done = last.done if last and not last.is_short_of(duty.begun) else None
            # Positions only rise, so one that has read all there is need not be asked about again.
            if _lag(duty, done, ends) != 0:
                async with asking:
                    done = await _committed(log, duty)
            own = tasks[duty.agent_id]
            error = duty.refusal or next(filter(None, (each.heartbeat.error for each in own.values())), None)
            return AgentStatus(duty, _state(duty, own), error, own, done, _lag(duty, done, ends))

        self._last = {each.duty.agent_id: each for each in await asyncio.gather(*map(status, duties))}
        return self._last


def _by_agent(heard: Mapping[TaskName, Heard]) -> defaultdict[str, dict[int, Heard]]:
    tasks = defaultdict[str, dict[int, Heard]](dict)
    for task, each in heard.items():
        tasks[task.agent_id][task.number] = each
    return tasks


async def _committed(log: Log, duty: Duty) -> Positions | None:
    with suppress(TopicGone):
        partitions = list({**duty.starts, **duty.begun})
        done = await log.committed(duty.agent_id, partitions) if partitions else {}
        return {partition: max(at, duty.starts.get(partition, 0)) for partition, at in done.items()}
    return None


def _lag(duty: Duty, done: Positions | None, ends: Positions) -> int | None:
    if duty.kind == "source" or done is None or not all(partition in ends for partition in duty.starts):
        return None
    return sum(offsets_between(done[partition], ends[partition]) for partition in duty.starts)


def _state(duty: Duty, heard: Mapping[int, Heard]) -> State:
    statuses = {number: each.heartbeat.status for number, each in heard.items() if each.attended}
    if duty.paused:
        return "paused"
    if duty.refusal or "failing" in statuses.values():
        return "failed"
    if not statuses.keys() >= set(range(duty.tasks)):
        return "no worker"
    return "starting" if "starting" in statuses.values() else "running"


def _duties(engine: Engine) -> Iterator[Duty]:
    catalog = engine.catalog
    for table in catalog.tables():
        inputs = [table.tuples, table.moves] if table.definition.key else [table.tuples]
        tasks = table.changelog.partition_count
        yield Duty(table.agent_id, f"latest({table.name})", "table", tasks, _from_zero(inputs))
        if table.is_view:
            with suppress(NotFound):
                view = catalog.views.of(table)
                yield from (_of_view(engine, view, each) for each in view.generations if each.topics)
    for archive in catalog.archives.all():
        starts = dict(zip(catalog.table(archive.table_name).tuples.partitions, archive.starts, strict=True))
        yield Duty(archive.agent_id, f"archive({archive.name})", "archive", len(starts), starts)
    for application in catalog.applications.all():
        yield Duty(
            application.agent_id, application.agent_name, "application", 1, _from_zero(application.inputs)
        )
        for seat in map(application.duty, application.duties):
            yield Duty(seat.agent_id, seat.agent_name, "application", 1, {})
    for each in catalog.connectors.all():
        if each.state == "ready":
            name = f"{each.role}({each.name})"
            yield Duty(each.agent_id, name, each.role, 1, _from_zero(each.inputs), paused=each.paused)


def _of_view(engine: Engine, view: View, generation: Generation) -> Duty:
    sources = sources_of(engine.catalog, generation)
    inputs = {*topics_read(engine.catalog, generation), *filter(None, [generation.exchange])}
    starts = _from_zero([*inputs - {table.changelog for table in sources}])
    begun = dict.fromkeys(generation.changelog.partitions, BEGUN)
    backfill = dict(begun)
    for table, reading in zip(sources, generation.recipe.readings, strict=True):
        if not reading.latest:
            starts.update(zip(table.tuples.partitions, reading.starts, strict=False))
        for topic in {table.tuples, *table.topics.values()} - {table.changelog}:
            backfill.update(zip(topic.partitions, reading.backfill.get(topic.id, ()), strict=False))
    refusal = None
    try:
        sources_in_sight(engine, generation)
    except Forbidden as error:
        refusal = str(error)
    name = f"{'replacement' if generation is view.next else 'view'}({view.table.name})"
    tasks = generation.changelog.partition_count
    return Duty(generation.agent_id, name, "view", tasks, starts, begun, backfill, view.paused, refusal)


def _from_zero(topics: Sequence[Topic]) -> dict[Partition, int]:
    return {partition: 0 for topic in topics for partition in topic.partitions}
