"""SHOW POLICIES."""

from datetime import timedelta
from typing import TYPE_CHECKING

import pyarrow as pa

from rowtide.catalog.policies import Goal, Policy
from rowtide.results import Result
from rowtide.settings import shown_size
from rowtide.statements.policies import create_statement
from rowtide.system.definitions import definition_of
from rowtide_schemas.durations import format_duration

if TYPE_CHECKING:
    from rowtide.session import Session


async def policies(session: "Session") -> Result:
    """In order of priority, as of the catalog's last refresh."""
    session.access.require_admin("list policies")
    rows = [
        {
            "name": policy.name,
            "tables": ", ".join(map(str, policy.tables)),
            "priority": policy.options.priority,
            "goals": "; ".join(described(policy, goal) for goal in policy.goals),
            "hours": policy.options.hours,
            "budget": shown_size(policy.options.budget),
            "mode": policy.options.mode,
            "statement": create_statement(session, policy.name),
        }
        for policy in session.engine.catalog.policies.all()
    ]
    schema = definition_of("policies").schema.arrow
    return Result(schema, [pa.RecordBatch.from_pylist(rows, schema)])


def described(policy: Policy, goal: Goal) -> str:
    if goal == "availability":
        return f"{policy.target(goal):g}% of queries answered in full"
    time = format_duration(timedelta(seconds=policy.target(goal)))
    if goal == "staleness":
        return f"answers at most {time} behind"
    return f"{policy.options.percentile:g}% of queries within {time}"
