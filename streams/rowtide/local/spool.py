"""Batches held for later, in memory while they are few and then on disk."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from rowtide.errors import Error

_MEMORY_BYTES = 64 * 1024 * 1024


class Spool:
    """Filled once, then read any number of times."""

    def __init__(self, memory_bytes: int = _MEMORY_BYTES) -> None:
        self._memory_bytes = memory_bytes
        self.row_count = 0
        self._held: list[pa.RecordBatch] = []
        self._bytes = 0
        self._file: IO[bytes] | None = None
        self._extents: list[tuple[int, int]] = []
        self._seeking = threading.Lock()

    def append(self, batch: pa.RecordBatch) -> None:
        self.row_count += len(batch)
        self._bytes += batch.get_total_buffer_size()
        if self._bytes <= self._memory_bytes:
            self._held.append(batch)
            return
        try:
            self._spill(batch)
        except OSError as error:
            raise Error(f"Cannot write to {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR.") from error

    def _spill(self, batch: pa.RecordBatch) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="rowtide-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        start = self._file.tell()
        with pa.ipc.new_stream(self._file, batch.schema) as writer:
            writer.write_batch(batch)
        self._file.flush()
        self._extents.append((start, self._file.tell() - start))

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        yield from self._held
        if self._file is None:
            return
        for start, size in self._extents:
            with self._seeking:
                self._file.seek(start)
                content = self._file.read(size)
            yield from pa.ipc.open_stream(content)
