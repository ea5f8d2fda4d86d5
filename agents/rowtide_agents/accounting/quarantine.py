"""Finds the nodes on which recent jobs fail markedly more than on the rest of their machine."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from math import log
from typing import NamedTuple

from rowtide.clock import Since, since_micros
from rowtide.output.forms import Row
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.accounting.stored_jobs import stored_jobs
from rowtide_agents.accounting.tables import NAME

BLAME = {"node_fail": 1.0, "failed": 0.25, "timeout": 0.1, "completed": 0.0, "out_of_memory": 0.0}
"""How much each end tells against a job's nodes. Any other says nothing for them or against."""

_LEAST_RATIO = 3
_ODDS = 10
"""Against any node of a machine being suspect by chance."""
_USUAL = ("usual_blame", "usual_squares", "usual_exposure")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# `since` goes by when a job was published, which an old log's jobs may only just have been.
_IS_JUDGED = "ended_at >= $start AND ($machine::TEXT IS NULL OR machine = $machine)"
_RECENT = f"SELECT DISTINCT run_id FROM {NAME}.jobs WHERE {_IS_JUDGED} AND len(hosts) > 0"
_NODES = f"""
WITH runs AS (
    SELECT machine, coalesce(user_name, '') AS who, state, ended_at, list_distinct(hosts) AS hosts
    FROM {NAME}.jobs WHERE run_id NOT IN (SELECT unnest($left_out::TEXT[]))
    QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY _ts DESC) = 1
), visits AS (
    SELECT machine, who, state, unnest(hosts) AS node, 1 / len(hosts) AS part,
        CASE state {" ".join(f"WHEN '{state}' THEN {blame}" for state, blame in BLAME.items())} END AS weight
    FROM runs WHERE {_IS_JUDGED}
), by_user AS (
    SELECT machine, node, who, count(*) AS jobs, count(*) FILTER (weight > 0) AS failures,
        count(*) FILTER (state = 'node_fail') AS node_failures,
        sum(part) AS exposure, sum(part * weight::DOUBLE) AS blame,
        sum(part * pow(weight, 2)) AS squares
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
    coalesce(sum(squares) FILTER (who <> worst), 0) AS usual_squares,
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
    """Each rate leaves out its worst user, since a broken program fails anywhere."""
    start = _EPOCH + timedelta(microseconds=max(since_micros(since) or 0, 0))
    db, judged = centre.db, {"start": start, "machine": machine}
    # A history has no deletes, and the latest rows cost as much to read as the table is long.
    recent = (await db.history(_RECENT, judged, since=start)).to_arrow()["run_id"].to_pylist()
    deleted = set(recent).difference((await stored_jobs(db, ["run_id"], recent))["run_id"].to_pylist())
    await centre.catch_up()
    parts = await stored_jobs(db, ["run_id", "wall_seconds"], recent, "run_parts")
    repeats = {row["run_id"] for row in parts.to_pylist() if row["wall_seconds"] is None}
    result = await db.history(_NODES, judged | {"left_out": sorted(deleted | repeats)}, since=start)
    machines = defaultdict[str, list[Row]](list)
    for row in result:
        machines[row["machine"]].append(row)
    suspects = [each for nodes in machines.values() for each in _suspects(nodes, min_failures, min_users)]
    return Quarantine(suspects, len(result), result.warnings)


def _suspects(nodes: Sequence[Row], min_failures: int, min_users: int) -> Iterator[Suspect]:
    totals = {name: sum(node[name] for node in nodes) for name in _USUAL}
    for node in nodes:
        if node["failures"] >= min_failures and node["users"] >= min_users and node["blame"]:
            blame, squares, exposure = (totals[name] - node[name] for name in _USUAL)
            # Half a failure more keeps a few successes from proving that nothing ever fails.
            usual, spread = (blame + 0.5) / (exposure + 1), (squares + 0.5) / (exposure + 1)
            rate = node["blame"] / node["exposure"]
            # Among more nodes, the unluckiest is unluckier.
            is_rare = node["exposure"] * _surprise(rate - usual, spread) >= log(_ODDS * len(nodes))
            if rate >= _LEAST_RATIO * usual and is_rare:
                facts = {name: node[name] for name in Suspect._fields[:-2]}
                yield Suspect(**facts, rate=rate, machine_rate=usual)


def _surprise(excess: float, variance: float) -> float:
    """For each job, by Bennett's inequality. So node failures stand out even where programs often fail."""
    return (variance + excess) * log(1 + excess / variance) - excess if excess > 0 else 0
