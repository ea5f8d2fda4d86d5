"""A keyed table's winners on this machine's disk.

Folding is idempotent and ignores order, so any number of processes can feed one file at once.
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from rowtide.coordination.changelog import Checkpoint
from rowtide.latest.lineage import STAMP_BYTES
from rowtide.latest.winners import Contender, Winner, Winners, stamps_from
from rowtide.local.cache import CacheFile

FILE_NAME = "latest-1.sqlite"

_TABLES = """
CREATE TABLE winners (key BLOB PRIMARY KEY, stamp BLOB NOT NULL, value BLOB, origin BLOB) WITHOUT ROWID;
CREATE TABLE checkpoints (partition INTEGER PRIMARY KEY, position INTEGER NOT NULL, arrival INTEGER NOT NULL)
"""
_FOLD = """
INSERT INTO winners VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE
SET stamp = excluded.stamp, value = excluded.value, origin = excluded.origin WHERE excluded.stamp > stamp
"""
_ADVANCE = """
INSERT INTO checkpoints VALUES (?, ?, ?) ON CONFLICT DO UPDATE
SET position = excluded.position, arrival = excluded.arrival WHERE excluded.position > position
"""
_ALL = "SELECT key, stamp, value, origin FROM winners WHERE true"
_LIVING = f"{_ALL} AND value IS NOT NULL"
_OWN_STAMP = f"substr(stamp, -{STAMP_BYTES})"
_SCAN_BYTES = 4 * 1024 * 1024


class LatestStore:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = CacheFile(path, _TABLES)

    def checkpoints(self) -> dict[int, Checkpoint]:
        """How far each partition of the table has been folded in. Empty for a new store."""
        with self._file.use() as connection:
            return {
                number: Checkpoint(*rest) for number, *rest in connection.execute("SELECT * FROM checkpoints")
            }

    def fold(self, winners: Winners | None, checkpoints: Mapping[int, Checkpoint]) -> None:
        # SQLite takes keys in order several times faster.
        order = pc.sort_indices(winners.keys) if winners else None
        rows = zip(*(column.take(order).to_pylist() for column in winners or ()), strict=True)
        with self._file.transaction() as connection:
            connection.executemany(_FOLD, rows)
            connection.executemany(_ADVANCE, ((number, *rest) for number, rest in checkpoints.items()))

    def clear(self) -> None:
        with self._file.transaction() as connection:
            connection.execute("DELETE FROM winners")
            connection.execute("DELETE FROM checkpoints")

    def hold_still(self) -> None:
        """From now until `release`, see none of what others fold in."""
        with self._file.use() as connection:
            connection.execute("BEGIN")
            connection.execute("SELECT count(*) FROM checkpoints").fetchall()

    def release(self) -> None:
        with self._file.use() as connection:
            connection.rollback()

    def lookup(self, keys: Iterable[bytes]) -> list[Winner]:
        with self._file.use() as connection:
            return [
                Winner(*row) for key in keys for row in connection.execute(f"{_LIVING} AND key = ?", (key,))
            ]

    def starting_with(self, prefix: bytes) -> list[Winner]:
        with self._file.use() as connection:
            found = connection.execute(f"{_LIVING} AND key >= ? AND key < ?", (prefix, prefix + b"\xff"))
            return [Winner(*row) for row in found]

    def holders(self, keys: Iterable[bytes]) -> dict[bytes, Contender]:
        """Like `lookup`, but with deletes too."""
        with self._file.use() as connection:
            return {
                key: Contender(*row)
                for key in keys
                for row in connection.execute(f"{_ALL} AND key = ?", (key,))
            }

    def dated(self, start: int, end: int, limit: int) -> list[Winner]:
        """Living winners with times from `start` up to `end`. The first call makes an index."""
        with self._file.use() as connection:
            connection.execute(
                f"CREATE INDEX IF NOT EXISTS by_time ON winners ({_OWN_STAMP}) WHERE value IS NOT NULL"
            )
            bounds = stamps_from(start), stamps_from(end), limit
            found = connection.execute(f"{_LIVING} AND {_OWN_STAMP} > ? AND {_OWN_STAMP} < ? LIMIT ?", bounds)
            return [Winner(*row) for row in found]

    def scan(self, *, with_deletes: bool = False, start: bytes = b"") -> Iterator[Winners]:
        select, after, condition = _ALL if with_deletes else _LIVING, start, ">="
        while True:
            rows: list[Any] = []
            size = 0
            with self._file.use() as connection:
                cursor = connection.execute(f"{select} AND key {condition} ? ORDER BY key", (after,))
                while size < _SCAN_BYTES and (more := cursor.fetchmany(256)):
                    rows += more
                    size += sum([len(row[2] or b"") + 64 for row in more])
                cursor.close()
            if not rows:
                return
            yield Winners.of(rows)
            after, condition = rows[-1][0], ">"

    def close(self) -> None:
        self._file.close()
