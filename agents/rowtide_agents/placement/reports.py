"""Keeps `system.compliance` and `system.advice`."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Self

from rowtide.access.recording import OwnTable
from rowtide.backend import Options
from rowtide.catalog.placements import Placement
from rowtide.catalog.policies import Policy
from rowtide.placement.tables import ADVICE, COMPLIANCE, forget
from rowtide.session import Session
from rowtide.sql.dialect import parse_one
from rowtide_agents.placement.evidence import Verdict


class Advice(NamedTuple):
    name: str
    action: str
    statement: str | None
    reason: str
    state: str
    advised_at: datetime

    @classmethod
    def of(cls, placement: Placement) -> Self:
        reason, kind = f"{placement.reason} {placement.outcome}".strip(), placement.subject.kind
        return cls(placement.name, kind, placement.statement, reason, placement.state, placement.began_at)


async def rows_of(trusted: Session, table: OwnTable) -> list[dict[str, Any]]:
    return list(await trusted.execute(parse_one(f"FROM {table.name}"), {}, Options()))


class Reports:
    """For one round."""

    def __init__(
        self, trusted: Session, compliance: list[dict[str, Any]], advice: list[dict[str, Any]]
    ) -> None:
        self._session = trusted
        self._compliance = compliance
        self._advice = advice

    @classmethod
    async def open(cls, trusted: Session) -> Self:
        return cls(trusted, await rows_of(trusted, COMPLIANCE), await rows_of(trusted, ADVICE))

    def advised(self, policy: Policy) -> list[Advice]:
        """What it has advised so far and not done."""
        return [each for each in self._advice_of(policy).values() if each.state == "advised"]

    async def keep_only(self, policies: Collection[Policy]) -> None:
        for table, rows in ((COMPLIANCE, self._compliance), (ADVICE, self._advice)):
            for name in {row["policy"] for row in rows} - {each.name for each in policies}:
                await forget(self._session, table, "policy = $1", name)

    async def set_compliance(self, policy: Policy, verdicts: Sequence[Verdict], now: datetime) -> None:
        rows = [
            {
                "policy": policy.name,
                "priority": priority,
                "target": policy.target(each.goal),
                "unit": "percent" if each.goal == "availability" else "seconds",
                "checked_at": now,
                **each._asdict(),
            }
            for priority, each in enumerate(verdicts, 1)
        ]
        await COMPLIANCE.publish(self._session, rows)
        for row in self._compliance:
            if row["policy"] == policy.name and row["goal"] not in policy.goals:
                await forget(self._session, COMPLIANCE, "policy = $1 AND goal = $2", policy.name, row["goal"])

    async def set_advice(self, policy: Policy, advice: Sequence[Advice]) -> None:
        """Of two with one name, the later counts."""
        before, rows = self._advice_of(policy), []
        for each in (wanted := {each.name: each for each in advice}).values():
            if (known := before.get(each.name)) and known.state == each.state == "advised":
                each = each._replace(advised_at=known.advised_at)
            if each != known:
                rows.append({"policy": policy.name, **each._asdict()})
        if rows:
            await ADVICE.publish(self._session, rows)
        for name in before.keys() - wanted.keys():
            await forget(self._session, ADVICE, "policy = $1 AND name = $2", policy.name, name)

    def _advice_of(self, policy: Policy) -> dict[str, Advice]:
        own = (row for row in self._advice if row["policy"] == policy.name)
        return {row["name"]: Advice(*(row[name] for name in Advice._fields)) for row in own}
