"""Changes to a foreign table, applied as a sink would apply them."""

from collections.abc import Sequence

import pyarrow as pa

from rowtide.connectors import Changes, Column, ConnectorError, Op, RowRefused, Shape
from rowtide.predicates import Predicate, Values
from rowtide_connectors.databases import writing
from rowtide_connectors.databases.fitting import keeps
from rowtide_connectors.databases.target import Target
from rowtide_connectors.foreign.readers import Reader
from rowtide_schemas.datatypes import Kind

_KEYS_A_QUERY = 100


def apply(
    target: Target, reader: Reader, own: Sequence[Column], shape: Shape, changes: Changes[pa.RecordBatch]
) -> None:
    """`own` has the columns with the types that suit them."""
    held, suited = {each.name: each for each in target.columns()}, {each.name: each.sql_type for each in own}
    for column in shape.columns:
        if not (found := held.get(column.name)):
            raise ConnectorError(f"{target} has no column {column.name} that can be written.")
        is_suited = column.sql_type == suited[column.name]
        if not (is_suited or keeps(target, found, column, target.plain_type(column, ()))):
            raise ConnectorError(
                f"{column.name} is {found.type} in {target}, which would not keep every {column.sql_type}. "
                f"To write to it, declare it as {suited[column.name]}."
            )
    target.held = {column.name: held[column.name] for column in shape.columns}
    target.key = shape.key
    if not shape.key:
        writing.append(target, changes.rows)
        return
    deleted = changes.are(Op.DELETE).copy()
    writing.Replica(target, owns_every_column=False).apply(changes.rows, deleted)
    key = [column for column in shape.columns if column.name in shape.key]
    if any(column.field.type.kind is Kind.TEXT for column in key):
        _require_own_rows(target, reader, key, changes.rows.select(shape.key).filter(~deleted))


def _require_own_rows(target: Target, reader: Reader, key: Sequence[Column], keys: pa.RecordBatch) -> None:
    """An index that ignores case or spaces lets a row overwrite that of another key."""
    for start in range(0, len(keys), _KEYS_A_QUERY):
        rows = keys[start : start + _KEYS_A_QUERY].to_pylist()
        cases = tuple({name: Values.of([value]) for name, value in row.items()} for row in rows)
        where = reader.filter(key, Predicate(cases))
        sql, parameters = reader.query(
            f"SELECT count(*) FROM {reader.table} WHERE {where.sql}", where.parameters
        )
        if target.run(sql, *parameters).scalar_one() < len(rows):
            raise RowRefused(f"{target} would take a key for another, which differs in case or in spaces")
