"""A storage element's files, by DID. Calls block."""

import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Literal, NamedTuple

from cachetools import TTLCache, cached
from pydantic import BaseModel, ValidationError

from rowtide.errors import AlreadyExists, Error, FormatTooNew
from rowtide.formats import require_format
from rowtide_agents.data.catalog.rows import Rse
from rowtide_agents.data.checksums import Digest, Mismatch, verified
from rowtide_agents.data.keeping.elements import naming_of
from rowtide_agents.data.paths import stored_path
from rowtide_connectors.storage import OWN_FOLDER, Missing, RootMissing, StorageError, Store, open_store

_LABEL = f"{OWN_FOLDER}/label.json"
_LABEL_FORMAT = 1
_LABEL_TRUSTED_SECONDS = 5
_SLOW_SECONDS = 5
_LONGEST_SHUNNED_SECONDS = 120

_shunned_until: dict[object, float] = {}
"""By place, since a depot is soon replaced."""


class Fault(NamedTuple):
    """What is wrong with a copy."""

    problem: Literal["missing", "corrupt"]
    detail: str


class _Label(BaseModel):
    format: int
    catalog: object = None
    rse: object = None


class Depot:
    """Its label tells the store from an empty folder where a disk is not mounted. Nothing is done without."""

    def __init__(self, catalog_id: str, name: str, url: str, options: Mapping[str, str], naming: str) -> None:
        self.name = name
        self.naming = naming
        self._label = _Label(format=_LABEL_FORMAT, catalog=catalog_id, rse=name)
        self._url = url
        self._options = options
        self._place = url, *options.items()
        self._trusted_until = 0.0

    @cached_property
    def store(self) -> Store:
        try:
            store = open_store(self.name, self._url, self._options)
        except Error as error:
            raise StorageError(str(error), self.name) from None
        # Threads share a depot, and none of them knows that it is the last.
        weakref.finalize(self, store.close).atexit = False
        return store

    def path(self, did: str) -> str:
        return stored_path(did, self.naming)

    def label(self) -> None:
        self.store.prepare()
        if (found := self._read_label()) not in (None, self._label):
            raise AlreadyExists(
                f"That place already has another storage element's {_LABEL}, so each would delete the "
                "other's files. Give this one a place of its own or, if the other has gone, delete that file."
            )
        if not found:
            content = self._label.model_dump_json().encode()
            self.store.write(_LABEL, [content], size=len(content), draft=uuid.uuid4().hex)

    def unlabel(self) -> None:
        with suppress(StorageError):
            if self._read_label() == self._label:
                self.store.delete(_LABEL)

    def require_label(self, *, afresh: bool = False) -> None:
        began = time.monotonic()
        if began < _shunned_until.get(self._place, 0):
            raise StorageError(self.silence, self.name)
        if afresh or began > self._trusted_until:
            self._trusted_until = 0.0
            try:
                found = self._read_label()
            except StorageError as error:
                if (waited := time.monotonic() - began) > _SLOW_SECONDS:
                    self.shun(waited)
                if isinstance(error, RootMissing):
                    raise self._unlabelled("cannot be used: its root is not there") from None
                raise
            if found and found != self._label:
                raise StorageError(f"The {_LABEL} at {self.name} is another storage element's.", self.name)
            if not found:
                raise self._unlabelled(f"lacks its {_LABEL}")
            self._trusted_until = began + _LABEL_TRUSTED_SECONDS

    def _unlabelled(self, trouble: str) -> StorageError:
        return StorageError(
            f"{self.name} {trouble}, so it may not be mounted here. If it was emptied, "
            f"run rowtide data rse update {self.name} --relabel.",
            self.name,
        )

    def shun(self, seconds: float = _LONGEST_SHUNNED_SECONDS) -> None:
        """It has kept a caller waiting in vain. For a while others fail at once, or each would wait too."""
        _shunned_until[self._place] = time.monotonic() + min(seconds, _LONGEST_SHUNNED_SECONDS)

    @property
    def silence(self) -> str:
        return f"{self.name} does not answer."

    def _read_label(self) -> _Label | None:
        try:
            found = _Label.model_validate_json(next(self.store.read(_LABEL), b""))
            require_format(f"The store of {self.name}", found.format, _LABEL_FORMAT)
        except (Missing, ValidationError):
            return None
        except FormatTooNew as error:
            # It takes this store out of use, and no other.
            raise StorageError(str(error), self.name) from None
        return found

    def read(self, did: str, digest: Digest) -> Iterator[bytes]:
        """Raises `Mismatch` in place of the last chunk of a wrong file."""
        self.require_label()
        yield from verified(self.store.read(self.path(did)), digest, f"The copy at {self.name}")

    def write(self, did: str, chunks: Iterable[bytes], size: int, draft: str) -> None:
        self.require_label()
        self.store.write(self.path(did), chunks, size=size, draft=draft)

    def delete(self, did: str) -> bool:
        """False if it is known not to have been there."""
        self.require_label()
        try:
            self.store.delete(self.path(did))
        except Missing:
            self.require_label(afresh=True)
            return False
        return True

    def fault_of(
        self, did: str, digest: Digest, *, reading: bool = True, on_chunk: Callable[[], None] = lambda: None
    ) -> Fault | None:
        """By its size or else by reading it. Raises if that cannot be told."""
        self.require_label()
        try:
            if reading:
                for _ in self.read(did, digest):
                    on_chunk()
            elif (size := self.store.size(self.path(did))) != digest.bytes:
                found = f"The copy at {self.name} has {size or 0:,} bytes, and should have {digest.bytes:,}."
                raise Missing("") if size is None else Mismatch(found)
        except (Missing, Mismatch) as error:
            self.require_label(afresh=True)
            if isinstance(error, Missing):
                return Fault("missing", f"The copy at {self.name} is missing.")
            return Fault("corrupt", str(error))
        return None


def depot_of(catalog_id: str, rse: Rse) -> Depot:
    return _shared(catalog_id, rse.rse, rse.url, tuple(rse.options.items()), naming_of(rse))


# A secret in a file is read again after this long.
@cached(TTLCache(1024, ttl=300), lock=threading.Lock())
def _shared(catalog_id: str, name: str, url: str, options: tuple[tuple[str, str], ...], naming: str) -> Depot:
    return Depot(catalog_id, name, url, dict(options), naming)
