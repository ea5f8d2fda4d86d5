"""A read-only connection to a database. Each database's subclass has what is particular to it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from rowtide.connectors import Column, ConnectorError, Request, Shape
from rowtide.connectors.foreign import Given, no_longer_unique
from rowtide.connectors.naming import own_column_name
from rowtide.predicates import Predicate
from rowtide_connectors.foreign.filters import MARKER, Comparison, Filter, nulls_only
from rowtide_schemas.datatypes import NESTED, Kind


class Name(NamedTuple):
    schema: str | None
    """None is the connection's own."""
    table: str

    def __str__(self) -> str:
        return ".".join(filter(None, self))


class Query(NamedTuple):
    sql: str
    parameters: Sequence[Any] = ()


class Reader(ABC):
    """Between `begin` and `end` it is about one table, whose definition cannot change meanwhile.

    A `Column` has the source's name for it, and the type as which it is wanted.
    """

    MARKER: ClassVar[str] = "%s"
    table: str
    """As it is written in a statement."""
    natives: Mapping[str, Any]
    """What the database says of each column now."""

    @abstractmethod
    def __init__(self, url: str) -> None: ...

    @abstractmethod
    def listed(self) -> list[Name]:
        """Its tables and views."""

    @abstractmethod
    def begin(self, name: Name) -> None:
        """Start a transaction, and set `table` and `natives`."""

    @abstractmethod
    def end(self) -> None: ...

    @abstractmethod
    def columns(self) -> list[Column]:
        """With the types that suit them."""

    @abstractmethod
    def keys(self) -> list[list[str]]:
        """The columns that no two rows can share, with the primary key first."""

    @abstractmethod
    def quote(self, name: str) -> str: ...

    @abstractmethod
    def comparisons(self, column: Column) -> list[Comparison]:
        """Best first. It has none if values that differ there may be read as the same."""

    @abstractmethod
    def rows(self, query: Query) -> Iterator[Sequence[Any]]:
        """Only a few are in memory at once."""

    @abstractmethod
    def given(self, columns: Sequence[Column], values: Sequence[Sequence[Any]]) -> Given:
        """From the values of each column."""

    @abstractmethod
    def cancel(self) -> None:
        """Stop the statement that is running. Any thread may call this."""

    @abstractmethod
    def close(self) -> None: ...

    def selected(self, column: Column) -> str:
        return self.quote(column.name)

    def has_nulls(self, key: Sequence[str]) -> bool:
        return False

    def is_lost(self) -> bool:
        """Whether a new connection would reach another database than this one does."""
        return False

    def version(self) -> str | None:
        return None

    def shape(self, name: Name, expected: Sequence[Column]) -> Shape:
        columns = self.columns()
        declared = {own_column_name(each.name).lower(): each for each in expected or columns}
        wanted = (declared.get(own_column_name(each.name).lower()) for each in columns)
        distinct = {
            own.name
            for own, each in zip(columns, wanted, strict=True)
            if each
            and each.field.type.kind is not Kind.FLOAT
            and self.comparisons(Column(own.name, each.avro))
        }
        keys = (key for key in self.keys() if distinct.issuperset(key) and not self.has_nulls(key))
        return Shape(str(name), columns, next(keys, []))

    def require(self, columns: Iterable[Column], key: Collection[str]) -> None:
        """That the table is still as its producer was made for."""
        advice = "Make it again, with CREATE OR REPLACE."
        for column in columns:
            if column.name not in self.natives:
                raise ConnectorError(f"{self.table} no longer has the column {column.name}. {advice}")
        if key and not any(set(each) <= set(key) for each in self.keys()):
            raise no_longer_unique(self.table, key)

    def select(self, request: Request) -> Query:
        self.require(request.columns, request.key)
        where = self.filter(request.columns, request.where)
        sql = f"SELECT {', '.join(map(self.selected, request.columns))} FROM {self.table}"
        if where.sql != "1 = 1":
            sql += f" WHERE {where.sql}"
        if request.limit is not None and where.is_exact:
            sql += f" LIMIT {min(request.limit, 2**63 - 1):d}"
        return self.query(sql, where.parameters)

    def filter(self, columns: Iterable[Column], where: Predicate) -> Filter:
        def ways(column: Column) -> list[Comparison]:
            # The JSON text null is read as a list that is NULL.
            is_nested = column.field.type.kind in NESTED
            return [] if is_nested else [*self.comparisons(column), nulls_only(self.quote(column.name))]

        return Filter(
            where, {each.name: ways(each) for each in columns if each.name in where.columns}.__getitem__
        )

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> Query:
        """As the driver takes it."""
        escaped = sql.replace("%", "%%") if self.MARKER == "%s" else sql
        return Query(escaped.replace(MARKER, self.MARKER), parameters)


def missing(name: Name) -> ConnectorError:
    return ConnectorError(f"There is no table or view {name}.")


def are_alike(wanted: Column, own: Column) -> bool:
    """Whether the values of `own` are read as `wanted` with no rounding, or else not at all."""
    kinds = {wanted.field.type.kind, own.field.type.kind}
    if kinds <= {Kind.DATE, Kind.TIMESTAMP} or kinds == {Kind.TIME}:
        return wanted.field.type.tick == 1
    if kinds == {Kind.FLOAT}:
        return wanted.sql_type == "DOUBLE"
    return kinds <= {Kind.INTEGER, Kind.DECIMAL} or kinds in ({Kind.BOOLEAN}, {Kind.UUID}, {Kind.BLOB})
