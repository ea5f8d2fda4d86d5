"""A digest of rows as they were given, so before any default, however they were cut into batches."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.publishing.inputs import InputBatch


class Digest:
    def __init__(self) -> None:
        self._parts = defaultdict[str, Any](hashlib.sha256)

    def add(self, given: InputBatch) -> None:
        if isinstance(given.rows, pa.RecordBatch):
            for name, column in zip(given.rows.schema.names, given.rows.columns, strict=True):
                self._add_column(name, column)
        else:
            self._add_values("", given.rows)
        self._add_values("/unreadable", [piece.content for piece in given.unreadable])

    def hex(self) -> str:
        parts = sorted((name, part.hexdigest()) for name, part in self._parts.items())
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

    def _add_column(self, name: str, column: pa.Array) -> None:
        try:
            if pa.types.is_boolean(column.type):
                column = column.cast(pa.int8())
            if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
                column = column.view(pa.binary(column.type.byte_width))
            column = column.cast(pa.large_binary())
        except (pa.ArrowException, ValueError):
            self._add_values(name, _as_python(column))
            return
        self._parts[f"{name}/lengths"].update(pc.binary_length(column).fill_null(-1).to_numpy())
        part = self._parts[f"{name}/bytes"]
        if len(column := column.drop_null()):
            _, offsets, content = column.buffers()
            bounds = np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset)
            part.update(memoryview(content or b"")[bounds[0] : bounds[-1]])

    def _add_values(self, name: str, values: Sequence[Any]) -> None:
        if values:
            try:
                text = json.dumps(list(values), sort_keys=True, default=_spelt, separators=(",", ":"))
            except (TypeError, ValueError, RecursionError):
                text = "[]"  # Such rows are refused, or are not told apart.
            self._parts[name].update(f"{text[1:-1]},".encode())


def _as_python(column: pa.Array) -> list[Any]:
    try:
        return list(column.to_pylist())
    except (OverflowError, ValueError):
        return [column.to_string(window=len(column))]


def _spelt(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    return value.tolist() if hasattr(value, "tolist") else str(value)
