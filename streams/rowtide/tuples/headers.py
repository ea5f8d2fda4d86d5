"""The record headers that Rowtide writes. Any producer may send them, so reading trusts nothing."""

import pyarrow as pa
import pyarrow.compute as pc

from rowtide.log import Batch

ORIGIN = "rowtide.origin"
"""The publisher's name, in UTF-8."""

TIME = "rowtide.ts"
"""When a delete takes effect, or when a republished tuple was first published: microseconds, in decimal."""

STAMP = "rowtide.stamp"
"""What a winner won with. See rowtide.latest.winners."""

TRANSACTION = "rowtide.txn"
"""Whether more of a source's transaction follows. See rowtide.connectors.marks."""

LINEAGE = "rowtide.lineage"
"""Where a mirrored tuple comes from. See rowtide.latest.lineage."""

SEEN = "rowtide.seen"
"""What a peer had received when it published the tuple: JSON, with the last offset of each partition."""

MAX_ORIGIN_BYTES = 1024
_YEAR_ONE = -62_135_596_800_000_000


def encode_times(times: pa.Array) -> pa.Array:
    return times.cast(pa.int64()).cast(pa.string()).cast(pa.binary())


def carried_times(batch: Batch) -> pa.Array:
    """Microseconds, or null where the header is missing or is no time."""
    header = batch.header(TIME)
    if header.null_count == len(header):
        return pa.nulls(len(header), pa.int64())
    is_time = pc.match_substring_regex(header, r"^-?[0-9]{1,17}$")
    times = pc.if_else(is_time, header, pa.scalar(None, pa.binary())).cast(pa.string()).cast(pa.int64())
    return pc.max_element_wise(times, _YEAR_ONE, skip_nulls=False)


def origins(batch: Batch) -> pa.Array:
    """Cut short, so that they fit in whatever is written about their records."""
    return pc.binary_slice(batch.header(ORIGIN), 0, MAX_ORIGIN_BYTES)


def origin_text(origins: pa.Array) -> pa.Array:
    distinct = origins.dictionary_encode()
    names = [name.decode(errors="replace") for name in distinct.dictionary.to_pylist()]
    return pa.array(names, pa.string()).take(distinct.indices)
