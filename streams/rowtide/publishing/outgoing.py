"""Encoded tuples on their way to the log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from rowtide.arrays import Integers, keep, lengths
from rowtide.catalog import Table
from rowtide.log import Partition, Records
from rowtide.suspense import entries
from rowtide.tuples import headers
from rowtide.tuples.routing import by_key
from rowtide_schemas.arrays import flags

_SCHEMA = pa.schema({"key": pa.binary(), "value": pa.binary(), "time": pa.int64(), "suspended": pa.bool_()})


@dataclass(frozen=True)
class Outgoing:
    """One Arrow batch, so that it can be cut, joined and spooled."""

    batch: pa.RecordBatch

    @classmethod
    def of(cls, keys: pa.Array | None, values: pa.Array, *, suspended: bool = False) -> Self:
        count = len(values)
        keys = pa.nulls(count, pa.binary()) if keys is None else keys
        columns = [keys, values, pa.nulls(count, pa.int64()), pa.repeat(suspended, count)]
        return cls(pa.record_batch(columns, schema=_SCHEMA))

    @classmethod
    def deletes(cls, keys: pa.Array) -> Self:
        return cls.of(keys, pa.nulls(len(keys), pa.binary()))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return parts[0] if len(parts) == 1 else cls(pa.concat_batches([part.batch for part in parts]))

    def take(self, rows: Integers) -> Self:
        return type(self)(self.batch.take(rows))

    def dated(self, times: pa.Array) -> Self:
        return type(self)(self.batch.set_column(2, "time", times))

    @property
    def sizes(self) -> Integers:
        return lengths(self.batch["key"]) + lengths(self.batch["value"])

    @property
    def tuple_count(self) -> int:
        return int(self.batch["suspended"].false_count)

    @property
    def is_deletes(self) -> bool:
        return bool(self.batch["value"].null_count == len(self.batch))

    def records(
        self, table: Table, origin: bytes | pa.Array, *, lane: int, also: Mapping[str, pa.Array] | None = None
    ) -> list[Records]:
        """Tuples with no key all go to the partition that `lane` picks, which keeps them in order."""
        suspended = flags(self.batch["suspended"])
        writes = []
        if suspended.any():
            held = self.batch.filter(suspended)
            writes.append(entries.records(table, held["key"], held["value"]))
        if suspended.all():
            return writes
        tuples = keep(self.batch, ~suspended)
        carried = {headers.ORIGIN: origin, **(also or {})}
        if tuples["time"].null_count < len(tuples):
            carried[headers.TIME] = headers.encode_times(tuples["time"])
        if table.definition.key:
            return writes + by_key(table.tuples, tuples["key"], tuples["value"], carried)
        partition = Partition(table.tuples, lane % table.tuples.partition_count)
        return [*writes, Records(partition, tuples["value"], None, carried)]
