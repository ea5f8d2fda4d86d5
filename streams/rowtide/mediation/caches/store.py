"""One cache's rows on this machine. Processes share them, and each method blocks."""

import json
import secrets
import sqlite3
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from rowtide.errors import CacheError
from rowtide.mediation.caches.ages import Moment, Stamp
from rowtide.mediation.caches.file import Renewed
from rowtide.mediation.offers import Unsuitable

FILE_NAME = "pieces-1.sqlite"

_STAMP = "wall, uptime, version, writes"
_TABLES = f"""
PRAGMA auto_vacuum = FULL;
CREATE TABLE pieces (id INTEGER PRIMARY KEY, name, size, rows, pages, seconds, {_STAMP}, producer, used);
CREATE UNIQUE INDEX by_name ON pieces (producer, name);
CREATE INDEX by_version ON pieces (producer, version);
CREATE INDEX by_use ON pieces (used);
CREATE TABLE pages (piece INTEGER, number INTEGER, checksum, content, PRIMARY KEY (piece, number));
CREATE TABLE checks (producer, {_STAMP}, PRIMARY KEY (producer, version));
CREATE TABLE refusals (producer, name, reason, until, PRIMARY KEY (producer, name));
CREATE TABLE totals AS SELECT 0 AS size;
CREATE TRIGGER added AFTER INSERT ON pieces BEGIN UPDATE totals SET size = size + new.size; END;
CREATE TRIGGER removed AFTER DELETE ON pieces BEGIN
    UPDATE totals SET size = size - old.size;
    DELETE FROM pages WHERE piece = old.id;
END
"""
_PIECES = f"SELECT id, name, size, rows, pages, seconds, {_STAMP} FROM pieces WHERE producer = ?"
_LISTED = "(SELECT value FROM json_each(?))"
_ENTRY_BYTES = 256
"""What a piece takes besides its name and its pages."""
_LARGE_BYTES = 2**20


class Piece(NamedTuple):
    """Some of one producer's rows, as one load gave them. It never changes."""

    id: int
    name: str
    size: int
    rows: int
    pages: int
    seconds: float
    """How long the load took."""
    stamp: Stamp

    @classmethod
    def new(cls, name: str, rows: int, pages: Sequence[bytes], seconds: float, stamp: Stamp) -> Self:
        size = _ENTRY_BYTES + 2 * len(name) + sum(map(len, pages))
        return cls(secrets.randbits(63), name, size, rows, len(pages), seconds, stamp)


class Holdings(NamedTuple):
    pieces: list[Piece]
    checks: list[Stamp]
    refusals: dict[str, str]
    """Why not to try a load for now, by its name."""


class Total(NamedTuple):
    """Of a producer's pieces that differ only in their age. The stamp is the oldest."""

    size: int
    rows: int
    stamp: Stamp


class NoRoom(Unsuitable):
    """Pieces would fit only in the place of others."""


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        # Apart, so that no query waits for a large piece to be written.
        self._reader, self._writer = Renewed(path, _TABLES), Renewed(path, _TABLES)

    def holdings(self, producer: str, names: Collection[str] | None) -> Holdings:
        """With no names, every piece."""
        with self._reader.use() as connection:
            found = (
                connection.execute(_PIECES, [producer])
                if names is None
                else connection.execute(f"{_PIECES} AND name IN {_LISTED}", [producer, json.dumps([*names])])
            )
            pieces = [Piece._make([*row[:6], _stamp(*row[6:])]) for row in found]
            checks = connection.execute(f"SELECT {_STAMP} FROM checks WHERE producer = ?", [producer])
            refusals = connection.execute(
                "SELECT name, reason FROM refusals WHERE producer = ? AND until > ?",
                [producer, Moment.now().wall],
            )
            return Holdings(pieces, [_stamp(*row) for row in checks], dict(refusals))

    def totals(self) -> dict[str, list[Total]]:
        """By producer."""
        totals: dict[str, list[Total]] = {}
        with self._reader.use() as connection:
            found = connection.execute(
                "SELECT producer, sum(size), sum(rows), min(wall), min(uptime), version, writes "
                "FROM pieces GROUP BY producer, version, writes"
            )
            for producer, size, rows, *stamp in found:
                totals.setdefault(producer, []).append(Total(size, rows, _stamp(*stamp)))
        return totals

    def page(self, piece: Piece, number: int) -> bytes:
        with self._reader.use() as connection:
            found = connection.execute(
                "SELECT checksum, CAST(content AS BLOB) FROM pages WHERE piece = ? AND number = ?",
                [piece.id, number],
            ).fetchone()
        if found and found[1] and found[0] == _checksum(piece, number, found[1]):
            return bytes(found[1])
        with self._writing() as connection:
            connection.execute("DELETE FROM pieces WHERE id = ?", [piece.id])
        raise Unsuitable("lost some rows while they were being read")

    def keep(
        self,
        producer: str,
        pieces: Sequence[tuple[Piece, Sequence[bytes]]],
        max_size: int,
        *,
        spared: Iterable[Piece] = (),
        most_pieces: int | None = None,
        may_evict: bool = True,
    ) -> list[tuple[str, str]]:
        """All or none, and they must fit in `max_size`. Returns the producer and name of each evicted."""
        evicted, now, new = [], Moment.now().wall, {piece.id for piece, _ in pieces}
        with self._writing() as connection:
            _touch(connection, spared)
            for piece, pages in pieces:
                replaced = connection.execute(
                    "DELETE FROM pieces WHERE producer = ? AND name = ? RETURNING used",
                    [producer, piece.name],
                ).fetchall()
                used = replaced[0][0] if replaced else now
                row = [*piece[:6], *_flat(piece.stamp), producer, used]
                connection.execute(f"INSERT INTO pieces VALUES ({', '.join('?' * len(row))})", row)
                connection.executemany(
                    "INSERT INTO pages VALUES (?, ?, ?, ?)",
                    ((piece.id, at, _checksum(piece, at, page), page) for at, page in enumerate(pages)),
                )
            while _is_overfull(connection, max_size, most_pieces):
                if not may_evict:
                    raise NoRoom("has no room for these rows")
                oldest = connection.execute("SELECT id, producer, name FROM pieces ORDER BY used")
                doomed, owner, name = next(row for row in oldest if row[0] not in new)
                oldest.close()
                connection.execute("DELETE FROM pieces WHERE id = ?", [doomed])
                evicted.append((owner, name))
        if sum(piece.size for piece, _ in pieces) > _LARGE_BYTES:
            with self._writer.use() as connection:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        return evicted

    def refuse(self, producer: str, name: str, reason: str, seconds: float) -> None:
        with self._writing() as connection:
            now = Moment.now().wall
            connection.execute("DELETE FROM refusals WHERE until <= ?", [now])
            connection.execute(
                "REPLACE INTO refusals VALUES (?, ?, ?, ?)", [producer, name, reason, now + seconds]
            )

    def note_use(self, pieces: Iterable[Piece]) -> None:
        with suppress(CacheError), self._noting() as connection:
            _touch(connection, pieces)

    def note_check(self, producer: str, check: Stamp) -> None:
        """Those of earlier versions stay for as long as their pieces do."""
        with suppress(CacheError), self._noting() as connection:
            connection.execute(
                "DELETE FROM checks WHERE producer = ? AND NOT EXISTS "
                "(SELECT 1 FROM pieces WHERE producer = checks.producer AND version = checks.version)",
                [producer],
            )
            connection.execute("REPLACE INTO checks VALUES (?, ?, ?, ?, ?)", [producer, *_flat(check)])

    def forget_all_but(self, producers: Collection[str]) -> None:
        with self._writing() as connection:
            for table in ("pieces", "checks"):
                connection.execute(
                    f"DELETE FROM {table} WHERE producer NOT IN {_LISTED}", [json.dumps([*producers])]
                )

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._writer.use() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def _noting(self) -> Iterator[sqlite3.Connection]:
        """For what is better lost than waited for."""
        with self._reader.use() as connection:
            [(patience,)] = connection.execute("PRAGMA busy_timeout").fetchall()
            try:
                connection.execute("PRAGMA busy_timeout = 20").fetchall()
                connection.execute("BEGIN IMMEDIATE")
            finally:
                connection.execute(f"PRAGMA busy_timeout = {patience}").fetchall()
            yield connection


def _is_overfull(connection: sqlite3.Connection, max_size: int, most_pieces: int | None) -> bool:
    if connection.execute("SELECT size FROM totals").fetchone()[0] > max_size:
        return True
    return bool(most_pieces and connection.execute("SELECT count(*) FROM pieces").fetchone()[0] > most_pieces)


def _touch(connection: sqlite3.Connection, pieces: Iterable[Piece]) -> None:
    now = Moment.now().wall
    connection.executemany("UPDATE pieces SET used = ? WHERE id = ?", ((now, piece.id) for piece in pieces))


def _checksum(piece: Piece, number: int, page: bytes) -> int:
    return zlib.crc32(page, zlib.crc32(f"{piece.id} {number} {piece.pages} {piece.name}".encode()))


def _stamp(wall: float, uptime: float, version: str | None, writes: str) -> Stamp:
    return Stamp(Moment(wall, uptime), version, writes)


def _flat(stamp: Stamp) -> list[Any]:
    return [*stamp.at, stamp.version, stamp.writes]
