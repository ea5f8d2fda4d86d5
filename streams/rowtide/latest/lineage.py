"""Where a mirrored tuple was first published, which ranks it alike at every site, and where it has been.

A lineage is the tuple's identity, four bytes of flags, and the id of each table that it has left. An identity
is its stamp in the first of those tables, and that table's id. A tuple that overrules another begins with the
loser's identity and a flag, and so ranks just above it.

A record's header ends with the id of the table that it is in. So one that is malformed, or that a foreign
producer has passed on from another table, counts for nothing.
"""

from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import Integers, binary, lengths
from rowtide.log import Batch
from rowtide.tuples import headers
from rowtide_schemas.arrays import Mask, flags

STAMP_BYTES = 28
WORD = 4
"""Every stamp and lineage has a whole number of these."""
_ID_BYTES = 8
_IDENTITY = STAMP_BYTES + _ID_BYTES
_HEAD = _IDENTITY + WORD
_LONGEST = 1024
_PLAIN, _OF_MASTER, _OVERRULING = b"\0\0\0\0", b"\0\0\0\1", b"\1\0\0\1"


class Lineage(NamedTuple):
    rank: bytes
    identity: bytes
    is_masters: bool

    @classmethod
    def parse(cls, lineage: bytes) -> Self:
        place, kind = lineage[:_IDENTITY], lineage[_IDENTITY:_HEAD]
        if kind == _OVERRULING:
            return cls(lineage[: _HEAD + _IDENTITY], lineage[_HEAD : _HEAD + _IDENTITY], True)
        return cls(place, place, kind == _OF_MASTER)

    @property
    def home(self) -> bytes:
        return self.identity[STAMP_BYTES:]

    @property
    def lane(self) -> str:
        """The partition that it was first published to."""
        return f"{self.home.hex()}/{int.from_bytes(self.identity[16:20])}"

    @property
    def offset(self) -> int:
        return int.from_bytes(self.identity[20:STAMP_BYTES])

    @property
    def overrules(self) -> bool:
        return self.rank != self.identity

    def overruling(self, loser: "Lineage") -> bytes:
        """It is the same whichever site works it out."""
        return loser.rank[:_IDENTITY] + _OVERRULING + self.identity


def short_id(table_id: str) -> bytes:
    return bytes.fromhex(table_id)[-_ID_BYTES:]


def are_lineages(lineages: pa.Array) -> Mask:
    sizes = lengths(lineages)
    result: Mask = (sizes > _HEAD) & (sizes <= _LONGEST) & (sizes % WORD == 0)
    return result


def arriving(lineages: pa.Array, table_id: str) -> pa.Array:
    """The headers of tuples that land in a table."""
    return _joined(lineages, short_id(table_id))


def lineages_in(batch: Batch, table_id: str) -> pa.Array:
    """Null for a record that was not mirrored into this table."""
    header = batch.header(headers.LINEAGE)
    if header.null_count == len(header):
        return header
    is_own = are_lineages(header) & flags(pc.ends_with(header, short_id(table_id)))
    return pc.if_else(is_own, header, pa.scalar(None, pa.binary()))


def ranked(stamps: pa.Array, lineages: pa.Array, records: Integers) -> pa.Array:
    """The records' own stamps, each after its lineage if it has one."""
    if lineages.null_count == len(lineages):
        return stamps
    return _joined(lineages.take(records).fill_null(b""), stamps)


def leaving(stamps: pa.Array, table_id: str, *, is_master: bool = False) -> pa.Array:
    """The lineages that a table's tuples take with them."""
    here = short_id(table_id)
    born = _joined(stamps, here + (_OF_MASTER if is_master else _PLAIN) + here)
    return pc.if_else(lengths(stamps) > STAMP_BYTES, pc.binary_slice(stamps, 0, -STAMP_BYTES), born)


def as_brought(stamps: pa.Array) -> pa.Array:
    """The lineages that mirrored tuples came with."""
    return pc.binary_slice(stamps, 0, -STAMP_BYTES - _ID_BYTES)


def came_from(stamps: pa.Array, table_id: str) -> Mask:
    return flags(pc.ends_with(as_brought(stamps), short_id(table_id)))


def born_in(lineages: pa.Array, table_id: str) -> Mask:
    """Those that begin with their stamps in that table."""
    born = binary([short_id(table_id) + kind for kind in (_PLAIN, _OF_MASTER)])
    return flags(pc.is_in(pc.binary_slice(lineages, STAMP_BYTES, _HEAD), born))


def have_left(lineages: pa.Array, table_id: str) -> Mask:
    overrules = pc.equal(pc.binary_slice(lineages, _IDENTITY, _HEAD), _OVERRULING)
    plain, longer = (pc.binary_slice(lineages, start, _LONGEST) for start in (_HEAD, _HEAD + _IDENTITY))
    return flags(pc.match_substring(pc.if_else(overrules, longer, plain), short_id(table_id)))


def newest(lineages: pa.Array) -> tuple[int, int]:
    """The greatest time that any ranks by, in microseconds, and the last arrival, in milliseconds."""
    time, arrival = (pc.max(pc.binary_slice(lineages, at, at + 8)).as_py() or b"" for at in (0, 8))
    return int.from_bytes(time) - 2**63, int.from_bytes(arrival)


def _joined(first: pa.Array, second: pa.Array | bytes) -> pa.Array:
    return pc.binary_join_element_wise(first, second, b"")
