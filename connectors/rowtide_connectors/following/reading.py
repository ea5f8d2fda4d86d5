"""Reads one file's unread rows, by the conventions that the file as a whole shows."""

import io
from collections.abc import Callable, Iterator
from dataclasses import replace

from rowtide.publishing.inputs import InputBatch
from rowtide_connectors.files import FileOptions, InputFile
from rowtide_connectors.files.plain import Columns
from rowtide_connectors.following.bookmarks import Bookmark
from rowtide_connectors.following.follower import Tail
from rowtide_connectors.following.opened import Opened
from rowtide_connectors.following.parsing import TextParser


class Parsed(InputFile):
    """The rows of a text file, less its bad lines, to infer columns and conventions from."""

    def __init__(
        self, name: str, format_: str, options: FileOptions, batches: Callable[[], Iterator[InputBatch]]
    ):
        super().__init__(io.BytesIO(b"_"), replace(options, format=format_))
        self.name, self._parsed = name, batches

    def batches(self) -> Iterator[InputBatch]:
        return self._parsed()


def text_batches(tail: Tail, parser: TextParser, *, is_finished: bool) -> Iterator[InputBatch]:
    """When each is given, the tail's bookmark is just past it."""
    while lines := tail.peek(is_finished=is_finished):
        batch, used = parser.parse(lines)
        if not used.content:
            return
        tail.take(used)
        yield batch
    if tail.bookmark.offset >= tail.file.size:
        tail.rest()


def from_the_start(file: Opened, format_: str, options: FileOptions, *, is_finished: bool) -> Parsed:
    def batches() -> Iterator[InputBatch]:
        tail = Tail(file, Bookmark("", 0))
        return text_batches(tail, TextParser(file, format_, options), is_finished=is_finished)

    return Parsed(str(file.found.path), format_, options, batches)


def whole_batches(tail: Tail, whole: InputFile, columns: Columns) -> Iterator[InputBatch]:
    """None is given unless all can be read."""
    whole.survey()
    first = 1
    for batch in whole.shaped_for(columns):
        if whole.format == "xml":
            # Its rows may share a line, so that is no measure of what has been taken.
            batch = replace(
                batch, numbers=range(first, first + len(batch.numbers)), place=f"{whole.name} row"
            )
            first += len(batch.numbers)
        taken = tail.bookmark.taken
        skipped = sum(number <= taken for number in batch.numbers)
        unreadable = [each for each in batch.unreadable if each.number > taken]
        tail.take_rows(max(taken, *batch.numbers[-1:], *(each.number for each in unreadable), 0))
        yield InputBatch(batch.rows[skipped:], batch.numbers[skipped:], batch.place, unreadable)
    tail.rest()
