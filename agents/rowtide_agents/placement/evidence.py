"""What the query log says of one policy's window, and whether that meets its goals."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from rowtide.backend import Options
from rowtide.catalog.policies import Goal, Policy
from rowtide.clock import since_micros
from rowtide.placement.entries import Asked, Entry
from rowtide.placement.hours import Hours
from rowtide.placement.tables import QUERIES
from rowtide.results import Result
from rowtide.session import Session
from rowtide.sql.dialect import literal, parse_one

_STUDIED = 500
"""Of each outcome, and again of those that were slow or stale, the latest so many are looked into."""


class Verdict(NamedTuple):
    goal: Goal
    actual: float | None
    met: bool | None
    queries: int


class Evidence(NamedTuple):
    verdicts: Sequence[Verdict]
    entries: Sequence[Entry]

    @classmethod
    async def of(cls, trusted: Session, policy: Policy, now: datetime) -> Self:
        start, hours = now - policy.options.window, policy.options.hours
        spans = Hours.parse(hours).spans(start, now) if hours else [(start, now)]
        in_hours = " OR ".join(f"(time >= '{opens}' AND time < '{closes}')" for opens, closes in spans)
        rows = (
            f"FROM {QUERIES.name} WHERE outcome <> 'refused' AND ({in_hours or 'false'}) "
            f"AND list_has_any(tables, [{', '.join(map(literal, policy.topics))}])"
        )
        figures = (
            await _ask(trusted, f"SELECT seconds, outcome, staleness, weight {rows}", start)
        ).to_arrow()
        slow, stale = (
            policy.target(each) if each in policy.goals else 0 for each in ("response_time", "staleness")
        )
        kinds = f"PARTITION BY outcome, seconds > {slow}, staleness > {stale} ORDER BY time DESC"
        studied = f"SELECT * {rows} QUALIFY row_number() OVER ({kinds}) <= {_STUDIED}"
        entries = [*map(_entry, await _ask(trusted, studied, start))] if len(figures) else []
        return cls([_judged(policy, goal, figures) for goal in policy.goals], entries)


def misses(entry: Entry, policy: Policy, goal: Goal) -> bool:
    if goal == "availability":
        return entry.outcome != "answered"
    return (entry.seconds if goal == "response_time" else entry.staleness) > policy.target(goal)


async def last_use(trusted: Session, copy_id: str, since: datetime) -> datetime | None:
    """In or out of any service hours."""
    sql = f"SELECT max(time) AS time FROM {QUERIES.name} WHERE list_contains(copies, {literal(copy_id)})"
    time: datetime | None = next(iter(await _ask(trusted, sql, since)))["time"]
    return time if time and time > since else None


async def _ask(trusted: Session, sql: str, since: datetime) -> Result:
    # Rows are dated by the log's clock, and their times by those of many machines.
    options = Options("history", since_micros(since - timedelta(minutes=1)))
    return await trusted.execute(parse_one(sql), {}, options)


def _entry(row: dict[str, Any]) -> Entry:
    asked = [Asked(**{name: each[name] for name in Asked._fields}) for each in row["asked"]]
    return Entry(**{name: row[name] for name in Entry._fields})._replace(asked=asked)


def _judged(policy: Policy, goal: Goal, figures: pa.Table) -> Verdict:
    seconds, outcomes, staleness, weights = (column.to_numpy() for column in figures.columns)
    target = policy.target(goal)
    # Failing quickly is not answering quickly, but a wait that ends in failure is still a wait.
    counted = {
        "availability": np.ones(len(figures), bool),
        "response_time": (outcomes != "failed") | (seconds > target),
        "staleness": outcomes != "failed",
    }[goal]
    if not counted.any():
        return Verdict(goal, None, None, 0)
    weights = weights[counted]
    if goal == "availability":
        actual = round(100 * np.average(outcomes == "answered", weights=weights), 9)
    elif goal == "staleness":
        actual = staleness[counted].max()
    else:
        rank = policy.options.percentile
        actual = np.percentile(seconds[counted], rank, weights=weights, method="inverted_cdf")
    is_met = actual >= target if goal == "availability" else actual <= target
    return Verdict(goal, float(actual), bool(is_met), round(weights.sum()))
