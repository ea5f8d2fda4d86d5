"""Tuples on their way between sites: Avro under the schema on their label, whatever either registry says."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from rowtide.arrays import keep, lengths
from rowtide.connectors import Changes, Op
from rowtide.connectors.sinking.stored_rows import spread
from rowtide.errors import InputError
from rowtide.latest.lineage import are_lineages
from rowtide_connectors.mirror.messages import Label
from rowtide_schemas import arrays, codec
from rowtide_schemas.keys import decode_keys, encode_keys
from rowtide_schemas.table import TableDefinition

MEDIA_TYPE = "application/vnd.rowtide.parcel"
FULL_BYTES = 4 * 2**20
TUPLES = pa.schema(
    {
        "key": pa.binary(),
        "value": pa.binary(),
        "time": pa.int64(),
        "origin": pa.binary(),
        "lineage": pa.binary(),
        "seen": pa.binary(),
    }
)
_NO_PARCEL = "The body is not a mirror's parcel."


class Parcel(NamedTuple):
    label: Label
    tuples: pa.RecordBatch

    @classmethod
    def of(cls, label: Label, parts: Sequence[pa.RecordBatch] = ()) -> Self:
        return cls(label, joined(parts))

    @classmethod
    def checked(cls, batches: Sequence[pa.RecordBatch]) -> Self:
        """From the Arrow stream that `to_bytes` makes."""
        if not batches:
            raise InputError(_NO_PARCEL)
        tuples = batches[0]
        # The label comes first, since it has the format of the rest.
        label = Label.heard((tuples.schema.metadata or {}).get(b"label", b""))
        if len(batches) > 1 or tuples.schema != TUPLES:
            raise InputError(_NO_PARCEL)
        if (
            tuples["time"].null_count
            or (arrays.present(tuples["lineage"]) > are_lineages(tuples["lineage"])).any()
        ):
            raise InputError("A tuple of the parcel has no time, or a malformed lineage.")
        return cls(label, tuples.replace_schema_metadata())

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        try:
            batches = list(pa.ipc.open_stream(content))
            for batch in batches:
                batch.validate(full=True)
        except (pa.ArrowException, OSError):
            raise InputError(_NO_PARCEL) from None
        return cls.checked(batches)

    def to_bytes(self) -> bytes:
        content = pa.BufferOutputStream()
        with pa.ipc.new_stream(
            content, TUPLES.with_metadata({"label": self.label.model_dump_json()})
        ) as stream:
            stream.write_batch(self.tuples)
        return bytes(content.getvalue())


def joined(parts: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    return pa.concat_batches([pa.RecordBatch.from_pylist([], TUPLES), *parts])


def full_parts(tuples: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Each is at most one tuple over full, however unlike their sizes are."""
    sizes = sum(lengths(each) + 8 for each in tuples.columns if each.type == pa.binary())
    starts = np.flatnonzero(np.diff(np.cumsum(sizes) // FULL_BYTES, prepend=-1)).tolist()
    for start, end in pairwise([*starts, len(tuples)]):
        yield tuples.slice(start, end - start)


def packed(
    table: TableDefinition, changes: Changes[pa.RecordBatch], lineages: pa.Array, seen: pa.Array | None = None
) -> pa.RecordBatch:
    assert changes.origins is not None
    rows, living, nothing = changes.rows, ~changes.are(Op.DELETE), pa.nulls(len(changes), pa.binary())
    values = spread(codec.encode(keep(rows, living), table.schema, 0), living)
    keys = encode_keys(rows, table.key_columns) if table.key else nothing
    columns = [keys, values, changes.times, changes.origins.cast(pa.binary()), lineages]
    return pa.record_batch([*columns, nothing if seen is None else seen], schema=TUPLES)


def unpacked(table: TableDefinition, tuples: pa.RecordBatch) -> dict[str, pa.Array]:
    """The columns. A delete has only its key."""
    living = arrays.present(tuples["value"])
    rows, faults = codec.decode(keep(tuples["value"], living), table.schema)
    columns = {name: spread(rows[name], living) for name in rows.schema.names if not faults}
    if not (faults or living.all()):
        if not table.key:
            raise InputError(f"The parcel has a delete, and {table.name} has no key.")
        keys, faults = decode_keys(tuples["key"], table.key_columns)
        columns |= {name: keys[name] for name in table.key}
    for fault in faults:
        raise InputError(f"A tuple of the parcel cannot be read: {fault.reason}.")
    return columns
