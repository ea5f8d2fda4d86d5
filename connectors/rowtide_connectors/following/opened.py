"""What a file holds, unpacked, by which it is known again under any name."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from rowtide_connectors.files.packing import DAMAGE, unpacker
from rowtide_connectors.following.listing import Found

START_BYTES = 2**16


class Moved(Exception):
    """The file is no longer the one that was listed."""


class Damaged(Exception):
    """A packed file is cut short, perhaps since it is still being written."""


class Opened:
    def __init__(self, found: Found, stored: io.FileIO) -> None:
        self.found = found
        unpack = unpacker(stored.read(16))
        self.is_packed = unpack is not None
        stored.seek(0)
        self.stream = unpack(stored) if unpack else stored
        """Unpacked, for a reader that does its own seeking."""
        self._hole = 0
        # A writer that does not append goes on at its old offset after a truncation, and leaves zeros.
        while (block := self.read(0, START_BYTES)).startswith(b"\0\0" if not self._hole else b"\0"):
            self._hole += len(block) - len(block.lstrip(b"\0"))
        self.start = block

    @cached_property
    def size(self) -> int:
        """To find it, a packed file is read to its end, and so checked."""
        if not self.is_packed:
            return self.found.size - self._hole
        with self._unpacking():
            return int(self.stream.seek(0, io.SEEK_END)) - self._hole

    def read(self, offset: int, count: int) -> bytes:
        with self._unpacking():
            self.stream.seek(self._hole + offset)
            return bytes(self.stream.read(count))

    @contextmanager
    def _unpacking(self) -> Iterator[None]:
        try:
            yield
        except DAMAGE as error:
            if getattr(error, "errno", None):
                raise
            raise Damaged(str(error)) from None


@contextmanager
def opened(found: Found) -> Iterator[Opened]:
    try:
        stored = io.FileIO(found.path)
    except FileNotFoundError:
        raise Moved from None
    with stored:
        if os.fstat(stored.fileno()).st_ino != found.inode:
            raise Moved
        yield Opened(found, stored)
