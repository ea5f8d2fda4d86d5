"""Usage and balances. Their rows come only from those two tables, and are those that the caller may see."""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

from rowtide import Result
from rowtide.errors import InputError
from rowtide_agents.accounting import periods
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.accounting.groupings import By
from rowtide_agents.accounting.rates import LEAST_CREDIT, ZERO
from rowtide_agents.accounting.tables import ANY, NAME

BURN_DAYS, MOST_BURN_DAYS = 30, 3660

_SOME_WAIT = (
    "Some of the centre's jobs wait in suspense, uncounted, so these figures may be short. "
    "An administrator can see whose with rowtide accounting status."
)
_TIMES = {
    By.day: "day",
    By.month: "strftime(day, '%Y-%m')",
    By.quarter: "year(day) || '-Q' || quarter(day)",
    By.year: "year(day)::TEXT",
}
# DuckDB divides decimals as floats, so hundredths of an hour are counted as integers.
_HOURS = "((sum({})::HUGEINT + 18) // 36)::DECIMAL(34,0) * 0.01"
_MEASURES = f"""sum(jobs)::BIGINT AS jobs,
    {_HOURS.format("processor_seconds")} AS processor_hours, {_HOURS.format("gpu_seconds")} AS gpu_hours,
    sum(charged) AS charged, sum(processor_seconds) AS processor_seconds, sum(gpu_seconds) AS gpu_seconds,
    min(day) AS first_day, max(day) AS last_day"""
_IN_PROJECT = "($project::TEXT IS NULL OR project = $project OR list_contains(parents, $project))"

_BALANCES = f"""
SELECT * EXCLUDE (parents, viewers) FROM {NAME}.balances
WHERE {_IN_PROJECT} AND ($machine::TEXT IS NULL OR coalesce(machine, '{ANY}') IN ($machine, '{ANY}'))
  AND NOT ($current AND state IN ('expired', 'closed'))
ORDER BY state IN ('expired', 'closed'), allocation IS NULL, project, ends_on, account"""
_SPENDING = f"""
SELECT account, sum(charged) AS seen,
       coalesce(sum(charged) FILTER (day BETWEEN $first AND $last), 0) AS recent
FROM {NAME}.usage GROUP BY account"""
_FORECAST = {"burn_per_day": pa.decimal128(38, 6), "outlook": pa.string(), "runs_out_on": pa.date32()}


async def usage(
    centre: Centre,
    by: Sequence[By | str] = (By.project,),
    *,
    start: str | None = None,
    end: str | None = None,
    project: str | None = None,
    user: str | None = None,
    machine: str | None = None,
) -> Result:
    """Of the jobs that ended from `start` to `end`, such as 2027-03. A project includes its subprojects."""
    for name in (each for each in by if each not in By.__members__):
        raise InputError(f"A report cannot be by {name}. It can be by: {', '.join(By)}.")
    groups, span = [*dict.fromkeys(map(By, by))], periods.between(start, end)
    columns = [f'{_TIMES.get(each, each.column)} AS "{each.column}"' for each in groups]
    order = [str(place) for place in range(1, len(groups) + 1)]
    if not groups or groups[-1] not in _TIMES:
        order.insert(len(order) - 1, "sum(charged) DESC")
    sql = f"""
        SELECT {", ".join([*columns, _MEASURES])} FROM {NAME}.usage
        WHERE day BETWEEN $first AND $last AND {_IN_PROJECT}
          AND user_name = coalesce($person, user_name) AND machine = coalesce($machine, machine)
        GROUP BY ALL HAVING count(*) > 0 ORDER BY {", ".join(order)}"""
    result = await centre.query(
        sql, {**span._asdict(), "project": project, "person": user, "machine": machine}
    )
    result.warnings += await _uncounted(centre)
    return result


async def balances(
    centre: Centre,
    *,
    project: str | None = None,
    machine: str | None = None,
    current: bool = False,
    days: int = BURN_DAYS,
) -> Result:
    """Each account, with what it has spent a day over the last `days`, and where that leads."""
    if not 0 < days <= MOST_BURN_DAYS:
        raise InputError(f"A burn rate is taken over 1 to {MOST_BURN_DAYS:,} days.")
    recent = periods.Period((today := periods.today()) - timedelta(days - 1), today)
    accounts = await centre.query(_BALANCES, {"project": project, "machine": machine, "current": current})
    # Usage is read second, so it has all that the balances count, if the caller may see it all.
    spending = {row["account"]: row for row in await centre.db.latest(_SPENDING, recent._asdict())}
    unused = {"seen": ZERO, "recent": ZERO}
    rows = [row | _forecast(row, spending.get(row["account"], unused), recent) for row in accounts]
    schema = pa.schema([*accounts.schema, *_FORECAST.items()])
    return Result(
        schema, [pa.RecordBatch.from_pylist(rows, schema)], accounts.warnings + await _uncounted(centre)
    )


async def _uncounted(centre: Centre) -> list[str]:
    # This count is the quickest to get, and is NULL or absent for an account that may not know it.
    for row in await centre.db.execute("SHOW ACTIVITY"):
        if row["name"] == f"{NAME}.jobs" and (count := row["suspended"]):
            records = "1 record waits" if count == 1 else f"{count:,} records wait"
            return [f"{records} in suspense, uncounted. See why with rowtide accounting status."]
    return [_SOME_WAIT] if await centre.has_suspended() else []


def _forecast(
    account: Mapping[str, Any], spending: Mapping[str, Any], recent: periods.Period
) -> dict[str, Any]:
    state, burn = account["state"], None
    if state not in ("active", "unallocated"):
        return {}
    # A member sees the whole balance and only their own usage, which would give too low a rate.
    if spending["seen"] >= account["spent"]:
        days = (recent.last - max(recent.first, account["starts_on"] or date.min)).days + 1
        burn = (spending["recent"] / max(days, 1)).quantize(LEAST_CREDIT)
    if state == "unallocated":
        return {"burn_per_day": burn}
    return {"burn_per_day": burn} | _outlook(account["balance"], burn, recent.last, account["ends_on"])


def _outlook(balance: Decimal, burn: Decimal | None, today: date, ends_on: date) -> dict[str, Any]:
    if balance <= 0:
        return {"outlook": "used up"}
    if burn is None:
        return {"outlook": "unknown"}
    if balance > burn * (ends_on - today).days:
        return {"outlook": "lasts"}
    whole_days, rest = divmod(balance, burn)
    return {"outlook": "runs out", "runs_out_on": today + timedelta(int(whole_days) + bool(rest))}
