"""Chooses the jobs to export."""

from datetime import UTC, date, datetime, time

import rowtide
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.accounting.tables import NAME
from rowtide_connectors.schedulers.jobs import RUNNING

_OF_THE_WHOLE = ("started_at", "ended_at", "wall_seconds")
# A run that was pieced together is a record that no log has, and so has an id of its own.
_JOBS = f"""
WITH runs AS (
    SELECT jobs.* REPLACE (
        CASE WHEN whole.wall_seconds <> jobs.wall_seconds THEN jobs.run_id || '+' || whole.wall_seconds
            ELSE jobs.run_id END AS run_id,
        {", ".join(f"coalesce(whole.{each}, jobs.{each}) AS {each}" for each in _OF_THE_WHOLE)})
    FROM {NAME}.jobs LEFT JOIN {NAME}.run_parts AS whole ON whole.run_id = jobs.run_id
    WHERE whole.wall_seconds IS NOT NULL OR (whole.run_id IS NULL AND state IS DISTINCT FROM '{RUNNING}')
)
SELECT * FROM runs
WHERE ended_at BETWEEN $first AND $last AND ($machine IS NULL OR machine = $machine)
    AND ($project IS NULL OR list_contains($family, project))
ORDER BY ended_at, run_id
"""


async def jobs_to_export(
    centre: Centre,
    machine: str | None = None,
    project: str | None = None,
    first: date = date.min,
    last: date = date.max,
) -> rowtide.Result:
    """By the day in UTC on which each ended. A project includes its subprojects."""
    await _require_grants(centre, "jobs", "run_parts", *(() if project is None else ["projects"]))
    times = {"first": datetime.combine(first, time.min, UTC), "last": datetime.combine(last, time.max, UTC)}
    family = [""] if project is None else await _family(centre, project)
    await centre.catch_up()
    return await centre.db.latest(_JOBS, {"machine": machine, "project": project, "family": family, **times})


async def _require_grants(centre: Centre, *tables: str) -> None:
    lacking = []
    for table in (f"{NAME}.{each}" for each in tables):
        try:
            await centre.db.execute(f"DESCRIBE FROM {table}")
        except (rowtide.NotFound, rowtide.Forbidden):
            lacking.append(table)
    if lacking:
        raise rowtide.Forbidden(
            f"An export needs SELECT on {' and '.join(lacking)}, which an administrator can GRANT. "
            "For your own projects, use report or balances."
        )


async def _family(centre: Centre, project: str) -> list[str]:
    parents = {
        row["name"]: row["parent"]
        for row in await centre.db.latest(f"SELECT name, parent FROM {NAME}.projects")
    }
    family = {project}
    while children := {name for name, parent in parents.items() if parent in family} - family:
        family |= children
    return sorted(family)
