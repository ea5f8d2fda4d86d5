"""Turns the successive answers of one query into the changes that lead from each to the next."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from itertools import count

import numpy as np
import pyarrow as pa

from rowtide.subscriptions.changes import DELETE, SNAPSHOT_END, UPSERT, Matches
from rowtide.views.ordering import keys_of
from rowtide_schemas.table import HIDDEN_KEY

_NUMBERED = [HIDDEN_KEY]


class Differ:
    """Rows that `key` does not tell apart are numbered instead. `ignored` columns alone make no change."""

    def __init__(self, key: Sequence[str], ignored: Collection[str]) -> None:
        self.key = list(key)
        self._ignored = ignored
        self._rows: pa.RecordBatch | None = None
        self._contents: dict[Hashable, bytes] = {}
        """Of each of those rows in turn, by its identity."""

    def changes(self, rows: pa.RecordBatch) -> list[Matches]:
        """The first answer is a snapshot. This blocks."""
        compared = [name for name in rows.schema.names if name not in self._ignored]
        contents = _encoded(rows, compared or rows.schema.names)
        identities: Sequence[Hashable] = () if self.key == _NUMBERED else _encoded(rows, self.key)
        if self.key != _NUMBERED and len(set(identities)) < len(rows):
            self.key, self._rows, self._contents = _NUMBERED, None, {}
        if self.key == _NUMBERED:
            identities = self._numbers(contents)
            rows = rows.append_column(HIDDEN_KEY, pa.array(identities, pa.int64()))
        before, held = self._rows, self._contents
        self._rows, self._contents = rows, dict(zip(identities, contents, strict=True))
        if before is None:
            snapshot = Matches.all(UPSERT, rows)
            return [Matches.reset(rows.schema, self.key), snapshot, Matches.mark(SNAPSHOT_END, rows.schema)]
        gone = np.array([each not in self._contents for each in held], bool)
        new = np.array([held.get(each) != content for each, content in self._contents.items()], bool)
        return [Matches.all(DELETE, before.filter(gone)), Matches.all(UPSERT, rows.filter(new))]

    def _numbers(self, contents: Sequence[bytes]) -> list[Hashable]:
        """A row that is unchanged keeps its number, and any other takes the lowest that is free."""
        held = defaultdict[bytes, list[Hashable]](list)
        for number, content in self._contents.items():
            held[content].append(number)
        kept = [held[content].pop() if held[content] else None for content in contents]
        taken = set(kept)
        free = (number for number in count() if number not in taken)
        return [next(free) if number is None else number for number in kept]


def _encoded(rows: pa.RecordBatch, columns: Sequence[str]) -> list[bytes]:
    return list(keys_of(rows, columns).to_pylist()) if len(rows) else []
