"""Tuples on their way to a sink, wherever they were read, with all that suspense would need of them."""

import sys
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.archives.reading import Archived
from rowtide.arrays import Integers, pick
from rowtide.catalog import Table
from rowtide.latest.winners import Winners, stamps_at, stamps_of
from rowtide.tuples.decoding import TupleReader, Tuples
from rowtide.tuples.rules import event_times
from rowtide_schemas import codec
from rowtide_schemas.arrays import Mask, present, scatter
from rowtide_schemas.keys import decode_keys, encode_keys


class Taken(NamedTuple):
    rows: pa.RecordBatch
    """Under the table's current schema. A delete has only its key."""
    values: pa.Array
    times: Integers
    origins: pa.Array
    locations: Integers
    """Each one's partition and offset in the table's topic."""
    stamps: pa.Array
    attempt: int = 0
    """For tuples that have come back from suspense, a number that no earlier retry had."""

    @classmethod
    def of_tuples(cls, tuples: Tuples, arrivals: Integers) -> Self:
        offsets = tuples.batch.offsets()[tuples.records]
        locations = np.stack([np.full_like(offsets, tuples.batch.partition.number), offsets], axis=1)
        values = pick(tuples.batch.values, tuples.records)
        return cls(
            tuples.rows, values, tuples.times(), tuples.origins(), locations, stamps_of(tuples, arrivals)
        )

    @classmethod
    def of_winners(cls, reader: TupleReader, table: Table, winners: Winners) -> Self:
        rows = rows_of(reader, table, winners.keys, winners.values)
        return cls(
            rows,
            winners.values,
            winners.times_and_arrivals()[0],
            winners.origins,
            winners.locations(),
            winners.stamps,
        )

    @classmethod
    def of_archived(cls, table: Table, partition: int, tuples: Archived) -> Self:
        rows, offsets, times, origins, append_times, deleted = tuples
        encoded = codec.encode(rows.filter(~deleted), table.definition.schema, table.schema_id)
        return cls(
            rows,
            scatter([(np.flatnonzero(~deleted), encoded)], len(rows), pa.binary()),
            times,
            origins.cast(pa.binary()),
            np.stack([np.full_like(offsets, partition), offsets], axis=1),
            stamps_at(times, append_times, partition, offsets),
        )

    @classmethod
    def of_entries(cls, reader: TupleReader, table: Table, entries: pa.RecordBatch) -> Self:
        rows = rows_of(reader, table, entries["key"], entries["value"])
        times = pc.coalesce(event_times(rows, table.definition), entries["published_at"].view(pa.int64()))
        locations = np.stack([entries["partition"].to_numpy(), entries["position"].to_numpy()], axis=1)
        origins, stamps = entries["origin"].cast(pa.binary()), pa.nulls(len(rows), pa.binary())
        return cls(rows, entries["value"], times.to_numpy(), origins, locations, stamps)

    @property
    def deleted(self) -> Mask:
        return ~present(self.values)

    def keys(self, table: Table) -> pa.Array:
        key_columns = table.definition.key_columns
        return encode_keys(self.rows, key_columns) if key_columns else pa.nulls(len(self.rows), pa.binary())

    def take(self, rows: Integers) -> Self:
        """The indexes rise."""
        if len(rows) == len(self.rows):
            return self
        return type(self)(
            self.rows.take(rows),
            self.values.take(rows),
            self.times[rows],
            self.origins.take(rows),
            self.locations[rows],
            self.stamps.take(rows),
            self.attempt,
        )

    def netted(self, table: Table) -> Self:
        """Each key's last, so that a target may apply them in any order."""
        keys = self.keys(table).dictionary_encode()
        lasts = np.zeros(len(keys.dictionary), np.int64)
        np.maximum.at(lasts, keys.indices.to_numpy(), np.arange(len(keys)))
        return self.take(np.sort(lasts))


def rows_of(reader: TupleReader, table: Table, keys: pa.Array, values: pa.Array) -> pa.RecordBatch:
    """These were valid when they were appended, so today's schema reads them all."""
    rows, living, rejected = reader.decode(table, values, np.full(len(values), sys.maxsize))
    assert not rejected, rejected[0]
    if not values.null_count:
        return rows
    deletes = np.flatnonzero(~present(values))
    given, _ = decode_keys(keys.take(deletes), table.definition.key_columns)
    columns = [
        given[each.name] if each.name in table.definition.key else pa.nulls(len(deletes), each.type)
        for each in rows.schema
    ]
    both = pa.concat_batches([rows, pa.record_batch(columns, schema=rows.schema)])
    return both.take(np.argsort(np.concatenate([living, deletes])))
