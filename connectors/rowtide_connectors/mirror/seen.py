"""What a peer had received when it wrote, which tells a conflict from a later update."""

import json
from functools import lru_cache
from typing import TypeAlias

import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from rowtide.arrays import binary
from rowtide.latest.lineage import Lineage, lineages_in
from rowtide.log import Batch
from rowtide.tuples import headers

Vector: TypeAlias = dict[str, int]
"""The last offset that has been had from each `Lineage.lane`."""

_VECTOR = TypeAdapter(Vector)


def merged(*vectors: Vector) -> Vector:
    return {lane: max(each.get(lane, -1) for each in vectors) for vector in vectors for lane in vector}


def covers(vector: Vector, lineage: Lineage) -> bool:
    return vector.get(lineage.lane, -1) >= lineage.offset


def as_header(vector: Vector) -> bytes:
    return json.dumps(vector, separators=(",", ":")).encode()


@lru_cache(maxsize=1024)
def of_header(header: bytes | None) -> Vector:
    try:
        return _VECTOR.validate_json(header or b"{}")
    except ValidationError:
        return {}


def seen_by_each(batch: Batch, table_id: str, vector: Vector) -> tuple[pa.Array, Vector]:
    """A record that does not say has seen all that comes before it. Also returns the vector after them."""
    lineages, stated = lineages_in(batch, table_id).to_pylist(), batch.header(headers.SEEN).to_pylist()
    vector, header, last, found = dict(vector), None, None, []
    for lineage, said in zip(lineages, stated, strict=True):
        own = lineage and said
        header = header if own else header or as_header(vector)
        found.append(own or header)
        if lineage:
            vector = vector if own == last else merged(vector, of_header(own))
            parsed, header, last = Lineage.parse(lineage), None, own
            vector[parsed.lane] = max(parsed.offset, vector.get(parsed.lane, -1))
    return binary(found), vector
