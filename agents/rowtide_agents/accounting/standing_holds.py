"""Lists holds, and frees those whose jobs the scheduler no longer has."""

import asyncio
import re
from datetime import UTC, datetime, timedelta

import rowtide
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.accounting.tables import NAME

_RELEASED_AT_ONCE = 50


async def list_holds(
    centre: Centre, *, machine: str | None = None, project: str | None = None, user_name: str | None = None
) -> rowtide.Result:
    given = {"machine": machine, "project": project, "user_name": user_name}
    wanted = {column: value for column, value in given.items() if value is not None}
    where = " AND ".join(f"{column} = ${column}" for column in wanted) or "true"
    return await centre.query(f"FROM {NAME}.holds WHERE {where} ORDER BY placed_at, machine, hold_id", wanted)


async def release_absent(centre: Centre, machine: str, listing: str, older_than: timedelta) -> list[str]:
    """Free the holds whose ids occur nowhere in a scheduler's listing of its jobs, and return the ids."""
    # qstat -f folds long lines.
    listing = re.sub(r"\r?\n\t", "", listing)
    words, now = set(re.findall(r"[\w.-]+", listing)), datetime.now(UTC)
    holds = await list_holds(centre, machine=machine)
    old = (row["hold_id"] for row in holds if now - row["placed_at"] >= older_than)
    absent = [each for each in old if each not in words and each not in listing]
    freed: list[str] = []
    for start in range(0, len(absent), _RELEASED_AT_ONCE):
        some = absent[start : start + _RELEASED_AT_ONCE]
        decisions = await asyncio.gather(*(centre.release(machine, each) for each in some))
        freed += (each for each, decision in zip(some, decisions, strict=True) if decision.granted)
    return freed
