"""Keeps the triggers in step with the application's schema, and follows their logs."""

import time
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple, Self

from rowtide.connectors import (
    Backlog,
    Commit,
    ConnectorError,
    Context,
    Event,
    Present,
    Shape,
)
from rowtide.connectors.choice import is_listed
from rowtide.connectors.progress import dump_position, load_position
from rowtide_connectors.databases.source import DatabaseSource, DatabaseSourceOptions
from rowtide_connectors.sqlite import shadows
from rowtide_connectors.sqlite.capture import Capture, Mark
from rowtide_connectors.sqlite.columns import shape_of
from rowtide_connectors.sqlite.database import Database, is_busy, locate, path_of, signature
from rowtide_connectors.sqlite.tables import Table, chosen_tables

_POLL_SECONDS = 0.05
_QUIET_SECONDS = 1
_LOOK_ANYWAY_SECONDS = 10
_PRUNED_WHILE_BUSY = 100_000


class Position(NamedTuple):
    marks: dict[str, Mark]
    """By the name of each log."""
    churn: int
    """How many changes of schema there have been, less those that only made something."""

    @classmethod
    def parse(cls, text: str | None) -> Self:
        if not text:
            return cls({}, 0)
        stored = load_position(text)
        return cls({log: Mark(*mark) for log, mark in stored["marks"].items()}, stored["churn"])

    def __str__(self) -> str:
        return dump_position(**self._asdict())


class SQLiteSource(DatabaseSource):
    lag_unit = "changes"

    def __init__(self, options: DatabaseSourceOptions, context: Context) -> None:
        super().__init__(options, context)
        self._path = path_of(self._url)
        self._open: Database | None = None
        self._captures: dict[str, Capture] = {}
        self._given: dict[str, Shape] = {}
        self._position = Position.parse(None)
        self._pruned: dict[str, int] = {}
        self._pruned_at = 0.0

    @property
    def _database(self) -> Database:
        self._open = self._open or Database(self._path)
        return self._open

    def _shapes(self) -> Sequence[Shape]:
        self._describe()
        return [capture.shape for capture in self._captures.values()]

    def attach(self, shapes: Sequence[Shape]) -> None:
        shadows.arrange(self._database, self.context.id, self._captures.values())

    def locate(self, table: str) -> str:
        return locate(self._database.path, table)

    def detach(self) -> None:
        shadows.arrange(self._database, self.context.id, [])

    def clearing_by_hand(self) -> str:
        return "drop this source's triggers and tables there, whose names begin with _rowtide_"

    def read(self, position: str | None) -> Iterator[Event]:
        self._position = Position.parse(position)
        while True:
            seen = yield from self._follow()
            # Left open, its WAL would outlive the application, and spoil a copy put in its place.
            self.close()
            deadline = time.monotonic() + _LOOK_ANYWAY_SECONDS
            while signature(self._path) == seen and time.monotonic() < deadline:
                yield Commit(str(self._position), caught_up=True)
                time.sleep(_POLL_SECONDS)

    def backlog(self, position: str | None) -> Backlog:
        marks = Position.parse(position).marks
        return Backlog(shadows.waiting(self._database, self.context.id, marks))

    def is_outage(self, error: Exception) -> bool:
        return is_busy(error)

    def close(self) -> None:
        if database := self._open:
            self._open = None
            database.close()
            self._prune(least=1)

    def _follow(self) -> Generator[Event, None, object]:
        """Until the file is quiet, or is another. Returns its signature from before the last look."""
        database, active_at = self._database, time.monotonic()
        version = written = seen = None
        while time.monotonic() - active_at < _QUIET_SECONDS:
            seen = signature(self._path)
            if database.is_replaced:
                return None
            if written != (written := database.value("PRAGMA data_version")):
                while (ends := self._ends(version)) is None:
                    version = yield from self._align()
                for capture in self._captures.values():
                    yield from capture.changes(database, self._position.marks[capture.log], ends[capture.log])
                self._position.marks.update(ends)
                active_at = time.monotonic()
            yield Commit(str(self._position), caught_up=True)
            if time.monotonic() - self._pruned_at > _QUIET_SECONDS:
                self._prune(least=_PRUNED_WHILE_BUSY)
            time.sleep(_POLL_SECONDS)
        return seen

    def _ends(self, version: int | None) -> dict[str, Mark] | None:
        """None if the schema is no longer at that version, or the logs do not go on from the position."""
        database, marks, captures = self._database, self._position.marks, self._captures.values()
        with database.reading():
            if database.value("PRAGMA schema_version") != version:
                return None
            if not all(each.log in marks and each.has(database, marks[each.log]) for each in captures):
                return None
            return {each.log: each.end(database) for each in captures}

    def _align(self) -> Generator[Event, None, int]:
        """Copy each table whose log does not tell all. Returns the version of the schema that it went by."""
        database = self._database
        version: int = database.value("PRAGMA schema_version")
        self._describe()
        if not self._captures:
            raise ConnectorError(f"{self._path} has none of the source's tables. Put the right file back.")
        yield Present(list(self._captures))
        shadows.arrange(database, self.context.id, self._captures.values(), self.context.require_in_force)
        churn = database.value("PRAGMA schema_version") - database.value(
            "SELECT count(sql) FROM sqlite_master"
        )
        marks = {
            capture.log: mark
            for capture in self._captures.values()
            if (mark := self._position.marks.get(capture.log))
            and capture.has(database, mark)
            and not (churn > self._position.churn + 1 and capture.may_be_blanked(database, mark))
        }
        self._position = Position(marks, churn)
        for name, capture in self._captures.items():
            if self._given.get(name) is not capture.shape:
                self._given[name] = capture.shape
                yield capture.shape
        for capture in self._captures.values():
            if capture.log not in marks:
                marks[capture.log] = yield from capture.snapshot(database)
                self._pruned.pop(capture.log, None)
                yield Commit(str(self._position))
        return version

    def _describe(self) -> None:
        with self._database.reading():
            tables = list(chosen_tables(self._database, self.context))
        self._captures = {table.name: self._capture(table) for table in tables}

    def _capture(self, table: Table) -> Capture:
        if (known := self._captures.get(table.name)) and known.table == table:
            return known
        names = (column.name for column in table.chosen)
        as_text = [name for name in names if is_listed(f"{table.name}.{name}", self.options.as_text)]
        shape = shape_of(self._database, table, self.context.held(table.name), as_text)
        return Capture(table, shape, self.context.id)

    def _prune(self, least: int) -> None:
        marks = Position.parse(self.context.stored).marks
        if due := {log: mark for log, mark in marks.items() if mark.seq - self._pruned.get(log, 1) >= least}:
            self._pruned |= shadows.prune(self._path, due)
            self._pruned_at = time.monotonic()
