"""Files' content, which passes between the client and a store a piece at a time."""

import asyncio
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import IO, Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Header, Path, Query, Request, Response
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from rowtide.concurrency.tasks import cancel_all
from rowtide.errors import AlreadyExists, Error, InputError, LimitExceeded
from rowtide.remote import media
from rowtide.remote.bridge import Bridge
from rowtide.session import Session
from rowtide_agents.data import wire
from rowtide_agents.data.catalog.rows import File
from rowtide_agents.data.checksums import digest_of
from rowtide_agents.data.desk import LocalDesk
from rowtide_agents.data.names import check_did, check_rse
from rowtide_agents.data.operations.downloads import locate
from rowtide_agents.data.operations.operation import checked
from rowtide_agents.data.operations.uploads import UNKNOWN_SUMS, Upload, Uploaded, rehearse_upload
from rowtide_app.http.auth import Caller
from rowtide_app.http.bodies import declared_body, large_body
from rowtide_app.http.data.messages import failure, read_object
from rowtide_app.http.data.pace import Pace, counted, paced

_BINARY = "application/octet-stream"
_CONTENT = {_BINARY: {"schema": {"type": "string", "format": "binary"}}}
_STORE_FAILED: dict[int | str, dict[str, Any]] = {424: {"description": "A store failed, or the copy is bad."}}
_CHUNK_BYTES = 2**20
_SENT_BYTES = 2**17

router = APIRouter(prefix=f"{wire.PREFIX}/files", tags=["data"])

Did = Annotated[str, Path(description="scope:name")]


class Terms(BaseModel, extra="forbid"):
    rse: str = Field(description="The storage element that is to hold it.")
    bytes: int | None = Field(default=None, description="Its size. By default, Content-Length.")
    adler32: str | None = Field(default=None, description="8 hexadecimal digits.")
    md5: str | None = Field(default=None, description="32 hexadecimal digits.")
    dataset: str | None = Field(default=None, description="A DID or a name. It is made if it is missing.")
    lifetime: str | None = Field(
        default=None, description="Such as 30d, or forever. Only a new file gets it."
    )


@router.put(
    "/{did:path}",
    response_model=None,
    responses={200: {"description": "The file, and whether the copy is new."}, **_STORE_FAILED},
    openapi_extra={"requestBody": {"content": _CONTENT}},
)
async def upload_file(
    request: Request,
    caller: Caller,
    did: Did,
    terms: Annotated[Terms, Query()],
    rowtide_metadata: Annotated[str, Header(description="A JSON object.")] = "{}",
) -> Response:
    """Store the body as a file. With both checksums, quota limits its size and max_body_size does not."""
    given = {"did": did, "bytes": request.headers.get("content-length")} | terms.model_dump(exclude_none=True)
    if given["bytes"] is None:
        raise InputError("An upload must say its size, in Content-Length or in the parameter bytes.")
    given["metadata"] = read_object(rowtide_metadata.encode("latin-1"), f"The header {wire.METADATA}")
    upload = checked(Upload, UNKNOWN_SUMS | given)
    try:
        with counted(caller), Bridge() as bridge:
            if terms.adler32 and terms.md5:
                uploaded = await LocalDesk(caller).put(upload, bridge.pull(paced(declared_body(request))))
            else:
                uploaded = await _put_unsummed(request, caller, upload, given)
    except Error as error:
        return failure(error)
    return Response(wire.encode(uploaded), media_type=media.JSON)


async def _put_unsummed(request: Request, caller: Session, upload: Upload, given: dict[str, Any]) -> Uploaded:
    """It waits on the server's disk, since nothing goes to a store before its checksums are known."""
    assert caller.host.limits
    if upload.bytes > (limit := caller.host.limits.max_body_size):
        raise LimitExceeded(
            f"A file of more than {limit:,} bytes, the server's max_body_size, needs its adler32 and md5."
        )
    desk = LocalDesk(caller)
    # Whether the name has other content cannot be told yet.
    with suppress(AlreadyExists):
        await desk.perform(rehearse_upload, rehearse_upload.bind(upload))
    with tempfile.TemporaryFile(prefix="rowtide-") as spool:
        async for chunk in paced(large_body(request)):
            await asyncio.to_thread(spool.write, chunk)
        digest = await asyncio.to_thread(digest_of, _read(spool))
        return await desk.put(checked(Upload, digest._asdict() | given), _read(spool))


def _read(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    yield from iter(partial(file.read, _CHUNK_BYTES), b"")


@router.get(
    "/{did:path}",
    response_class=Response,
    responses={200: {"description": f"{wire.FILE} describes it.", "content": _CONTENT}, **_STORE_FAILED},
)
async def download_file(
    caller: Caller,
    did: Did,
    rse: Annotated[str | None, Query(description="By default, the best that answers.")] = None,
) -> Response:
    """A file's content. If the copy proves bad, the connection is closed short of Content-Length."""
    did = check_did(did)
    sources = [check_rse(rse)] if rse else await LocalDesk(caller).perform(locate, locate.bind(did))
    return _Download(caller, did, sources)


class _Download(Response):
    def __init__(self, caller: Session, did: str, sources: list[str]) -> None:
        super().__init__()
        self._caller = caller
        self._did = did
        self._sources = sources
        self._has_begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            bridge.close()

        with counted(self._caller), Bridge() as bridge:
            watching, failures = asyncio.create_task(watch()), []
            try:
                for rse in self._sources:
                    try:
                        await LocalDesk(self._caller).get(self._did, rse, partial(self._take, bridge, send))
                        await send({"type": "http.response.body", "body": b""})
                        return
                    except Error as error:
                        if self._has_begun or watching.done():
                            raise ClientDisconnect from error
                        failures.append(error)
            finally:
                await cancel_all([watching])
        await failure(failures[0])(scope, receive, send)

    def _take(self, bridge: Bridge, send: Send, file: File, chunks: Iterator[bytes]) -> None:
        async def pass_on(chunk: bytes) -> None:
            if not self._has_begun:
                self._has_begun = True
                await send(_head(file))
            for start in range(0, len(chunk), _SENT_BYTES):
                piece = chunk[start : start + _SENT_BYTES]
                await pace.wait(send({"type": "http.response.body", "body": piece, "more_body": True}))
                pace.earn(len(piece))

        pace = Pace()
        # An empty file has no chunk, and still has a head.
        for chunk in chain(chunks, [b""]):
            bridge.call(pass_on, chunk)


def _head(file: File) -> Message:
    headers = {
        "Content-Type": _BINARY,
        "Content-Length": str(file.bytes),
        "Content-Disposition": f'attachment; filename="{quote(file.name.rpartition("/")[2])}"',
        "Content-Security-Policy": "default-src 'none'; sandbox",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "private, no-store",
        "X-Accel-Buffering": "no",
        wire.FILE: wire.encode(file),
    }
    raw = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
    return {"type": "http.response.start", "status": 200, "headers": raw}
