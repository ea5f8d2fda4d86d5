"""How far the source has come, in the binlog and in copying tables."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

from rowtide.connectors.progress import dump_position, load_position

_LONG_AGO = (0, 0, "")


class Place(NamedTuple):
    """A point between two events. Places compare in the binlog's order."""

    number: int
    offset: int
    file: str

    @classmethod
    def of(cls, file: str, offset: int | str) -> Self:
        return cls(int(file.rpartition(".")[2]), int(offset), file)

    def __str__(self) -> str:
        return f"{self.file}:{self.offset}"


class Bookmark(NamedTuple):
    place: Place
    stamp: str | None = None
    """When its file was begun, and by which server. Names come again after a reset, and on other servers."""


class Copy(NamedTuple):
    """A table that has had its snapshot."""

    width: int
    digest: str
    """Of its key and its `width` columns."""
    since: Place
    """The snapshot has every transaction that ends here or before."""


@dataclass
class Position:
    done: Place
    """The end of the last transaction that has been given."""
    restart: Bookmark
    """Earlier than that while an XA transaction is prepared, since its rows must be read again."""
    copies: dict[tuple[str, str], Copy] = field(default_factory=dict)
    cascaded: set[tuple[str, str]] = field(default_factory=set)
    """The tables in which a foreign key may have changed rows since their snapshots."""

    @classmethod
    def load(cls, text: str) -> Self:
        stored = load_position(text)
        place, stamp = stored["restart"]
        copies = {
            (database, table): Copy(width, digest, Place(*since or _LONG_AGO))
            for (database, table), width, digest, since in stored["copies"]
        }
        restart = Bookmark(Place(*place), stamp)
        return cls(Place(*stored["done"]), restart, copies, set(map(tuple, stored["cascaded"])))

    def dump(self) -> str:
        copies = [
            (name, width, digest, since if since > self.done else None)
            for name, (width, digest, since) in self.copies.items()
        ]
        return dump_position(
            done=self.done, restart=self.restart, copies=copies, cascaded=sorted(self.cascaded)
        )
