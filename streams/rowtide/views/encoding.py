"""Turns a dataflow's results into the records of its view's table."""

from collections.abc import Mapping
from hashlib import blake2b

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import binary, keep, lengths
from rowtide.state import State
from rowtide.views.operators.base import Failure, as_json
from rowtide.views.ordering import keys_of
from rowtide.views.plan import OFFSET, PARTITION, Plan, Scan, walk
from rowtide_schemas import arrays, codec
from rowtide_schemas.arrays import Mask, flags, present
from rowtide_schemas.conform import conform_column
from rowtide_schemas.keys import encode_keys
from rowtide_schemas.table import HIDDEN_KEY, MAX_KEY_BYTES, MAX_TUPLE_BYTES, TableDefinition

_SUSPENDED, _AFTER_SUSPENDED = b"\xff\xf0", b"\xff\xf1"
"""Starts the state's keys of the rows that are in suspense. No plan has an operator with this number."""
_DIGEST_BYTES = 16


class ResultEncoder:
    def __init__(self, plan: Plan, definition: TableDefinition, schema_id: int, salt: str) -> None:
        self._definition = definition
        self._schema_id = schema_id
        self._salt = salt.encode()
        # What the query did not select must not be readable from its hidden key.
        self._masks_key = definition.hides_key and not _places(plan).issuperset(plan.identity)

    def encode(
        self, state: State, rows: pa.RecordBatch, deleted: Mask
    ) -> tuple[pa.Array, pa.Array, list[Failure]]:
        """Keys and values, in which a row that cannot be stored is a delete; and the changes to suspense."""
        definition, schema = self._definition, self._definition.schema
        if self._masks_key:
            place = rows.schema.get_field_index(HIDDEN_KEY)
            rows = rows.set_column(place, HIDDEN_KEY, self._digests(rows[HIDDEN_KEY]))
        columns, reasons, keyed = [], dict[int, str](), np.ones(len(rows), bool)
        for column in schema.columns:
            array, faults = conform_column(rows[column.name], column)
            columns.append(array)
            reasons = {fault.row: str(fault) for fault in faults} | reasons
            if column.name in definition.key:
                keyed[[fault.row for fault in faults]] = False
        conformed = arrays.batch_of(columns, schema.record.arrow)
        keys = encode_keys(conformed, definition.key_columns)
        for unusable, reason in (
            (flags(pc.starts_with(keys, b"\0")), "a key cannot start with the character NUL"),
            (lengths(keys) > MAX_KEY_BYTES, "the key is larger than 1 MB"),
        ):
            keyed &= ~unusable
            reasons = dict.fromkeys(arrays.rows_where(unusable), reason) | reasons
        stored = ~deleted & arrays.all_but(reasons, len(rows))
        values = codec.encode(keep(conformed, stored), schema, self._schema_id)
        if not stored.all():
            values = values.take(pa.array(np.cumsum(stored) - 1, mask=~stored))
        if values.nbytes > MAX_TUPLE_BYTES:
            sizes = lengths(values)
            large = arrays.rows_where(sizes > MAX_TUPLE_BYTES)
            reasons |= {row: f"the tuple is {sizes[row]:,} bytes, and the limit is 1 MB" for row in large}
            values = arrays.nullify(values, large)
        failing = {row: reason for row, reason in reasons.items() if not deleted[row]}
        return keep(keys, keyed), keep(values, keyed), self._suspend(state, rows, failing)

    def _suspend(self, state: State, rows: pa.RecordBatch, reasons: Mapping[int, str]) -> list[Failure]:
        """A row leaves suspense when it changes."""
        bounds = binary([_SUSPENDED]), binary([_AFTER_SUSPENDED])
        if not reasons and not len(state.scan(*bounds, limit=1).keys):
            return []
        digests = self._digests(keys_of(rows, self._definition.key))
        marks = pc.binary_replace_slice(digests, 0, 0, _SUSPENDED)
        failing = ~arrays.all_but(reasons, len(rows))
        changed = np.flatnonzero(failing | present(state.get(marks)))
        state.put(marks.take(changed), binary([b"" if failing[row] else None for row in changed]))
        shown = rows.select(self._definition.shown.schema.names)
        contents = dict(zip(arrays.rows_where(failing), as_json(shown.filter(failing)), strict=True))
        source = str(self._definition.name)
        return [
            Failure(digests[row].as_py().hex(), "view", reasons.get(row, ""), source, 0, contents.get(row))
            for row in changed.tolist()
        ]

    def _digests(self, keys: pa.Array) -> pa.Array:
        salt = self._salt
        return binary([blake2b(salt + key, digest_size=_DIGEST_BYTES).digest() for key in keys.to_pylist()])


def _places(plan: Plan) -> set[str]:
    """The columns that only say where a tuple is in the log."""
    scans = (node for node, _ in walk(plan.root) if isinstance(node, Scan))
    named = (pair for scan in scans for pair in zip(scan.columns, scan.names, strict=True))
    return {column for column, name in named if name in (PARTITION, OFFSET)}
