"""What a table is: its columns, key, checks and options, and how these may change."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

import pyarrow as pa
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PlainSerializer

from rowtide_schemas.compatibility import Compatibility, check_compatible
from rowtide_schemas.durations import format_duration, parse_duration
from rowtide_schemas.errors import SchemaError, suggestion
from rowtide_schemas.keys import check_key_columns
from rowtide_schemas.options import options_of
from rowtide_schemas.schema import Column, RecordSchema

MAX_TUPLE_BYTES = 1024 * 1024
MAX_KEY_BYTES = 3 * MAX_TUPLE_BYTES
"""More than any tuple's key can take as text, and small enough to be written again with its stamp."""
HIDDEN_KEY = "_key"
"""The key of a view that does not show what identifies its rows. Queries see it as a pseudo-column."""

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,99}")
_TOPIC = r"^[A-Za-z0-9._-]{1,249}$"
_REGISTRY = re.compile(r"env:\w+|file:/[^'\\]+|https?://[^\s'\\@?#]+")

Duration = Annotated[
    timedelta, BeforeValidator(lambda text: parse_duration(str(text))), PlainSerializer(format_duration)
]


def check_name(kind: str, name: str) -> None:
    """Names become Kafka topics, and Rowtide's own topics start with an underscore or hold a hyphen."""
    if not _NAME.fullmatch(name):
        raise SchemaError(
            f"{name[:120]!r} cannot name a {kind}: start with a letter, "
            "and use at most 100 ASCII letters, digits and underscores."
        )


def _registry_reference(text: str) -> str:
    if not _REGISTRY.fullmatch(text):
        raise ValueError(
            "write an http(s) URL, env:NAME or file:/PATH. The catalog keeps no secret, "
            "so a URL with a password must come from env: or file:"
        )
    return text


class TableName(NamedTuple):
    database: str
    table: str

    def __str__(self) -> str:
        return f"{self.database}.{self.table}"

    @property
    def topic(self) -> str:
        return str(self).lower()


class TableOptions(BaseModel, frozen=True, extra="forbid"):
    event_time: str | None = None
    latest_retention: Annotated[Duration, Field(gt=timedelta())] | None = None
    history_retention: Annotated[Duration, Field(gt=timedelta())] | None = None
    max_future: Duration = timedelta(hours=1)
    partitions: int = Field(default=4, ge=1, le=1024, strict=True)
    compatibility: Annotated[
        Literal["BACKWARD_TRANSITIVE", "FULL_TRANSITIVE"], BeforeValidator(lambda text: str(text).upper())
    ] = "BACKWARD_TRANSITIVE"
    topic: Annotated[str, Field(pattern=_TOPIC)] | None = None
    """Someone else's topic, which the table adopts. `registry` and `subject` say where its schemas are."""
    registry: Annotated[str, AfterValidator(_registry_reference)] | None = None
    subject: Annotated[str, Field(pattern=r"^[^\x00-\x1f'\\]{1,255}$")] | None = None

    @property
    def adopted_subject(self) -> str:
        return self.subject or f"{self.topic}-value"

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """A copy with these options set. None puts one back to its default."""
        return options_of("Tables", type(self), {**self.model_dump(), **changes}, SchemaError)


class Check(NamedTuple):
    name: str
    condition: str
    """DuckDB SQL."""
    columns: tuple[str, ...]


@dataclass(frozen=True)
class TableDefinition:
    name: TableName
    schema: RecordSchema
    key: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()
    computed_defaults: Mapping[str, str] = field(default_factory=dict)
    """SQL for the defaults that Avro cannot hold, such as `now()`."""
    options: TableOptions = field(default_factory=TableOptions)
    is_view: bool = False
    is_foreign: bool = False
    """Whether its rows stay with its producers, who are asked when it is queried."""

    def column(self, name: str) -> Column:
        column = self.schema.find(name)
        if column is None:
            raise SchemaError(f"{self.name} has no column {name}.{suggestion(name, self.schema.names)}")
        return column

    @cached_property
    def key_columns(self) -> list[Column]:
        return [self.column(name) for name in self.key]

    @property
    def hides_key(self) -> bool:
        return self.is_view and self.key == (HIDDEN_KEY,)

    @cached_property
    def shown(self) -> "TableDefinition":
        """Without a hidden key."""
        if not self.hides_key:
            return self
        columns = (column for column in self.schema.columns if column.name != HIDDEN_KEY)
        return replace(self, schema=self.schema.with_columns(columns), key=())

    def validate(self) -> None:
        check_name("table", self.name.table)
        check_key_columns(self.key_columns)
        if len(set(self.key)) < len(self.key):
            raise SchemaError("The primary key names a column twice.")
        for column in self.key_columns:
            if column.nullable and not self.is_view:
                raise SchemaError(f"Key column {column.name} must not allow NULL.")
        if self.schema.find(HIDDEN_KEY) and not self.hides_key:
            raise SchemaError(f"The name {HIDDEN_KEY} is reserved for a pseudo-column. Choose another.")
        if (self.options.registry or self.options.subject) and not self.options.topic:
            raise SchemaError("The options registry and subject describe an adopted topic. Give topic too.")
        if self.options.event_time:
            column = self.column(self.options.event_time)
            if not (pa.types.is_timestamp(column.arrow_type) or pa.types.is_date(column.arrow_type)):
                raise SchemaError(
                    f"The event time must be a TIMESTAMPTZ, TIMESTAMP or DATE, "
                    f"but {column.name} is {column.sql_type}."
                )

    def validate_after(self, earlier: Sequence["TableDefinition"]) -> None:
        """Refuse a change that would move keys, change winners or strand old tuples."""
        previous = earlier[-1]
        for option in ("partitions", "event_time", "topic", "subject"):
            if getattr(self.options, option) != getattr(previous.options, option):
                raise SchemaError(f"A table's {option} cannot change. Copy it into a new table instead.")
        for name in filter(None, (*previous.key, previous.options.event_time)):
            column = self.schema.find(name)
            if not column or (column.name, column.sql_type) != (name, previous.column(name).sql_type):
                role = "part of the primary key" if name in previous.key else "the event time"
                raise SchemaError(f"Column {name} is {role}, so it cannot be dropped, renamed or retyped.")
        for check in self.checks:
            for name in set(check.columns) - set(self.schema.names):
                raise SchemaError(
                    f"Check {check.name} uses column {name}. DROP CONSTRAINT {check.name} first."
                )
        if self.options.topic and not self._judges_as(previous):
            raise SchemaError(
                "An adopted table can gain columns, and change its retention and its registry's address. "
                "For anything else, drop it and adopt the topic again, which loses no record."
            )
        self.validate()
        schemas = [definition.schema for definition in earlier]
        check_compatible(self.schema, schemas, Compatibility[self.options.compatibility])

    def _judges_as(self, previous: "TableDefinition") -> bool:
        """An adopted topic's timestamps cannot say which rules were in force, so its rules never change."""
        return (
            self.schema.columns[: len(previous.schema.columns)] == previous.schema.columns
            and self.checks == previous.checks
            and self.options.max_future == previous.options.max_future
            and bool(self.options.registry) == bool(previous.options.registry)
        )
