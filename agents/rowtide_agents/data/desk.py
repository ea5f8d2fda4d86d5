"""Where operations are carried out: in this process, or by a server."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from rowtide.access.accounts import Accounts
from rowtide.backend import run_script
from rowtide.catalog.applications import Installed
from rowtide.concurrency.tasks import cancel_all
from rowtide.engine import Engine
from rowtide.errors import Error, NotFound
from rowtide.session import Session
from rowtide_agents.data.agents.crews import Crew
from rowtide_agents.data.application import NAME
from rowtide_agents.data.catalog.database import Catalog
from rowtide_agents.data.catalog.rows import File
from rowtide_agents.data.operations import downloads, uploads
from rowtide_agents.data.operations.actor import ADMINS_ONLY, Actor, Known
from rowtide_agents.data.operations.operation import Office, Operation
from rowtide_agents.data.operations.uploads import Upload, Uploaded

T = TypeVar("T")

_GATHERING_SECONDS = 0.5
_MOST_THREADS = 1000

_threads = WeakKeyDictionary[Engine, Crew]()
"""A long copy must not hold one of the few that the whole process shares."""
_flushing = WeakKeyDictionary[Engine, asyncio.Task[None]]()


class Desk(Protocol):
    async def perform(self, operation: Operation[..., T], arguments: BaseModel) -> T: ...

    async def put(self, upload: Upload, chunks: Iterable[bytes]) -> Uploaded:
        """`chunks` may block. It is not read if the storage element has the file."""

    async def get(self, did: str, rse: str | None, take: Callable[[File, Iterator[bytes]], None]) -> None:
        """`take` may block. The chunks raise before the last of a copy that is bad."""

    async def flush(self) -> None:
        """Record now the downloads that would otherwise be recorded in a moment."""


class LocalDesk:
    """For a direct connection, or for one request to a server."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def perform(self, operation: Operation[..., T], arguments: BaseModel) -> T:
        if operation.installs and self._session.access.is_admin:
            await run_script(self._session, f"CREATE APPLICATION IF NOT EXISTS {operation.installs}")
        # A direct connection has no grant that could just have been revoked.
        is_casual = not (operation.writes or self._session.access.account)
        return await self._run(
            operation.perform, arguments, with_health=operation.needs_health, is_casual=is_casual
        )

    async def put(self, upload: Upload, chunks: Iterable[bytes]) -> Uploaded:
        return await self._run(uploads.put, upload, chunks)

    async def get(self, did: str, rse: str | None, take: Callable[[File, Iterator[bytes]], None]) -> None:
        async def flush_soon() -> None:
            await asyncio.sleep(_GATHERING_SECONDS)
            del _flushing[engine]
            with suppress(Error):
                await self._run(downloads.record_uses)

        await self._run(lambda office: take(*downloads.get(office, did, rse)), is_casual=True)
        if (engine := self._session.engine) not in _flushing:
            _flushing[engine] = asyncio.create_task(flush_soon())

    async def flush(self) -> None:
        await cancel_all(filter(None, [_flushing.pop(self._session.engine, None)]))
        await self._run(downloads.record_uses)

    async def _run(
        self, work: Callable[..., T], *arguments: Any, with_health: bool = False, is_casual: bool = False
    ) -> T:
        """What `is_casual` goes by the log's catalog as it was a moment ago, which saves asking a broker."""
        engine = self._session.engine
        is_recent = is_casual and engine.catalog.journal.age < _GATHERING_SECONDS
        if not (application := engine.catalog.applications.find(NAME) if is_recent else None):
            await engine.catalog.refresh()
            application = engine.catalog.applications.find(NAME)
        if not application:
            raise NotFound("There is no file catalog here yet. Begin with rowtide data rse add.")
        catalog = engine.databases.of(application)
        assert isinstance(catalog, Catalog)
        sees_all = self._session.access.may("SELECT", application.outputs["files"])
        office = Office(
            catalog, self._actor(sees_all), *(await self._health(application) if with_health else ())
        )
        if engine not in _threads:
            _threads[engine] = Crew("data", _MOST_THREADS)
        try:
            return await asyncio.wrap_future(_threads[engine].submit(work, office, *arguments))
        finally:
            await engine.databases.announce(application)

    async def _health(self, application: Installed) -> tuple[bool, str | None]:
        """Whether any worker is alive, and why an agent fails."""
        heard = {
            task: each
            for task, each in (await self._session.engine.heartbeats.all()).items()
            if each.attended
        }
        for task, (beat, *_) in heard.items():
            if beat.status == "failing" and task.agent_id.startswith(application.agent_id):
                cause = beat.error if self._session.access.is_admin else ADMINS_ONLY
                return True, f"An agent of data management is failing. {cause}"
        return bool(heard), None

    def _actor(self, sees_all: bool) -> Actor:
        def directory(name: str) -> Known | None:
            found = accounts.find(name)
            return Known(found.name, found.id, found.admin) if found else None

        accounts = Accounts(self._session.engine.catalog.journal)
        if not (own := self._session.access.account):
            return Actor(directory=directory)
        return Actor(Known(own.name, own.id, own.admin), own.groups, sees_all, directory)
