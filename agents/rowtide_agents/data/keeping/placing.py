"""Chooses where a rule's copies go. It changes nothing until `save`, so a refusal leaves nothing behind."""

import math
from collections.abc import Collection as Some
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import sqlalchemy as sa

from rowtide.errors import LimitExceeded
from rowtide.settings import shown_size
from rowtide_agents.data.catalog.rows import Collection, Placement, Replica, Rule
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.expressions import as_number
from rowtide_agents.data.keeping.budget import Budget, Need
from rowtide_agents.data.keeping.elements import Elements
from rowtide_agents.data.keeping.hierarchy import Lineage, collections_within, files_within
from rowtide_agents.data.keeping.holding import Holding

_PRESENT = ("AVAILABLE", "COPYING")
_MOST_REASONS = 3


class Unplaceable(LimitExceeded):
    """There are too few storage elements, or too little quota or space at them."""


class _Part(NamedTuple):
    """How much of some files a storage element has."""

    bytes: int = 0
    files: int = 0
    own_uploads: int = 0


class Placer:
    """A unit is what is kept together: the rule's whole collection, a dataset, or with None one file."""

    def __init__(self, work: Work, rule: Rule) -> None:
        self._work = work
        self._rule = rule
        self._elements = Elements(work)
        self._homes: dict[str, list[str]] = {}
        self._paid: set[tuple[str, str]] = set()
        self.allowed = self._elements.matching(rule.rses)

    @cached_property
    def _budget(self) -> Budget:
        return Budget(self._work, self._elements, self._rule.account, ignore_quota=self._rule.ignore_quota)

    def unit_of(self, did: str, lineage: Lineage) -> str | None:
        rule = self._rule
        if rule.grouping == "NONE" or did == rule.did:
            return None
        if rule.grouping == "ALL":
            return rule.did
        return next(each for each in lineage.parents(did) if lineage.is_within(each, rule.did))

    def require_candidates(self) -> None:
        nothing = Need(0, 0)
        self._require(self._rule.copies, {rse: self._budget.obstacle(rse, nothing) for rse in self._weights})

    def targets(self, holding: Holding, unit: str | None, count: int, taken: Some[str] = ()) -> list[str]:
        """So many more places for a file."""
        size, account = holding.file.bytes, self._rule.account
        parts = {
            rse: _Part(size, 1, size * (replica.uploader == account))
            for rse, replica in holding.replicas.items()
            if replica.state in _PRESENT
        }
        if unit is None:
            return self._choose(count, size, parts, taken)
        chosen = [rse for rse in self._home(unit) if rse not in taken][:count]
        needs = {rse: _need(size, parts.get(rse)) for rse in chosen if (unit, rse) not in self._paid}
        for rse, need in needs.items():
            if obstacle := self._budget.obstacle(rse, need):
                raise Unplaceable(f"{unit} is kept together, and {obstacle}.")
        for rse, need in needs.items():
            self._budget.spend(rse, need)
        return chosen

    def foresee(self, top: Collection, bytes_to_come: int) -> None:
        """Refuse now a rule whose later files could not be placed."""
        rule = self._rule
        if rule.grouping == "DATASET":
            within = Collection.c.did.in_(collections_within(top.did))
            for dataset in self._work.find(
                Collection, within, Collection.c.type == "DATASET", Collection.c.files > 0
            ):
                self._home(dataset.did)
        elif rule.grouping == "NONE":
            parts = self._parts_of(top)
            room = sum(
                min(self._budget.most(rse, *_credits(parts.get(rse))), bytes_to_come) for rse in self._weights
            )
            if room < bytes_to_come * rule.copies:
                raise Unplaceable(
                    f"{_copies(rule.copies)} of {top.did} would take {shown_size(top.bytes * rule.copies)}, "
                    f"and {rule.account} has too little quota or space at {rule.rses}."
                )

    def ranked(self, top: Collection | None) -> list[str]:
        """Every candidate, the best first."""
        return self._ranked(self._weights, self._parts_of(top) if top else {})

    def save(self) -> None:
        for unit, rses in self._homes.items():
            if placement := self._work.get(Placement, self._rule.id, unit):
                placement.rses = rses
            else:
                self._work.add(Placement(self._rule.id, unit, rses))

    def known_home(self, unit: str | None) -> list[str]:
        placement = self._work.get(Placement, self._rule.id, unit) if unit else None
        return placement.rses[: self._rule.copies] if placement else []

    def _home(self, unit: str) -> list[str]:
        """It stays where it is, but for any place that has left the rule's expression."""
        if unit not in self._homes:
            home = [rse for rse in self.known_home(unit) if rse in self.allowed]
            if lacking := self._rule.copies - len(home):
                collection = self._work.one(Collection, unit)
                more = self._choose(lacking, collection.bytes, self._parts_of(collection), home)
                self._paid |= {(unit, rse) for rse in more}
                home += more
            self._homes[unit] = home
        return self._homes[unit]

    def _parts_of(self, collection: Collection) -> dict[str, _Part]:
        own = sa.case((Replica.c.uploader == self._rule.account, Replica.c.bytes), else_=0)
        parts = sa.select(Replica.c.rse, sa.func.sum(Replica.c.bytes), sa.func.count(), sa.func.sum(own))
        present = parts.where(Replica.c.did.in_(files_within(collection)), Replica.c.state.in_(_PRESENT))
        found = self._work.execute(present.group_by(Replica.c.rse))
        return {rse: _Part(*map(int, figures)) for rse, *figures in found}

    def _choose(self, count: int, size: int, parts: Mapping[str, _Part], taken: Some[str]) -> list[str]:
        needs = {rse: _need(size, parts.get(rse)) for rse in self._weights if rse not in taken}
        obstacles: dict[str, str | None] = {}
        chosen: list[str] = []
        # Each pick uses up some of any total quota, so the next is checked after it.
        for rse in self._ranked(needs, parts):
            if len(chosen) < count:
                obstacles[rse] = self._budget.obstacle(rse, needs[rse])
                if not obstacles[rse]:
                    self._budget.spend(rse, needs[rse])
                    chosen.append(rse)
        if len(chosen) < count:
            for rse in chosen:
                self._budget.spend(rse, Need(-needs[rse].quota, -needs[rse].space))
            self._require(count, obstacles)
        return chosen

    def _ranked(self, rses: Some[str], parts: Mapping[str, _Part]) -> list[str]:
        """Existing data beats weight. Sorting by such a draw samples by weight, without replacement."""

        def rank(rse: str) -> tuple[int, int, float, float]:
            part, weight, draw = parts.get(rse, _Part()), self._weights[rse], self._work.random.expovariate(1)
            return -part.bytes, -part.files, draw / weight if weight else math.inf, draw

        return sorted(rses, key=rank)

    def _require(self, count: int, obstacles: Mapping[str, str | None]) -> None:
        reasons = sorted(filter(None, obstacles.values()))
        if len(obstacles) - len(reasons) < count:
            rule = self._rule
            for rse, each in self.allowed.items():
                if not each.can_write:
                    reasons.append(f"{rse} is closed to writing")
                elif rule.weight and rule.weight not in each.attributes:
                    reasons.append(f"{rse} has no attribute {rule.weight}")
            matched = f"only {_listed(self.allowed)}" if self.allowed else "no storage element"
            reasons = reasons or [f"it matches {matched}"]
            more = f"; and {len(reasons) - _MOST_REASONS} more" if len(reasons) > _MOST_REASONS else ""
            raise Unplaceable(
                f"{rule.rses} cannot hold {_copies(rule.copies)}: {'; '.join(reasons[:_MOST_REASONS])}{more}."
            )

    @cached_property
    def _weights(self) -> dict[str, float]:
        """Of the candidates."""
        key, writable = self._rule.weight, [rse for rse in self.allowed.values() if rse.can_write]
        if not key:
            return {rse.rse: 1.0 for rse in writable}
        weights = {rse.rse: as_number(rse.attributes[key]) for rse in writable if key in rse.attributes}
        for rse, weight in weights.items():
            if not 0 <= weight < math.inf:
                value = self.allowed[rse].attributes[key]
                raise Unplaceable(f"The weight {key} of {rse} is {value!r}, and must be a number from 0 up.")
        return weights


def _need(size: int, part: _Part | None) -> Need:
    return Need(size - part.own_uploads, size - part.bytes) if part else Need(size, size)


def _credits(part: _Part | None) -> tuple[int, int]:
    return (part.own_uploads, part.bytes) if part else (0, 0)


def _copies(count: int) -> str:
    return "1 copy" if count == 1 else f"{count} copies"


def _listed(names: Some[str]) -> str:
    return ", ".join(names) if len(names) <= _MOST_REASONS else str(len(names))
