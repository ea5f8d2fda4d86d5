"""What every store does. Calls block, and any number of threads may make them at once."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

from rowtide.errors import Error, InputError

OWN_FOLDER = ".rowtide"
DRAFTS = f"{OWN_FOLDER}/drafts"
CHUNK_BYTES = 2**20


class StorageError(Error):
    """A store cannot do something for now. The message holds no secret."""

    transient = True

    def __init__(self, message: str, store: str = "") -> None:
        super().__init__(message)
        self.store = store


class Missing(StorageError):
    """The store has answered, and has no such file."""


class Store(ABC):
    """Paths are relative to its root, and cannot leave it."""

    def __init__(self, name: str, files: Any, root: str) -> None:
        self.name = name
        self._files = files
        self._root = root.rstrip("/")

    @abstractmethod
    def prepare(self) -> None:
        """Make its root and its own folders, where they are missing."""

    @abstractmethod
    def write(self, path: str, chunks: Iterable[bytes], *, size: int, draft: str) -> None:
        """The file appears whole and durable, in place of any other, once `chunks` has ended with no error.

        An error from `chunks` is raised as it is. `draft` is a word that no other write has.
        """

    @abstractmethod
    def discard(self, path: str, draft: str) -> None:
        """Remove whatever a write that was killed has left."""

    @abstractmethod
    def discard_older(self, than: datetime) -> int:
        """The same for every write that has been still since then. Returns how many there were."""

    def read(self, path: str) -> Iterator[bytes]:
        with self._translated("read", path), self._files.open(self._whole(path), "rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    def size(self, path: str) -> int | None:
        """None if there is no such file."""
        with suppress(Missing), self._translated("look for", path):
            found = self._files.info(self._whole(path))
            return int(found["size"]) if found["type"] == "file" else None
        return None

    def delete(self, path: str) -> None:
        """It may raise `Missing`, where the store can tell."""
        with self._translated("delete", path):
            self._files.rm_file(self._whole(path))

    def listing(self) -> Iterator[tuple[str, int]]:
        """The path and size of every file but its own, in any order."""
        with self._translated("list", "its files"):
            for _, _, files in self._files.walk(self._root, detail=True, on_error="raise"):
                for found in files.values():
                    path = found["name"].removeprefix(self._root).lstrip("/")
                    if not path.startswith(f"{OWN_FOLDER}/"):
                        yield path, found["size"]

    def _whole(self, path: str) -> str:
        if "\0" in path or not {"", ".", ".."}.isdisjoint(path.split("/")):
            raise InputError(f"{path[:300]!r} is not a path within {self.name}.")
        return f"{self._root}/{path}"

    @contextmanager
    def _translated(self, action: str, path: str) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError):
            raise Missing(f"{self.name} cannot {action} {path}: it is not there.", self.name) from None
        except OSError as error:
            reason = error.strerror or type(error).__name__
            raise StorageError(f"{self.name} cannot {action} {path}: {reason}.", self.name) from None
