"""What two sites say to each other."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from rowtide.catalog import Table
from rowtide.coordination.changelog import Checkpoint
from rowtide.errors import FormatTooNew, InputError
from rowtide.formats import require_format
from rowtide.log.leaps import offsets_between
from rowtide.remote.description import TableDescription
from rowtide_connectors.mirror.seen import Vector

FORMAT = 1

Count = Annotated[int, Field(ge=0, lt=2**62)]
Id = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
Hex = Annotated[str, Field(pattern="^([0-9a-f]{2})*$")]
Places = list[tuple[Count, Count]]
"""A `Checkpoint` for each partition."""


class MessageTooNew(FormatTooNew):
    """Unlike something stored, it is the caller's, and so no failure of the server."""


class Message(BaseModel):
    """Sites are upgraded one at a time, so whatever passes between them says what format it has."""

    format: int = FORMAT

    @model_validator(mode="before")
    @classmethod
    def _has_known_format(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(said := given.get("format"), int):
            try:
                require_format("A mirror's message from the other site", said, FORMAT)
            except FormatTooNew as error:
                raise MessageTooNew(str(error)) from None
        return given

    @classmethod
    def heard(cls, content: bytes | str) -> Self:
        try:
            return cls.model_validate_json(content)
        except ValidationError:
            raise InputError(
                f"The other site sent something that is no mirror's {cls.__name__.lower()}."
            ) from None


class Offer(BaseModel):
    """A table as the caller may see it. Its `version` changes with the caller's grants."""

    table: TableDescription
    is_view: bool
    ends: list[int]
    refusal: str | None = Field(description="Why the caller cannot mirror it.")


class Offers(Message):
    tables: list[Offer]
    state: str = Field(description="Changes whenever any of them does.")


class Sweep(BaseModel):
    """How far a copy has been rid of the rows that are no longer granted."""

    before: list[int]
    """Where the copy's partitions ended when the grant changed. What is still granted has come since."""
    key: Hex = ""


class Cursor(Message):
    """How far a pull has read a table."""

    table_id: Id
    epoch: int
    terms: str
    """Stands for the grants and the filters. When those change, a keyed table's rows are copied again."""
    places: Places
    copying: Hex | None = None
    """While latest rows are copied, the key to go on from, in hex."""
    seen: list[Vector]
    """For each partition, what it has had from other sites before that place."""
    had: dict[Id, Places] = Field(default={}, max_length=100)
    """How far it read the tables that it was pointed at before, of which this one may be a copy."""
    sweep: Sweep | None = None

    @property
    def checkpoints(self) -> list[Checkpoint]:
        return [Checkpoint(*place) for place in self.places]

    def fits(self, table: Table) -> bool:
        has_each_partition = len(self.places) == len(self.seen) == table.tuples.partition_count
        return has_each_partition and (self.copying is None or bool(table.definition.key))

    def may_lose_rows(self, last: "Cursor") -> bool:
        """Whether it has just begun the same table again, under other terms or before a sweep was done."""
        is_owed = self.terms != last.terms or last.sweep is not None
        return is_owed and self.table_id == last.table_id and self.sweep is None

    def lag(self, offer: Offer) -> int:
        return self.unread(offer) + (self.sweep is not None)

    def unread(self, offer: Offer) -> int:
        behind = (offsets_between(at, end) for end, (at, _) in zip(offer.ends, self.places, strict=False))
        return sum(behind) + (self.copying is not None)

    @classmethod
    def parse(cls, position: str | None) -> Self | None:
        return None if position is None else cls.heard(position)


class Order(Message):
    """Asks for a table's next parcel."""

    table: str
    cursor: Cursor | None = None
    epoch: int = 0
    filters: str = Field(default="", max_length=64)
    is_peer: bool = False
    from_latest: bool = Field(
        default=False, description="Begin with its latest rows, whatever history it has."
    )


class Sender(Message, extra="forbid"):
    """A mirror, as the receiving site knows it."""

    id: Id
    name: str = Field(pattern=r"^\w{1,100}$")
    site: str | None = Field(default=None, min_length=1, max_length=200)
    site_column: str = Field(default="_site", pattern=r"^[A-Za-z_]\w{0,99}$")
    take_over: bool = False


class Label(Message, extra="forbid"):
    """Says what a parcel holds."""

    table: TableDescription
    after: str | None = None
    """Where its mirror stands before it."""
    position: str | None = Field(default=None, max_length=2**20)
    """And once it has landed."""
    covers: Vector = {}
    """What a peer has been told of by then."""
    sender: Sender | None = None
    """Who pushes it."""
    inherited: str | None = None
    """In the answer to a new push: where one that has been dropped stood, in copying the same table."""
