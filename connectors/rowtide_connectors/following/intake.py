"""Fits each file's rows to the table, and the table to them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from rowtide.connectors import ConnectorError, Shape
from rowtide.errors import InputError
from rowtide.publishing.inputs import InputBatch, Unreadable
from rowtide_connectors.files import InputFile, infer_columns
from rowtide_connectors.files.survey import Survey
from rowtide_connectors.following.follower import Tail
from rowtide_connectors.following.listing import Found, is_one_file
from rowtide_connectors.following.opened import Damaged, Moved, Opened, opened
from rowtide_connectors.following.options import FollowingOptions, stopping_the_source, worded
from rowtide_connectors.following.parsing import (
    LINE_COLUMNS,
    WHOLE,
    TextParser,
    ends_in_mid_row,
    format_of,
    is_wide,
)
from rowtide_connectors.following.reading import from_the_start, text_batches, whole_batches
from rowtide_connectors.following.table import Table

_FILES_SAMPLED = 20
_SURVEYS_KEPT = 100
_HELD = (
    "the file has no line end after its last row, which may be cut short; what is unread is published once "
    "that line ends, or if the source is given the option finished_after"
)


class Intake:
    def __init__(self, options: FollowingOptions, table: Table) -> None:
        self._options, self._reading = options, options.of_files()
        self._table = table
        self._surveys: dict[int, tuple[int, Survey | None]] = {}

    def sample(self, files: Sequence[Found]) -> str | None:
        """A new table's columns come from the newest files. Of any table, the filters learn the names.

        Returns why some file that should have given columns did not.
        """
        flaw = None
        with ExitStack() as stack, stopping_the_source():
            samples = []
            for found in files[-_FILES_SAMPLED:]:
                try:
                    file = stack.enter_context(opened(found))
                    if (format_ := self._format(file)) != "lines":
                        whole = stack.enter_context(self._as_a_whole(file, format_, is_finished=True))
                        self._table.chosen(next(whole.batches(), InputBatch([], [])))
                        if self._table.grows and (whole.declared_columns() or whole.survey().names):
                            samples.append(whole)
                        elif self._table.grows:
                            cause = whole.survey().first_unreadable or f"{found.path} has no rows"
                            flaw = f"{cause.rstrip('.')}."
                except InputError as error:
                    flaw = worded(error)
                except (Moved, Damaged):
                    pass
            if samples:
                self._table.add(infer_columns(samples))
        return flaw

    def rows(self, tail: Tail) -> Iterator[Shape | InputBatch]:
        file, table = tail.file, self._table
        if table.refresh():
            yield table.shape()
        format_ = self._format(file)
        is_dropped_off = format_ == WHOLE or (format_ != "lines" and not is_one_file(self._options.path))
        is_quiet = file.found.quiet_seconds >= self._options.finished_after
        is_at_rest = is_quiet and (file.found.is_rotated or is_dropped_off)
        # A writer may pause for any time, and a row that has been published cannot be taken back.
        is_cut = ends_in_mid_row(file, format_, self._reading)
        is_held = is_at_rest and is_cut and not (file.found.is_rotated or self._options.trusts_quiet)
        is_finished = file.is_packed or (is_at_rest and not is_held)
        if format_ != WHOLE or is_finished or not is_cut:
            yield from self._rows(tail, format_, is_finished=is_finished)
        if is_held:
            was_held, tail.bookmark = tail.bookmark.is_held, tail.bookmark._replace(is_held=True)
            tail.rest()
            if not was_held:
                unread = Unreadable(tail.bookmark.taken + 1, b"", _HELD)
                yield InputBatch([], [], f"{file.found.path} line", [unread])

    def _rows(self, tail: Tail, format_: str, *, is_finished: bool) -> Iterator[Shape | InputBatch]:
        file, table = tail.file, self._table
        by_lines = text_batches(tail, TextParser(file, format_, self._reading), is_finished=is_finished)
        if format_ == "lines":
            yield from map(table.chosen_of_lines, by_lines)
            return
        with self._as_a_whole(file, format_, is_finished=is_finished) as whole:
            # A survey costs a pass, so a growing file has another only once it has doubled.
            size, whole.surveyed = self._surveys.pop(file.found.inode, (0, None))
            if file.size > 2 * size or format_ == WHOLE or not tail.bookmark.offset:
                size, whole.surveyed = file.size, None
            for batch in whole_batches(tail, whole, table.schema) if format_ == WHOLE else by_lines:
                with stopping_the_source():
                    if table.grows and table.lacks(batch):
                        size, whole.surveyed = file.size, whole.surveyed if size == file.size else None
                        table.add(infer_columns([whole]))
                        yield table.shape()
                    yield whole.plain(table.chosen(batch), table.schema)
            self._surveys[file.found.inode] = size, whole.surveyed
            if len(self._surveys) > _SURVEYS_KEPT:
                del self._surveys[next(iter(self._surveys))]

    def _format(self, file: Opened) -> str:
        names = {column.name.lower() for column in self._table.columns}
        if self._options.format == "lines" or (not self._options.format and names >= LINE_COLUMNS.keys()):
            if is_wide(self._reading):
                raise ConnectorError(
                    f"Lines cannot be followed in {self._options.encoding}. Have them written in UTF-8."
                )
            return "lines"
        return format_of(file, self._reading, None if self._table.grows or "line" in names else "csv")

    def _as_a_whole(self, file: Opened, format_: str, *, is_finished: bool) -> InputFile:
        if format_ == WHOLE:
            return InputFile(str(file.found.path), self._reading)
        return from_the_start(file, format_, self._reading, is_finished=is_finished)
