"""Continuous queries as endless responses, and named subscriptions."""

import asyncio
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field, Json, field_validator
from starlette.types import Receive, Scope, Send

from rowtide.clock import since_micros
from rowtide.errors import Error
from rowtide.remote import frames, media
from rowtide.remote.values import from_json
from rowtide.sql.dialect import CACHED_SQL_LENGTH, Statement, parse_one
from rowtide.sql.lifting import lifted
from rowtide.sql.parameters import Bindings, bind
from rowtide.subscriptions.changes import Changes
from rowtide.subscriptions.subscriber import Subscriber
from rowtide_app.http import events, parameters, results
from rowtide_app.http.auth import Caller, caller_of
from rowtide_app.http.errors import error_body
from rowtide_app.http.metrics import metrics_of

router = APIRouter(prefix="/v1", tags=["subscriptions"])


class Order(BaseModel, extra="forbid"):
    sql: str = Field(description="A SELECT, in which a bare table name means every new tuple.")
    parameters: list[Any] | dict[str, Any] | None = Field(default=None, description="For its `?` or `$name`.")
    since: str | None = Field(default=None, description="A length of time such as `10m`, or a timestamp.")
    resume: str | None = Field(
        default=None, description="An event's id. The header Last-Event-ID overrides it."
    )
    name: str | None = Field(default=None, description="Start after this name's last acknowledged token.")


class OrderInUrl(Order):
    parameters: Json[Any] = Field(default=None, description='As JSON, such as `[7, "RAL"]`.')

    @field_validator("parameters")
    @classmethod
    def _is_array_or_object(cls, given: object) -> object:
        if not isinstance(given, list | dict):
            raise ValueError('it must be a JSON array or object, such as [7, "RAL"]')
        return given


class _Form(NamedTuple):
    media_type: str
    limit: int
    """In bytes of Arrow. It bounds what is held for a client that has stopped reading."""
    encode: Callable[[Changes], bytes]
    encode_error: Callable[[Error], bytes]


_EVENTS = _Form(events.EVENT_STREAM, 16 * 1024, events.encode, events.encode_error)
_FRAMES = _Form(media.CHANGES, 256 * 1024, frames.encode, lambda error: frames.frame(error_body(error)))
_DOCUMENTED: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "The events upsert, delete, reset, snapshot_end, progress and error, without end.",
        "content": {form.media_type: {} for form in (_EVENTS, _FRAMES)},
    }
}


@router.get(
    "/subscribe",
    response_class=Response,
    responses=_DOCUMENTED,
    openapi_extra={"parameters": parameters.documented(OrderInUrl)},
)
async def subscribe_by_url(request: Request) -> Response:
    """Follow a query as Server-Sent Events."""
    return await subscribe(parameters.read(OrderInUrl, request), request)


@router.post("/subscribe", response_class=Response, responses=_DOCUMENTED)
async def subscribe(order: Order, request: Request) -> Response:
    """Follow a query whose SQL or parameters do not suit a URL."""
    statement, bindings = await _parsed(order)
    subscriber = await caller_of(request.scope).subscribe_as_refreshed(
        statement,
        bindings,
        since=since_micros(order.since),
        resume=request.headers.get("last-event-id") or order.resume,
        name=order.name,
    )
    return _Endless(subscriber, _FRAMES if media.CHANGES in request.headers.get("accept", "") else _EVENTS)


async def _parsed(order: Order) -> tuple[Statement, Bindings]:
    sql = order.sql
    # A name remembers its query as it was written.
    if order.name is None and not order.parameters and (found := lifted(sql)):
        return found
    statement = parse_one(sql) if len(sql) < CACHED_SQL_LENGTH else await asyncio.to_thread(parse_one, sql)
    return statement, bind(from_json(order.parameters), statement.placeholders)


class _Endless(Response):
    """Takes the next changes only once the last have been sent, so a slow client fills no buffer here."""

    def __init__(self, subscriber: Subscriber, form: _Form) -> None:
        self.status_code, self.background, self.media_type = 200, None, form.media_type
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        if subscriber.key:
            headers["Rowtide-Key"] = json.dumps(subscriber.key)
        self.init_headers(headers | results.warnings_header(subscriber.warnings))
        self._subscriber = subscriber
        self._form = form

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        subscriber = self._subscriber
        watching = asyncio.create_task(self._stop_on_disconnect(receive))
        try:
            with metrics_of(Request(scope)).subscriptions.track_inprogress():
                await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
                # In a task of its own, so that waking it does not resume every middleware's frame.
                last = await asyncio.create_task(self._stream(send))
                await send({"type": "http.response.body", "body": last})
        finally:
            watching.cancel()
            subscriber.stop()

    async def _stream(self, send: Send) -> bytes:
        """Returns the last bytes to send."""
        subscriber, (_, limit, encode, encode_error) = self._subscriber, self._form
        changes: Changes | None = Changes(subscriber.token, subscriber.token)
        try:
            while changes:
                # Only the bytes wait for a slow client, since the changes hold on to their whole read.
                body, changes = encode(changes), None
                await send({"type": "http.response.body", "body": body, "more_body": True})
                if len(body) > limit // 2:
                    await asyncio.sleep(0)  # Neither call need wait, and others must have their turn.
                changes = await subscriber.next(limit)
        except Error as error:
            return encode_error(error)
        return b""

    async def _stop_on_disconnect(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._subscriber.stop()


class Named(BaseModel):
    name: str
    table: str
    state: str = Field(description="ready, expired or unreadable.")
    lag: int | None = Field(description="Offsets of the table that come after the last acknowledgement.")
    query: str


class Acknowledgement(BaseModel, extra="forbid"):
    token: str = Field(description="The id of the last event that has been dealt with.")


@router.get("/subscriptions")
async def list_subscriptions(caller: Caller) -> list[Named]:
    """The account's named subscriptions."""
    return [Named(**row) for row in await caller.host.subscriptions.named(caller.access)]


@router.post("/subscriptions/{name}/ack")
async def acknowledge(name: str, acknowledgement: Acknowledgement, caller: Caller) -> dict[str, str]:
    """Make the name start after this token from now on. It is durable on return."""
    await caller.host.subscriptions.ack(caller.access, name, acknowledgement.token)
    return {}


@router.delete("/subscriptions/{name}", status_code=204)
async def drop_subscription(name: str, caller: Caller) -> None:
    """Forget a name and its acknowledgements."""
    await caller.host.subscriptions.drop(caller.access, name)
