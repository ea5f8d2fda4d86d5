"""What an on-demand producer's function is given."""

from functools import cached_property
from typing import Any, NamedTuple

from rowtide.errors import NotFound
from rowtide.predicates import Predicate, Values
from rowtide.predicates.reading import predicate_of
from rowtide.sql.duck import Duck
from rowtide_schemas.errors import suggestion
from rowtide_schemas.schema import RecordSchema


class Where:
    """The rows that a query wants. It is false if that is all of them. Giving others too does no harm."""

    def __init__(self, sql: str | None, schema: RecordSchema, duck: Duck) -> None:
        self._sql = sql
        self._schema = schema
        self._duck = duck

    def __bool__(self) -> bool:
        return self._sql is not None

    def __str__(self) -> str:
        return self.sql

    def __repr__(self) -> str:
        return f"Where({self.sql!r})"

    @property
    def sql(self) -> str:
        """A condition in DuckDB's dialect."""
        return self._sql or "TRUE"

    def values(self, column: str) -> list[Any] | None:
        """The only values wanted in the column, with None for NULL. None if there is no such list."""
        wanted = self._wanted(column)
        if wanted.points is None:
            return None
        return [*wanted.points, None] if wanted.has_null else wanted.points

    def bounds(self, column: str) -> tuple[Any, Any]:
        """Every row that is wanted has low <= column <= high. None is no bound."""
        wanted = self._wanted(column)
        if wanted.has_null or not wanted.ranges:
            return None, None
        return wanted.ranges[0].low, wanted.ranges[-1].high

    def _wanted(self, name: str) -> Values:
        if not (column := self._schema.find(name)):
            raise NotFound(f"The table has no column {name}.{suggestion(name, self._schema.names)}")
        return self._predicate.values(column.name)

    @cached_property
    def _predicate(self) -> Predicate:
        return predicate_of(self._sql, self._schema, self._duck)


class Request(NamedTuple):
    columns: list[str]
    """The ones that the query uses. The function may give any others of the table's too."""
    where: Where
    limit: int | None
    """Any so many rows will do. There is a limit only when there is no filter."""
