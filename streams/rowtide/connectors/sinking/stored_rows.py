"""A sink's rows as the values of its state, which stay readable when its columns change."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import Rows, binary
from rowtide.connectors.events import Shape
from rowtide.state import State
from rowtide_schemas import arrays, codec
from rowtide_schemas.arrays import Mask
from rowtide_schemas.conform import conform_column
from rowtide_schemas.errors import IncompatibleSchema
from rowtide_schemas.resolution import resolve
from rowtide_schemas.schema import Column, RecordSchema


class StoredRows:
    """A value is framed Avro. Its id is that of a layout: an epoch and a schema, which the state keeps."""

    def __init__(self, state: State, shape: Shape, epoch: int) -> None:
        self._names = [column.name for column in shape.columns]
        self._schema = _record(*map(_storable, shape.columns))
        self._layouts: list[list[object]] = []
        while stored := state.get(_key(len(self._layouts)))[0].as_py():
            self._layouts.append(json.loads(stored))
        if self._layouts[-1:] != [layout := [epoch, self._schema.text]]:
            state.put(_key(len(self._layouts)), binary([json.dumps(layout).encode()]))
            self._layouts.append(layout)

    def encode(self, rows: pa.RecordBatch, wanted: Mask) -> pa.Array:
        """Equal rows have equal bytes. One that is not wanted is NULL."""
        return spread(codec.encode(rows.filter(wanted), self._schema, len(self._layouts) - 1), wanted)

    def decode(self, values: pa.Array) -> pa.RecordBatch:
        rows = spread(codec.decode(values.drop_null(), self._schema)[0], arrays.present(values))
        return rows.rename_columns(self._names)

    def are_before_reset(self, values: pa.Array) -> Mask:
        earlier = [number for number, (epoch, _) in enumerate(self._layouts) if epoch != self._layouts[-1][0]]
        return np.isin(codec.schema_ids(values), earlier)

    def upgraded(self, values: pa.Array) -> pa.Array:
        """As they would be encoded today."""
        numbers, current = codec.schema_ids(values), len(self._layouts) - 1
        for number in set(np.unique(numbers).tolist()) - {-1, current}:
            writer, own = RecordSchema.parse(str(self._layouts[number][1])), numbers == number
            rows, _ = codec.decode(values.filter(own), writer)
            columns = [_carried(rows, writer, column) for column in self._schema.columns]
            encoded = codec.encode(pa.record_batch(columns, schema=self._schema.arrow), self._schema, current)
            values = pc.replace_with_mask(values, pa.array(own), encoded)
        return values


def _key(number: int) -> pa.Array:
    return binary([b"layout/%d" % number])


def _record(*columns: Column) -> RecordSchema:
    return RecordSchema.build("row", None, columns)


def _storable(column: Column) -> Column:
    """A SELECT can give a column a name that Avro does not allow."""
    name, *aliases = (f"_{each.lower().encode().hex()}" for each in (column.name, *column.aliases))
    return replace(column, name=name, aliases=tuple(aliases), nullable=True, doc=None)


def _carried(rows: pa.RecordBatch, writer: RecordSchema, column: Column) -> pa.Array:
    held = next(filter(None, map(writer.find, (column.name, *column.aliases))), None)
    if held is None:
        return arrays.repeat(column.default_value, len(rows))
    try:
        return resolve(rows.select([held.name]), _record(held), _record(column)).column(0)
    except IncompatibleSchema:
        # An expression's type can change in ways that a table's column cannot.
        return conform_column(rows[held.name], column)[0]


def spread(rows: Rows, places: Mask) -> Rows:
    """Back to the places that they were filtered from, with NULL in the others."""
    return rows if places.all() else rows.take(pa.array(np.cumsum(places) - 1, mask=~places))
