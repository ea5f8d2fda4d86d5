"""Turns a table's records into tuples, and decides which records are valid.

Validity depends only on the record, its append time and the catalog as it stood then, so every reader
skips the same records that the table's agent sends to suspense. An adopted topic's times may be its
producers', so there the first definition judges every record, and rowtide.catalog.adoptions its schema id.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import Integers, binary, keep, lengths, pick
from rowtide.catalog import Catalog, Table
from rowtide.errors import SchemaError
from rowtide.log import Batch
from rowtide.log.interface import UNPACKED_BATCH_BYTES, UNREAD_BATCH
from rowtide.sql.duck import Duck
from rowtide.tuples import headers
from rowtide.tuples.rules import Rules, event_times, future_faults
from rowtide_schemas import codec
from rowtide_schemas.arrays import Mask, flags, present
from rowtide_schemas.errors import Fault
from rowtide_schemas.keys import decode_avro_key, decode_keys
from rowtide_schemas.producers import misfits
from rowtide_schemas.resolution import resolve
from rowtide_schemas.schema import RecordSchema
from rowtide_schemas.table import MAX_KEY_BYTES, MAX_TUPLE_BYTES


class Rejected(NamedTuple):
    record: int
    """The record's index in its batch."""
    stage: str
    reason: str


class Decoded(NamedTuple):
    rows: pa.RecordBatch
    """Under the table's current schema."""
    records: Integers
    """The rising index of each row's record."""
    rejected: list[Rejected]

    def without(self, faults: Sequence[Fault], stage: str) -> "Decoded":
        if not faults:
            return self
        good = np.delete(np.arange(len(self.records)), [fault.row for fault in faults])
        rejected = self.rejected + _rejected(self.records, faults, stage)
        return Decoded(self.rows.take(good), self.records[good], rejected)

    def refusing(self, reasons: Mapping[int, str]) -> "Decoded":
        """With these records rejected, whatever was made of them before."""
        good = ~np.isin(self.records, list(reasons))
        rejected = [each for each in self.rejected if each.record not in reasons]
        rejected += [Rejected(record, "decode", reason) for record, reason in reasons.items()]
        return Decoded(keep(self.rows, good), self.records[good], sorted(rejected))


@dataclass(frozen=True)
class Tuples:
    """The valid tuples of one batch, in order. A delete has its key columns, and NULL in the others."""

    table: Table
    batch: Batch
    rows: pa.RecordBatch
    records: Integers
    deleted: Mask
    rejected: list[Rejected]

    def times(self, arrivals: Integers | None = None) -> Integers:
        """Each tuple's `_ts`. `arrivals` stand in for the batch's append times."""
        times = event_times(self.rows, self.table.definition)
        if times.null_count or self.deleted.any():
            arrived = (self.batch.append_times if arrivals is None else arrivals)[self.records] * 1000
            carried = pc.coalesce(pick(headers.carried_times(self.batch), self.records), arrived).to_numpy()
            # Nothing is first published after it arrives, but a delete may be dated as late as its row.
            times = pc.if_else(self.deleted, carried, pc.coalesce(times, np.minimum(carried, arrived)))
        result: Integers = times.to_numpy()
        return result

    def origins(self) -> pa.Array:
        return pick(headers.origins(self.batch), self.records)


class TupleReader:
    """Does no I/O. After fetching records, refresh the catalog and call its `adoptions.learn`."""

    def __init__(self, catalog: Catalog, duck: Duck) -> None:
        self._registry = catalog.registry
        self._adoptions = catalog.adoptions
        self._duck = duck

    def read(self, table: Table, batch: Batch) -> Tuples:
        parts = list(self._upserts(table, batch.values, batch.append_times, check=True))
        tombstones = np.zeros(len(batch.values), bool)
        if batch.values.null_count:
            tombstones, carried = ~present(batch.values), headers.carried_times(batch)
            parts.append(
                self.deletes(table, batch.keys(), batch.append_times, carried, np.flatnonzero(tombstones))
            )
        decoded = _merge(table, parts)
        if table.adoption:
            decoded = decoded.refusing(self._adoptions.refusals(table, batch))
        rows, records, rejected = decoded
        return Tuples(table, batch, rows, records, tombstones[records], rejected)

    def decode(self, table: Table, values: pa.Array, append_times: Integers) -> Decoded:
        """Decode values without holding them to the table's rules."""
        return _merge(table, list(self._upserts(table, values, append_times, check=False)))

    def _upserts(self, table: Table, values: pa.Array, times: Integers, *, check: bool) -> Iterator[Decoded]:
        ids = codec.schema_ids(values)
        usable = ids >= 0
        if values.nbytes > MAX_TUPLE_BYTES:
            usable &= lengths(values) <= MAX_TUPLE_BYTES
        if not usable.all():
            unread = flags(pc.starts_with(values, UNREAD_BATCH))
            for unusable, reason in (
                (~usable & (ids >= 0), "the tuple is larger than 1 MB"),
                ((ids < 0) & present(values) & ~unread, "the value is not Confluent-framed Avro"),
                (
                    unread,
                    f"a Kafka batch unpacks to more than {UNPACKED_BATCH_BYTES >> 20} MiB, and was not read",
                ),
            ):
                yield _all_rejected(table, np.flatnonzero(unusable), reason)
        for schema_id, records in _groups(ids, np.flatnonzero(usable)):
            known_from = self._known_from(table, schema_id)
            known = np.zeros(len(records), bool) if known_from is None else times[records] >= known_from
            if not known.all():
                yield _all_rejected(table, records[~known], f"no schema has the id {schema_id}")
            for version, governed in _groups(_versions_in_force(table, times), records[known]):
                yield self._read_alike(table, version, schema_id, values, times, governed, check=check)

    def _known_from(self, table: Table, schema_id: int) -> int | None:
        """The append time from which the table's records may use this id."""
        if table.adoption:
            return 0 if self._adoptions.meaning(table, schema_id).schema else None
        # The first schema is older than the topic, whatever two brokers' clocks say.
        return 0 if schema_id == table.versions[0].schema_id else self._registry.known_from(schema_id)

    def _text(self, table: Table, schema_id: int) -> str:
        if table.adoption:
            return str(self._adoptions.meaning(table, schema_id).schema)
        return self._registry.text(schema_id)

    def _read_alike(
        self,
        table: Table,
        version: int,
        schema_id: int,
        values: pa.Array,
        times: Integers,
        records: Integers,
        *,
        check: bool,
    ) -> Decoded:
        """Read records that share a writer's schema and a version of the table."""
        definition = table.versions[version].definition
        writer = _writer_schema(self._text(table, schema_id), definition.schema, definition.key)
        if isinstance(writer, str):
            return _all_rejected(table, records, f"schema {schema_id} does not fit the table: {writer}")
        rows, faults = codec.decode(pick(values, records), writer)
        schemas = [each.definition.schema for each in table.versions[version:]]
        if table.adoption:
            # It only gains columns, and the records may have held them all along.
            while len(schemas) > 1 and not isinstance(_writer_schema(writer.text, schemas[1], ()), str):
                del schemas[0]
            definition = replace(definition, schema=schemas[0])
        decoded = Decoded(resolve(rows, writer, schemas[0]), *_apart(records, faults, "decode"))
        if check:
            faults = Rules(definition, self._duck).faults(decoded.rows, times[decoded.records] * 1000)
            decoded = decoded.without(faults, "check")
        # One version at a time, so that a column keeps the default that it was added with.
        rows = decoded.rows
        for older, newer in pairwise(schemas):
            rows = resolve(rows, older, newer)
        return decoded._replace(rows=rows)

    def deletes(
        self, table: Table, keys: pa.Array, times: Integers, carried: pa.Array, records: Integers
    ) -> Decoded:
        """Read the tombstones at `records`. `carried` holds the times in their headers."""
        definition = table.definition
        if not definition.key:
            return _all_rejected(table, records, "the value is null, and a table with no key has no deletes")
        keys, faults = self._canonical_keys(table, pick(keys, records), times[records])
        records, rejected = _apart(records, faults, "decode")
        oversized = lengths(keys) > MAX_KEY_BYTES
        rejected += _all_rejected(table, records[oversized], "the key of this delete is too large").rejected
        keys, records = keep(keys, ~oversized), records[~oversized]
        key_rows, faults = decode_keys(keys, definition.key_columns)
        records, undecoded = _apart(records, faults, "decode")
        columns = [
            key_rows[field.name] if field.name in definition.key else pa.nulls(len(records), field.type)
            for field in definition.schema.arrow
        ]
        decoded = Decoded(
            pa.record_batch(columns, schema=definition.schema.arrow), records, rejected + undecoded
        )
        faults = []
        for version, rows in _groups(_versions_in_force(table, times[records]), np.arange(len(records))):
            rules, governed = table.versions[version].definition, records[rows]
            late = future_faults(carried.take(governed), times[governed] * 1000, rules.options)
            faults += [Fault(int(rows[fault.row]), None, fault.reason) for fault in late]
        return decoded.without(faults, "check")

    def _canonical_keys(self, table: Table, keys: pa.Array, times: Integers) -> tuple[pa.Array, list[Fault]]:
        """Translate keys that are Confluent Avro. No canonical key starts with a zero byte."""
        if not pc.any(pc.starts_with(keys, b"\0")).as_py():
            return keys, []
        canonical, faults = [], []
        for row, key in enumerate(keys.to_pylist()):
            try:
                if (schema_id := codec.schema_id(key)) >= 0:
                    known_from = self._known_from(table, schema_id)
                    if known_from is None or times[row] < known_from:
                        raise SchemaError(f"no schema has the id {schema_id}")
                    key = decode_avro_key(key, self._text(table, schema_id), table.definition.key_columns)
                elif key and key[0] == 0:
                    raise SchemaError("it is too short to be Confluent-framed Avro")
                canonical.append(key)
            except SchemaError as error:
                faults.append(Fault(row, None, f"the key of this delete cannot be read: {error}"))
        return binary(canonical), faults


@lru_cache(maxsize=1024)
def _writer_schema(text: str, reader: RecordSchema, key: tuple[str, ...]) -> RecordSchema | str:
    """The schema, or the reason why the table cannot read what it writes."""
    try:
        writer = RecordSchema.parse(text)
    except SchemaError as error:
        return str(error)
    return next(iter(misfits(reader, key, writer)), writer)


def _versions_in_force(table: Table, times: Integers) -> Integers:
    changes = () if table.adoption else table.versions[1:]
    return np.searchsorted([version.since for version in changes], times)


def _groups(labels: Integers, records: Integers) -> Iterator[tuple[int, Integers]]:
    """Split `records` by their labels, which are nearly always all the same."""
    labels = labels if len(records) == len(labels) else labels[records]
    if len(records) and (labels == labels[0]).all():
        yield int(labels[0]), records
    elif len(records):
        order = np.argsort(labels, kind="stable")
        distinct, starts = np.unique(labels[order], return_index=True)
        yield from zip(distinct.tolist(), np.split(records[order], starts[1:]), strict=True)


def _rejected(records: Integers, faults: Sequence[Fault], stage: str) -> list[Rejected]:
    return [Rejected(int(records[fault.row]), stage, str(fault)) for fault in faults]


def _apart(records: Integers, faults: Sequence[Fault], stage: str) -> tuple[Integers, list[Rejected]]:
    if not faults:
        return records, []
    return np.delete(records, [fault.row for fault in faults]), _rejected(records, faults, stage)


def _all_rejected(table: Table, records: Integers, reason: str) -> Decoded:
    rejected = [Rejected(record, "decode", reason) for record in records.tolist()]
    return Decoded(pa.RecordBatch.from_pylist([], table.definition.schema.arrow), records[:0], rejected)


def _merge(table: Table, parts: list[Decoded]) -> Decoded:
    if len(parts) <= 1:
        return parts[0] if parts else _all_rejected(table, np.zeros(0, np.int64), "")
    records = np.concatenate([part.records for part in parts])
    order = np.argsort(records, kind="stable")
    rejected = sorted(rejected for part in parts for rejected in part.rejected)
    return Decoded(pa.concat_batches([part.rows for part in parts]).take(order), records[order], rejected)
