"""Batches as JSON text, spelt as `plain_json` spells them."""

import json

import numpy as np
import pyarrow as pa

from rowtide.arrays import TIMESTAMP
from rowtide.output.forms import to_python
from rowtide.output.spelling import plain_json
from rowtide_schemas.arrays import numbers

# As ASCII, since some clients take more of Unicode's characters for line ends than the standard does.
compact_json = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode
_json_lines = json.JSONEncoder(default=plain_json, allow_nan=False, separators=("\n", ":")).encode
_FIRST_TIME, _END_OF_TIME = np.array(["0001", "10000"], "datetime64[us]").view(np.int64)


def json_objects(rows: pa.RecordBatch) -> list[str]:
    form = "{" + ",".join(f"{compact_json(name).replace('%', '%%')}:%s" for name in rows.schema.names) + "}"
    return [form % row for row in zip(*map(json_cells, rows.schema, rows.columns), strict=True)]


def json_cells(field: pa.Field, column: pa.Array) -> list[str]:
    """Each value as JSON. One call for a whole column is several times faster than one for each row."""
    if pa.types.is_nested(field.type) or not len(column):
        return [*map(compact_json, plain_json(to_python(field, column)))]
    values = _times(column) if field.type == TIMESTAMP else None
    values = values or to_python(field, column)
    try:
        lines = _json_lines(values)
    except ValueError:  # NaN or an infinity.
        lines = _json_lines(plain_json(values))
    return lines[1:-1].split("\n")


def _times(column: pa.Array) -> list[str] | None:
    """As `plain_json` spells them, without a datetime for each. None if any is NULL or out of range."""
    times = numbers(column)
    if column.null_count or times.min() < _FIRST_TIME or times.max() >= _END_OF_TIME:
        return None
    texts = np.datetime_as_string(times.view("datetime64[us]")).tolist()
    return [f"{text.removesuffix('.000000')}Z" for text in texts]
