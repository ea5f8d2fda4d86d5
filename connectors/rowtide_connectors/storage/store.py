"""What every store does. Calls block, and any number of threads may make them at once."""

import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from rowtide.errors import Error, InputError, SettingsError

OWN_FOLDER = ".rowtide"
DRAFTS = f"{OWN_FOLDER}/drafts"
CHUNK_BYTES = 2**20

# Some servers take a backslash for a slash.
_ESCAPE = re.compile(r"\0|(?:^|/)\.?(?:/|\Z)|(?:^|[/\\])\.\.(?:[/\\]|\Z)")
_WORD = re.compile(r"[\w-][\w.-]*", re.ASCII)


class StorageError(Error):
    """A store cannot do something for now. The message holds no secret."""

    transient = True

    def __init__(self, message: str, store: str = "") -> None:
        super().__init__(message)
        self.store = store


class Missing(StorageError):
    """The store has answered, its root is there, and it has no such file."""


class RootMissing(StorageError):
    """It may not be mounted, so nothing follows for any file."""


class Refusal(Exception):
    """Within a store: a reason that is fit to be shown."""


class NoRoot(Exception):
    """Within a store: what becomes `RootMissing`."""


class Absent(Exception):
    """Within a store: the only thing that becomes `Missing`."""


class _SourceFailed(BaseException):
    """Carries an error past libraries that would take it for their own."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Store(ABC):
    """Paths are relative to its root, and cannot leave it. A forked process opens its own."""

    def __init__(self, name: str) -> None:
        self.name = name

    def prepare(self) -> None:
        """Make its root and its own folders, where they are missing. It makes no bucket."""
        with self._translated("prepare", "its root"):
            self._prepare()

    def write(self, path: str, chunks: Iterable[bytes], *, size: int, draft: str) -> None:
        """The file appears whole and durable, in place of any other, once `chunks` has ended with no error.

        An error from `chunks` is raised as it is. If they end well but are not `size` bytes, that is an
        `InputError`. `draft` is a word that no other write has.
        """
        try:
            with self._translated("write", path):
                self._write(self._within(path), _exactly(size, chunks, path), size, _draft_path(draft))
            return
        except _SourceFailed as failure:
            error = failure.error
        raise error

    def discard(self, path: str, draft: str) -> None:
        """Remove whatever a write that was killed has left."""
        with self._translated("delete a draft of", self._within(path)), suppress(Absent):
            self._discard(_draft_path(draft))

    def discard_older(self, than: datetime) -> int:
        """The same for every write that has been still since then. Returns how many there were."""
        count = 0
        with self._translated("delete", "its old drafts"):
            for draft in [draft for draft, changed in self._drafts() if changed < than]:
                with suppress(Absent):
                    self._discard(draft)
                    count += 1
        return count

    def read(self, path: str) -> Generator[bytes, None, None]:
        with self._translated("read", path):
            yield from self._read(self._within(path))

    def size(self, path: str) -> int | None:
        """None if there is no such file."""
        with self._translated("look for", path), suppress(Absent):
            return self._size(self._within(path))
        return None

    def delete(self, path: str) -> None:
        """It may raise `Missing`, where the store can tell. It never deletes a folder that holds a file."""
        with self._translated("delete", path):
            self._delete(self._within(path))

    def listing(self) -> Iterator[tuple[str, int]]:
        """The path and size of every file but its own, in any order."""
        with self._translated("list", "its files"):
            yield from (found for found in self._listing() if not found[0].startswith(f"{OWN_FOLDER}/"))

    @abstractmethod
    def close(self) -> None:
        """Let go of its connections, when no call is under way. A later call connects again."""

    @abstractmethod
    def _prepare(self) -> None: ...

    @abstractmethod
    def _write(self, path: str, chunks: Iterator[bytes], size: int, draft: str) -> None:
        """`chunks` gives its last byte only if all is well."""

    @abstractmethod
    def _drafts(self) -> Iterator[tuple[str, datetime]]:
        """Each one's path, and when it last changed."""

    def _discard(self, draft: str) -> None:
        self._delete(draft)

    @abstractmethod
    def _read(self, path: str) -> Iterator[bytes]: ...

    @abstractmethod
    def _size(self, path: str) -> int: ...

    @abstractmethod
    def _delete(self, path: str) -> None: ...

    @abstractmethod
    def _listing(self) -> Iterator[tuple[str, int]]: ...

    @abstractmethod
    def _reason(self, error: Exception) -> str:
        """Never a library's or a server's own words, which may repeat a secret."""

    def _within(self, path: str) -> str:
        if _ESCAPE.search(path):
            raise InputError(f"{path[:300]!r} is not a path within {self.name}.")
        return path

    @contextmanager
    def _tidying(self, draft: str) -> Iterator[None]:
        """A write that fails takes its draft with it, if the store can still be reached."""
        try:
            yield
        except BaseException:
            with suppress(Exception):
                self._discard(draft)
            raise

    @contextmanager
    def _translated(self, action: str, path: str) -> Iterator[None]:
        try:
            yield
        except Absent:
            raise Missing(f"{self.name} cannot {action} {path}: it is not there.", self.name) from None
        except NoRoot:
            raise RootMissing(
                f"{self.name} cannot {action} {path}: its root is not there.", self.name
            ) from None
        except Refusal as error:
            raise StorageError(f"{self.name} cannot {action} {path}: {error}.", self.name) from None
        except SettingsError as error:
            raise StorageError(str(error), self.name) from None
        except Error:
            raise
        except Exception as error:
            # A library may raise anything at an answer that it does not expect.
            reason = self._reason(error)
            raise StorageError(f"{self.name} cannot {action} {path}: {reason}.", self.name) from None


def _draft_path(draft: str) -> str:
    if not _WORD.fullmatch(draft):
        raise InputError(f"{draft[:300]!r} cannot name a draft.")
    return f"{DRAFTS}/{draft}"


def _exactly(size: int, chunks: Iterable[bytes], path: str) -> Iterator[bytes]:
    """Keeps the last chunk back until the source has ended, since a source checks its sum only then."""
    count, last = 0, b""
    try:
        # A source that is too long is still read to its end, where it may have a better complaint.
        for chunk in filter(None, chunks):
            count += len(chunk)
            if count < size:
                yield chunk
            else:
                last = chunk
        if count != size:
            raise InputError(f"The content of {path} is {count:,} bytes, and {size:,} were expected.")
    except Exception as error:
        raise _SourceFailed(error) from None
    if last:
        yield last
