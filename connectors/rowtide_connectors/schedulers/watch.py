"""Keeps reading the logs at a path as they grow and rotate.

Repeats are sifted out, and reading again does no harm. So a bookmark moves only past what is sure.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from rowtide.errors import InputError
from rowtide_connectors.following.follower import LONGEST_BYTES, Follower, Tail
from rowtide_connectors.following.listing import Found
from rowtide_connectors.following.opened import Damaged, Moved, opened
from rowtide_connectors.schedulers.lines import LineReader
from rowtide_connectors.schedulers.logs import WholeReader, blocks, read_lines, reader_for
from rowtide_connectors.schedulers.machine import Machine
from rowtide_connectors.schedulers.readings import Gatherer, Reading, chunks

POLL_SECONDS = 0.5
FINISHED_AFTER_SECONDS = 10
_READERS_KEPT = 100


class Watch:
    def __init__(self, path: Path, notes: Mapping[str, str], finished_after: float) -> None:
        self._path, self._notes, self._finished_after = path, dict(notes), finished_after
        self.rewind()

    def rewind(self) -> None:
        """Read again whatever has not been kept."""
        self._follower = Follower(self._path, self._notes, self._finished_after)
        self._machine: Machine | None = None
        self._round: Iterator[list[Reading]] = iter(())
        self._readers: dict[str, LineReader] = {}

    @property
    def rest_seconds(self) -> float:
        return max(POLL_SECONDS, self._follower.rest_seconds)

    def read(self, machine: Machine) -> list[Reading]:
        """The next chunk, which is empty if there is nothing new."""
        if machine is not self._machine:
            self.rewind()
            self._machine = machine
            # A file that was refused may fit the new settings.
            self._follower.bookmarks.reconsider_unread()
        if (chunk := next(self._round, None)) is None:
            self._round = chunks(self._readings(machine))
            chunk = next(self._round, [])
        return chunk

    def keep(self) -> dict[str, str | None]:
        """Go on from after the chunks that have been read. Returns the changes to the notes."""
        changes = self._follower.bookmarks.changes()
        for name, note in changes.items():
            if note is None:
                self._notes.pop(name, None)
            else:
                self._notes[name] = note
        return changes

    def _readings(self, machine: Machine) -> Iterator[Reading]:
        bookmarks = self._follower.bookmarks
        for found, name in self._follower.due():
            is_quiet = found.quiet_seconds >= self._finished_after
            try:
                with suppress(Moved), opened(found) as file:
                    tail = Tail(file, bookmarks[name])
                    for reading in self._of_file(tail, name, machine, is_finished=is_quiet or file.is_packed):
                        bookmarks[name] = tail.bookmark
                        yield reading
                    bookmarks[name] = tail.bookmark
            except (Damaged, InputError) as error:
                # Until it is quiet, it may only be unfinished.
                if is_quiet:
                    bookmarks[name] = bookmarks[name]._replace(stamp=found.stamp)
                    yield _refusal(found, machine, error)

    def _of_file(self, tail: Tail, name: str, machine: Machine, *, is_finished: bool) -> Iterator[Reading]:
        reader = self._readers.pop(name, None) or _reader_at(tail, machine, is_finished=is_finished)
        if isinstance(reader, LineReader):
            while lines := tail.peek(is_finished=False):
                reading = read_lines(reader, lines)
                tail.take(lines)
                yield reading
            if tail.bookmark.offset:
                self._readers[name] = reader
            if len(self._readers) > _READERS_KEPT:
                del self._readers[next(iter(self._readers))]
            # The bookmark stays before a last line with no end, since the rest of it may yet come.
            if is_finished and (lines := tail.peek(is_finished=True)):
                yield read_lines(reader, lines)
        elif reader and is_finished:
            yield from reader(tail.file)
            tail.take_rows(0)
        if is_finished:
            tail.rest()


def _reader_at(tail: Tail, machine: Machine, *, is_finished: bool) -> LineReader | WholeReader | None:
    reader = reader_for(tail.file, machine, is_finished=is_finished)
    if isinstance(reader, LineReader) and (left := tail.bookmark.offset):
        for lines in blocks(tail.file):
            reader.skim(lines.content[: min(left, LONGEST_BYTES)])
            if (left := left - len(lines.content) - lines.excess) <= 0:
                break
    return reader


def _refusal(found: Found, machine: Machine, error: Exception) -> Reading:
    name = str(found.path).encode(errors="replace")
    reason = f"it is cut short or damaged ({error})" if isinstance(error, Damaged) else str(error).rstrip(".")
    (gatherer := Gatherer(machine, name.decode(), "line")).refuse(1, name, reason)
    return gatherer.taken()
