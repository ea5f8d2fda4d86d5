"""Turns INSERT into rows to publish, and DELETE into tombstones."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from rowtide.arrays import slices
from rowtide.clock import micros, now_micros
from rowtide.errors import QueryError
from rowtide.output.forms import Row
from rowtide.publishing.outgoing import Outgoing
from rowtide.results import Result
from rowtide.sql.dialect import Statement, clauses_beyond, parse_one, quote
from rowtide.sql.parameters import NOT_PLAIN, Bindings, plain_value
from rowtide.sql.source import source
from rowtide.tuples.rules import future_faults
from rowtide_schemas.keys import encode_keys
from rowtide_schemas.table import TableDefinition

_DELETE_BYTES = 4 * 1024 * 1024


def insert_columns(insert: exp.Insert, table: TableDefinition) -> Sequence[str]:
    for clause in clauses_beyond(insert, "this", "expression", "by_name", "with_", "default"):
        if clause in ("CONFLICT", "ALTERNATIVE"):
            raise QueryError(
                "INSERT always replaces a key's row. To keep existing rows, "
                "write INSERT ... SELECT ... WHERE key NOT IN (SELECT key FROM t)."
            )
        raise QueryError(f"INSERT does not support {clause}.")
    if not isinstance(insert.this, exp.Schema):
        return table.schema.names
    names = [table.column(column.name).name for column in insert.this.expressions]
    if len(set(names)) < len(names):
        raise QueryError("The INSERT names a column twice.")
    return names


def require_width(given: int, names: Sequence[str], what: str) -> None:
    if given != len(names):
        raise QueryError(f"{what} has {given} values, for the {len(names)} columns {', '.join(names)}.")


class ValuesRows:
    """The rows of INSERT ... VALUES.

    Each cell is worked out alone. DuckDB would first bring a column's cells to one type, and so read the
    text '007' beside the number 8 as 7.
    """

    def __init__(self, insert: exp.Insert, names: Sequence[str], bindings: Bindings) -> None:
        if clauses_beyond(insert.expression, "expressions"):
            raise QueryError("VALUES takes only rows, with a comma between them.")
        self._insert = insert
        self._rows: list[Row] = []
        self._computed: list[tuple[Row, str, exp.Expr]] = []
        for number, cells in enumerate(insert.expression.expressions, 1):
            require_width(len(cells.expressions), names, f"Row {number}")
            self._rows.append(row := {})
            for name, cell in zip(names, cells.expressions, strict=True):
                if isinstance(cell, exp.Var) and cell.name.upper() == "DEFAULT":
                    continue
                row[name] = plain_value(cell, bindings)
                if row[name] is NOT_PLAIN:
                    self._computed.append((row, name, cell))

    def query(self) -> Statement | None:
        """A SELECT of the cells that are not plain values, if there are any."""
        cells = [f"({source(cell)}) AS cell_{number}" for number, (_, _, cell) in enumerate(self._computed)]
        return parse_one(f"{_ctes(self._insert)} SELECT {', '.join(cells)}") if cells else None

    def rows(self, answer: Result | None) -> list[Row]:
        values: list[Any] = []
        if answer is not None:
            if len(answer) != 1:
                raise QueryError("Each cell of VALUES must be one value. Use INSERT ... SELECT for more.")
            values = list(next(iter(answer)).values())
        for (row, name, _), value in zip(self._computed, values, strict=True):
            row[name] = value
        return self._rows


def doomed_rows(delete: exp.Delete, table: TableDefinition, columns: Sequence[str] = ()) -> Statement:
    """The latest query for the rows that a DELETE names: for these columns, or else their keys and times."""
    extra = clauses_beyond(delete, "this", "where", "with_") + clauses_beyond(
        delete.this, "this", "db", "alias"
    )
    for clause in extra:
        raise QueryError(f"DELETE does not support {clause}. Put other tables in a subquery in WHERE.")
    if not (table.key or columns):
        raise QueryError(
            f"{table.name} has no primary key, so it has no rows to delete. Set history_retention."
        )
    # Fully named, so that no CTE can stand in for the table.
    target = ".".join(map(quote, table.name)) + (
        f" AS {quote(delete.this.alias)}" if delete.this.alias else ""
    )
    where = f"WHERE {source(delete.args['where'].this)}" if delete.args.get("where") else ""
    selected = ", ".join(map(quote, columns or (*table.key, "_ts")))
    return parse_one(f"{_ctes(delete)} SELECT {selected} FROM {target} {where}")


def selected_rows(insert: exp.Insert) -> Statement:
    query, ctes = source(insert.expression), _ctes(insert)
    return parse_one(f"{ctes} FROM ({query})" if ctes else query)


def _ctes(statement: exp.Expr) -> str:
    return source(statement.args["with_"]) if statement.args.get("with_") else ""


def _now_as_event_time(table: TableDefinition) -> int:
    """In a table dated by day, a row dated today must be able to follow today's delete."""
    now, by_day = now_micros(), pa.types.is_date(table.column(table.options.event_time or "").arrow_type)
    return now - now % micros(timedelta(days=1)) if by_day else now


def tombstones(doomed: Result, table: TableDefinition) -> Iterator[Outgoing]:
    for batch in doomed.batches():
        for rows in slices(batch, size=_DELETE_BYTES):
            keys = pa.record_batch(
                {column.name: rows[column.name].cast(column.arrow_type) for column in table.key_columns}
            )
            deletes = Outgoing.deletes(encode_keys(keys, table.key_columns))
            # With no event time, arrival decides, and this machine's clock has no say.
            if table.options.event_time:
                times = pc.max_element_wise(rows["_ts"].view(pa.int64()), _now_as_event_time(table))
                for fault in future_faults(times, now_micros(), table.options):
                    raise QueryError(f"A row cannot be deleted yet: {fault.reason}. Nothing was deleted.")
                deletes = deletes.dated(times)
            yield deletes
