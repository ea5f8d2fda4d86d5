"""What running producers call: heartbeats, and the questions and answers of those that work on demand."""

import asyncio
import io

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from rowtide.errors import InputError
from rowtide.mediation.on_demand.messages import Piece, Question
from rowtide.producers.registry import LONGEST_POLL_SECONDS, MOST_BADGES, Badge, Registered, Registration
from rowtide_app.http.auth import Caller
from rowtide_app.http.statements import while_connected
from rowtide_app.http.uploads import arrow_batches

_MOST_BATCHES = 1000

router = APIRouter(prefix="/v1/producers", tags=["producers"])


class Announcement(BaseModel, extra="forbid"):
    present: list[Badge] = Field(default=[], max_length=MOST_BADGES)
    gone: list[Badge] = Field(default=[], max_length=MOST_BADGES)


class Heard(BaseModel):
    now: int = Field(description="The log's time, in milliseconds.")


class Poll(BaseModel, extra="forbid"):
    badge: Badge
    most: int = Field(default=1, ge=1, le=100, description="How many questions it can take.")
    wait: float = Field(
        default=LONGEST_POLL_SECONDS, ge=0, le=LONGEST_POLL_SECONDS, description="In seconds."
    )


class Reply(BaseModel, extra="forbid"):
    badge: Badge
    piece: Piece


class Receipt(BaseModel):
    wanted: bool = Field(description="If not, the piece was thrown away, and no more need be sent.")


@router.post("/heartbeats")
async def send_heartbeats(announcement: Announcement, caller: Caller) -> Heard:
    """Say which producers are running, and which have closed. Any that the account may not be is left out."""
    return Heard(now=await caller.registry.announce(announcement.present, announcement.gone))


@router.post("/register")
async def register_producer(registration: Registration, caller: Caller) -> Registered:
    """Make an on-demand producer of a foreign table, or join those that serve it. It may be repeated."""
    return await caller.registry.register(registration)


@router.post("/questions")
async def take_questions(poll: Poll, request: Request, caller: Caller) -> list[Question]:
    """Wait for questions, which no other instance is then given. Hanging up counts as closing."""
    try:
        return await while_connected(request, caller.registry.take(poll.badge, poll.most, poll.wait))
    except ClientDisconnect:
        await caller.registry.announce([], [poll.badge])
        raise


@router.post("/answers")
async def send_answer(reply: Reply, caller: Caller) -> Receipt:
    """Send the next piece of the answer to a question that this instance has taken."""
    if reply.piece.rows:
        await asyncio.to_thread(_require_sound, reply.piece)
    return Receipt(wanted=await caller.registry.answer(reply.badge, reply.piece))


def _require_sound(piece: Piece) -> None:
    """Whoever asked reads the stream as it is."""
    try:
        stream = piece.stream()
    except ValueError:
        raise InputError("Field piece.rows must be Base64.") from None
    if sum(1 for _ in arrow_batches(io.BytesIO(stream))) > _MOST_BATCHES:
        raise InputError(f"A piece has at most {_MOST_BATCHES:,} batches.")
