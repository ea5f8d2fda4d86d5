"""How far each file has been read, and which file that is now."""

import json
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import NamedTuple, Self

from rowtide_connectors.following.listing import Found
from rowtide_connectors.following.opened import Damaged, Opened, opened

PRINT_BYTES = 4096
_SCANS_REMEMBERED = 3
"""A listing can miss a file that is being renamed."""


def digest(content: bytes) -> str:
    return blake2b(content, digest_size=8).hexdigest()


class Bookmark(NamedTuple):
    path: str
    inode: int
    offset: int = 0
    taken: int = 0
    """The lines before the offset, or the rows that have been taken from a file that is read whole."""
    prints: Sequence[str] = ()
    """Digests of the first line, and of the first and the last bytes before the offset."""
    stamp: list[int] | None = None
    """The file's, when there was no more to read."""
    is_held: bool = False
    """Whether what follows may be cut short, and suspense has been told."""

    def at(self, file: Opened, offset: int, taken: int, last_bytes: bytes) -> Self:
        prints = [_first_line(file), file.start[: min(offset, PRINT_BYTES)], last_bytes[-PRINT_BYTES:]]
        return self._replace(
            offset=offset, taken=taken, prints=list(map(digest, prints)), stamp=None, is_held=False
        )

    def is_in(self, file: Opened) -> bool:
        """Whether the file holds what has been read. An inode alone is used again, and lost in a copy."""
        length = min(self.offset, PRINT_BYTES)
        return not length or (
            digest(file.start[:length]) == self.prints[1]
            and digest(file.read(self.offset - length, length)) == self.prints[2]
        )

    def is_beyond(self, file: Opened) -> bool:
        """Whether the file is a copy that was made before the last lines were written and read."""
        return (
            str(file.found.path).startswith(self.path)
            and str(file.found.path) != self.path
            and file.size < self.offset
            and digest(_first_line(file)) == self.prints[0]
            and (file.size < PRINT_BYTES or digest(file.start[:PRINT_BYTES]) == self.prints[1])
        )


class Bookmarks:
    """There is one for each file that exists. Only those that change are written."""

    def __init__(self, notes: Mapping[str, str]) -> None:
        self._all = {name: Bookmark(*json.loads(note)) for name, note in notes.items()}
        self._changes: dict[str, str | None] = {}
        self._absences: dict[str, int] = {}

    def __getitem__(self, name: str) -> Bookmark:
        return self._all[name]

    def __setitem__(self, name: str, bookmark: Bookmark) -> None:
        if self._all.get(name) != bookmark:
            self._all[name], self._changes[name] = bookmark, json.dumps(bookmark)

    def changes(self) -> dict[str, str | None]:
        """Those since the last call."""
        changes, self._changes = self._changes, {}
        return changes

    def reconsider_unread(self) -> None:
        """Make the files of which nothing has been taken due again, though they have not changed."""
        for name, bookmark in self._all.items():
            if not bookmark.offset:
                self[name] = bookmark._replace(stamp=None)

    def reconsider_held(self) -> None:
        for name, bookmark in self._all.items():
            if bookmark.is_held:
                self[name] = bookmark._replace(stamp=None)

    def assign(self, files: Sequence[Found], patience_seconds: float) -> list[tuple[Found, str]]:
        """Each file that may have something new, with the name of its bookmark."""
        by_inode = defaultdict(list)
        for name, bookmark in self._all.items():
            by_inode[bookmark.inode].append(name)
        owned = {found: own for found in files if (own := self._own(found, by_inode[found.inode]))}
        loose = self._all.keys() - owned.values()
        strangers, by_path = [found for found in files if found not in owned], {str(f.path): f for f in files}
        is_sure = True
        for is_exact in (True, False):
            for found in (each for each in strangers if each not in owned):
                try:
                    given = self._heir(found, loose) if is_exact else self._other(found, loose, by_path)
                except Damaged:
                    is_given_up = found.quiet_seconds >= patience_seconds
                    given, is_sure = self._new(found, loose) if is_given_up else None, is_sure and is_given_up
                if given:
                    owned[found] = given
                    loose.discard(given)
        for found, name in owned.items():
            self[name] = self[name]._replace(path=str(found.path), inode=found.inode)
        if is_sure:
            self._forget(loose)
        return [
            (each, owned[each]) for each in files if each in owned and self[owned[each]].stamp != each.stamp
        ]

    def _own(self, found: Found, names: Sequence[str]) -> str | None:
        for name in names:
            if self[name].stamp == found.stamp:
                return name
        for name in sorted(names, key=lambda name: -self[name].offset):
            with suppress(Damaged), opened(found) as file:
                if file.size >= self[name].offset > 0 and self[name].is_in(file):
                    return name
        return None

    def _heir(self, found: Found, loose: set[str]) -> str | None:
        """The bookmark of a file that has gone or been truncated, if this one goes on from it."""
        with opened(found) as file:
            fitting = (
                name for name in loose if file.size >= self[name].offset > 0 and self[name].is_in(file)
            )
            return max(fitting, key=lambda name: self[name].offset, default=None)

    def _other(self, found: Found, loose: set[str], files: Mapping[str, Found]) -> str | None:
        """None for a copy whose original is still there, as in the midst of a rotation."""
        with opened(found) as file:
            size = file.size
            for original in _originals(found, files):
                with opened(original) as other:
                    if other.start.startswith(file.start):
                        return None
            for name in (name for name in loose if self[name].is_beyond(file)):
                self[name] = self[name].at(file, size, 0, file.read(max(0, size - PRINT_BYTES), PRINT_BYTES))
                return name
        return self._new(found, loose)

    def _new(self, found: Found, loose: set[str]) -> str:
        """Until something has been read, there is no telling whether the file is a copy of another."""
        unused = (name for name in loose if self[name].inode == found.inode and not self[name].offset)
        name = next(unused, None) or uuid.uuid4().hex[:16]
        self[name] = Bookmark(str(found.path), found.inode)
        return name

    def _forget(self, loose: set[str]) -> None:
        self._absences = {name: self._absences.get(name, 0) + 1 for name in loose}
        for name, scans in self._absences.items():
            if scans >= _SCANS_REMEMBERED:
                del self._all[name]
                self._changes[name] = None


def _first_line(file: Opened) -> bytes:
    return file.start[:PRINT_BYTES].partition(b"\n")[0]


def _originals(found: Found, files: Mapping[str, Found]) -> Iterator[Found]:
    """The files whose names its own adds a suffix to."""
    path = str(found.path)
    ends = (end for end in range(len(path) - len(found.path.name), len(path)) if path[end] in "-._")
    return (files[path[:end]] for end in ends if path[:end] in files)
