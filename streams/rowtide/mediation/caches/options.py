"""The options of CREATE CACHE."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ByteSize, Field

from rowtide.catalog import Table
from rowtide.catalog.producers import Producer
from rowtide.errors import QueryError
from rowtide_schemas.options import options_of
from rowtide_schemas.table import Duration

_ANY_CASE = BeforeValidator(lambda given: str(given).lower())


class CacheOptions(BaseModel, frozen=True):
    load: Annotated[Literal["declared", "on demand", "results"], _ANY_CASE] = "declared"
    by: str | None = None
    keep: Annotated[Literal["ttl", "invalidation", "replication"], _ANY_CASE] = "ttl"
    ttl: Annotated[Duration, Field(gt=timedelta())] = timedelta(minutes=5)
    changes: str | None = None
    max_size: ByteSize = Field(default=ByteSize(256_000_000), gt=0)
    writes: Annotated[Literal["at once", "later"], _ANY_CASE] = "at once"

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        options = options_of("Caches", cls, given, QueryError)
        if mistake := options._mistake():
            raise QueryError(mistake)
        return options

    def group_columns(self, table: Table, producer: Producer) -> list[str]:
        """`by`, or else the key. With neither, there are none."""
        if self.by is None:
            return list(table.definition.key or producer.key)
        return list(dict.fromkeys(table.definition.column(name.strip()).name for name in self.by.split(",")))

    def _mistake(self) -> str | None:
        given, is_replicated = self.model_fields_set, self.keep == "replication"
        if "by" in given and self.load != "on demand":
            return "The option by goes with load = 'on demand'."
        if "ttl" in given and self.keep != "ttl":
            return f"A cache that is kept by {self.keep} has no ttl. Leave one of them out."
        if "changes" in given and self.keep == "ttl":
            return "The option changes goes with keep = 'invalidation' or keep = 'replication'."
        if is_replicated and not self.changes:
            return "Replication needs the table that a CREATE SOURCE fills. Give it as changes = '...'."
        if is_replicated and (self.load != "declared" or "max_size" in given):
            return "A replicated cache loads and stores no rows of its own. Leave out load and max_size."
        return None
