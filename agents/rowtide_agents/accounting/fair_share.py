"""Each project's share of a machine, beside what it has lately used."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from rowtide.errors import InputError
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.accounting.people import People
from rowtide_agents.accounting.tables import ANY, NAME

_HALF_LIVES = 30
"""Older usage would count for under a billionth of itself."""
_SHORTEST_HALF_LIFE = timedelta(days=1)

_ALLOCATIONS = f"""
SELECT project, bool_or(state IN ('active', 'frozen')) AS is_current,
    sum(CASE WHEN state = 'active'
        THEN greatest(granted + transferred, 0)::DOUBLE / (ends_on - starts_on + 1) ELSE 0 END) AS daily
FROM {NAME}.balances
WHERE allocation IS NOT NULL AND ($machine::TEXT IS NULL OR machine IN ($machine, '{ANY}'))
GROUP BY project
"""
_USAGE = f"""
SELECT project, sum(charged::DOUBLE * pow(0.5, greatest($today - day, 0) / $days::DOUBLE)) AS decayed
FROM {NAME}.usage
WHERE $today - day <= {_HALF_LIVES} * $days::DOUBLE AND ($machine::TEXT IS NULL OR machine = $machine)
GROUP BY project
"""


class Share(NamedTuple):
    project: str
    draws_on: str | None
    """The project above it whose allocation, and so whose figures, it has."""
    share: float
    usage: float
    """Like the share, a fraction of all."""
    factor: float


class FairShare(NamedTuple):
    shares: list[Share]
    warnings: list[str]


async def fair_share(centre: Centre, machine: str | None, half_life: timedelta) -> FairShare:
    if half_life < _SHORTEST_HALF_LIFE:
        raise InputError("Usage is kept by day, so the half-life must be at least 1 day.")
    decay = {"today": datetime.now(UTC).date(), "days": half_life / timedelta(days=1)}
    projects = list(await centre.db.latest(f"FROM {NAME}.projects"))
    usage = await centre.query(_USAGE, {"machine": machine} | decay)
    allocations = await centre.db.latest(_ALLOCATIONS, {"machine": machine})

    people, current = People((), projects, ()), {row["project"] for row in allocations if row["is_current"]}

    def payer(project: str) -> str:
        return next((each for each in people.line_of(project) if each in current), project)

    used = defaultdict[str, float](float)
    for row in usage:
        used[payer(row["project"])] += row["decayed"]
    names = {row["project"] for result in (allocations, usage) for row in result if row["project"]}
    names |= {row["name"] for row in projects if payer(row["name"]) in current}
    weights = {row["project"]: row["daily"] for row in allocations} or dict.fromkeys(names, 1.0)
    shares, fractions = _fractions(weights), _fractions(used)

    def share_of(project: str) -> Share:
        share, fraction = shares.get(above := payer(project), 0.0), fractions.get(above, 0.0)
        factor = 2 ** (-fraction / share) if share else 0.0
        return Share(project, None if above == project else above, share, fraction, factor)

    warnings = list(dict.fromkeys(allocations.warnings + usage.warnings))
    if not any(used.values()):
        where = f" on {machine}" if machine else ""
        warnings.append(f"Nothing has been charged{where} in the last {_HALF_LIVES} half-lives.")
    return FairShare([share_of(each) for each in sorted(names)], warnings)


def _fractions(amounts: Mapping[str, float]) -> dict[str, float]:
    total = sum(amounts.values())
    return {name: amount / total for name, amount in amounts.items()} if total else {}
