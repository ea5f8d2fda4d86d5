"""What running producers tell the other end of their connection, be that the log itself or a server."""

from collections.abc import Sequence
from typing import Annotated, Protocol

from pydantic import BaseModel, Field

from rowtide.mediation.on_demand.messages import LONGEST_SECONDS, Id, Piece, Question
from rowtide.producers.presence import Kind

MOST_BADGES = 500
"""In one announcement."""
LONGEST_PREDICATE = 4000
LONGEST_POLL_SECONDS = 4
"""Shorter than the time that a stopping server gives requests to end."""

Name = Annotated[str, Field(max_length=200)]


class Badge(BaseModel, frozen=True, extra="forbid"):
    """How one running producer names itself."""

    instance: Id = Field(description="Chosen at random when it starts.")
    database: Name
    table: Name
    id: Name = Field(description="An on-demand producer's own, or for a primary that of its table.")
    name: Name | None = Field(default=None, description="An on-demand producer's.")
    where: str | None = Field(default=None, max_length=LONGEST_PREDICATE, description="A primary's.")
    since: int | None = Field(default=None, ge=0, description="The `now` of its first heartbeat.")

    @property
    def kind(self) -> Kind:
        return "primary" if self.name is None else "on-demand"


class Registration(BaseModel, extra="forbid"):
    database: Name
    table: Name
    name: Name
    where: str | None = Field(default=None, max_length=LONGEST_PREDICATE)
    timeout: float = Field(default=30, gt=0, le=LONGEST_SECONDS, description="In seconds.")


class Registered(BaseModel):
    badge: Badge = Field(description="The producer is present, as if by its first heartbeat.")
    avro_schema: str = Field(description="The table's.")


class ProducerRegistry(Protocol):
    """Only `register` and `answer` try again by themselves."""

    async def announce(self, present: Sequence[Badge], gone: Sequence[Badge]) -> int:
        """Returns the log's time. A badge that no longer holds is passed over."""

    async def register(self, registration: Registration) -> Registered:
        """Enter an on-demand producer in the catalog, unless it is there already."""

    async def take(self, badge: Badge, most: int, wait: float) -> list[Question]:
        """Questions that are now this instance's alone to answer, or none after `wait` seconds."""

    async def answer(self, badge: Badge, piece: Piece) -> bool:
        """Returns whether the answer is still wanted."""
