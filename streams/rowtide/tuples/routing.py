"""Sends each key to its partition."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from rowtide.arrays import pick
from rowtide.log import Partition, Records, Topic
from rowtide_schemas.keys import partition_numbers


def by_key(
    topic: Topic, keys: pa.Array, values: pa.Array, headers: Mapping[str, bytes | pa.Array]
) -> list[Records]:
    """Split records as Java's default partitioner would, keeping their order."""
    numbers = partition_numbers(keys, topic.partition_count)
    writes = []
    for number in np.flatnonzero(np.bincount(numbers)).tolist():
        rows = np.flatnonzero(numbers == number)
        own = {
            name: value if isinstance(value, bytes) else pick(value, rows) for name, value in headers.items()
        }
        writes.append(Records(Partition(topic, number), pick(values, rows), pick(keys, rows), own))
    return writes
