"""Resume tokens: where a continuous query stands in each partition of its tables."""

import base64
import hashlib
import struct
import zlib
from collections.abc import Sequence
from itertools import chain, islice
from typing import NamedTuple, Self

from rowtide.catalog import Table
from rowtide.errors import BadToken
from rowtide.formats import require_format
from rowtide.log import Positions

FORMAT = 1
DAWN = -(2**63)
"""Before every time."""
TORN = 0
"""In place of a fingerprint: the follower's copy is the answer to no query, as in the midst of a snapshot."""
_WHOLE = 1
"""For a stateful query, which starts again whatever its copy was made under."""

Offsets = tuple[int, ...]
"""A position for each partition, by number."""

_HEAD = struct.Struct(">B20sq")
_FOLLOWING = struct.Struct(">qI")
_NOT_A_TOKEN = "That is not a resume token. Pass the token of a change, whole."


class Place(NamedTuple):
    """One state of a table."""

    offsets: Offsets
    horizon: int = DAWN
    """Latest rows dated before this have expired."""

    def reaches(self, offsets: Offsets) -> bool:
        return all(mine >= theirs for mine, theirs in zip(self.offsets, offsets, strict=True))


class Token(NamedTuple):
    identity: bytes
    since: int | None
    """Kept, so that "the last ten minutes" stays the same ten minutes on resuming."""
    place: Place
    fingerprint: int | None = None
    """For a follower of latest state: of the query and the grants under which its copy was made."""

    @classmethod
    def of(cls, table: Table, since: int | None, offsets: Offsets) -> Self:
        return cls(_identity(table), since, Place(offsets))

    def at(self, place: Place) -> "Token":
        return Token(self.identity, self.since, place, self.fingerprint)

    def torn(self) -> "Token":
        return self._replace(fingerprint=TORN)

    def encode(self) -> str:
        offsets, horizon = self.place
        body = _HEAD.pack(FORMAT, self.identity, DAWN if self.since is None else self.since)
        body += struct.pack(f">{len(offsets)}q", *offsets)
        if self.fingerprint is not None:
            body += _FOLLOWING.pack(horizon, self.fingerprint)
        return base64.urlsafe_b64encode(body + zlib.crc32(body).to_bytes(4)).decode().rstrip("=")

    @classmethod
    def decode(cls, text: str) -> Self:
        try:
            content = base64.urlsafe_b64decode(text + "==")
        except (ValueError, TypeError):
            content = b""
        body, checksum = content[:-4], content[-4:]
        if not body or zlib.crc32(body).to_bytes(4) != checksum:
            raise BadToken(_NOT_A_TOKEN)
        require_format("The resume token", body[0], FORMAT)
        rest, horizon, fingerprint = body[_HEAD.size :], DAWN, None
        if len(rest) % 8 and len(rest) > _FOLLOWING.size:
            horizon, fingerprint = _FOLLOWING.unpack(rest[-_FOLLOWING.size :])
            rest = rest[: -_FOLLOWING.size]
        if body[0] != FORMAT or not rest or len(rest) % 8:
            raise BadToken(_NOT_A_TOKEN)
        _, identity, since = _HEAD.unpack_from(body)
        offsets = struct.unpack(f">{len(rest) // 8}q", rest)
        return cls(identity, None if since == DAWN else since, Place(offsets, horizon), fingerprint)

    def is_from(self, table: Table) -> bool:
        return self.identity == _identity(table) and len(self.place.offsets) == table.tuples.partition_count

    def require_from(self, table: Table) -> None:
        if not self.is_from(table):
            raise BadToken(
                f"The resume token is not from {table.name}, or is from before it was created again."
            )


class Layout(NamedTuple):
    """Of a stateful query's token: how far each table has been read, and then where each bare one began."""

    sources: Sequence[tuple[Table, str]]
    """Each table, and how it is read."""

    def first(self, since: int | None, beginnings: Sequence[Offsets | None]) -> Token:
        positions = [
            beginning or (0,) * table.tuples.partition_count
            for (table, _), beginning in zip(self.sources, beginnings, strict=True)
        ]
        offsets = tuple(chain(*positions, *filter(None, beginnings)))
        return Token(self._identity(), since, Place(offsets), TORN)

    def moved(self, token: Token, positions: Sequence[Offsets]) -> Token:
        """For a copy that is the answer at these positions."""
        read = tuple(chain(*positions))
        return Token(token.identity, token.since, Place(read + token.place.offsets[len(read) :]), _WHOLE)

    def beginnings(self, token: Token) -> list[tuple[Table, Offsets | None]]:
        """None for a table that is not bare."""
        rest = iter(token.place.offsets[self._width() :])
        return [
            (table, tuple(islice(rest, table.tuples.partition_count)) if reading == "continuous" else None)
            for table, reading in self.sources
        ]

    def positions(self, token: Token) -> Offsets:
        return token.place.offsets[: self._width()]

    def fits(self, token: Token) -> bool:
        bare = sum(t.tuples.partition_count for t, reading in self.sources if reading == "continuous")
        return token.identity == self._identity() and len(token.place.offsets) == self._width() + bare

    def require(self, token: Token) -> None:
        if not self.fits(token):
            raise BadToken(
                "The resume token is from a query that reads other tables, or reads them otherwise, "
                "or is from before one of them was created again."
            )

    def _width(self) -> int:
        return sum(table.tuples.partition_count for table, _ in self.sources)

    def _identity(self) -> bytes:
        described = b"".join(_identity(table) + reading.encode() for table, reading in self.sources)
        return hashlib.sha256(described).digest()[:20]


def offsets_of(table: Table, positions: Positions) -> Offsets:
    return tuple([positions[partition] for partition in table.tuples.partitions])


def positions_of(table: Table, offsets: Offsets) -> Positions:
    return dict(zip(table.tuples.partitions, offsets, strict=True))


def _identity(table: Table) -> bytes:
    return bytes.fromhex(table.id) + zlib.crc32(table.tuples.id.encode()).to_bytes(4)
