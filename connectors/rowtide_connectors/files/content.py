"""The bytes of a file or pipe, unpacked, and readable any number of times."""

import gzip
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from rowtide.errors import InputError
from rowtide_connectors.files.packing import DAMAGE, unpacker


class Content:
    """One open file. Each pass over it reads as far as its size when it was opened."""

    def __init__(self, path: str | IO[bytes], name: str = "body") -> None:
        self.name = name if not isinstance(path, str) else "standard input" if path == "-" else path
        self.position = 0
        """Where the latest read ended, in stored bytes."""
        try:
            self._stored = _open_seekable(path) if isinstance(path, str) else path
        except OSError as error:
            raise InputError(f"Cannot read {self.name}: {error.strerror}. Check the path.") from error
        self._modified = os.fstat(self._stored.fileno()).st_mtime_ns if isinstance(path, str) else None
        self.size = self._stored.seek(0, io.SEEK_END)
        unpack = unpacker(self.read_at(0, 16))
        # An open file may be a stranger's upload, and xz lets a file choose how much memory it takes.
        self._unpack = unpack if isinstance(path, str) or unpack is gzip.open else None

    def close(self) -> None:
        self._stored.close()

    def has_changed(self) -> bool:
        """Whether a file that was opened by its path has been written to since."""
        now = os.fstat(self._stored.fileno())
        return (now.st_mtime_ns, now.st_size) != (self._modified, self.size)

    def read_at(self, position: int, count: int) -> bytes:
        self._stored.seek(position)
        data = self._stored.read(max(0, min(count, self.size - position)))
        self.position = position + len(data)
        return data

    @contextmanager
    def stream(self) -> Iterator[Any]:
        """A binary file that starts at the first byte, whatever other passes are under way."""
        try:
            with io.BufferedReader(_Cursor(self)) as stored:
                yield self._unpack(stored) if self._unpack else stored
        except DAMAGE as error:
            if isinstance(error, OSError) and error.errno:
                raise InputError(f"Cannot read {self.name}: {error.strerror}.") from error
            raise self.damaged(error) from error

    @contextmanager
    def random_access(self) -> Iterator[Any]:
        """Like `stream`, for a reader that jumps about, which an unpacker does slowly."""
        with self.stream() as stream, ExitStack() as spools:
            yield spools.enter_context(_spool(stream)) if self._unpack else stream

    def damaged(self, cause: Exception) -> InputError:
        detail = str(cause).partition("\n")[0].rstrip(". ") or "it ends too soon"
        return InputError(f"{self.name} is cut short or damaged ({detail}). Copy or export it again.")


class _Cursor(io.RawIOBase):
    """A position of its own in a file that several passes share."""

    def __init__(self, content: Content) -> None:
        self._content = content
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._content.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._content.read_at(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _open_seekable(path: str) -> IO[bytes]:
    if path == "-":
        return _spool(sys.stdin.buffer)
    if Path(path).is_file():
        return Path(path).open("rb")
    with Path(path).open("rb") as pipe:
        return _spool(pipe)


def _spool(source: IO[bytes]) -> IO[bytes]:
    with ExitStack() as on_failure:
        spool = on_failure.enter_context(tempfile.TemporaryFile())
        shutil.copyfileobj(source, spool)
        spool.seek(0)
        on_failure.pop_all()
    return spool
