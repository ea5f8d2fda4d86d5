"""A table of a SQLite file."""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

from rowtide.connectors import Column, ConnectorError, Foreign, Options, Request, Shape, Url
from rowtide.connectors.foreign import Given
from rowtide.predicates.writing import as_sql
from rowtide_connectors.sqlite.database import Database, path_of, quoted

_TYPES = {"INT": "BIGINT", "REAL": "DOUBLE", "DOUB": "DOUBLE"}


class SQLiteOptions(Options, frozen=True):
    url: Url
    table: str


class SQLiteTable(Foreign):
    Options = SQLiteOptions

    def describe(self, expected: Sequence[Column]) -> Shape:
        with closing(self._open()) as database:
            found = database.rows(
                "SELECT name, upper(type), pk FROM pragma_table_info(?)", self.options.table
            )
        if not found:
            raise ConnectorError(f"There is no table {self.options.table}.")
        columns = [
            Column.from_sql(name, next((own for word, own in _TYPES.items() if word in kind), "TEXT"))
            for name, kind, _ in found
        ]
        return Shape(self.options.table, columns, [name for name, _, place in found if place])

    def scan(self, request: Request) -> Generator[Given]:
        sql, parameters = self._query(request)
        with closing(self._open()) as database:
            names = [column.name for column in request.columns]
            yield [dict(zip(names, row, strict=True)) for row in database.rows(sql, *parameters)]

    def explain(self, request: Request) -> str:
        self._open().close()
        return self._query(request)[0]

    def _open(self) -> Database:
        return Database(path_of(self.options.url.get_secret_value()))

    def _query(self, request: Request) -> tuple[str, list[Any]]:
        parameters: list[Any] = []

        def spell(column: str, value: Any) -> str:
            parameters.append(value)
            return "?"

        where = request.where.only(
            [each.name for each in request.columns if each.sql_type in ("BIGINT", "VARCHAR")]
        )
        names = ", ".join(quoted(column.name) for column in request.columns)
        limit = f" LIMIT {request.limit}" if request.limit and where.is_exact else ""
        return (
            f"SELECT {names} FROM {quoted(self.options.table)} WHERE {as_sql(where, quoted, spell)}{limit}",
            parameters,
        )
