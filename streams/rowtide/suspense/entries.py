"""The records of a table's suspense topic: Avro entries keyed by id, and a tombstone for each one settled.

Compaction frees a settled entry's bytes. An entry may be written after it was settled, as when its agent was
behind, and would then supersede its own tombstone. So a second one, for `settled/ID`, is kept for good.
"""

import json
import re
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import TIMESTAMP, binary
from rowtide.catalog import Table
from rowtide.catalog.registry import Registry
from rowtide.clock import now_micros
from rowtide.errors import NotFound, Refusal, SchemaError
from rowtide.formats import require_format
from rowtide.log import Batch, Partition, Records
from rowtide.tuples import headers
from rowtide.tuples.decoding import Tuples
from rowtide_schemas import codec
from rowtide_schemas.resolution import resolve
from rowtide_schemas.schema import RecordSchema

FORMAT = 1
"""A later schema that this one cannot read gives a greater one, as its property `rowtide.format`."""

ENTRY = RecordSchema.parse(
    json.dumps(
        {
            "type": "record",
            "name": "SuspenseEntry",
            "namespace": "rowtide",
            "fields": [
                {"name": "id", "type": "string"},
                {"name": "stage", "type": "string"},
                {"name": "reason", "type": "string"},
                {"name": "source", "type": "string"},
                {"name": "partition", "type": ["null", "int"]},
                {"name": "position", "type": "long"},
                {"name": "key", "type": ["null", "bytes"]},
                {"name": "value", "type": ["null", "bytes"]},
                {"name": "origin", "type": ["null", "string"]},
                {"name": "published_at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
            ],
        }
    )
)

INVALID_STAGES = ("decode", "check")
"""Those of records that readers skip. At any later stage the tuple was valid, and is in its table."""

MAX_KEPT_BYTES = 3 * 1024 * 1024
"""An entry must itself fit in a record. The rest of a larger value is only in the table's topic."""
MAX_KEPT_KEY_BYTES = 512 * 1024
MAX_REASON = 2000
_SETTLED = b"settled/"
STEADY_ID = re.compile(r"[0-9a-f]{20}")
"""What `id_of` gives. No other entry has such an id, so a client may choose one."""


def id_of(identity: str) -> str:
    return blake2b(identity.encode(errors="surrogatepass"), digest_size=10).hexdigest()


def of_rejected(tuples: Tuples) -> pa.RecordBatch:
    """Entries for a batch's invalid records. Every reader makes the same ones, ids included."""
    batch = tuples.batch
    records = np.array([rejected.record for rejected in tuples.rejected], np.int64)
    offsets = batch.offsets()[records]
    number = batch.partition.number
    columns = [
        [f"{number}-{offset}" for offset in offsets.tolist()],
        [rejected.stage for rejected in tuples.rejected],
        [rejected.reason[:MAX_REASON] for rejected in tuples.rejected],
        [batch.partition.topic.name] * len(records),
        [number] * len(records),
        offsets,
        pc.binary_slice(batch.keys().take(records), 0, MAX_KEPT_KEY_BYTES),
        pc.binary_slice(batch.values.take(records), 0, MAX_KEPT_BYTES),
        headers.origin_text(headers.origins(batch).take(records)),
        pc.coalesce(headers.carried_times(batch).take(records), batch.append_times[records] * 1000).cast(
            TIMESTAMP
        ),
    ]
    return pa.record_batch(columns, schema=ENTRY.arrow)


def of_refusals(refusals: Sequence[tuple[str, Refusal]], origin: str) -> pa.RecordBatch:
    """Entries for rows that never reached the table's topic, each with the stage that failed."""
    now = now_micros()
    entries = [
        {
            "id": refusal.entry_id or uuid.uuid4().hex[:16],
            "stage": stage,
            "reason": _text(f"column {refusal.column}: " * bool(refusal.column) + refusal.reason),
            "source": _text(refusal.place.removesuffix("line").removesuffix("row").strip()) or "publish",
            "position": refusal.row,
            "value": refusal.content,
            "origin": origin,
            "published_at": now,
        }
        for stage, refusal in refusals
    ]
    return pa.RecordBatch.from_pylist(entries, ENTRY.arrow)


def _text(text: str) -> str:
    """A file's name, or a row's key, may hold what UTF-8 cannot."""
    return text[:MAX_REASON].encode(errors="backslashreplace").decode()


def of_view(
    view: Table, failures: Mapping[str, tuple[str, str, str, int, bytes | None]], now: int, registry: Registry
) -> Records:
    """By id: a stage, a reason, a source, a position and a row. With no row, the entry leaves suspense."""
    entries = [
        {
            "id": entry_id,
            "stage": stage,
            "reason": reason[:MAX_REASON],
            "source": source,
            "position": position,
            "value": row and row[:MAX_KEPT_BYTES],
            "published_at": now,
        }
        for entry_id, (stage, reason, source, position, row) in failures.items()
    ]
    batch = pa.RecordBatch.from_pylist(entries, ENTRY.arrow)
    keys, values = encode(batch, registry)
    return records(view, keys, pc.if_else(batch["value"].is_valid(), values, pa.scalar(None, pa.binary())))


def encode(entries: pa.RecordBatch, registry: Registry) -> tuple[pa.Array, pa.Array]:
    """Keys and values. Whoever may write entries registers ENTRY first."""
    schema_id = registry.find(ENTRY.text)
    assert schema_id is not None
    return encode_as(entries, schema_id)


def encode_as(entries: pa.RecordBatch, schema_id: int) -> tuple[pa.Array, pa.Array]:
    return entries["id"].cast(pa.binary()), codec.encode(entries, ENTRY, schema_id)


def decode(values: pa.Array, registry: Registry) -> list[pa.RecordBatch]:
    """The entries among a suspense topic's values."""
    ids = codec.schema_ids(values)
    entries = []
    for schema_id in np.unique(ids).tolist():
        # Whatever else has been written to the topic is no entry.
        with suppress(NotFound, SchemaError):
            writer = RecordSchema.parse(registry.text(schema_id))
            if writer != ENTRY:
                require_format("An entry of suspense", _format_of(writer), FORMAT)
            entries.append(resolve(codec.decode(values.filter(ids == schema_id), writer)[0], writer, ENTRY))
    return entries


def _format_of(schema: RecordSchema) -> int:
    format = json.loads(schema.text).get("rowtide.format")
    return format if isinstance(format, int) else FORMAT


def records(table: Table, keys: pa.Array, values: pa.Array) -> Records:
    return Records(Partition(table.suspense, 0), values, keys)


def tombstones(table: Table, ids: Sequence[str]) -> Records:
    keys = [entry_id.encode() for entry_id in ids]
    keys += [_SETTLED + key for key in keys]
    return records(table, binary(keys), pa.nulls(len(keys), pa.binary()))


def ids_in(batch: Batch) -> pa.Array:
    """The entry that each record of a suspense topic is about."""
    return pc.replace_substring_regex(batch.keys(), b"^" + _SETTLED, b"")
