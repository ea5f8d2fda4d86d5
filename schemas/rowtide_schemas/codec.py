"""Batches to and from Confluent's wire format: a zero byte, a four-byte schema id, then an Avro record."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from io import BytesIO
from typing import TYPE_CHECKING, Any, cast

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rowtide_schemas import arrays, flaws, native, syntax, wire
from rowtide_schemas.datatypes import DataType
from rowtide_schemas.errors import Fault
from rowtide_schemas.native import NativeCodec
from rowtide_schemas.portable import PortableCodec

if TYPE_CHECKING:
    from rowtide_schemas.schema import RecordSchema

_HEADER = struct.Struct(">xI")
_NOTHING = arrays.scalar(b"")
_FEW_ROWS = 16
# After a failure, a batch is tried again in parts of this size, and only failing parts are read in Python.
_SEARCH_ROWS = 64

_portable_codec = lru_cache(maxsize=256)(PortableCodec)


@lru_cache(maxsize=1024)
def _codec(record: DataType) -> NativeCodec | PortableCodec:
    return NativeCodec(record) if native.supports(record) else _portable_codec(record)


def encode(batch: pa.RecordBatch, schema: RecordSchema, schema_id: int) -> pa.Array:
    """One framed value for each row of a conformed batch."""
    if not batch.schema.equals(schema.arrow) and batch.schema.types != schema.arrow.types:
        raise TypeError(f"the batch is not conformed: it has {batch.schema.types}, not {schema.arrow.types}")
    if not batch.num_rows:
        return pa.nulls(0, pa.binary())
    columns = batch.columns
    for array, column in zip(columns, schema.columns, strict=True):
        # pyruhvro would write whatever lies under the null.
        if array.null_count and not column.nullable:
            raise ValueError(f"the batch is not conformed: column {column.name} cannot be NULL")
    # pyruhvro hands every write to a thread of its own, which takes longer than one row does.
    codec = (
        _codec(schema.record)
        if NativeCodec.can_write and batch.num_rows > 1
        else _portable_codec(schema.record)
    )
    records = codec.write(wire.lower_fields(columns, schema.record, codec.byte_strings))
    return pc.binary_replace_slice(records, 0, 0, _HEADER.pack(schema_id))


def schema_ids(values: pa.Array) -> NDArray[np.int64]:
    """Each value's schema id, or -1 where it is null or not framed."""
    if len(values) <= _FEW_ROWS:
        return np.array([schema_id(value) for value in values.to_pylist()], np.int64)
    values = arrays.as_type(values, pa.binary())
    offsets, data = arrays.spans(values)
    if len(data) < _HEADER.size:
        return np.full(len(values), -1, np.int64)
    starts = np.minimum(offsets[:-1], len(data) - _HEADER.size)
    framed = (np.diff(offsets) >= _HEADER.size) & (data[starts] == 0) & arrays.present(values)
    ids = np.ndarray((len(data) - 4,), ">u4", data, offset=1, strides=(1,))[starts]
    return np.where(framed, ids.astype(np.int64), -1)


def schema_id(value: bytes | None) -> int:
    """-1 if the value is null or not framed."""
    if value is None or len(value) < _HEADER.size or value[0] != 0:
        return -1
    return int.from_bytes(value[1 : _HEADER.size])


def decode(values: pa.Array, writer: RecordSchema) -> tuple[pa.RecordBatch, list[Fault]]:
    """The good rows among framed values that all have this writer schema, and a fault for each other."""
    codec = _codec(writer.record)
    values = arrays.as_type(values, pa.binary())
    if values.null_count:
        values = values.fill_null(_NOTHING)
    columns = codec.read(values)
    if columns is not None:
        return _lift(columns, writer)

    malformed = _find_malformed(values, writer.record)
    kept = np.flatnonzero(arrays.all_but([fault.row for fault in malformed], len(values)))
    columns = codec.read(arrays.take(values, kept))
    assert columns is not None, "the syntax check accepts only what the codecs can read"
    batch, invalid = _lift(columns, writer)
    faults = malformed + [replace(fault, row=int(kept[fault.row])) for fault in invalid]
    return batch, sorted(faults, key=lambda fault: fault.row)


@lru_cache(maxsize=256)
def row_reader(schema: RecordSchema) -> Callable[[bytes], dict[str, Any]] | None:
    """Reads one framed value, already known to be valid, as Python values.

    None for a schema with a `fixed`, on which fastavro's logical types are not those of `decode`.
    """
    if not native.supports(schema.record):
        return None
    parsed = fastavro.parse_schema(json.loads(schema.text))
    return lambda value: cast(
        dict[str, Any], fastavro.schemaless_reader(BytesIO(value[_HEADER.size :]), parsed)
    )


def _lift(columns: list[pa.Array], writer: RecordSchema) -> tuple[pa.RecordBatch, list[Fault]]:
    lifted, field_flaws = wire.lift_fields(columns, writer.record)
    batch = arrays.batch_of(lifted, writer.record.arrow)
    if not field_flaws:
        return batch, []
    faults = flaws.as_faults(field_flaws)
    return arrays.drop(batch, faults), list(faults.values())


def _find_malformed(values: pa.Array, record: DataType) -> list[Fault]:
    codec = _codec(record)
    faults = []
    for start in range(0, len(values), _SEARCH_ROWS):
        part = values.slice(start, _SEARCH_ROWS)
        if isinstance(codec, PortableCodec) or codec.read(part) is None:
            for row, value in enumerate(part.to_pylist(), start):
                if fault := syntax.find_fault(value, record, row):
                    faults.append(fault)
    return faults
