"""Has a server carry out operations."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, TypeAdapter

from rowtide.errors import LimitExceeded, ServerUnavailable, SettingsError
from rowtide.remote.bridge import Bridge
from rowtide.remote.transport import Transport, error_from
from rowtide_agents.data import wire
from rowtide_agents.data.catalog.rows import File
from rowtide_agents.data.checksums import Mismatch
from rowtide_agents.data.operations.operation import Operation
from rowtide_agents.data.operations.replicas import list_replicas
from rowtide_agents.data.operations.uploads import Upload, Uploaded, rehearse_upload
from rowtide_connectors.storage import CHUNK_BYTES

T = TypeVar("T")

_MOST_METADATA_BYTES = 200_000
_SLOWEST_STORE_BYTES_A_SECOND = 2**20
_STORE_SECONDS = 300
"""Longer than a server waits for a store or for the catalog, so that the server says what failed."""

_FILE, _UPLOADED = TypeAdapter(File), TypeAdapter(Uploaded)


class RemoteDesk:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def perform(self, operation: Operation[..., T], arguments: BaseModel) -> T:
        async def attempt() -> T:
            async with self._stream("POST", operation.name, content=content, headers=headers) as response:
                return operation.answer.validate_python(await _answer(response))

        content, seconds = wire.encode(arguments), min(max(self._transport.timeout / 4, 0.05), 10)
        headers = {"Content-Type": "application/json", wire.HEARTBEAT: str(seconds)}
        return await self._transport.persist(attempt, repeatable=not operation.writes)

    async def put(self, upload: Upload, chunks: Iterable[bytes]) -> Uploaded:
        async def content() -> AsyncIterator[bytes]:
            source = iter(chunks if is_needed else ())
            while (chunk := await asyncio.to_thread(next, source, None)) is not None:
                yield chunk

        async def attempt() -> Uploaded:
            async with self._stream(
                "PUT",
                f"files/{upload.did}",
                params=terms,
                headers={wire.METADATA: metadata},
                content=content(),
                silence=_STORE_SECONDS + upload.bytes / _SLOWEST_STORE_BYTES_A_SECOND,
            ) as response:
                return _UPLOADED.validate_python(await _answer(response))

        terms = upload.model_dump(exclude={"did", "metadata"}, exclude_none=True, mode="json")
        if isinstance(upload.lifetime, timedelta):
            terms["lifetime"] = f"{upload.lifetime.total_seconds():.3f}s"
        if len(metadata := wire.encode(upload.metadata or {})) > _MOST_METADATA_BYTES:
            raise LimitExceeded(
                f"An upload through a server takes {_MOST_METADATA_BYTES:,} bytes of metadata. "
                "Set the rest afterwards."
            )
        is_needed = await self.perform(rehearse_upload, rehearse_upload.bind(upload))
        return await self._transport.persist(attempt, repeatable=False)

    async def get(self, did: str, rse: str | None, take: Callable[[File, Iterator[bytes]], None]) -> None:
        async def attempt() -> None:
            path, source = f"files/{did}", {"rse": rse} if rse else {}
            async with self._stream("GET", path, params=source, silence=_STORE_SECONDS) as response:
                file = _FILE.validate_python(_decoded(response.headers.get(wire.FILE, "")))
                with Bridge() as bridge:
                    await asyncio.to_thread(take, file, bridge.pull(chunks(response)))

        async def chunks(response: httpx.Response) -> AsyncIterator[bytes]:
            try:
                async for chunk in response.aiter_bytes(CHUNK_BYTES):
                    yield chunk
            except httpx.RequestError:
                # Once a response has begun, a server can say that it has failed only by hanging up.
                for replica in (await self.perform(list_replicas, list_replicas.bind(did, rse=rse))).items:
                    if replica.state != "AVAILABLE" and replica.error:
                        raise Mismatch(replica.error) from None
                raise ServerUnavailable(f"{did} stopped coming before its end.") from None

        await self._transport.persist(attempt)

    async def flush(self) -> None:
        """The server outlasts the call, and does that by itself."""

    def _stream(self, method: str, path: str, **request: Any) -> AbstractAsyncContextManager[httpx.Response]:
        return self._transport.stream(method, f"{wire.PREFIX}/{path}", kinds=wire.ERRORS, **request)


async def _answer(response: httpx.Response) -> Any:
    answer = _decoded(await response.aread())
    if wire.HEARTBEAT not in response.headers:
        return answer
    if "error" in answer:
        raise error_from(answer, wire.ERRORS)
    return answer["answer"]


def _decoded(text: str | bytes) -> Any:
    try:
        return wire.decode(text)
    except ValueError:
        raise SettingsError("The answer is not a Rowtide server's. Check any proxy.") from None
