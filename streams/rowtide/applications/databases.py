"""The SQL database that an application may have of its own. Its changes reach the log through an outbox."""

import asyncio
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import pyarrow as pa

from rowtide.applications.finding import find
from rowtide.arrays import binary
from rowtide.catalog import Catalog
from rowtide.catalog.applications import Installed
from rowtide.errors import NotFound, SettingsError
from rowtide.formats import require_format
from rowtide.log import Log, Partition, Records
from rowtide.references import resolved

if TYPE_CHECKING:
    from rowtide.connectors.events import Changes


class Site(NamedTuple):
    id: str
    """Of the installation. A database that another has taken over must refuse it."""
    url: str
    """For SQLAlchemy. It may hold a password."""


class Unpublished(NamedTuple):
    changes: Sequence["Changes[pa.RecordBatch]"]
    """A delete has all the columns of its row."""
    position: str
    is_all: bool


class OwnDatabase(Protocol):
    """Calls block, and come from any thread. It connects when it is first used."""

    @property
    def commits(self) -> int:
        """How many times this instance has written to the outbox."""

    def create(self) -> None:
        """Make it, or take over one that is there and put all its rows in the outbox. It may be run again."""

    def unpublished(self, position: str) -> Unpublished:
        """Its next changes. The first position is empty, and one from another history is refused."""

    def forget(self, position: str) -> None:
        """The changes up to here are in the log."""

    def busy(self) -> set[str]:
        """The duties that have work to do now."""

    def dumping(self) -> AbstractContextManager[Callable[[], Iterator[bytes]]]:
        """It forgets nothing until the block ends. What it gives reads one moment's contents, in pieces."""

    def load(self, pieces: Iterable[bytes]) -> None:
        """Fill an empty one, wholly or not at all, and with its duties paused."""

    def unload(self) -> None:
        """Undo that."""

    def close(self) -> None: ...


def new_place(name: str, url: str | None) -> dict[str, Any]:
    """What the catalog keeps. A file of the default kind is never one that was there before."""
    return {"url": url, "file": None if url else f"{name}-{uuid.uuid4().hex[:8]}.sqlite"}


def open_database(log: Log, name: str, id: str, url: str | None, file: str | None) -> OwnDatabase:
    opening = find(name).database
    assert opening
    whole = resolved(url, f"The application {name}") if url else f"sqlite:///{log.home_folder}/{file}"
    if not whole:
        raise SettingsError(f"The application {name} has its database's URL in {url}, which is empty here.")
    return opening(Site(id, whole))


def prompt(application: Installed) -> Records:
    return Records(Partition(application.prompts, 0), binary([b""]))


class Databases:
    """Those that this process has open."""

    def __init__(self, log: Log, catalog: Catalog) -> None:
        self._log = log
        self._catalog = catalog
        self._open: dict[str, OwnDatabase] = {}
        self._announced: dict[str, int] = {}
        self._announcing = asyncio.Lock()

    def of(self, application: Installed) -> OwnDatabase:
        id, name = application.id, application.name
        if id not in self._open:
            if not self._is_installed(id):
                raise NotFound(f"The application {name} has been dropped.")
            require_known_format(application)
            self._open[id] = open_database(self._log, name, id, application.url, application.file)
        return self._open[id]

    async def announce(self, application: Installed) -> None:
        """Wake its relay, and make queries wait for what this process has committed so far."""
        database = self.of(application)
        wanted = database.commits
        async with self._announcing:
            if self._announced.get(application.id, 0) < wanted:
                commits = database.commits
                await self._log.append([prompt(application)], atomic=False)
                self._announced[application.id] = commits

    def close_dropped(self) -> None:
        for id in [each for each in self._open if not self._is_installed(each)]:
            self._open.pop(id).close()

    def close(self) -> None:
        for database in self._open.values():
            database.close()

    def _is_installed(self, id: str) -> bool:
        return any(each.id == id for each in self._catalog.applications.all())


def require_known_format(application: Installed) -> None:
    require_format(f"The application {application.name}", application.format, find(application.name).format)
