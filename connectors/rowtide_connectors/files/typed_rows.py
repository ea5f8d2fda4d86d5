"""Parquet and Avro container files, which declare their columns' types."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq

from rowtide.errors import InputError, SchemaError
from rowtide.predicates import EVERYTHING, Predicate
from rowtide.publishing.inputs import InputBatch
from rowtide_connectors.files.avro_blocks import avro_blocks
from rowtide_connectors.files.content import Content
from rowtide_connectors.files.parquet_groups import groups_that_may_match
from rowtide_connectors.files.plain import Columns
from rowtide_schemas.names import DuplicateName, column_names
from rowtide_schemas.schema import Column, RecordSchema

_BATCH_BYTES = 2**21
_MOST_ROWS = 2**14


def read_parquet(
    content: Content, wanted: Columns | None = None, where: Predicate = EVERYTHING
) -> Iterator[InputBatch]:
    """Only the `wanted` columns, if they are given, and only the groups that may have rows of `where`."""
    with _open_parquet(content) as file:
        declared = _without_row_numbers(file.schema_arrow).names
        names = dict(zip(declared, _names(content, declared), strict=True))
        columns = {own: column for own, name in names.items() if wanted and (column := wanted.find(name))}
        read = list(columns if wanted else names)
        for index, first in groups_that_may_match(file, columns, where):
            group = file.metadata.row_group(index)
            size = min(_MOST_ROWS, 1 + _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size))
            for rows in file.iter_batches(size, [index], read if wanted else None, use_threads=False):
                rows.validate(full=True)  # Reading does not check that text is UTF-8.
                yield InputBatch(
                    rows.select(read).rename_columns([names[own] for own in read]),
                    range(first, first + len(rows)),
                    f"{content.name} row",
                )
                first += len(rows)


def read_avro(content: Content) -> Iterator[InputBatch]:
    with _open_avro(content) as (header, stream):
        schema = fastavro.parse_schema(json.loads(header.metadata["avro.schema"]))
        rows: list[Any] = []
        first, size = 1, 0
        for count, block in avro_blocks(content.name, stream, header.codec):
            unread = io.BytesIO(block)
            for _ in range(count):
                rows.append(fastavro.schemaless_reader(unread, schema))
                size += len(block) // count
                if size >= _BATCH_BYTES or len(rows) >= _MOST_ROWS:
                    yield InputBatch(rows, range(first, first + len(rows)), f"{content.name} row")
                    rows, first, size = [], first + len(rows), 0
            if unread.read(1):
                raise ValueError("a block holds more than its count of rows")
        yield InputBatch(rows, range(first, first + len(rows)), f"{content.name} row")


def parquet_columns(content: Content) -> dict[str, Column | None]:
    """The declared columns. One that holds only nulls may declare no type."""
    with _open_parquet(content) as file:
        schema = _without_row_numbers(file.schema_arrow)
    with _declared_by(content):
        return {
            name: None if pa.types.is_null(type_) else Column.from_sql(name, sql_type(type_))
            for name, type_ in zip(_names(content, schema.names), schema.types, strict=True)
        }


def _without_row_numbers(schema: pa.Schema) -> pa.Schema:
    """pandas saves a frame's row numbers as a column once its rows have been filtered or sorted."""
    return pa.schema(f for f in schema if f.name != "__index_level_0__" or not pa.types.is_integer(f.type))


def avro_columns(content: Content) -> dict[str, Column | None]:
    with _open_avro(content) as (blocks, _):
        schema = blocks.metadata["avro.schema"]
    with _declared_by(content):
        return {
            column.name: replace(column, nullable=True).with_default(None)
            for column in RecordSchema.parse(schema).columns
        }


def sql_type(arrow: pa.DataType) -> str:
    """The SQL type that holds every value of an Arrow type, or a name for `Column.from_sql` to refuse."""
    types = pa.types
    if types.is_dictionary(arrow):
        return sql_type(arrow.value_type)
    if isinstance(arrow, pa.BaseExtensionType):
        return "UUID" if arrow == pa.uuid() else sql_type(arrow.storage_type)
    if types.is_map(arrow):
        return f"MAP({sql_type(arrow.key_type)}, {sql_type(arrow.item_type)})"
    if types.is_struct(arrow):
        return f"STRUCT({', '.join(f'{json.dumps(field.name)} {sql_type(field.type)}' for field in arrow)})"
    if types.is_nested(arrow):
        return f"{sql_type(arrow.value_type)}[]"
    if types.is_decimal(arrow):
        return f"DECIMAL({arrow.precision},{arrow.scale})"
    if types.is_timestamp(arrow):
        return "TIMESTAMPTZ" if arrow.tz else "TIMESTAMP"
    family = str(arrow).replace("(", "[").partition("[")[0]
    return _SQL_TYPES.get(family, family)


_SQL_TYPES = {
    "bool": "BOOLEAN",
    "int8": "TINYINT",
    "int16": "SMALLINT",
    "int32": "INTEGER",
    "int64": "BIGINT",
    "uint8": "UTINYINT",
    "uint16": "USMALLINT",
    "uint32": "UINTEGER",
    "uint64": "DECIMAL(20,0)",
    "double": "DOUBLE",
    "duration": "INTERVAL",
    **dict.fromkeys(("halffloat", "float"), "FLOAT"),
    **dict.fromkeys(("null", "string", "large_string", "string_view"), "TEXT"),
    **dict.fromkeys(("binary", "large_binary", "binary_view", "fixed_size_binary"), "BLOB"),
    **dict.fromkeys(("date32", "date64"), "DATE"),
    **dict.fromkeys(("time32", "time64"), "TIME"),
}


@contextmanager
def _open_parquet(content: Content) -> Iterator[Any]:
    with content.random_access() as stream:
        try:
            yield pq.ParquetFile(stream, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise content.damaged(error) from error


@contextmanager
def _open_avro(content: Content) -> Iterator[tuple[Any, Any]]:
    with content.stream() as stream:
        try:
            blocks = fastavro.block_reader(stream)
            schema = blocks.writer_schema
            if not isinstance(schema, dict) or schema["type"] != "record":
                raise InputError(f"{content.name} holds bare values. Write each row as an Avro record.")
            yield blocks, stream
        except InputError:
            raise
        # fastavro and its codecs raise whatever damaged bytes happen to cause.
        except Exception as error:
            raise content.damaged(error) from error


@contextmanager
def _declared_by(content: Content) -> Iterator[None]:
    try:
        yield
    except SchemaError as error:
        raise InputError(
            f"No table can have the columns of {content.name}: {str(error).rstrip('.')}."
        ) from error


def _names(content: Content, headers: list[str]) -> list[str]:
    try:
        return column_names(headers)
    except DuplicateName as error:
        raise InputError(f"{content.name}: {error}. Rename one of them.") from None
