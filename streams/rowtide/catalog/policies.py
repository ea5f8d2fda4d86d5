"""Policies as the catalog holds them. One knows its tables by name, and so outlasts them."""

import re
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, Field

from rowtide.catalog.archives import PLACE
from rowtide.catalog.journal import Draft, Journal
from rowtide.errors import NotFound, QueryError
from rowtide.formats import load_model
from rowtide.placement.hours import Hours
from rowtide.references import REFERENCE
from rowtide_schemas.errors import suggestion
from rowtide_schemas.options import options_of
from rowtide_schemas.table import Duration, TableName

FORMAT = 1
QUERIES_KEPT = timedelta(days=7)

Goal = Literal["availability", "response_time", "staleness"]
GOALS: tuple[Goal, ...] = get_args(Goal)

_KIND = "policy"


def _hours(text: str) -> str:
    Hours.parse(text)
    return text


def _place(text: str) -> str:
    if len(text) > 1000 or not re.fullmatch(f"{PLACE}|{REFERENCE}", text):
        raise ValueError("write an absolute path, s3://bucket/prefix, env:NAME or file:/PATH")
    return text


# No one wants to be available for 0.999% of the time, so that is a fraction given by mistake.
_Percent = Annotated[float, Field(gt=1, le=100), BeforeValidator(lambda given: str(given).rstrip("% "))]


class PolicyOptions(BaseModel, frozen=True, extra="forbid"):
    availability: _Percent | None = None
    response_time: Annotated[Duration, Field(gt=timedelta())] | None = None
    percentile: _Percent = 95
    staleness: Duration | None = None
    hours: Annotated[str, AfterValidator(_hours)] | None = None
    window: Annotated[Duration, Field(ge=timedelta(seconds=1), le=timedelta(days=1))] = timedelta(minutes=15)
    min_queries: Annotated[int, Field(strict=True, ge=1, le=1000)] = 5
    budget: Annotated[ByteSize, Field(ge=0)] = ByteSize(1024**3)
    priority: Annotated[int, Field(strict=True, ge=1, le=1_000_000)] = 100
    mode: Literal["advise", "auto"] = "advise"
    unused_for: Annotated[Duration, Field(ge=timedelta(seconds=1), le=QUERIES_KEPT)] = timedelta(days=4)
    archive_url: Annotated[str, AfterValidator(_place)] | None = None


class Policy(BaseModel, frozen=True):
    id: str
    """It stays through ALTER and OR REPLACE, and so its copies do."""
    name: str
    tables: tuple[TableName, ...]
    given: dict[str, Any]
    """Its options as they were written, and in that order."""

    @cached_property
    def options(self) -> PolicyOptions:
        return options_of("Policies", PolicyOptions, self.given, QueryError)

    @cached_property
    def goals(self) -> list[Goal]:
        """The one that matters most is first."""
        return [goal for name in self.given for goal in GOALS if goal == name]

    @cached_property
    def topics(self) -> frozenset[str]:
        """Its tables' names in lower case."""
        return frozenset(name.topic for name in self.tables)

    @property
    def rank(self) -> tuple[int, str]:
        return self.options.priority, self.name.lower()

    def covers(self, topics: Collection[str]) -> bool:
        return not self.topics.isdisjoint(topics)

    def target(self, goal: Goal) -> float:
        """In seconds, or for availability in percent."""
        target: timedelta | float = getattr(self.options, goal)
        return target.total_seconds() if isinstance(target, timedelta) else target

    def checked(self) -> Self:
        if self.options.response_time is None and "percentile" in self.given:
            raise QueryError("The option percentile belongs with response_time.")
        if not self.goals:
            raise QueryError(f"Give a policy at least one of these goals: {', '.join(GOALS)}.")
        return self


class PolicyEntries:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._loaded: tuple[int, list[Policy]] = 0, []

    @property
    def version(self) -> int:
        """Rises whenever any of them changes."""
        return self._journal.last_change(_KIND)

    def all(self) -> list[Policy]:
        """In order of priority."""
        if self._loaded[0] != self.version:
            found = (_load(stored) for _, stored in self._journal.items(_key("")))
            self._loaded = self.version, sorted(found, key=lambda policy: policy.rank)
        return self._loaded[1]

    def find(self, name: str) -> Policy | None:
        stored = self._journal.get(_key(name))
        return _load(stored) if stored else None

    def get(self, name: str) -> Policy:
        if policy := self.find(name):
            return policy
        raise NotFound(f"There is no policy {name}.{suggestion(name, (each.name for each in self.all()))}")

    def watch(self, draft: Draft, name: str) -> Policy | None:
        """As it is now, which the draft then depends on."""
        draft.get(_key(name))
        return self.find(name)

    async def put(self, name: str, define: Callable[[Policy | None], Policy]) -> None:
        """`define` is given the one that has the name, and is called again if that changes meanwhile."""

        def write(draft: Draft) -> None:
            policy = define(self.watch(draft, name)).checked()
            draft.set(_key(name), {"format": FORMAT, **policy.model_dump(mode="json")})

        await self._journal.change(write)

    def remove(self, draft: Draft, policy: Policy) -> None:
        if (now := self.watch(draft, policy.name)) is None or now.id != policy.id:
            raise NotFound(f"The policy {policy.name} has been dropped.")
        draft.set(_key(policy.name), None)


def _load(stored: Mapping[str, Any]) -> Policy:
    return load_model("A policy", Policy, stored, FORMAT)


def _key(name: str) -> str:
    return f"{_KIND}/{name.lower()}"
