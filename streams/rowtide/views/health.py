"""What keeps a view from going on, by the catalog and by workers' heartbeats."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from rowtide.catalog import Catalog
from rowtide.catalog.views import Generation
from rowtide.engine import Engine
from rowtide.errors import Error, Forbidden
from rowtide.sql.plan import Scan
from rowtide.views.progress import Stage
from rowtide.views.sights import sources_in_sight

NO_WORKER = "no worker keeps it up. Start one with rowtide worker, or with rowtide serve."


class Trouble(NamedTuple):
    state: Literal["paused", "failed", "no worker"]
    error: str | None = None


async def trouble_with(engine: Engine, stage: Stage) -> Trouble | None:
    if stage.generation:
        if engine.catalog.views.of(stage.table).paused:
            return Trouble("paused")
        try:
            sources_in_sight(engine, stage.generation)
        except Forbidden as error:
            return Trouble("failed", str(error))
    return await trouble_of_agent(engine, stage.agent_id)


async def trouble_of_agent(engine: Engine, agent_id: str) -> Trouble | None:
    attended = [each.heartbeat for each in (await engine.heartbeats.of(agent_id)).values() if each.attended]
    for heartbeat in attended:
        if heartbeat.status == "failing":
            return Trouble("failed", heartbeat.error)
    # Any worker will take it up, though it may not have heard of it yet.
    return None if attended or await engine.heartbeats.any_worker() else Trouble("no worker")


async def is_running(engine: Engine, generation: Generation) -> bool:
    """Whether every task has taken a step since a worker last took it up, and so has been told the time."""
    tasks = await engine.heartbeats.of(generation.agent_id)
    running = {n for n, each in tasks.items() if each.attended and each.heartbeat.status == "running"}
    return running.issuperset(range(generation.changelog.partition_count))


def note_coming_columns(error: Error, catalog: Catalog, scans: Sequence[Scan]) -> None:
    """Add to a query's error, if that names a column which only a view's replacement has."""
    words = set(re.findall(r"\w+", str(error).lower()))
    for table in {scan.table for scan in scans if scan.table.is_view and not scan.sight}:
        coming = catalog.views.of(table).next
        for name in catalog.views.definition(coming).schema.names if coming else ():
            if name.lower() in words and not table.definition.schema.find(name):
                error.args = (
                    f"{error} {table.name} will have {name} once its pending replacement takes over.",
                )
