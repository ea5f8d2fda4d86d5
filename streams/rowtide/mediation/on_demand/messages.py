"""What passes between a query and an on-demand producer."""

import base64
from typing import Annotated, Any

import pyarrow as pa
from pydantic import BaseModel, BeforeValidator, Field

LONGEST_SECONDS = 600
"""For how long a question stands, however steadily it is being answered."""
MAX_ANSWER_BYTES = 256 * 1024 * 1024
MAX_PIECE_BYTES = 2 * 1024 * 1024
"""As Base64, it still fits a record of the log."""

_LONGEST_TEXT = 2000


def printable(text: Any) -> Any:
    """Fit for a message or a table's cell, whoever wrote it."""
    if not isinstance(text, str):
        return text
    return "".join(each if each.isprintable() else " " for each in text[:_LONGEST_TEXT])


Id = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
Text = Annotated[str, BeforeValidator(printable)]


class Question(BaseModel, frozen=True):
    id: Id
    columns: list[str]
    key: list[str] = Field(description="No two rows of the answer may agree in all these columns.")
    where: str | None = Field(description="SQL. The answer may have other rows too.")
    limit: int | None = Field(description="Any so many rows will do.")


class Misfit(BaseModel, frozen=True):
    """A row that the table cannot have. It fails the query, even one that allows a partial answer."""

    row: int = Field(ge=0, lt=2**63)
    column: Text | None = None
    reason: Text


class Piece(BaseModel, frozen=True):
    """A part of an answer. One may be sent again."""

    question: Id
    number: int = Field(ge=0, lt=2**31, description="From 0.")
    last: bool
    rows: str = Field(
        default="",
        max_length=MAX_PIECE_BYTES * 4 // 3 + 4,
        description="Base64 of an Arrow stream, with the question's columns in the table's types.",
    )
    misfit: Misfit | None = None
    failure: Text | None = Field(default=None, description="Why it cannot answer.")

    def stream(self) -> bytes:
        return base64.b64decode(self.rows, validate=True)


def as_stream(rows: pa.RecordBatch) -> bytes:
    content = pa.BufferOutputStream()
    with pa.ipc.new_stream(content, rows.schema) as writer:
        writer.write_batch(rows)
    return bytes(content.getvalue())
