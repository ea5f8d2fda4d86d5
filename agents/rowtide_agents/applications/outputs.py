"""Encodes what an application's agent gives its own tables."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import pyarrow as pa

from rowtide.catalog import Table
from rowtide.engine import Engine
from rowtide.errors import Error
from rowtide.publishing.encoder import Author, Encoder
from rowtide.publishing.inputs import InputBatch
from rowtide.publishing.outgoing import Outgoing
from rowtide_schemas.keys import encode_keys

Rows: TypeAlias = pa.RecordBatch | Sequence[Mapping[str, Any]]


def upserts(engine: Engine, table: Table, rows: Rows) -> Outgoing:
    encoder = Encoder(table.definition, table.schema_id, engine.batch_duck, Author(""))
    encoded = encoder.encode(InputBatch(rows, range(1, len(rows) + 1)))
    for _, refusal in encoded.refusals:
        raise Error(f"{table.name} cannot take what its agent gave it: {refusal}")
    return encoded.tuples


def deletes(table: Table, keys: pa.RecordBatch) -> Outgoing:
    return Outgoing.deletes(encode_keys(keys, table.definition.key_columns))
