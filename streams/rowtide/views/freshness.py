"""Lets a query of a view read its writes, or else says why the view may be out of date."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from cachetools import LRUCache

from rowtide.access.access import Access
from rowtide.applications.progress import staleness
from rowtide.catalog import Table
from rowtide.concurrency.tasks import cancel_all
from rowtide.engine import Engine
from rowtide.errors import NotFound, TopicGone
from rowtide.log import Positions
from rowtide.views.health import NO_WORKER, Trouble, is_running, trouble_with
from rowtide.views.progress import Stage, last_look, looks, sources_of, stages

if TYPE_CHECKING:
    from rowtide.views.closing import Notes

WAIT_SECONDS = 5.0

_REMEMBERED_VIEWS = 1024
_TICKS_BEHIND = 2_000_000
"""In microseconds. A clock that follows the time is never quite up to it, and nobody should wait for that."""


class Freshness:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._reached: dict[tuple[str, ...], Positions] = {}
        """By the agents of a view's stages, the ends of its tables that it was last seen to have passed."""
        self._current_at: dict[tuple[str, ...], float] = {}
        """By the same, a time by which it is known to have had all that was acknowledged."""
        self._notes: LRUCache[str, Notes] = LRUCache(_REMEMBERED_VIEWS)
        self._looking: dict[tuple[str, ...], asyncio.Task[object]] = {}

    async def wait(self, tables: Iterable[Table], access: Access, *, following: bool = False) -> list[str]:
        """Until those that agents keep have taken in what is acknowledged now. Returns any warnings.

        One who is `following` is also told of a view that is up to date, but will not stay so.
        """
        deadline = asyncio.get_running_loop().time() + WAIT_SECONDS
        warnings = [
            await self._wait_for(each, access, deadline, following)
            if each.is_view
            else await staleness(self._engine, each, access, deadline)
            for each in dict.fromkeys(tables)
        ]
        return list(filter(None, warnings))

    async def look(self, view: Table, *, keeps_looking: bool) -> tuple[float | None, Positions]:
        """At most how many seconds behind it is, if that is known, and the ends that it has passed.

        A busy view is never quite caught up, and `keeps_looking` lets the next caller know how near it is.
        """
        loop = asyncio.get_running_loop()
        try:
            path = await self._path(view)
            if not await self._pass(view, path, loop.time()):
                return 0, self._reached.get(_agents(path), {})
        except (_Replaced, TopicGone, NotFound):
            return None, {}
        if keeps_looking and (agents := _agents(path)) not in self._looking:
            task = self._looking[agents] = asyncio.create_task(
                self._pass(view, path, loop.time() + WAIT_SECONDS)
            )
            task.add_done_callback(lambda done: self._looking.pop(agents).cancelled() or done.exception())
        seen = self._current_at.get(_agents(path))
        return None if seen is None else loop.time() - seen, {}

    async def close(self) -> None:
        await cancel_all(self._looking.values())

    async def _wait_for(self, table: Table, access: Access, deadline: float, following: bool) -> str | None:
        path = await self._path(table)
        while True:
            try:
                behind = [
                    await staleness(self._engine, t, access, deadline) for t in self._published_to(path)
                ]
                warning = (
                    await self._pass(table, path, deadline)
                    or await self._doubt(table, path, following)
                    or next(filter(None, behind), None)
                )
                if warning and not self._may_know_why(access, path):
                    return f"{table.name} may be out of date. Its creator or an admin can see why."
                return warning
            except (_Replaced, TopicGone, NotFound):
                await self._engine.catalog.refresh()
                before, path = path, await self._path(table)
                if _agents(path) == _agents(before):
                    raise

    def _may_know_why(self, access: Access, path: Sequence[Stage]) -> bool:
        """The cause names what the view reads, counts its rows, and may quote them."""
        generations = [stage.generation for stage in path if stage.generation]
        if access.account and all(each.recipe.creator == access.account.id for each in generations):
            return True
        sources = (table for each in generations for table in sources_of(self._engine.catalog, each))
        return all(access.may("SELECT", table) for table in sources)

    async def _path(self, table: Table) -> list[Stage]:
        view = await self._engine.catalog.views.ready(table)
        return await stages(self._engine.catalog, view, view.current)

    async def _pass(self, table: Table, path: Sequence[Stage], deadline: float) -> str | None:
        log, loop = self._engine.log, asyncio.get_running_loop()
        partitions = [each for source in self._published_to(path) for each in source.tuples.partitions]
        stage, behind, began = path[-1], 0, loop.time()
        try:
            async with last_look(deadline):
                ends = await log.ends(partitions) if partitions else {}
                if self._reached.get(_agents(path)) == ends and not any(map(self._is_cutting_over, path)):
                    self._current_at[_agents(path)] = began
                    return None
                closings = {stage.agent_id: await self._closing(stage) for stage in path}
                for stage in path:
                    goal, has_closed = await stage.goal(log), closings[stage.agent_id]
                    async for _ in looks():
                        behind = await stage.short_of(log, goal)
                        if not behind and await self._is_steady(stage) and await has_closed():
                            break
                        if trouble := await self._trouble(stage):
                            return _warning(table, stage, trouble)
                        if loop.time() >= deadline:
                            raise TimeoutError
        except TimeoutError:
            lag = f"{behind:,} offsets " if behind else ""
            return f"{table.name} may be out of date: {_who(table, stage)} is still {lag}behind."
        if not any(stage.goes_by_time for stage in path):
            self._reached[_agents(path)], self._current_at[_agents(path)] = ends, began
        if len(self._reached) > _REMEMBERED_VIEWS:
            oldest = next(iter(self._reached))
            del self._reached[oldest], self._current_at[oldest]
        return None

    async def _closing(self, stage: Stage) -> Callable[[], Awaitable[bool]]:
        """Tells whether the final rows that are due have been given, and the expired ones taken away."""
        generation = stage.generation
        is_expiring = generation and stage.goes_by_time and not generation.recipe.plan["timing"]
        if not (generation and (is_expiring or generation.recipe.emits_final)):
            return lambda: asyncio.sleep(0, True)
        # A plan's models are slow to import, and few queries come here.
        from rowtide.views.closing import Closer, Notes

        now = await self._engine.heartbeats.now() * 1000 - _TICKS_BEHIND
        notes = self._notes.setdefault(stage.agent_id, Notes(self._engine.log, generation))
        return partial(notes.have_given if is_expiring else Closer(notes).has_closed, now)

    async def _is_steady(self, stage: Stage) -> bool:
        if stage.generation and stage.goes_by_time and not await is_running(self._engine, stage.generation):
            return False
        return not self._is_cutting_over(stage)

    def _is_cutting_over(self, stage: Stage) -> bool:
        """Its rows may then be of either generation."""
        return bool(stage.generation) and self._engine.catalog.views.of(stage.table).cutting_over

    async def _trouble(self, stage: Stage) -> Trouble | None:
        if stage.generation:
            catalog = self._engine.catalog
            await catalog.refresh()
            if catalog.views.of(stage.table).current.number != stage.generation.number:
                raise _Replaced
        return await trouble_with(self._engine, stage)

    async def _doubt(self, table: Table, path: Sequence[Stage], following: bool) -> str | None:
        """What can be wrong with a view that has read all there is."""
        for stage in {stage.agent_id: stage for stage in path}.values():
            if (following or stage.goes_by_time) and (trouble := await trouble_with(self._engine, stage)):
                return _warning(table, stage, trouble)
        for source in self._published_to(path):
            if source.adoption and self._engine.catalog.adoptions.has_missed(source):
                return (
                    f"The topic {source.tuples.name} removed records before a worker had read them, "
                    f"so rows of {table.name} may be missing or out of date."
                )
        return None

    def _published_to(self, path: Sequence[Stage]) -> list[Table]:
        generations = {stage.agent_id: stage.generation for stage in path if stage.generation}.values()
        sources = (table for each in generations for table in sources_of(self._engine.catalog, each))
        return [table for table in dict.fromkeys(sources) if not table.is_view]


class _Replaced(Exception):
    """A generation that was waited for no longer serves."""


def _agents(path: Sequence[Stage]) -> tuple[str, ...]:
    return tuple(stage.agent_id for stage in path)


def _who(table: Table, stage: Stage) -> str:
    if not stage.generation:
        return f"the agent latest({stage.table.name})"
    return "it" if stage.table.id == table.id else f"the view {stage.table.name}"


def _warning(table: Table, stage: Stage, trouble: Trouble) -> str:
    causes = {
        "no worker": NO_WORKER,
        "paused": f"{_who(table, stage)} is paused. ALTER VIEW {stage.table.name} RESUME goes on.",
        "failed": f"{_who(table, stage)} has failed. {trouble.error}",
    }
    return f"{table.name} may be out of date: {causes[trouble.state]}"
