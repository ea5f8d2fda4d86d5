"""The copies that policies have made, as the catalog holds them.

An entry is written before its copy is made, and is ended before its copy is dropped. So whoever finds that
the two disagree knows which is right.
"""

import uuid
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from rowtide.catalog.journal import Draft, Journal
from rowtide.catalog.policies import Goal
from rowtide.formats import load_model

FORMAT = 1

_PREFIX = "placement/"
_LAST_CHANGE = "last-placement"


class Subject(NamedTuple):
    """What a copy is of: a producer's rows, a SELECT's answer or a table's history."""

    kind: Literal["cache", "view", "archive"]
    table: str
    """In lower case, with its database. For a view, the first that it reads."""
    part: str = ""
    """The producer's name, or the SELECT."""


class Placement(BaseModel, frozen=True):
    id: str
    """A cache or an archive is given it too. A view cannot be, so its name ends with the start of it."""
    policy_id: str
    goal: Goal
    subject: Subject
    tables: tuple[str, ...]
    originals: tuple[str, ...]
    """The ids of those tables, and of a cache's producer. A copy that goes with one has not been rejected."""
    name: str
    statement: str
    reason: str
    allowance: int
    """The bytes that it is taken to hold until it has been measured."""
    ttl: float = 0
    seconds_before: float
    """How long the queries that it is for took without it."""
    began_at: datetime
    used_at: datetime
    """It has answered no earlier than this, and perhaps since."""
    state: Literal["trying", "kept", "dropped", "failed"] = "trying"
    outcome: str = ""
    copy_id: str | None = None
    """Set once the copy has been made."""
    rests_until: datetime | None = None
    """Once it has ended, nothing more is tried for its subject until then."""

    @property
    def is_wanted(self) -> bool:
        return self.state in ("trying", "kept")

    def but(self, **changes: Any) -> "Placement":
        return self.model_copy(update=changes)


class PlacementEntries:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def all(self) -> list[Placement]:
        """Oldest first."""
        found = (_load(stored) for _, stored in self._journal.items(_PREFIX))
        return sorted(found, key=lambda each: (each.began_at, each.id))

    def of(self, policy_id: str) -> list[Placement]:
        return [each for each in self.all() if each.policy_id == policy_id]

    def stamp(self, draft: Draft | None = None) -> str | None:
        """It differs after each change of any of them. The draft then depends on it."""
        stamp: str | None = (draft or self._journal).get(_LAST_CHANGE)
        return stamp

    def include(self, draft: Draft, placement: Placement) -> None:
        self._set(draft, placement, {"format": FORMAT, **placement.model_dump(mode="json")})

    def remove(self, draft: Draft, placement: Placement) -> None:
        self._set(draft, placement, None)

    def _set(self, draft: Draft, placement: Placement, stored: Mapping[str, Any] | None) -> None:
        draft.set(f"{_PREFIX}{placement.id}", stored)
        draft.set(_LAST_CHANGE, uuid.uuid4().hex)


def _load(stored: Mapping[str, Any]) -> Placement:
    return load_model("A policy's copy", Placement, stored, FORMAT)
