"""What the schema of a producer outside Rowtide means for the table that it writes to."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rowtide_schemas import avsc
from rowtide_schemas.compatibility import problems, sources_of
from rowtide_schemas.datatypes import NESTED, DataType, Kind
from rowtide_schemas.errors import IncompatibleSchema
from rowtide_schemas.schema import Column, RecordSchema
from rowtide_schemas.table import TableDefinition


def equivalent(first: RecordSchema, second: RecordSchema) -> bool:
    """Whether they differ only in how full names are spelt, which each Avro library does its own way."""
    return bool(avsc.inline(json.loads(first.text)) == avsc.inline(json.loads(second.text)))


def misfits(table: RecordSchema, key: Sequence[str], writer: RecordSchema) -> list[str]:
    """Empty if the table can read every value of the writer, and that has its key."""
    sources = dict(zip(table.names, sources_of(table.record, writer.record), strict=True))
    if lacking := [f"key column {name} is not written" for name in key if sources[name] is None]:
        return lacking
    # Avro would read any record at all as a row of defaults.
    is_alien = all(source is None for source in sources.values())
    return problems(table, writer, converting=True) or ["it has none of the table's columns"] * is_alien


def require_readable(table: TableDefinition, writer: RecordSchema) -> None:
    if found := misfits(table.schema, table.key, writer):
        raise IncompatibleSchema("; ".join(found))


def accommodating(history: Sequence[TableDefinition], writer: RecordSchema) -> TableDefinition:
    """The last of a table's definitions, grown if need be to keep all that the writer sends.

    A field that an earlier definition had was dropped on purpose, and stays so. Raises SchemaError.
    """
    table = history[-1]
    new = set.intersection(*(set(_unread(each.schema.record, writer.record)) for each in history))
    sources = sources_of(table.schema.record, writer.record)
    columns = [
        column if source is None else _grown(column, writer.columns[source], new)
        for column, source in zip(table.schema.columns, sources, strict=True)
    ]
    columns += [column for column in writer.columns if (column.name,) in new]
    if columns != list(table.schema.columns):
        table = replace(table, schema=table.schema.with_columns(columns))
        table.validate_after(history)
    require_readable(table, writer)
    return table


def _grown(column: Column, written: Column, new: set[tuple[str, ...]]) -> Column:
    """The column with the writer's type, if that is a wider one of the same kind."""
    wider = replace(column, avro=written.avro)
    ours, theirs = (RecordSchema.build("column", None, [each]) for each in (column, wider))
    gains_fields = any(path[0] == written.name for path in new)
    if column.field.type.kind is not wider.field.type.kind:
        return column
    if not gains_fields and (not problems(ours, theirs, converting=True) or problems(theirs, ours)):
        return column
    for path in _unread(theirs.record, ours.record):
        raise IncompatibleSchema(f"it changes column {column.name}, but lacks the field {'.'.join(path)}")
    return wider


def _unread(reader: DataType, writer: DataType) -> Iterator[tuple[str, ...]]:
    """The path of each field of the writer that the reader would skip."""
    if reader.kind is not writer.kind or reader.kind not in NESTED:
        return
    if reader.kind is not Kind.STRUCT:
        yield from _unread(reader.item, writer.item)
        return
    readers = dict(zip(sources_of(reader, writer), reader.fields, strict=True))
    for position, field in enumerate(writer.fields):
        if position in readers:
            yield from ((field.name, *path) for path in _unread(readers[position].type, field.type))
        else:
            yield (field.name,)
