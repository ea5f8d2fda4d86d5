"""Compliance, as Prometheus takes it."""

from prometheus_client.core import GaugeMetricFamily, Metric

from rowtide.engine import Engine
from rowtide.host import Host
from rowtide.placement.tables import COMPLIANCE
from rowtide_agents.placement.reports import rows_of

_GAUGES = {
    "met": ("met", "1 if the goal is met, and 0 if it is missed. Absent with no queries."),
    "target": ("target", "The goal, in seconds or for availability in percent."),
    "actual": ("actual", "What was measured, in the same unit."),
    "queries": ("queries", "How many were judged."),
    "checked_at": ("checked_timestamp_seconds", "When the goal was last judged."),
}


async def compliance_families(engine: Engine) -> list[Metric]:
    goals = {(policy.name, goal) for policy in engine.catalog.policies.all() for goal in policy.goals}
    rows, families = [], list[Metric]()
    if goals:
        async with Host.borrowing(engine) as host:
            rows = await rows_of(host.session(), COMPLIANCE)
    for column, (name, description) in _GAUGES.items():
        families.append(
            family := GaugeMetricFamily(f"rowtide_policy_{name}", description, labels=["policy", "goal"])
        )
        for row in rows:
            if (labels := (row["policy"], row["goal"])) in goals and (value := row[column]) is not None:
                family.add_metric(labels, value.timestamp() if column == "checked_at" else value)
    return families
