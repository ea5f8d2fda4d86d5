"""A batch for the readers that make their own."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rowtide.log.interface import Partition

_NO_VALUES = pa.nulls(0, pa.binary())
_NO_NUMBERS = np.empty(0, np.int64)


class BareBatch:
    """It has no keys or headers. With no values either, it only moves a position."""

    def __init__(
        self,
        partition: Partition,
        next_offset: int,
        *,
        values: pa.Array = _NO_VALUES,
        offsets: NDArray[np.int64] = _NO_NUMBERS,
        append_times: NDArray[np.int64] = _NO_NUMBERS,
    ) -> None:
        self.partition = partition
        self.next_offset = next_offset
        self.values = values
        self.append_times = append_times
        self._offsets = offsets

    def offsets(self) -> NDArray[np.int64]:
        return self._offsets

    def keys(self) -> pa.Array:
        return pa.nulls(len(self.values), pa.binary())

    def header(self, name: str) -> pa.Array:
        return self.keys()

    def header_names(self) -> list[str]:
        return []
