"""`POST /v1/data/NAME` for every operation, with its arguments as a JSON object."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from rowtide.access.audit import Event
from rowtide.errors import Error, Forbidden, InputError
from rowtide.remote import media
from rowtide.session import Session
from rowtide_agents.data import wire
from rowtide_agents.data.desk import LocalDesk
from rowtide_agents.data.operations import OPERATIONS
from rowtide_agents.data.operations.lifetimes import erase
from rowtide_agents.data.operations.operation import Operation, Page, checked
from rowtide_agents.data.operations.scopes import update_scope
from rowtide_app.http import parameters
from rowtide_app.http.auth import address_of, caller_of
from rowtide_app.http.data.messages import described, failure, read_object

_AUDITED_FOR_ALL: set[object] = {update_scope, erase}

router = APIRouter(prefix=wire.PREFIX, include_in_schema=False)


class Glance(BaseModel, extra="forbid"):
    first: int | None = Field(
        default=None, ge=1, description="Give at most so many items, with `more` in place of `after`."
    )


class _Heartbeat(BaseModel):
    seconds: float | None = Field(ge=0.05, le=3600, validation_alias=wire.HEARTBEAT)


def _route(operation: Operation[..., Any]) -> Callable[[Request], Awaitable[Response]]:
    async def route(request: Request) -> Response:
        seconds = checked(_Heartbeat, {wire.HEARTBEAT: request.headers.get(wire.HEARTBEAT)}).seconds
        first = parameters.read(Glance, request).first
        arguments = checked(operation.arguments, await _given(request))
        # It goes on if the client leaves, so that what is done is also audited.
        answer = asyncio.create_task(_perform(caller_of(request.scope), operation, arguments, first))
        await asyncio.wait([answer], timeout=seconds)
        if not answer.done():
            headers = {wire.HEARTBEAT: str(seconds), "X-Accel-Buffering": "no"}
            return StreamingResponse(_late(request, answer, seconds), headers=headers, media_type=media.JSON)
        found = answer.result()
        return failure(found) if isinstance(found, Error) else Response(found, media_type=media.JSON)

    return route


async def _given(request: Request) -> dict[str, Any]:
    if not (body := await request.body()):
        return {}
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != media.JSON:
        raise InputError("The body must be JSON, sent with Content-Type: application/json.")
    return read_object(body, "The body")


async def _perform(
    caller: Session, operation: Operation[..., Any], arguments: BaseModel, first: int | None
) -> str | Error:
    try:
        answer = await LocalDesk(caller).perform(operation, arguments)
        if operation.writes and (caller.access.is_admin or operation in _AUDITED_FOR_ALL):
            await caller.audit(f"DATA {operation.name.upper().replace('_', ' ')}", _for_audit(arguments))
    except Error as error:
        return error
    if not isinstance(answer, Page):
        return wire.encode(answer)
    if first:
        answer = {"items": answer.items[:first], "more": bool(answer.after) or len(answer.items) > first}
    return await asyncio.to_thread(wire.encode, answer)


def _for_audit(arguments: BaseModel) -> str:
    """A store's options may say where its secrets are."""
    given = json.loads(wire.encode(arguments))
    if given.get("options"):
        given["options"] = sorted(given["options"])
    return json.dumps(given, ensure_ascii=False)


async def _late(
    request: Request, answer: asyncio.Task[str | Error], seconds: float | None
) -> AsyncIterator[str]:
    while not answer.done():
        yield " "
        await asyncio.wait([answer], timeout=seconds)
    if isinstance(found := answer.result(), Forbidden):
        # The gate knows a refusal by its status, and this one has gone out as 200.
        caller, action = caller_of(request.scope), f"POST {request.scope['path']}"
        refusal = Event(caller.user, address_of(request.scope), action, "forbidden", str(found))
        caller.host.audit.note_refusal(refusal)
    yield json.dumps(described(found)) if isinstance(found, Error) else f'{{"answer":{found}}}'


for _name, _operation in OPERATIONS.items():
    router.add_api_route(f"/{_name}", _route(_operation), methods=["POST"], response_model=None)
