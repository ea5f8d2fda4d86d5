"""A folder that every worker can see.

Each system call hands over the interpreter's lock, and getting that back from a busy thread takes longer
than the call. So this makes as few as it can, with no file objects.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from rowtide.local.disk import sync
from rowtide_connectors.storage.store import CHUNK_BYTES, DRAFTS, OWN_FOLDER, Absent, NoRoot, Store

_ABSENCES = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG}
_MOST_REMEMBERED = 100_000
_MOST_TRIES = 20


class FolderStore(Store):
    def __init__(self, name: str, root: str) -> None:
        super().__init__(name)
        self._root = root
        self._durable: set[str] = set()
        """Folders that a power cut would not take. That one exists is not enough: it may be just made."""

    def close(self) -> None:
        self._durable.clear()

    def _prepare(self) -> None:
        root = Path(self._root)
        new = [folder for folder in (root, *root.parents) if not folder.exists()]
        # Its files get round every grant, so a new root is its owner's alone.
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / DRAFTS).mkdir(parents=True, exist_ok=True)
        for folder in (root / OWN_FOLDER, root, *(each.parent for each in new)):
            sync(folder)

    def _write(self, path: str, chunks: Iterator[bytes], size: int, draft: str) -> None:
        folder = path.rpartition("/")[0]
        with self._tidying(draft):
            self._fill(draft, chunks, size)
            self._move(draft, folder, path)
        sync(Path(self._root, folder))

    def _fill(self, draft: str, chunks: Iterator[bytes], size: int) -> None:
        in_one_call = 0 < size <= CHUNK_BYTES
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | (os.O_SYNC if in_one_call else 0)
        try:
            descriptor = os.open(f"{self._root}/{draft}", flags, 0o666)
        except FileNotFoundError:
            # This fails on the mount point of a disk that is not mounted, as it should.
            Path(self._root, DRAFTS).mkdir(exist_ok=True)
            descriptor = os.open(f"{self._root}/{draft}", flags, 0o666)
        try:
            for chunk in [b"".join(chunks)] if in_one_call else chunks:
                rest = memoryview(chunk)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
            if not in_one_call:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def _move(self, draft: str, folder: str, path: str) -> None:
        """A deletion may clear an empty folder away at any moment, even one that has just been made."""
        for tries_left in reversed(range(_MOST_TRIES)):
            try:
                self._make(folder)
                os.rename(f"{self._root}/{draft}", f"{self._root}/{path}")  # noqa: PTH104
                return
            except FileNotFoundError:
                if not tries_left:
                    raise
                self._durable.difference_update(_folders_above(path))

    def _make(self, folder: str) -> None:
        if not folder or folder in self._durable:
            return
        parent = folder.rpartition("/")[0]
        self._make(parent)
        with suppress(FileExistsError):
            os.mkdir(f"{self._root}/{folder}")  # noqa: PTH102
        sync(Path(self._root, parent))
        if len(self._durable) >= _MOST_REMEMBERED:
            self._durable.clear()
        self._durable.add(folder)

    def _drafts(self) -> Iterator[tuple[str, datetime]]:
        for path, found in self._walk(f"{DRAFTS}/"):
            yield path, datetime.fromtimestamp(found.st_mtime, UTC)

    def _read(self, path: str) -> Iterator[bytes]:
        with self._finding():
            descriptor = os.open(f"{self._root}/{path}", os.O_RDONLY)
        try:
            with suppress(IsADirectoryError):
                while chunk := os.read(descriptor, CHUNK_BYTES):
                    yield chunk
                return
            raise Absent
        finally:
            os.close(descriptor)

    def _size(self, path: str) -> int:
        with self._finding():
            found = Path(self._root, path).stat()
        if not stat.S_ISREG(found.st_mode):
            raise Absent
        return found.st_size

    def _delete(self, path: str) -> None:
        # With no sync: a file that comes back after a power cut is only an unregistered one.
        with self._finding():
            os.unlink(f"{self._root}/{path}")  # noqa: PTH108
        # Those at the top stay, with whatever permissions they have been given.
        with suppress(OSError):
            for folder in () if path.startswith(f"{OWN_FOLDER}/") else _folders_above(path)[:-1]:
                os.rmdir(f"{self._root}/{folder}")  # noqa: PTH106
                self._durable.discard(folder)

    def _listing(self) -> Iterator[tuple[str, int]]:
        return ((path, found.st_size) for path, found in self._walk(""))

    def _walk(self, start: str) -> Iterator[tuple[str, os.stat_result]]:
        folders = [start]
        while folders:
            folder = folders.pop()
            with suppress(Absent), self._finding(), os.scandir(f"{self._root}/{folder}") as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(f"{folder}{entry.name}/")
                    elif entry.is_file():
                        with suppress(FileNotFoundError):
                            yield folder + entry.name, entry.stat()

    @contextmanager
    def _finding(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in _ABSENCES:
                raise
            if not Path(self._root).is_dir():
                raise NoRoot from None
            raise Absent from None

    def _reason(self, error: Exception) -> str:
        if isinstance(error, FileNotFoundError) and not Path(self._root, OWN_FOLDER).is_dir():
            return f"its folder {OWN_FOLDER} is not there, so its disk may not be mounted"
        return getattr(error, "strerror", None) or type(error).__name__


def _folders_above(path: str) -> list[str]:
    """The nearest first, and without the root."""
    return [path.rsplit("/", count)[0] for count in range(1, path.count("/") + 1)]
