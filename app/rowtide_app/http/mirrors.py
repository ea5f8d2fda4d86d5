"""What other sites' mirrors call, to pull tables from here or to push them."""

import asyncio
import io

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from rowtide.errors import Forbidden, InputError
from rowtide.session import Session
from rowtide_app.http.auth import Caller
from rowtide_app.http.uploads import arrow_batches
from rowtide_connectors.mirror.inlet import Inlet
from rowtide_connectors.mirror.messages import Label, Offers, Order, Sender
from rowtide_connectors.mirror.outlet import Outlet
from rowtide_connectors.mirror.parcels import MEDIA_TYPE, Parcel

router = APIRouter(prefix="/v1/mirror", tags=["mirrors"])


class Poll(BaseModel, extra="forbid"):
    unless: str | None = Field(
        default=None, description="If this is still the state, wait a moment for news."
    )


@router.post("/offers")
async def list_offers(poll: Poll, caller: Caller) -> Offers:
    """The tables that the account may pull, and where each ends."""
    return await _outlet(caller).offers(poll.unless)


@router.post("/read", response_class=Response, responses={200: {"content": {MEDIA_TYPE: {}}}})
async def read_parcel(order: Order, caller: Caller) -> Response:
    """A table's tuples after a cursor."""
    parcel = await _outlet(caller).read(order)
    return Response(await asyncio.to_thread(parcel.to_bytes), media_type=MEDIA_TYPE)


@router.post("/open")
async def open_copy(label: Label, caller: Caller) -> Label:
    """Create or widen the table that a push fills. The answer has the push's position."""
    return await _inlet(caller, label.sender).greet(label)


@router.post("/land", status_code=204)
async def land_parcel(request: Request, caller: Caller) -> None:
    """Append a parcel's tuples together with its position. It may be repeated."""
    body = io.BytesIO(await request.body())
    parcel = await asyncio.to_thread(lambda: Parcel.checked(list(arrow_batches(body))))
    await _inlet(caller, parcel.label.sender).land(parcel)


@router.post("/forget")
async def forget_push(sender: Sender, caller: Caller) -> None:
    """Remove a push's positions in the tables that the account may publish to. The tables stay."""
    await _inlet(caller, sender).close()


def _outlet(caller: Session) -> Outlet:
    return Outlet(caller.engine, caller.access, caller.database)


def _inlet(caller: Session, sender: Sender | None) -> Inlet:
    if sender is None:
        raise InputError("The label names no sender.")
    if any(each.id == sender.id and not each.reading for each in caller.engine.catalog.connectors.all()):
        raise Forbidden("The sender's id is that of a source here.")
    return Inlet.of_push(caller.engine, sender, caller.database, caller)
