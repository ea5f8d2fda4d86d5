"""SHOW ACTIVITY, SHOW AGENTS and SHOW WORKERS."""

import asyncio
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from rowtide.arrays import TIMESTAMP
from rowtide.results import Result
from rowtide.survey.tables import may_count_suspense

if TYPE_CHECKING:
    from rowtide.session import Session

_ACTIVITY = pa.schema(
    {
        "name": pa.string(),
        "kind": pa.string(),
        "tuples_per_second": pa.float64(),
        "last_published": TIMESTAMP,
        "suspended": pa.int64(),
    }
)
_AGENTS = pa.schema(
    dict.fromkeys(("name", "kind", "state"), pa.string())
    | dict.fromkeys(("lag", "state_bytes", "tasks"), pa.int64())
    | {"workers": pa.list_(pa.string()), "error": pa.string()}
)
_WORKERS = pa.schema(
    {"worker": pa.string(), "last_seen": TIMESTAMP, "tasks": pa.int64(), "failing": pa.int64()}
)


async def activity(session: "Session") -> Result:
    """The figures count every row, so they are for those who may read every row."""
    access, survey, rows = session.access, session.host.survey, []
    flows, counts = await asyncio.gather(survey.flows(), survey.suspended())
    for table in access.tables():
        flow, suspended = flows.get(table.id), counts.get(table.id)
        row: dict[str, Any] = {"name": str(table.name), "kind": "view" if table.is_view else "table"}
        if flow and access.may("SELECT", table):
            row["tuples_per_second"] = flow.tuples_per_second
            row["last_published"] = flow.last_published and flow.last_published * 1000
        rows.append(row | {"suspended": suspended if may_count_suspense(access, table) else None})
    return Result(_ACTIVITY, [pa.RecordBatch.from_pylist(rows, _ACTIVITY)])


async def agents(session: "Session") -> Result:
    """Their figures count every row, and their errors may quote rows."""
    session.access.require_admin("list agents")
    rows = [
        {
            "name": agent.duty.name,
            "kind": agent.duty.kind,
            "state": agent.state,
            "lag": agent.lag,
            "state_bytes": agent.state_bytes,
            "tasks": agent.duty.tasks,
            "workers": sorted({each.heartbeat.worker for each in agent.heard.values() if each.attended}),
            "error": agent.error,
        }
        for agent in (await session.host.survey.agents(fresh=True)).values()
    ]
    return Result(_AGENTS, [pa.RecordBatch.from_pylist(rows, _AGENTS).sort_by("name")])


async def workers(session: "Session") -> Result:
    """Anyone but an admin is told only when a worker last spoke."""
    rows: list[dict[str, Any]] = [
        {"worker": name, "last_seen": last_seen * 1000, "tasks": tasks, "failing": failing}
        for name, last_seen, tasks, failing in await session.host.survey.workers()
    ]
    if rows and not session.access.is_admin:
        rows = [{"last_seen": max(row["last_seen"] for row in rows)}]
    return Result(_WORKERS, [pa.RecordBatch.from_pylist(rows, _WORKERS)])
