"""Session windows. A row starts one if it comes `gap` or more after the last of its partition."""

import numpy as np
import pyarrow as pa

from rowtide.arrays import Integers
from rowtide.state.ranks import stable_order
from rowtide_schemas.arrays import from_numbers, numbers

_LATEST = 2**63 - 1


def sessions_of(times: pa.Array, partitions: Integers, gap: int, schema: pa.Schema) -> pa.RecordBatch:
    """The start and the end of each row's session. No time is NULL."""
    moments = numbers(times)
    starts, ends = np.empty_like(moments), np.empty_like(moments)
    if len(moments):
        elapsed = (moments - moments.min()).view(np.uint64)
        order = stable_order([partitions, elapsed >> 32, elapsed & 2**32 - 1])
        opens = np.append(True, (np.diff(partitions[order]) != 0) | (np.diff(elapsed[order]) >= gap))
        sessions, in_order = np.cumsum(opens) - 1, moments[order]
        starts[order] = in_order[opens][sessions]
        ends[order] = np.minimum(in_order[np.roll(opens, -1)], _LATEST - gap)[sessions] + gap
    return pa.record_batch([from_numbers(each, times.type) for each in (starts, ends)], schema=schema)
