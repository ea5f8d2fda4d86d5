"""Keeps one row for each key, where several producers may have it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rowtide.arrays import keep
from rowtide.local.spool import Spool
from rowtide.sql.dialect import quote
from rowtide.sql.duck import Duck, Input
from rowtide_schemas.table import TableDefinition

_PLACE = "_op"
"""No column can have this name."""


def deciding_columns(table: TableDefinition) -> list[str]:
    return list(dict.fromkeys([*table.key, *filter(None, [table.options.event_time])]))


def winners(table: TableDefinition, parts: Sequence[Spool], duck: Duck) -> Iterator[pa.RecordBatch]:
    """The row with the greatest event time, and on a tie the one that comes last."""
    time = f"{quote(table.options.event_time)} DESC NULLS LAST, " if table.options.event_time else ""
    sql = (
        f"SELECT {_PLACE} FROM rows QUALIFY row_number() "
        f"OVER (PARTITION BY {', '.join(map(quote, table.key))} ORDER BY {time}{_PLACE} DESC) = 1"
    )
    has_won = np.zeros(sum(part.row_count for part in parts), bool)
    with duck.run(sql, None, {"rows": Input(_Contenders(table, parts))}) as answer:
        for places in answer.batches:
            has_won[places[0].to_numpy()] = True
    for start, batch in _placed(parts):
        yield keep(batch, has_won[start : start + len(batch)])


@dataclass(frozen=True)
class _Contenders:
    table: TableDefinition
    parts: Sequence[Spool]

    @property
    def schema(self) -> pa.Schema:
        fields = map(self.table.schema.arrow.field, deciding_columns(self.table))
        return pa.schema([*fields, pa.field(_PLACE, pa.int64())])

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        names, schema = deciding_columns(self.table), self.schema
        for start, batch in _placed(self.parts):
            places = pa.array(np.arange(start, start + len(batch)))
            yield pa.record_batch([*(batch[name] for name in names), places], schema=schema)


def _placed(parts: Sequence[Spool]) -> Iterator[tuple[int, pa.RecordBatch]]:
    start = 0
    for part in parts:
        for batch in part:
            yield start, batch
            start += len(batch)
