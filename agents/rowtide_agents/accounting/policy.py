"""All that a centre has laid down, as of one step."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from rowtide_agents.accounting.jobs import Terms
from rowtide_agents.accounting.people import People
from rowtide_agents.accounting.rates import Rates
from rowtide_agents.accounting.rules import Rule
from rowtide_agents.accounting.tables import ANY
from rowtide_agents.applications import Reference


class Allocation(NamedTuple):
    name: str
    project: str
    machine: str
    qos: str
    starts_on: date
    ends_on: date
    """Its last day."""
    amount: Decimal
    overdraft: Decimal
    frozen: bool

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Allocation":
        return cls._make(map(row.get, cls._fields))

    def covers(self, terms: Terms) -> bool:
        is_in_place = self.machine in (ANY, terms.machine) and self.qos in (ANY, terms.qos)
        return is_in_place and self.starts_on <= terms.day <= self.ends_on

    def includes(self, other: "Allocation") -> bool:
        """Whether it covers every job that the other does."""
        is_in_place = self.machine in (ANY, other.machine) and self.qos in (ANY, other.qos)
        is_in_time = self.starts_on <= other.starts_on and other.ends_on <= self.ends_on
        return self.project == other.project and is_in_place and is_in_time


class Verdict(NamedTuple):
    refusal: str | None
    allocations: tuple[str, ...] = ()
    """Those that may pay, the best first. None are needed by a centre that has none."""


class Policy:
    def __init__(self, references: Mapping[str, Reference]) -> None:
        rows = {name: each.rows.to_pylist() for name, each in references.items()}
        self.people = People(rows["users"], rows["projects"], rows["members"])
        self.sites: dict[str, str] = {row["name"]: row["site"] or "" for row in rows["machines"]}
        self.rates = Rates(rows["rates"])
        self.rules = [Rule(*map(row.get, Rule._fields)) for row in rows["rules"]]
        self.is_paused = any(row["activity"] == "charging" for row in rows["pauses"])
        self.allocations = {row["name"]: Allocation.of(row) for row in rows["allocations"]}
        self._of_project = defaultdict[str, list[Allocation]](list)
        for each in sorted(self.allocations.values(), key=_preference):
            self._of_project[each.project].append(each)
        self.verdict = lru_cache(100_000)(self._verdict)

    @classmethod
    def of(cls, references: Mapping[str, Reference]) -> "Policy":
        return _cached(tuple(references.items()))

    def allocations_for(self, terms: Terms) -> tuple[str, ...]:
        """A subproject draws on its parent's only where it has none of its own."""
        for project in self.people.line_of(terms.project):
            if found := tuple(each.name for each in self._of_project.get(project, ()) if each.covers(terms)):
                return found
        return ()

    def thawed(self, allocations: Iterable[str]) -> list[str]:
        return [each for each in allocations if not self.allocations[each].frozen]

    def _verdict(self, terms: Terms) -> Verdict:
        if refusal := self.people.refusal(terms):
            return Verdict(refusal)
        if (found := self.allocations_for(terms)) or not self.allocations:
            return Verdict(None, found)
        if not terms.project:
            return Verdict("it names no project")
        qos = f" with the QOS {terms.qos}" if terms.qos else ""
        return Verdict(f"{terms.project} has no allocation on {terms.machine}{qos} for {terms.day}")


@lru_cache(4)
def _cached(references: tuple[tuple[str, Reference], ...]) -> Policy:
    return Policy(dict(references))


def _preference(allocation: Allocation) -> tuple[bool, bool, date, str]:
    """The narrowest first, and then the one that expires first."""
    return allocation.qos == ANY, allocation.machine == ANY, allocation.ends_on, allocation.name
