"""A table as the catalog holds it: an id, its topics and every definition that it has had."""

import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

from rowtide.catalog.journal import Revision
from rowtide.catalog.registry import Registry
from rowtide.clock import micros
from rowtide.errors import QueryError
from rowtide.formats import load_model, require_known_fields
from rowtide.log import Topic, TopicSpec
from rowtide_schemas.schema import RecordSchema
from rowtide_schemas.table import Check, TableDefinition, TableName, TableOptions

CLOCK_SKEW_SECONDS = 0.25
"""The catalog and a table may be on brokers whose clocks differ."""

_FIELDS = {"id", "state", "topics", "adopted", "database", "name", "view", "foreign"}
_FIELDS |= {"schema_id", "key", "checks", "computed_defaults", "options"}


class TableVersion(NamedTuple):
    since: int
    """It governs the records appended after this time."""
    schema_id: int
    definition: TableDefinition


class Adoption(NamedTuple):
    topic: Topic
    starts: Sequence[int]
    """Where each partition began when it was adopted."""


@dataclass(frozen=True, eq=False)
class Table:
    """A snapshot: altering the table makes a new one."""

    id: str
    versions: Sequence[TableVersion]
    topics: Mapping[str, Topic]
    """Those that it owns, and that are deleted with it."""
    adoption: Adoption | None = None
    _seen_at: float = field(default_factory=time.monotonic)

    @classmethod
    def from_revisions(cls, revisions: Sequence[Revision], registry: Registry) -> Self:
        versions = [
            TableVersion(since, stored["schema_id"], load_definition(stored, registry))
            for since, stored in revisions
            if stored["state"] == "ready"
        ]
        stored = revisions[-1].value
        topics = {role: Topic(*topic) for role, topic in stored["topics"].items()}
        adopted = stored.get("adopted")
        return cls(stored["id"], versions, topics, adopted and Adoption(Topic(*adopted[0]), adopted[1]))

    @property
    def definition(self) -> TableDefinition:
        return self.versions[-1].definition

    @property
    def schema_id(self) -> int:
        return self.versions[-1].schema_id

    def seconds_until_in_force(self) -> float:
        """How long until every broker's clock has surely passed the last ALTER."""
        if len(self.versions) == 1:
            return 0
        age = max(time.monotonic() - self._seen_at, time.time() - self.versions[-1].since / 1000)
        return max(0, CLOCK_SKEW_SECONDS - age)

    @cached_property
    def schema_since(self) -> int:
        """After this, a record with `schema_id` has exactly the table's columns. Never, if adopted."""
        if self.adoption:
            return sys.maxsize
        changes = (
            newer.since for older, newer in pairwise(self.versions) if newer.schema_id != older.schema_id
        )
        return max(changes, default=0)

    @property
    def expired_before_last_change(self) -> int:
        """The arrival time, in microseconds, up to which an earlier history_retention let tuples go."""
        periods = (
            (older.definition.options.history_retention, newer.since)
            for older, newer in pairwise(self.versions)
        )
        return max((until * 1000 - micros(period) for period, until in periods if period), default=0)

    @property
    def name(self) -> TableName:
        return self.definition.name

    @property
    def tuples(self) -> Topic:
        return self.adoption.topic if self.adoption else self._topic("tuples")

    @property
    def is_view(self) -> bool:
        """Whether it holds a materialized view's rows. See `Catalog.views` for what keeps them."""
        return self.definition.is_view

    @property
    def is_foreign(self) -> bool:
        """Whether it has no topics. See `Catalog.producers` for where its rows are."""
        return self.definition.is_foreign

    @property
    def kind(self) -> str:
        return "view" if self.is_view else "foreign table" if self.is_foreign else "table"

    def require_log(self) -> None:
        if self.is_foreign:
            raise QueryError(
                f"{self.name} is a foreign table, which is asked when queried and has no log to follow. "
                "To follow its changes, copy it into a table with CREATE SOURCE."
            )

    def _topic(self, role: str) -> Topic:
        self.require_log()
        return self.topics[role]

    @property
    def read_only_reason(self) -> str | None:
        if self.is_view:
            return f"{self.name} is a view, and only its query changes it. Change the tables that it reads."
        if not self.adoption:
            return None
        return (
            f"{self.name} adopts the topic {self.tuples.name}, and only reads it. Write with a Kafka client."
        )

    @property
    def suspense(self) -> Topic:
        return self._topic("suspense")

    @property
    def changelog(self) -> Topic:
        """The state and checkpoints of the table's agent."""
        return self._topic("changelog")

    @property
    def latest(self) -> Topic:
        """Each key's winner. Keyed tables only."""
        return self._topic("latest")

    @property
    def moves(self) -> Topic:
        """Tuples that a foreign partitioner misplaced, on the way to their key's partition. Keyed only."""
        return self._topic("moves")

    @property
    def agent_id(self) -> str:
        return f"rowtide.{self.id}.latest"


def table_key(name: TableName) -> str:
    """Kafka confuses `.` with `_`, so names that differ only in those contend for one entry."""
    return f"table/{name.topic.replace('.', '_')}"


def belongings_prefix(table_id: str) -> str:
    """Starts the keys of the catalog's objects that go when the table does."""
    return f"of-table/{table_id}/"


def topic_specs(stored: Mapping[str, Any]) -> dict[str, TopicSpec]:
    """The topics that a stored table owns, by role."""
    if stored.get("foreign"):
        return {}
    public = TableName(stored["database"], stored["name"]).topic
    internal = f"_rowtide.{stored['id']}"
    partitions = stored["options"]["partitions"]
    specs = {
        "tuples": TopicSpec(public, partitions),
        "suspense": TopicSpec(f"{public}-suspense", 1, compacted=True, keeps_tombstones=True),
        "changelog": TopicSpec(f"{internal}.changelog", partitions, compacted=True),
    }
    if stored.get("adopted"):
        del specs["tuples"]
    if stored["key"]:
        specs["latest"] = TopicSpec(f"{public}-latest", partitions, compacted=True)
        specs["moves"] = TopicSpec(f"{internal}.moves", partitions)
    return specs


def store_definition(definition: TableDefinition, schema_id: int) -> dict[str, Any]:
    return {
        "database": definition.name.database,
        "name": definition.name.table,
        "schema_id": schema_id,
        "key": list(definition.key),
        "checks": [check._asdict() for check in definition.checks],
        "computed_defaults": dict(definition.computed_defaults),
        "options": definition.options.model_dump(exclude_none=True),
        **({"view": True} if definition.is_view else {}),
        **({"foreign": True} if definition.is_foreign else {}),
    }


def load_definition(stored: Mapping[str, Any], registry: Registry) -> TableDefinition:
    name = TableName(stored["database"], stored["name"])
    require_known_fields(f"The table {name}", stored, _FIELDS)
    return TableDefinition(
        name,
        RecordSchema.parse(registry.text(stored["schema_id"])),
        tuple(stored["key"]),
        tuple(
            Check(check["name"], check["condition"], tuple(check["columns"])) for check in stored["checks"]
        ),
        stored["computed_defaults"],
        load_model(f"The table {name}", TableOptions, stored["options"]),
        stored.get("view", False),
        stored.get("foreign", False),
    )
