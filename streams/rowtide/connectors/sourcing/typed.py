"""A source's rows in their table's types, on the way to being tuples."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa

from rowtide.arrays import Integers, keep
from rowtide.connectors.events import Changes, Op
from rowtide.errors import Refusal
from rowtide.output.spelling import plain_json
from rowtide_schemas import arrays
from rowtide_schemas.arrays import Mask
from rowtide_schemas.conform import conform
from rowtide_schemas.schema import RecordSchema

Given: TypeAlias = pa.RecordBatch | Sequence[Mapping[str, Any]]

_LEFT_OUT = (
    "an update left it out, and Rowtide does not have the row. "
    "Have the database log whole rows (REPLICA IDENTITY FULL), and update the row again"
)


class Typed(NamedTuple):
    rows: pa.RecordBatch
    indexes: Integers
    """Each one's place among the rows that were given."""
    deleted: Mask

    @classmethod
    def of(cls, given: Given, deleted: Mask, schema: RecordSchema) -> tuple[Self, Integers]:
        """And the upserts that do not fit. A delete that does not is of a row which was never published."""
        rows, faults = conform(given, schema)
        fits = arrays.all_but([fault.row for fault in faults], len(given))
        return cls(rows, np.flatnonzero(fits), deleted[fits]), np.flatnonzero(~fits & ~deleted)

    def keep(self, wanted: Mask) -> Self:
        return self._replace(
            rows=keep(self.rows, wanted), indexes=self.indexes[wanted], deleted=self.deleted[wanted]
        )


def renamed(changes: Changes[Any], names: Mapping[str, str], key: Sequence[str]) -> Given:
    """Only the chosen columns. A delete keeps only its key, so that nothing else in it can be at fault."""
    rows, deleted = changes.rows, changes.are(Op.DELETE) & bool(key)
    if not isinstance(rows, pa.RecordBatch):
        keys = {outside: name for outside, name in names.items() if name in key}
        return [
            {name: row[outside] for outside, name in (keys if is_delete else names).items() if outside in row}
            for row, is_delete in zip(rows, deleted.tolist(), strict=True)
        ]
    columns = {name: rows[outside] for outside, name in names.items() if outside in rows.schema.names}
    if deleted.any():
        every = np.arange(len(rows))
        columns |= {
            name: arrays.take(each, every, ~deleted) for name, each in columns.items() if name not in key
        }
    return pa.record_batch(columns)


def with_kept_values(
    typed: Typed,
    keys: Sequence[bytes],
    changes: Changes[Any],
    names: Mapping[str, str],
    prior: dict[bytes, dict[str, Any]],
) -> tuple[Typed, list[Refusal]]:
    """Fill in what updates left as it was, from each key's row before. With no such row, it is refused."""
    rows, deleted, refusals = typed.rows.to_pylist(), typed.deleted.copy(), []
    kept = {each.row: each for each in changes.kept}
    replaced: dict[int, dict[str, Any] | None] = {}
    for at, (row, index, key) in enumerate(zip(rows, typed.indexes.tolist(), keys, strict=True)):
        replaced[index] = prior.pop(key, None)
        wanted = [names[name] for name in kept[index].columns if name in names] if index in kept else []
        if wanted and not deleted[at]:
            if before := replaced.get(kept[index].key_at):
                row.update({name: before[name] for name in wanted})
            else:
                deleted[at] = True
                content = as_json({name: value for name, value in row.items() if name not in wanted})
                refusals.append(Refusal(f"{changes.table} row", index + 1, wanted[0], _LEFT_OUT, content))
        if not deleted[at]:
            prior[key] = row
    return Typed(pa.RecordBatch.from_pylist(rows, typed.rows.schema), typed.indexes, deleted), refusals


def as_json(row: Mapping[str, Any]) -> bytes:
    return json.dumps(plain_json(row), ensure_ascii=False).encode()
