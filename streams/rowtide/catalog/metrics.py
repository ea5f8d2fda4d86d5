"""Metrics as the catalog holds them. One goes with any table that it reads."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field

from rowtide.catalog.journal import Draft, Journal
from rowtide.catalog.table import Table, table_key
from rowtide.errors import AlreadyExists, NotFound, QueryError, TableChanged
from rowtide.formats import load_model
from rowtide_schemas.errors import suggestion
from rowtide_schemas.options import options_of
from rowtide_schemas.table import TableName

FORMAT = 1
_PREFIX = "metric/"
_LAST_CREATED = "last-metric"
"""Creating one writes this, so that a racing DROP of its table, or a metric that would clash, sees it."""


class MetricOptions(BaseModel, frozen=True, extra="forbid"):
    type: Literal["gauge", "counter"] = "gauge"
    help: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    max_series: Annotated[int, Field(strict=True, ge=1, le=100_000)] = 1000

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        return options_of("Metrics", cls, given, QueryError)


class Metric(BaseModel, frozen=True):
    id: str
    """Replacing it gives another."""
    name: str
    options: MetricOptions
    query: str
    database: str
    """The one that the query's bare names are in."""
    creator: str | None
    """An account's id, or None for a direct connection."""
    tables: tuple[TableName, ...]
    labels: tuple[str, ...]
    values: dict[str, str]
    """By column, the name of its series. A column that `*` gains later is not shown."""

    @property
    def families(self) -> set[str]:
        """Prometheus takes a counter's name to be the same without its `_total`."""
        return {name.lower().removesuffix("_total") for name in self.values.values()}


class MetricEntries:
    def __init__(self, journal: Journal, find_table: Callable[[TableName], Table | None]) -> None:
        self._journal = journal
        self._find_table = find_table

    def all(self) -> list[Metric]:
        return [_load(stored) for _, stored in sorted(self._journal.items(_PREFIX))]

    def find(self, name: str) -> Metric | None:
        stored = self._journal.get(_key(name))
        return _load(stored) if stored else None

    def get(self, name: str) -> Metric:
        if metric := self.find(name):
            return metric
        raise NotFound(f"There is no metric {name}.{suggestion(name, (each.name for each in self.all()))}")

    def reading(self, draft: Draft, tables: Collection[TableName]) -> list[Metric]:
        """The draft fails if another is created."""
        draft.get(_LAST_CREATED)
        topics = {name.topic for name in tables}
        return [metric for metric in self.all() if any(name.topic in topics for name in metric.tables)]

    async def create(self, metric: Metric, tables: Sequence[Table], *, replace: bool) -> None:
        def write(draft: Draft) -> None:
            if (taken := draft.get(_key(metric.name))) and not replace:
                raise AlreadyExists(f"Metric {taken['name']} already exists.")
            for table in tables:
                draft.get(table_key(table.name))
                if self._find_table(table.name) is not table:
                    raise TableChanged(f"{table.name} changed while the metric was being created. Try again.")
            for other in self.all():
                if _key(other.name) != _key(metric.name) and (shared := other.families & metric.families):
                    raise QueryError(
                        f"The metric {other.name} already gives {min(shared)}. Choose another name."
                    )
            draft.set(_key(metric.name), {"format": FORMAT, **metric.model_dump(mode="json")})
            draft.set(_LAST_CREATED, metric.id)

        await self._journal.change(write)

    async def drop(self, name: str) -> None:
        await self._journal.change(lambda draft: draft.set(_key(self.get(name).name), None))

    def drop_readers(self, draft: Draft, tables: Collection[TableName], *, cascade: bool) -> None:
        """For the draft that drops these tables. Without `cascade` there is just one."""
        for metric in self.reading(draft, tables):
            if not cascade:
                raise QueryError(
                    f"The metric {metric.name} reads {next(iter(tables))}. Drop it first, or add CASCADE."
                )
            draft.set(_key(metric.name), None)


def _load(stored: Mapping[str, Any]) -> Metric:
    return load_model("A metric", Metric, stored, FORMAT)


def _key(name: str) -> str:
    return f"{_PREFIX}{name.lower()}"
