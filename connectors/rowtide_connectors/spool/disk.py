"""A queue in a folder, which any number of senders may work on at once.

It takes no locks, which shared file systems often lack. Piece N is the file `N`. A batch is fixed by the link
`FIRST.batch`, which points to the number of its last piece: only one sender can make it, even on NFS.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rowtide.local.disk import sync
from rowtide_connectors.spool.pieces import Address, Batch, Piece, batchful

_DRAFT_SECONDS = 86_400
_NUMBER = re.compile("[1-9][0-9]*")


class DiskQueue:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.key = folder.name

    def append(self, number: int, piece: Piece) -> None:
        draft = self.folder / f"{number}.draft"
        try:
            with os.fdopen(self._create(draft), "wb") as file:
                file.write(piece.to_bytes())
                file.flush()
                os.fsync(file.fileno())
            draft.rename(self._path(number))
        except OSError:
            draft.unlink(missing_ok=True)
            raise
        _sync(self.folder)

    def holds(self, number: int) -> bool:
        return os.access(self._path(number), os.F_OK)

    def pieces(self) -> Iterator[Piece]:
        return filter(None, map(self._read, self.numbers()))

    def address(self) -> Address | None:
        return next((piece.address for piece in self.pieces()), None)

    def oldest_time(self) -> float:
        return self._path(min(self.numbers(), default=0)).stat().st_mtime

    def next_batch(self, last: int) -> Batch | None:
        while numbers := self.numbers():
            first = numbers[0]
            # A listing can miss a file that is made meanwhile, and sending past it would lose it.
            while self.holds(first - 1):
                first -= 1
            if first > last:
                break
            # A file that vanishes was sent by another.
            with suppress(FileNotFoundError):
                if batch := self._fix(first, last):
                    return batch
        return None

    def remove(self, batch: Batch) -> None:
        # Backwards, so that whatever a crash leaves is still found under the batch's link.
        for number in range(batch.last, batch.first - 1, -1):
            self._path(number).unlink(missing_ok=True)
        self._link(batch.first).unlink(missing_ok=True)

    def tidy(self) -> None:
        """Remove the folder if nothing waits in it. A living writer makes it again."""
        with suppress(OSError):
            for path in list(self.folder.iterdir()):
                spent = path.suffix == ".batch" and not path.with_suffix("").exists()
                if spent or (path.suffix == ".draft" and self._age(path) > _DRAFT_SECONDS):
                    path.unlink()
            self.folder.rmdir()

    def _fix(self, first: int, last: int) -> Batch | None:
        link = self._link(first)
        if not link.is_symlink() and (count := len(batchful(self._run(first, last)))):
            with suppress(FileExistsError):
                link.symlink_to(str(first + count - 1))
        last = int(link.readlink().name)
        _sync(self.folder)
        if not (head := self._read(first)):
            # The link may have been made after the real one was removed, and so may cover unsent pieces.
            link.unlink()
            return None
        # A piece is missing if the batch was sent and partly removed, but also if its owner has deleted a
        # damaged one. So the rest is sent, and the receipt tells which it was.
        rest = filter(None, map(self._read, range(first + 1, last + 1)))
        return Batch(first, last, [head, *rest], self._age(link))

    def _run(self, first: int, last: int) -> Iterator[Piece]:
        while first <= last and (piece := self._read(first)):
            yield piece
            first += 1

    def _read(self, number: int) -> Piece | None:
        path = self._path(number)
        try:
            return Piece.from_bytes(path.read_bytes(), str(path))
        except FileNotFoundError:
            return None

    def numbers(self) -> list[int]:
        try:
            return sorted(int(path.name) for path in self.folder.iterdir() if _NUMBER.fullmatch(path.name))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _create(self, path: Path) -> int:
        """A sender may tidy the folder away at any moment when it is empty."""
        while True:
            try:
                return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            except FileNotFoundError:
                self.folder.mkdir(mode=0o700)
                _sync(self.folder.parent)

    def _age(self, path: Path) -> float:
        return storage_time(self.folder.parent) - path.lstat().st_mtime

    def _path(self, number: int) -> Path:
        return self.folder / str(number)

    def _link(self, first: int) -> Path:
        return self.folder / f"{first}.batch"


def storage_time(folder: Path) -> float:
    """The time by the clock that dates the folder's files, which on NFS is not this machine's."""
    os.utime(folder)
    return folder.stat().st_mtime


def _sync(folder: Path) -> None:
    """Some file systems cannot, and the change has been made all the same."""
    with suppress(OSError):
        sync(folder)
