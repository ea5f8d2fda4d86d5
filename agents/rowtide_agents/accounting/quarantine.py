"""Finds the nodes on which recent jobs fail markedly more than on the rest of their machine."""

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from math import log
from typing import Any, NamedTuple

from rowtide.clock import Since, since_micros
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.accounting.tables import NAME

BLAME = {"node_fail": 1.0, "failed": 0.25, "timeout": 0.1, "completed": 0.0, "out_of_memory": 0.0}
"""How much each end tells against a job's nodes. Any other says nothing for them or against."""

_LEAST_RATIO = 3
_ODDS_AGAINST_CHANCE = 10
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# `since` goes by when a job was published, which an old log's jobs may only just have been.
_NODES = f"""
WITH runs AS (
    SELECT machine, coalesce(user_name, '') AS who, state, ended_at, list_distinct(hosts) AS hosts
    FROM {NAME}.jobs
    QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY _ts DESC) = 1
), visits AS (
    SELECT machine, who, state, unnest(hosts) AS node, 1 / len(hosts) AS part,
        CASE state {" ".join(f"WHEN '{state}' THEN {blame}" for state, blame in BLAME.items())} END AS weight
    FROM runs
    WHERE ended_at >= $start AND ($machine::TEXT IS NULL OR machine = $machine)
), by_user AS (
    SELECT machine, node, who, count(*) AS jobs, count(*) FILTER (weight > 0) AS failures,
        count(*) FILTER (state = 'node_fail') AS node_failures,
        sum(part) AS exposure, sum(part * weight::DOUBLE) AS blame
    FROM visits WHERE weight IS NOT NULL GROUP BY machine, node, who
), worst AS (
    SELECT machine, who AS worst FROM by_user GROUP BY machine, who
    QUALIFY row_number() OVER (PARTITION BY machine ORDER BY sum(blame) DESC, sum(exposure), who) = 1
), ranked AS (
    SELECT *, row_number() OVER (PARTITION BY machine, node ORDER BY blame DESC, exposure, who) AS place
    FROM by_user JOIN worst USING (machine)
)
SELECT machine, node, sum(jobs)::BIGINT AS jobs, sum(failures)::BIGINT AS failures,
    sum(node_failures)::BIGINT AS node_failures, count(*) FILTER (failures > 0) AS users,
    coalesce(sum(blame) FILTER (place > 1), 0) AS blame,
    coalesce(sum(exposure) FILTER (place > 1), 0) AS exposure,
    coalesce(sum(blame) FILTER (who <> worst), 0) AS usual_blame,
    coalesce(sum(exposure) FILTER (who <> worst), 0) AS usual_exposure
FROM ranked GROUP BY machine, node ORDER BY machine, node
"""


class Suspect(NamedTuple):
    machine: str
    node: str
    jobs: int
    failures: int
    node_failures: int
    users: int
    """Whose jobs failed there."""
    rate: float
    machine_rate: float


class Quarantine(NamedTuple):
    suspects: list[Suspect]
    nodes: int
    """How many were judged."""
    warnings: list[str]


async def quarantine(
    centre: Centre, machine: str | None, since: Since, *, min_failures: int, min_users: int
) -> Quarantine:
    """A node's rate leaves out its worst user, and a machine's its own, since a broken program fails anywhere."""
    start = _EPOCH + timedelta(microseconds=max(since_micros(since) or 0, 0))
    result = await centre.db.history(_NODES, {"start": start, "machine": machine}, since=start)
    totals: dict[str, dict[str, float]] = {}
    sizes = Counter(row["machine"] for row in result)
    for row in result:
        total = totals.setdefault(row["machine"], {"usual_blame": 0, "usual_exposure": 0})
        for name in total:
            total[name] += row[name]

    suspects = []
    for row in result:
        if row["failures"] >= min_failures and row["users"] >= min_users and row["blame"]:
            usual = _rate_elsewhere(row, totals[row["machine"]])
            if _stands_out(row["blame"], usual * row["exposure"], sizes[row["machine"]]):
                facts = {name: row[name] for name in Suspect._fields[:-2]}
                suspects.append(Suspect(**facts, rate=row["blame"] / row["exposure"], machine_rate=usual))
    return Quarantine(suspects, len(result), result.warnings)


def _rate_elsewhere(node: Mapping[str, Any], machine: Mapping[str, float]) -> float:
    """One more job that is half to blame keeps a few successes from proving that nothing ever fails."""
    blame, exposure = (machine[name] - node[name] for name in ("usual_blame", "usual_exposure"))
    return float((blame + 0.5) / (exposure + 1))


def _stands_out(blame: float, expected: float, nodes: int) -> bool:
    """By Chernoff's bound. Among more nodes, the unluckiest is unluckier."""
    surprise = blame * log(blame / expected) - (blame - expected)
    return blame >= _LEAST_RATIO * expected and surprise >= log(_ODDS_AGAINST_CHANCE * nodes)
