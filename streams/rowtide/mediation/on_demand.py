"""Asks users' functions."""

from collections.abc import AsyncGenerator

from rowtide.catalog.producers import Producer
from rowtide.connectors.foreign import Given, Request
from rowtide.engine import Engine
from rowtide.errors import Outage


class OnDemandLink:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def scan(self, entry: Producer, request: Request) -> AsyncGenerator[Given]:
        raise Outage("On-demand producers are not supported.")

    async def explain(self, entry: Producer, request: Request) -> str:
        raise Outage("On-demand producers are not supported.")

    async def version(self, entry: Producer) -> str | None:
        return None

    async def close(self) -> None:
        pass
