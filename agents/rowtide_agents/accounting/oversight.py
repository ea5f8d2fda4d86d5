"""What an administrator looks at: the jobs that wait, whether the books agree, and an account's entries."""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

import rowtide
from rowtide_agents.accounting import periods
from rowtide_agents.accounting.accounts import of_allocation
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.accounting.tables import ANY, NAME
from rowtide_schemas.errors import suggestion

_TRIES = 5

_BALANCES = f"""
SELECT coalesce(sum(granted), 0) AS granted, coalesce(sum(balance), 0) AS balance,
       coalesce(sum(expired), 0) AS expired, coalesce(sum(held), 0) AS held
FROM {NAME}.balances"""
_USAGE = f"""
SELECT coalesce(sum(jobs), 0)::BIGINT AS jobs, coalesce(sum(charged), 0) AS charged, max(day) AS last_day
FROM {NAME}.usage"""
_WAITING = f"""
SELECT regexp_replace(id, '#[0-9]+$', '') AS run_id, regexp_replace(reason, '(?s)^job .*?: ', '') AS reason
FROM suspense({NAME}.jobs) WHERE stage = '{NAME}'"""
_REASONS = f"""
SELECT count(*) AS jobs, regexp_replace(
           regexp_replace(reason, '( has no allocation .*) for [0-9-]{{10}}$', '\\1'),
           '^(it .*?) the run [^/]+/[^ ]*[^ ,]', '\\1 a run') AS reason,
       min(run_id) AS example
FROM ({_WAITING}) GROUP BY 2 ORDER BY 1 DESC, 2"""
# Only a transfer's other side is of interest, so only those are read whole.
_STATEMENT = f"""
WITH entries AS (
  SELECT entry, any_value(posted_at) AS posted_at, any_value(kind) AS kind,
         sum(amount) FILTER (account = $account) AS amount, any_value(run_id) AS run_id,
         any_value(regexp_replace(account, '^allocation:', ''))
           FILTER (account <> $account) AS other_allocation,
         nullif(any_value(note), '') AS note
  FROM {NAME}.ledger WHERE account = $account OR kind = 'transfer'
  GROUP BY entry HAVING bool_or(account = $account)
), running AS (
  SELECT entry, posted_at, kind, amount, sum(amount) OVER (ORDER BY entry) AS balance,
         run_id, other_allocation, note
  FROM entries
)
FROM (FROM running WHERE posted_at::DATE BETWEEN $first AND $last AND (amount <> 0 OR kind <> 'adjustment')
      ORDER BY entry DESC LIMIT $most)
ORDER BY entry"""


class Books(NamedTuple):
    totals: Mapping[str, Any]
    """jobs, charged, last_day, granted, balance, expired and held."""
    imbalance: Decimal | None
    """The sum of all the ledger's accounts, by their running totals. None if those never stood still."""
    warnings: list[str]


async def books(centre: Centre) -> Books:
    """Credits that were granted are in a balance, have expired, or have paid for usage."""
    await _require_whole(centre, "balances", "usage")
    for _ in range(_TRIES):
        [before], [used] = await centre.db.latest(_BALANCES), await centre.db.latest(_USAGE)
        [after] = result = await centre.db.latest(_BALANCES)
        imbalance = after["balance"] + after["expired"] + used["charged"] - after["granted"]
        if before == after or not imbalance:
            return Books(after | used, imbalance, result.warnings)
    return Books(after | used, None, result.warnings)


async def waiting(centre: Centre) -> rowtide.Result:
    """How many jobs wait for each reason, with the run id of one."""
    await centre.settle()
    return await centre.db.latest(_REASONS)


async def count_waiting(centre: Centre) -> int:
    """So far. It does not wait for the agent."""
    [row] = await centre.db.latest(f"SELECT count(*) AS n FROM ({_WAITING})")
    return int(row["n"])


async def why_waiting(centre: Centre, run_id: str) -> str | None:
    await centre.settle()
    found = await centre.db.latest(f"FROM ({_WAITING}) WHERE run_id = ?", [run_id])
    return next((row["reason"] for row in found), None)


async def may_be_waiting(centre: Centre, column: str, name: str) -> bool | None:
    """Whether a name that has no usage is that of jobs which wait. None if the caller may not know."""
    if not await centre.has_suspended():
        return False
    with suppress(rowtide.NotFound, rowtide.Forbidden):
        return bool(await centre.db.latest(f"SELECT 1 FROM {NAME}.jobs WHERE {column} = ? LIMIT 1", [name]))
    return None


async def unreadable(centre: Centre) -> int:
    """Lines and rows in suspense that never became jobs."""
    [row] = await centre.db.latest(f"SELECT count(*) AS n FROM suspense({NAME}.jobs) WHERE stage <> '{NAME}'")
    return int(row["n"])


async def idle_rates(centre: Centre) -> list[str]:
    """A warning for each machine that has a rate, and is not known by that name."""
    with suppress(rowtide.NotFound, rowtide.Forbidden):
        sql = f"SELECT machine FROM {NAME}.usage UNION SELECT name FROM {NAME}.machines"
        known = {row["machine"] for row in await centre.db.latest(sql)}
        rated = {row["machine"] for row in await centre.db.latest(f"SELECT machine FROM {NAME}.rates")}
        return [
            f"A rate is for the machine {name}, which has no jobs.{suggestion(name, known)}"
            for name in sorted(rated - known - {ANY})
            if not await may_be_waiting(centre, "machine", name)
        ]
    return []


async def has_plugins(centre: Centre) -> bool:
    """Their files can change with nothing in the log to show it."""
    with suppress(rowtide.NotFound, rowtide.Forbidden):
        return bool(await centre.db.latest(f"SELECT 1 FROM {NAME}.rules WHERE plugin IS NOT NULL LIMIT 1"))
    return False


async def statement(
    centre: Centre,
    allocation: str,
    *,
    start: str | None = None,
    end: str | None = None,
    last: int | None = None,
) -> rowtide.Result:
    """The entries that were posted from `start` to `end`, or the `last` of those, each with the balance."""
    await _require_whole(centre, "ledger")
    span = periods.between(start, end)
    return await centre.query(
        _STATEMENT, {**span._asdict(), "account": of_allocation(allocation), "most": last}
    )


async def _require_whole(centre: Centre, *tables: str) -> None:
    """Totals of only some rows would mislead. Suspense is refused to whoever may not read all of them."""
    for table in tables:
        try:
            await centre.db.execute(f"DESCRIBE FROM suspense({NAME}.{table})")
        except (rowtide.NotFound, rowtide.Forbidden):
            raise rowtide.Forbidden(
                f"This needs SELECT on all of {NAME}.{table}. For your own projects, use report or balances."
            ) from None
