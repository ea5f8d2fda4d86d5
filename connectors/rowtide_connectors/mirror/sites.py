"""The other site, through its server or straight to its log."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Protocol, TypeVar
from urllib.parse import quote

from rowtide.access.access import Access
from rowtide.connectors import Context, Outage
from rowtide.engine import Engine
from rowtide.remote.transport import Interrupted, Transport
from rowtide.settings import Settings
from rowtide_connectors.mirror.inlet import Inlet
from rowtide_connectors.mirror.messages import Label, Offers, Order, Sender
from rowtide_connectors.mirror.options import MirrorOptions
from rowtide_connectors.mirror.outlet import Outlet
from rowtide_connectors.mirror.parcels import MEDIA_TYPE, Parcel

T = TypeVar("T")

_PATIENCE_SECONDS = 270
"""The first read of latest rows may have to load them all."""


class Site(Protocol):
    async def offers(self, unless: str | None) -> Offers: ...

    async def read(self, order: Order) -> Parcel: ...

    async def open(self, label: Label) -> Label: ...

    async def land(self, parcel: Parcel) -> None: ...

    async def forget(self) -> None: ...

    async def close(self) -> None: ...


class Link:
    """Connects when it is first used, from the connector's thread."""

    def __init__(self, options: MirrorOptions, context: Context) -> None:
        self._options = options
        self._context = context
        self._site: Site | None = None

    def call(self, work: Callable[[Site], Awaitable[T]]) -> T:
        async def run() -> T:
            self._site = self._site or await self._connect()
            return await work(self._site)

        return self._context.run(run())

    def close(self) -> None:
        if self._site:
            self._context.run(self._site.close())

    async def _connect(self) -> Site:
        settings = self._options.settings(self._context.engine.settings)
        sender = self._options.sender(self._context)
        if self._options.is_served:
            return _Served(settings, sender)
        if "://" not in settings.url and not _has_files(settings.url):
            # Opening it would make an empty site, where a disk may only be unmounted.
            raise Outage(f"There is no site in the folder {settings.url}.")
        return _Direct(await Engine.open(settings), sender)


def _has_files(folder: str) -> bool:
    return any(Path(folder).glob("*"))


class _Direct:
    def __init__(self, engine: Engine, sender: Sender) -> None:
        self._engine = engine
        self._outlet = Outlet(engine, Access(engine, None), engine.settings.database)
        self._inlet = Inlet.of_push(engine, sender, engine.settings.database)

    async def offers(self, unless: str | None) -> Offers:
        return await self._outlet.offers(unless)

    async def read(self, order: Order) -> Parcel:
        return await self._outlet.read(order)

    async def open(self, label: Label) -> Label:
        return await self._inlet.greet(label)

    async def land(self, parcel: Parcel) -> None:
        await self._inlet.land(parcel)

    async def forget(self) -> None:
        await self._inlet.close()

    async def close(self) -> None:
        await self._engine.close()


class _Served:
    def __init__(self, settings: Settings, sender: Sender) -> None:
        self._transport = Transport(settings)
        self._sender = sender
        self._headers = {"Rowtide-Database": quote(settings.database, errors="replace")}

    async def offers(self, unless: str | None) -> Offers:
        return Offers.heard(await self._post("offers", body={"unless": unless}))

    async def read(self, order: Order) -> Parcel:
        return Parcel.from_bytes(await self._post("read", body=order.model_dump()))

    async def open(self, label: Label) -> Label:
        return Label.heard(await self._post("open", body=label.model_dump()))

    async def land(self, parcel: Parcel) -> None:
        await self._post("land", {"Content-Type": MEDIA_TYPE}, content=parcel.to_bytes())

    async def forget(self) -> None:
        await self._post("forget", body=self._sender.model_dump())

    async def close(self) -> None:
        await self._transport.close()

    async def _post(self, action: str, headers: dict[str, str] | None = None, **request: Any) -> bytes:
        """One attempt, since the worker retries and says that it does."""
        headers, silence = self._headers | (headers or {}), self._transport.timeout + _PATIENCE_SECONDS
        try:
            async with self._transport.stream(
                "POST", f"/v1/mirror/{action}", headers=headers, silence=silence, **request
            ) as response:
                return await response.aread()
        except Interrupted as interruption:
            raise Outage(str(interruption.error)) from None
