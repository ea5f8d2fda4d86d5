"""One transaction. Rows that it has read are simply changed, and it writes and publishes the differences."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from itertools import islice, starmap
from random import Random
from typing import Any, TypeVar

import sqlalchemy as sa

from rowtide_agents.data.catalog import bulk, outbox
from rowtide_agents.data.catalog.mapping import Layout, R, Row
from rowtide_agents.data.catalog.rows import Collection, Event, Rse, Rule, Usage

T = TypeVar("T")
Key = tuple[Any, ...]
Found = sa.CursorResult[*tuple[Any, ...]]

PAGE = 1000
"""How many files are worked on at a time."""
_ROWS_IN_AN_ENTRY = 5000
_TOTALS = Collection, Rse, Rule, Usage
"""Every page adds to these, so they stay in memory."""


def pages(items: Iterable[T], size: int = PAGE) -> Iterator[list[T]]:
    rest = iter(items)
    while page := list(islice(rest, size)):
        yield page


class Work:
    """A row is one object for as long as it is held. Queries see every change that has been made."""

    def __init__(self, connection: sa.Connection, state: sa.Row[Any], now: datetime, random: Random) -> None:
        self.now = now
        self.random = random
        self.catalog_id: str = state.id
        self.is_paused = bool(state.is_paused)
        self.dialect = connection.dialect.name
        self._connection = connection
        self._first_position = self._position = state.position
        self._held = defaultdict[type[Row], dict[Key, Any]](dict)
        """None is a row that is known not to be there."""
        self._saved = defaultdict[type[Row], dict[Key, Key]](dict)
        self._unpublished = defaultdict[Layout, dict[object, tuple[Key, bool]]](dict)
        self._left_published: set[tuple[Layout, Key]] = set()

    def get(self, kind: type[R], *key: Any) -> R | None:
        held: dict[Key, R | None] = self._held[kind]
        if key not in held:
            held[key] = None
            for values in self._connection.execute(
                _by_key(kind.layout), dict(zip(kind.layout.key, key, strict=True))
            ):
                self._saved[kind][key], held[key] = tuple(values), kind(*values)
        return held[key]

    def one(self, kind: type[R], *key: Any) -> R:
        """One that others refer to."""
        row = self.get(kind, *key)
        assert row, f"The catalog has no {kind.__name__} {key}."
        return row

    def find(
        self, kind: type[R], *where: Any, order: Sequence[Any] = (), limit: int | None = None
    ) -> list[R]:
        self._flush(kind)
        query = kind.layout.table.select().where(*where).order_by(*order).limit(limit)
        return self._hold(kind, self._connection.execute(query).all())

    def among(self, kind: type[R], column: str, values: Iterable[str]) -> list[R]:
        self._flush(kind)
        found = (bulk.among(self._connection, kind.layout, column, page) for page in pages(values))
        return [row for each in found for row in self._hold(kind, each)]

    def held(self, kind: type[R]) -> list[R]:
        return list(filter(None, self._held[kind].values()))

    def execute(self, statement: sa.Executable, **parameters: Any) -> Found:
        """A write that goes this way is not published, and must not touch a row that is held."""
        for kind in list(self._held):
            self._flush(kind)
        return self._connection.execute(statement, parameters)

    def read(self, kind: type[T], query: sa.Executable, **parameters: Any) -> list[T]:
        """Rows only to look at."""
        return list(starmap(kind, self.execute(query, **parameters).all()))

    def add(self, row: R) -> R:
        self._held[type(row)][row.layout.key_of(row)] = row
        return row

    def remove(self, row: Row) -> None:
        self._held[type(row)][row.layout.key_of(row)] = None

    def conclude(self, row: Row) -> None:
        """Remove it from the catalog, and leave it published as it now is."""
        layout, key = row.layout, row.layout.key_of(row)
        self.remove(row)
        self.publish(row)
        self._left_published.add((layout, key))

    def publish(self, row: Row) -> None:
        layout = row.layout
        self._unpublished[layout][layout.key_of(row) or object()] = layout.values_of(row), False

    def retract(self, row: Row) -> None:
        """Delete from the log what `conclude` has left there. Only the key counts."""
        self._unpublished[row.layout][row.layout.key_of(row)] = row.layout.values_of(row), True

    def tell(self, type: str, **details: Any) -> None:
        self.publish(Event(self.now, type, **details))

    def new_id(self) -> str:
        return f"{self.random.getrandbits(128):032x}"

    @contextmanager
    def paging(self) -> Iterator[None]:
        """Rows that are first read or made within it are let go of at its end, which bounds memory."""
        counts = {kind: len(held) for kind, held in self._held.items()}
        yield
        for kind, held in self._held.items():
            if kind not in _TOTALS and len(held) > counts.get(kind, 0):
                self._flush(kind)
                for key in list(held)[counts.get(kind, 0) :]:
                    del held[key]
                    self._saved[kind].pop(key, None)
        if sum(map(len, self._unpublished.values())) > _ROWS_IN_AN_ENTRY:
            self._post(ends_transaction=False)

    def finish(self) -> bool:
        """Returns whether there is anything to publish."""
        for kind in list(self._held):
            self._flush(kind)
        self._post(ends_transaction=True)
        if self._position > self._first_position:
            self._connection.execute(outbox.STATE.update(), {"position": self._position})
        return bool(self._position > self._first_position)

    def _hold(self, kind: type[R], every: Sequence[Sequence[Any]]) -> list[R]:
        held, saved, key_of, rows = self._held[kind], self._saved[kind], kind.layout.key_of, []
        for values, row in zip(every, starmap(kind, every), strict=True):
            key = key_of(row)
            if held.get(key) is None:
                held[key], saved[key] = row, tuple(values)
            rows.append(held[key])
        return rows

    def _flush(self, kind: type[Row]) -> None:
        layout, saved, values_of = kind.layout, self._saved[kind], kind.layout.values_of
        news = self._unpublished[layout] if layout.is_published else {}
        written, removed = [], []
        for key, row in self._held[kind].items():
            if row is not None:
                if (values := values_of(row)) != saved.get(key):
                    saved[key], news[key] = values, (values, False)
                    written.append(values)
            elif key in saved:
                removed.append(key)
                last = saved.pop(key)
                if (layout, key) not in self._left_published:
                    news[key] = last, True
        if removed:
            bulk.delete(self._connection, layout, removed)
        if written:
            bulk.upsert(self._connection, layout, written)

    def _post(self, *, ends_transaction: bool) -> None:
        entries = [
            outbox.entry(layout, *zip(*page, strict=True))
            for layout, news in self._unpublished.items()
            for page in pages(news.values(), _ROWS_IN_AN_ENTRY)
        ]
        self._unpublished.clear()
        for entry in entries:
            entry["position"] = self._position = self._position + 1
        if entries:
            entries[-1]["ends_transaction"] = ends_transaction
            self._connection.execute(outbox.OUTBOX.insert(), entries)


@cache
def _by_key(layout: Layout) -> sa.Executable:
    return layout.table.select().where(*(layout.table.c[name] == sa.bindparam(name) for name in layout.key))
