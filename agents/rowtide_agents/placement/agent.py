"""The agent's rounds. It remembers nothing between them, so any worker can take over at any point."""

import asyncio
import logging
import math
from contextlib import suppress
from datetime import UTC, datetime

from rowtide.catalog import Catalog
from rowtide.catalog.policies import Goal, Policy
from rowtide.engine import Engine
from rowtide.errors import Error
from rowtide.host import Host
from rowtide.log import Partition
from rowtide.placement.tables import COMPLIANCE
from rowtide.session import Session
from rowtide_agents.placement.advising import Adviser, Finding, is_outstanding
from rowtide_agents.placement.budget import Claim, room_for
from rowtide_agents.placement.evidence import Evidence
from rowtide_agents.placement.keeper import Keeper, Overtaken
from rowtide_agents.placement.reports import Advice, Reports

_TICK_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 30
_ROUNDS_IN_A_WINDOW = 4
_LEAST_BYTES = 16 * 1024

logger = logging.getLogger("rowtide.placement")


def seat_of(catalog: Catalog) -> Partition | None:
    """The agent goes with the task of its own table, which the group gives to just one worker."""
    table = catalog.find(COMPLIANCE.name)
    return table.changelog.partitions[0] if table else None


async def keep_placing(engine: Engine) -> None:
    """Until cancelled. Someone else keeps the catalog refreshed."""
    policies, loop = engine.catalog.policies, asyncio.get_running_loop()
    async with Host.borrowing(engine) as host:
        while True:
            version, pause = policies.version, math.inf
            try:
                await place(host.session())
                for each in policies.all():
                    share = each.options.window.total_seconds() / _ROUNDS_IN_A_WINDOW
                    pause = min(pause, share, _LONGEST_PAUSE_SECONDS)
            except Exception as error:
                logger.error("Placement failed: %s", error, exc_info=not isinstance(error, Error))
                pause = _LONGEST_PAUSE_SECONDS / _ROUNDS_IN_A_WINDOW
            due = loop.time() + pause
            while loop.time() < due and policies.version == version:  # noqa: ASYNC110
                await asyncio.sleep(_TICK_SECONDS)


async def place(trusted: Session, now: datetime | None = None) -> None:
    """One whole round."""
    while True:
        await trusted.engine.catalog.refresh()
        with suppress(Overtaken):
            return await _Round(trusted, now or datetime.now(UTC)).run()


class _Round:
    def __init__(self, trusted: Session, now: datetime) -> None:
        self._session = trusted
        self._now = now
        self._policies = trusted.engine.catalog.policies.all()
        self._keeper = Keeper(trusted, now)

    async def run(self) -> None:
        reports, advised = await Reports.open(self._session), dict[str, list[Advice]]()
        await reports.keep_only(self._policies)
        await self._keeper.take_stock()
        for policy in self._policies:
            try:
                advised[policy.id] = await self._see_to(policy, reports)
            except Error as error:
                if error.transient:
                    raise
                logger.error("Cannot see to the policy %s: %s", policy.name, error)
        await self._keeper.keep_within_budgets()
        for policy in self._policies:
            placements = self._session.engine.catalog.placements.of(policy.id)
            advice = [*advised.get(policy.id, reports.advised(policy)), *map(Advice.of, placements)]
            await reports.set_advice(policy, sorted(advice, key=lambda each: each.advised_at))

    async def _see_to(self, policy: Policy, reports: Reports) -> list[Advice]:
        """Returns what is left for an admin."""
        verdicts, entries = await Evidence.of(self._session, policy, self._now)
        await reports.set_compliance(policy, verdicts, self._now)
        if policy.options.mode == "auto":
            await self._keeper.review(policy, entries)
        if len(entries) < policy.options.min_queries:
            # Nothing has shown it to be wrong, so an admin finds it in the morning.
            catalog = self._session.engine.catalog
            return [each for each in reports.advised(policy) if is_outstanding(catalog, policy, each.name)]
        advice: dict[str, Advice] = {}
        for goal in (each.goal for each in verdicts if each.met is False):
            findings = await Adviser(self._session, policy, goal, self._now).findings(entries)
            for at, finding in enumerate(findings):
                if left := await self._act_on(policy, goal, finding, sharing=len(findings) - at):
                    advice.setdefault(left.name, left)
        return [*advice.values()]

    async def _act_on(self, policy: Policy, goal: Goal, finding: Finding, sharing: int) -> Advice | None:
        proposal, claim = finding.proposal, Claim(policy, goal, finding.tables)
        if not proposal.statement:
            return Advice(proposal.name, "none", None, proposal.reason, "advised", self._now)
        # How large it will be is not known, and the next trouble must find some room too.
        allowance = room_for(claim, self._keeper.claims, self._policies) // max(2, sharing)
        if allowance < _LEAST_BYTES:
            reason = f"{proposal.reason} The budget has no room for the {proposal.action} that would help."
            return Advice(proposal.name, "none", None, reason, "advised", self._now)
        if policy.options.mode == "auto" and not proposal.is_for_admin:
            await self._keeper.begin(policy, goal, finding, allowance)
            return None
        statement = proposal.statement(proposal.name, allowance)
        return Advice(proposal.name, proposal.action, statement, proposal.reason, "advised", self._now)
