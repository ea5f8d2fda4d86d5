"""A subscription on a server, which goes on from its token whenever the connection is lost."""

import asyncio
import json
import random
from collections.abc import Mapping
from typing import Any, Self

from rowtide.concurrency.tasks import cancel_all
from rowtide.errors import Error, ServerUnavailable
from rowtide.remote import frames, media
from rowtide.remote.transport import Interrupted, Transport
from rowtide.subscriptions.changes import Changes
from rowtide.subscriptions.tokens import Token

_LEAST_SILENCE_SECONDS = 10
"""Longer than the server leaves between progress marks."""
_LONGEST_PAUSE_SECONDS = 0.1


class RemoteSubscription:
    """Reads ahead of its caller by two frames, and no further."""

    token: Token

    def __init__(self, transport: Transport, request: Mapping[str, Any], headers: Mapping[str, str]) -> None:
        self.warnings: list[str] = []
        self.key: list[str] = []
        self._transport = transport
        self._request = dict(request)
        self._headers = {"Accept": media.CHANGES, **headers}
        self._received: asyncio.Queue[Changes | Exception | None] = asyncio.Queue(1)
        self._receiving: asyncio.Task[None] | None = None
        self._closed = False

    async def open(self) -> Self:
        """The server's first frame has no rows, and says where the subscription starts."""
        try:
            await self.next(0)
        except BaseException:
            await self.close()
            raise
        return self

    async def next(self, limit: int) -> Changes | None:
        """The server chooses the size."""
        if self._closed:
            return None
        self._receiving = self._receiving or asyncio.create_task(self._receive())
        received = await self._received.get()
        if isinstance(received, Exception):
            self._receiving = None
            raise received
        if received:
            self.token = received.after
        return received

    async def ack(self, name: str, token: Token) -> None:
        await self._transport.call("POST", f"/v1/subscriptions/{name}/ack", body={"token": token.encode()})

    async def close(self) -> None:
        self._closed = True
        await cancel_all(filter(None, [self._receiving]))
        if self._received.empty():
            self._received.put_nowait(None)

    async def _receive(self) -> None:
        try:
            while True:
                await self._transport.persist(self._listen)
                # Thousands of clients may have lost the same server at the same moment.
                await asyncio.sleep(random.uniform(0, _LONGEST_PAUSE_SECONDS))
        except Exception as error:
            await self._received.put(error)

    async def _listen(self) -> None:
        """Returns when a connection that worked is lost, so that the timeout starts afresh."""
        heard, silence = 0, max(self._transport.timeout / 2, _LEAST_SILENCE_SECONDS)
        try:
            async with self._transport.stream(
                "POST", "/v1/subscribe", body=self._request, headers=self._headers, silence=silence
            ) as response:
                warnings = json.loads(response.headers.get("Rowtide-Warnings", "[]"))
                self.warnings += [each for each in warnings if each not in self.warnings]
                self.key = json.loads(response.headers.get("Rowtide-Key", "[]"))
                async for changes in frames.read(response.aiter_bytes()):
                    await self._received.put(changes)
                    self._request["resume"] = changes.after.encode()
                    heard += 1
            raise Interrupted(ServerUnavailable("The server ended the subscription."))
        except Interrupted:
            # The first frame alone does not show that the server can go on.
            if heard <= 1:
                raise
        except Error as error:
            if not error.transient:
                raise
            if heard <= 1:
                raise Interrupted(error) from None
