"""Hands over each line of some files once, whatever rotates them. It does not look inside a line."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rowtide_connectors.following.bookmarks import PRINT_BYTES, Bookmark, Bookmarks
from rowtide_connectors.following.listing import Found, listed
from rowtide_connectors.following.opened import Moved, Opened

LONGEST_BYTES = 2**20
_RESTS_TO_A_SCAN = 10


class Lines(NamedTuple):
    first: int
    """The number of the first, from 1."""
    content: bytes
    is_last: bool
    """Whether the file is finished, and ends with these."""
    excess: int = 0
    """How many more bytes there are in a line that is too long. It comes alone."""


class Tail:
    """The unread part of one file."""

    def __init__(self, file: Opened, bookmark: Bookmark) -> None:
        self.file, self.bookmark = file, bookmark
        length = min(bookmark.offset, PRINT_BYTES)
        self._before = file.read(bookmark.offset - length, length)
        self._ahead = b""
        self._require_unmoved()

    def peek(self, *, is_finished: bool) -> Lines | None:
        """The next whole lines. A last line with no end is whole only in a file that is finished."""
        file, offset = self.file, self.bookmark.offset
        wanted = min(LONGEST_BYTES, file.size - offset) - len(self._ahead)
        self._ahead += file.read(offset + len(self._ahead), max(0, wanted))
        self._require_unmoved()
        content, first = self._ahead, self.bookmark.taken + 1
        if is_finished and offset + len(content) >= file.size:
            return Lines(first, content, is_last=True) if content else None
        # A carriage return at the very end may be half of a line end.
        if end := max(content.rfind(b"\n"), content.rfind(b"\r", 0, -1)) + 1:
            return Lines(first, content[:end], is_last=False)
        return self._overlong(is_finished) if len(content) == LONGEST_BYTES else None

    def take(self, lines: Lines) -> None:
        """Move past what `peek` gave, or the first of them."""
        content, bookmark = lines.content, self.bookmark
        offset = bookmark.offset + len(content) + lines.excess
        ends = 1 if lines.excess else content.count(b"\n") + content.count(b"\r") - content.count(b"\r\n")
        last = self.file.read(offset - PRINT_BYTES, PRINT_BYTES) if lines.excess else content[-PRINT_BYTES:]
        self._before, self._ahead = (self._before + last)[-PRINT_BYTES:], self._ahead[len(content) :]
        self.bookmark = bookmark.at(self.file, offset, bookmark.taken + ends, self._before)
        if offset >= self.file.size:
            self.rest()

    def take_rows(self, count: int) -> None:
        """For a file that is read whole, and not by lines."""
        if (size := self.file.size) != self.bookmark.offset:
            self._before = self.file.read(max(0, size - PRINT_BYTES), min(size, PRINT_BYTES))
        self.bookmark = self.bookmark.at(self.file, size, count, self._before)

    def rest(self) -> None:
        """There is no more until the file changes."""
        self.bookmark = self.bookmark._replace(stamp=self.file.found.stamp)

    def _overlong(self, is_finished: bool) -> Lines | None:
        excess, beyond = 0, self.bookmark.offset + LONGEST_BYTES
        while block := self.file.read(beyond + excess, LONGEST_BYTES):
            excess += block.find(b"\n") + 1 or len(block)
            if b"\n" in block:
                break
        is_whole = bool(block) or is_finished
        return Lines(self.bookmark.taken + 1, self._ahead, False, excess) if is_whole else None

    def _require_unmoved(self) -> None:
        """It may have been truncated and written again, even between two reads."""
        file = self.file
        if not (
            file.is_packed or (self.bookmark.is_in(file) and file.read(0, len(file.start)) == file.start)
        ):
            raise Moved


class Follower:
    def __init__(self, path: Path, notes: Mapping[str, str], patience_seconds: float) -> None:
        self.bookmarks = Bookmarks(notes)
        self.rest_seconds = 0.0
        """How long to wait before the next look, so that a large folder is not listed all the time."""
        self._path = path
        self._patience_seconds = patience_seconds

    def due(self) -> list[tuple[Found, str]]:
        """Each file that may have something new, oldest first, with the name of its bookmark."""
        began = time.monotonic()
        while True:
            with suppress(Moved):
                due = self.bookmarks.assign(listed(self._path), self._patience_seconds)
                self.rest_seconds = _RESTS_TO_A_SCAN * (time.monotonic() - began)
                return due

    def unread_bytes(self) -> Iterator[int]:
        for found, name in self.due():
            yield max(0, found.size - self.bookmarks[name].offset)
