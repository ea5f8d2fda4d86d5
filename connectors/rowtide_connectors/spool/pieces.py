"""What waits to be sent: pieces, which never change, and the batches that are made of them."""

import gzip
import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Protocol, Self

from rowtide.errors import InputError
from rowtide.formats import require_format

FORMAT = 1
BATCH_BYTES = 4 * 1024**2
"""A batch takes no further piece once it holds this much JSON."""

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Address:
    url: str
    origin: str
    table: str
    job_id: str | None = None
    """For the rows of a user's table, which get it if the table turns out to have such a column."""


class Piece(NamedTuple):
    address: Address
    rows: int
    size: int
    """Of the JSON."""
    content: bytes
    """Gzipped lines of JSON, each a list of rows."""

    @classmethod
    def of(cls, address: Address, lines: Sequence[bytes], rows: int) -> Self:
        text = b"\n".join(lines)
        return cls(address, rows, len(text), gzip.compress(text, compresslevel=1))

    @classmethod
    def from_bytes(cls, stored: bytes, name: str) -> Self:
        seal, _, sealed = stored.partition(b"\n")
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            found = json.loads(seal)
            require_format(name, found["format"], FORMAT)
            if found["crc32"] == zlib.crc32(sealed):
                line, _, content = sealed.partition(b"\n")
                header = json.loads(line)
                return cls(Address(**header["address"]), header["rows"], header["size"], content)
        raise InputError(f"{name} is damaged. Delete it, and the rest can be sent.")

    def to_bytes(self) -> bytes:
        """A line with the format and a checksum of the rest, a line of facts, and the content."""
        header = {"address": asdict(self.address), "rows": self.rows, "size": self.size}
        sealed = json.dumps(header).encode() + b"\n" + self.content
        return json.dumps({"format": FORMAT, "crc32": zlib.crc32(sealed)}).encode() + b"\n" + sealed


class Batch(NamedTuple):
    """The pieces from `first` to `last`, which is its sequence. Every attempt sends just these."""

    first: int
    last: int
    pieces: Sequence[Piece]
    age: float = 0
    """Seconds since it was first attempted."""

    def rows(self) -> list[Row]:
        lines = (line for piece in self.pieces for line in gzip.decompress(piece.content).splitlines())
        return [row for line in lines for row in json.loads(line)]


class Queue(Protocol):
    """One writer's numbered pieces for one table."""

    @property
    def key(self) -> str:
        """The idempotency key of its batches."""

    def address(self) -> Address | None:
        """None when nothing waits."""

    def next_batch(self, last: int) -> Batch | None:
        """The same batch until it is removed. A new one has no piece beyond `last`."""

    def remove(self, batch: Batch) -> None: ...


def batchful(pieces: Iterable[Piece]) -> list[Piece]:
    taken, size = [], 0
    for piece in pieces:
        taken.append(piece)
        if (size := size + piece.size) >= BATCH_BYTES:
            break
    return taken
