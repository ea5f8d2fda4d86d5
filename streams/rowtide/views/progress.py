"""How far a view has got, by what its agent and those before it have committed."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import NamedTuple

from rowtide.catalog import Catalog, Table
from rowtide.catalog.views import Generation, View
from rowtide.coordination.changelog import BEGUN
from rowtide.errors import NotFound
from rowtide.log import Log, Positions, Topic
from rowtide.log.leaps import offsets_between

_FIRST_PAUSE_SECONDS = 0.002
_LONGEST_PAUSE_SECONDS = 0.1
_LAST_LOOK_SECONDS = 1.0


class Stage(NamedTuple):
    """One pass of one agent over some of its inputs. A change goes through a view's stages in turn."""

    table: Table
    agent_id: str
    topics: Sequence[Topic]
    generation: Generation | None = None
    """None for the table's latest agent."""

    @property
    def goes_by_time(self) -> bool:
        """Whether it can have work to do though it has read all there is."""
        return bool(self.generation and self.generation.recipe.needs_ticks)

    async def goal(self, log: Log) -> Positions:
        return await goal_of(log, self.topics, self.generation.changelog if self.generation else None)

    async def short_of(self, log: Log, goal: Positions) -> int:
        return await short_of(log, self.agent_id, goal)


async def goal_of(log: Log, inputs: Sequence[Topic], changelog: Topic | None) -> Positions:
    """What an agent will have committed once it has taken in all that is there now.

    With `changelog`, that includes a first step of each task, since a view may have rows before it has input.
    """
    partitions = [partition for topic in inputs for partition in topic.partitions]
    begun = dict.fromkeys(changelog.partitions if changelog else (), BEGUN)
    return {**(await log.ends(partitions) if partitions else {}), **begun}


async def short_of(log: Log, agent_id: str, goal: Positions) -> int:
    """In offsets."""
    done = await log.committed(agent_id, list(goal)) if goal else {}
    return sum(offsets_between(done[partition], end) for partition, end in goal.items())


def sources_of(catalog: Catalog, generation: Generation) -> list[Table]:
    tables = [catalog.find(reading.table) for reading in generation.recipe.readings]
    for table, reading in zip(tables, generation.recipe.readings, strict=True):
        if not table or table.id != reading.table_id:
            raise NotFound(f"Table {reading.table} has been dropped.")
    return list(filter(None, tables))


def topics_read(catalog: Catalog, generation: Generation) -> list[Topic]:
    """Deletes outlive their tombstones in a table's changelog, so a view that was long away misses none."""
    topics = []
    for table, reading in zip(sources_of(catalog, generation), generation.recipe.readings, strict=True):
        topics += [table.latest, table.changelog] if reading.latest else [table.tuples]
    return topics


def own_stages(catalog: Catalog, view: View, generation: Generation) -> Iterator[Stage]:
    """From the topics of the tables that it reads, to its own."""
    for table, reading in zip(sources_of(catalog, generation), generation.recipe.readings, strict=True):
        if reading.latest:
            yield Stage(table, table.agent_id, [table.tuples])
            yield Stage(table, table.agent_id, [table.moves])
    yield Stage(view.table, generation.agent_id, topics_read(catalog, generation), generation)
    if generation.exchange:
        for _ in range(generation.recipe.rounds):
            yield Stage(view.table, generation.agent_id, [generation.exchange], generation)


def upstream(catalog: Catalog, generation: Generation) -> list[View]:
    """The views that it is built on, each after those that it is built on itself."""
    found: dict[str, View] = {}

    def visit(reader: Generation) -> None:
        for table in sources_of(catalog, reader):
            if table.is_view and table.id not in found:
                view = catalog.views.of(table)
                visit(view.current)
                found[table.id] = view

    visit(generation)
    return list(found.values())


async def stages(catalog: Catalog, view: View, generation: Generation) -> list[Stage]:
    """From the tables that publishers write, to the generation's own topic."""
    earlier = [await catalog.views.ready(each.table) for each in upstream(catalog, generation)]
    found = [stage for each in earlier for stage in own_stages(catalog, each, each.current)]
    return [*found, *own_stages(catalog, view, generation)]


def last_look(deadline: float) -> asyncio.Timeout:
    """Past the deadline, an agent that has nothing to wait for still gets the time to show it."""
    return asyncio.timeout_at(max(deadline, asyncio.get_running_loop().time()) + _LAST_LOOK_SECONDS)


async def looks() -> AsyncIterator[None]:
    """Nothing announces a commit, so whoever waits for one looks again, ever less often."""
    pause = _FIRST_PAUSE_SECONDS
    while True:
        yield
        await asyncio.sleep(pause)
        pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)
