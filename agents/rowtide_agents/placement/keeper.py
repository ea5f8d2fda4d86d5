"""Keeps the copies of automatic policies: makes them, tries them, and ends those that do no good."""

import logging
import uuid
from collections.abc import Sequence
from datetime import datetime, timedelta
from statistics import median

from rowtide.catalog.journal import Draft
from rowtide.catalog.placements import Placement
from rowtide.catalog.policies import QUERIES_KEPT, Goal, Policy
from rowtide.errors import Error
from rowtide.placement.copies import copy_of, disband, originals_of
from rowtide.placement.entries import Entry
from rowtide.session import Session
from rowtide.settings import shown_size
from rowtide.tolerance import shown_seconds
from rowtide_agents.placement.advising import Finding
from rowtide_agents.placement.budget import Claim, crowded_out
from rowtide_agents.placement.caching import staleness_goals
from rowtide_agents.placement.causes import subjects_of
from rowtide_agents.placement.evidence import last_use

_REST = timedelta(hours=6)
_QUICKER = 0.7
"""A copy that leaves the goal missed has still helped if queries take no more than this of their time."""

logger = logging.getLogger("rowtide.placement")


class Overtaken(Exception):
    """A statement or another agent has changed what this round went by."""


class Keeper:
    """For one round. Every change is made only if no one else has made one since the round began."""

    def __init__(self, trusted: Session, now: datetime) -> None:
        self._session = trusted
        self._catalog = catalog = trusted.engine.catalog
        self._now = now
        self._stamp = catalog.placements.stamp()
        self._policies = {each.id: each for each in catalog.policies.all()}
        self._claims: dict[str, Claim] = {}

    @property
    def claims(self) -> list[Claim]:
        return [*self._claims.values()]

    async def take_stock(self) -> None:
        """Finishes whatever an earlier round left halfway, and measures what there is."""
        for each in self._catalog.placements.all():
            try:
                await self._reconcile(each)
            except Error as error:
                if error.transient:
                    raise
                logger.warning("Cannot look after the %s %s: %s", each.subject.kind, each.name, error)

    async def _reconcile(self, placement: Placement) -> None:
        copy = copy_of(self._session, placement)
        if placement.policy_id not in self._policies:
            await disband(self._session, placement)
            raise Overtaken
        if placement.rests_until:
            if copy.id and not await copy.hindrance():
                await copy.drop()
            if placement.rests_until + QUERIES_KEPT < self._now:
                await self._save(placement, removing=True)
        elif not placement.copy_id:
            await self._make(placement)
        elif copy.id:
            # This stands if it cannot be measured.
            self._claim(placement, placement.allowance)
            self._claim(placement, await copy.size() or placement.allowance)
        elif placement.originals == originals_of(self._catalog, placement.subject, placement.tables):
            await self._end(placement, "dropped", "Someone dropped or replaced it.")
        else:
            await self._end(placement, "dropped", "What it copied was dropped.", rests=False)

    async def begin(self, policy: Policy, goal: Goal, finding: Finding, allowance: int) -> None:
        proposal, subject, entries = finding
        assert subject
        assert proposal.statement
        identity = uuid.uuid4().hex
        name = f"{proposal.name}_{identity[:8]}" if subject.kind == "view" else proposal.name
        placement = Placement(
            id=identity,
            policy_id=policy.id,
            goal=goal,
            subject=subject,
            tables=finding.tables,
            originals=originals_of(self._catalog, subject, finding.tables),
            name=name,
            statement=proposal.statement(name, allowance),
            reason=proposal.reason,
            allowance=allowance if subject.kind == "cache" else 0,
            ttl=proposal.ttl,
            seconds_before=median(each.seconds for each in entries),
            began_at=self._now,
            used_at=self._now,
        )
        await self._save(placement)
        await self._make(placement)

    async def _make(self, placement: Placement) -> None:
        copy, failure = (
            copy_of(self._session, placement),
            "It was not made, since its policy now only advises.",
        )
        try:
            if not copy.id and self._policies[placement.policy_id].options.mode == "auto":
                await copy.make()
        except Error as error:
            if error.transient:
                raise
            failure = f"It could not be made. {error}"
        if not copy.id:
            await self._end(placement, "failed", failure)
            return
        try:
            await self._save(placement.but(copy_id=copy.id))
        except Overtaken:
            # DROP POLICY may have looked for the copy just before it was made.
            if all(each.id != placement.id for each in self._catalog.placements.all()):
                await disband(self._session, placement)
            raise
        self._claim(placement, placement.allowance)
        logger.info("Made the %s %s. %s", placement.subject.kind, placement.name, placement.reason)

    async def review(self, policy: Policy, entries: Sequence[Entry]) -> None:
        for each in self._catalog.placements.of(policy.id):
            if not (each.is_wanted and each.copy_id):
                continue
            firm = staleness_goals(
                policy, each.goal, each.subject.table, [*self._policies.values()], firm=True
            )
            if any(each.ttl > goal for goal in firm):
                await self._end(each, "dropped", "Its ttl is too long for a staleness goal.", rests=False)
            elif each.used_at + policy.options.unused_for < self._now:
                await self._look_for_use(policy, each, each.copy_id)
            elif each.state == "trying":
                await self._try(policy, each, entries)

    async def _look_for_use(self, policy: Policy, placement: Placement, copy_id: str) -> None:
        period = policy.options.unused_for
        if used_at := await last_use(self._session, copy_id, self._now - period):
            await self._save(placement.but(used_at=used_at))
        else:
            outcome = f"It answered no query for {shown_seconds(period.total_seconds())}."
            await self._end(placement, "dropped", outcome, rests=placement.state == "trying")

    async def _try(self, policy: Policy, placement: Placement, entries: Sequence[Entry]) -> None:
        """It is kept as soon as it has helped, and has a whole window in which to do so."""
        goal, least = placement.goal, policy.options.min_queries
        later = [each for each in entries if each.time > placement.began_at]
        times = [each.seconds for each in later if placement.copy_id in each.copies]
        took = f"{len(times):,} queries in about {shown_seconds(median(times))}" if times else "no query"
        outcome = f"It then answered {took}."
        target = policy.target(goal) if goal in policy.goals else 0
        quick = max(target, _QUICKER * placement.seconds_before)
        if len(times) >= least and (goal == "availability" or median(times) <= quick):
            await self._save(placement.but(state="kept", outcome=outcome))
        elif placement.began_at + policy.options.window < self._now:
            chances = [each for each in later if placement.subject in subjects_of(each)]
            if goal == "availability":
                # A cache cannot be loaded until its producer is back.
                chances = [each for each in chances if each.outcome == "answered"]
            # The first of them may have come before the copy was ready.
            if len(chances) >= 2 * least:
                await self._end(placement, "failed", f"{outcome} That is no help, so it was dropped.")

    async def keep_within_budgets(self) -> None:
        crowded = {key: self._claims[key] for key in crowded_out(self._claims, [*self._policies.values()])}
        for each in self._catalog.placements.all():
            if (claim := crowded.get(each.id)) and claim.policy.options.mode == "auto":
                await self._end(each, "dropped", f"The budget had no room for its {shown_size(claim.size)}.")

    async def _end(self, placement: Placement, state: str, outcome: str, *, rests: bool = True) -> None:
        copy = copy_of(self._session, placement)
        if hindrance := await copy.hindrance():
            spared = placement.but(state="kept", outcome=f"It would be dropped, but cannot be. {hindrance}")
            if spared != placement:
                await self._save(spared)
            return
        rests_until = self._now + _REST if rests else self._now
        await self._save(placement.but(state=state, outcome=outcome, rests_until=rests_until))
        self._claims.pop(placement.id, None)
        await copy.drop()
        logger.info("Gave up the %s %s. %s", placement.subject.kind, placement.name, outcome)

    def _claim(self, placement: Placement, size: int) -> None:
        policy = self._policies[placement.policy_id]
        self._claims[placement.id] = Claim(policy, placement.goal, placement.tables, size)

    async def _save(self, placement: Placement, *, removing: bool = False) -> None:
        entries, policy, stamp = self._catalog.placements, self._policies[placement.policy_id], self._stamp

        def write(draft: Draft) -> None:
            nonlocal stamp
            now = self._catalog.policies.watch(draft, policy.name)
            if entries.stamp(draft) != self._stamp or not now or now.model_dump() != policy.model_dump():
                raise Overtaken
            (entries.remove if removing else entries.include)(draft, placement)
            stamp = entries.stamp(draft)

        await self._catalog.journal.change(write)
        self._stamp = stamp
