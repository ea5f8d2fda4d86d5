"""Follows files into one table."""

import time
from collections.abc import Iterator, Sequence

from rowtide.connectors import (
    Backlog,
    Column,
    Commit,
    ConnectorError,
    Context,
    Event,
    Input,
    Shape,
    Source,
)
from rowtide.errors import InputError
from rowtide.formats import require_format
from rowtide.publishing.inputs import InputBatch, Unreadable
from rowtide_connectors.following.follower import Follower, Tail
from rowtide_connectors.following.intake import Intake
from rowtide_connectors.following.listing import Found, listed
from rowtide_connectors.following.opened import Damaged, Moved, opened
from rowtide_connectors.following.options import FollowingOptions, worded
from rowtide_connectors.following.parsing import LINE_COLUMNS, format_named
from rowtide_connectors.following.table import Table

_POSITION = "1"
"""The format of the notes, which hold all the rest."""
_POLL_SECONDS = 0.1


def _require_known(position: str | None) -> None:
    require_format("The note of how far these files are read", int(position or _POSITION), int(_POSITION))


class FileSource(Source):
    Options = FollowingOptions
    lag_unit = "bytes"

    def __init__(self, options: FollowingOptions, context: Context) -> None:
        super().__init__(options, context)
        self._table = Table(context, options.table or context.name, options.key, options.time)
        self._intake = Intake(options, self._table)

    def discover(self) -> Sequence[Shape]:
        table, path = self._table, self.options.path
        self.context.wants(table.name)
        flaw = self._intake.sample(files := listed(path))
        if not table.columns:
            is_unknown = path.is_dir() and not files
            expected = self.options.format or format_named(path.name) or ("" if is_unknown else "lines")
            if flaw or expected != "lines":
                raise ConnectorError(
                    f"{flaw or f'{path} has no rows to take columns from.'} "
                    f"Create the table {table.name} first, or give format = 'lines'."
                )
            table.columns = [Column.from_sql(*each) for each in LINE_COLUMNS.items()]
        return [table.shape()]

    def read(self, position: str | None) -> Iterator[Event]:
        _require_known(position)
        if not self._table.columns:
            self.discover()
        yield self._table.shape()
        follower = Follower(self.options.path, self.context.notes(), self.options.finished_after)
        if self.options.trusts_quiet:
            follower.bookmarks.reconsider_held()
        while True:
            try:
                for found, name in follower.due():
                    for each in self._file_events(follower, found, name):
                        yield each if isinstance(each, Shape) else self._input(each, follower)
            except Moved:
                continue
            if notes := follower.bookmarks.changes():
                yield Input(self._table.name, InputBatch([], []), _POSITION, notes)
            for _ in range(1 + int(follower.rest_seconds / _POLL_SECONDS)):
                yield Commit(_POSITION, caught_up=True)
                time.sleep(_POLL_SECONDS)

    def backlog(self, position: str | None) -> Backlog:
        _require_known(position)
        follower = Follower(self.options.path, self.context.notes(), self.options.finished_after)
        return Backlog(sum(follower.unread_bytes()))

    def _input(self, batch: InputBatch, follower: Follower) -> Input:
        return Input(self._table.name, batch, _POSITION, follower.bookmarks.changes())

    def _file_events(self, follower: Follower, found: Found, name: str) -> Iterator[Shape | InputBatch]:
        """A file that cannot be read may still be arriving. Once it is quiet, it goes to suspense."""
        bookmarks = follower.bookmarks
        try:
            with opened(found) as file:
                tail = Tail(file, bookmarks[name])
                for event in self._intake.rows(tail):
                    if isinstance(event, InputBatch):
                        bookmarks[name] = tail.bookmark
                    yield event
                bookmarks[name] = tail.bookmark
        except (Damaged, InputError) as error:
            if found.quiet_seconds >= self.options.finished_after:
                bookmarks[name] = bookmarks[name]._replace(stamp=found.stamp)
                reason = (
                    f"it is cut short or damaged ({error})" if isinstance(error, Damaged) else worded(error)
                )
                yield InputBatch([], [], f"{found.path} line", [Unreadable(1, b"", reason)])
