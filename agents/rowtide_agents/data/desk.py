"""Where operations are carried out: in this process, or by a server."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel

from rowtide.access.accounts import Accounts
from rowtide.backend import run_script
from rowtide.errors import NotFound
from rowtide.session import Session
from rowtide_agents.data.application import NAME
from rowtide_agents.data.catalog.database import Catalog
from rowtide_agents.data.catalog.rows import File
from rowtide_agents.data.operations import files
from rowtide_agents.data.operations.accounts import charge_to
from rowtide_agents.data.operations.actor import Actor, Known
from rowtide_agents.data.operations.elements import add_rse
from rowtide_agents.data.operations.files import Upload, Uploaded
from rowtide_agents.data.operations.operation import Office, Operation
from rowtide_agents.data.operations.scopes import add_scope

T = TypeVar("T")

_INSTALLS: dict[object, str] = {add_rse: NAME, add_scope: NAME, charge_to: "accounting"}


class Desk(Protocol):
    async def perform(self, operation: Operation[..., T], arguments: BaseModel) -> T: ...

    async def put(self, upload: Upload, chunks: Iterable[bytes]) -> Uploaded:
        """`chunks` may block. It is not read if the storage element has the file."""

    async def get(self, did: str, rse: str, take: Callable[[File, Iterator[bytes]], None]) -> None:
        """`take` may block. The chunks raise before the last of a copy that is bad."""


class LocalDesk:
    """For a direct connection, or for one request to a server."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def perform(self, operation: Operation[..., T], arguments: BaseModel) -> T:
        if (application := _INSTALLS.get(operation)) and self._session.access.is_admin:
            await run_script(self._session, f"CREATE APPLICATION IF NOT EXISTS {application}")
        return await self._run(operation.perform, arguments)

    async def put(self, upload: Upload, chunks: Iterable[bytes]) -> Uploaded:
        return await self._run(files.put, upload, chunks)

    async def get(self, did: str, rse: str, take: Callable[[File, Iterator[bytes]], None]) -> None:
        await self._run(lambda office: take(*files.get(office, did, rse)))

    async def _run(self, work: Callable[..., T], *arguments: Any) -> T:
        engine = self._session.engine
        await engine.catalog.refresh()
        if not (application := engine.catalog.applications.find(NAME)):
            raise NotFound("There is no file catalog here yet. Begin with rowtide data rse add.")
        catalog = engine.databases.of(application)
        assert isinstance(catalog, Catalog)
        sees_all = self._session.access.may("SELECT", application.outputs["files"])
        office = Office(catalog, self._actor(sees_all), await engine.heartbeats.any_worker())
        # A long copy must not hold one of the few threads that the whole process shares.
        thread = ThreadPoolExecutor(1, "data")
        try:
            return await asyncio.wrap_future(thread.submit(work, office, *arguments))
        finally:
            thread.shutdown(wait=False)
            await engine.databases.announce(application)

    def _actor(self, sees_all: bool) -> Actor:
        def directory(name: str) -> Known | None:
            found = accounts.find(name)
            return Known(found.name, found.id, found.admin) if found else None

        accounts = Accounts(self._session.engine.catalog.journal)
        if not (own := self._session.access.account):
            return Actor(directory=directory)
        return Actor(Known(own.name, own.id, own.admin), own.groups, sees_all, directory)
