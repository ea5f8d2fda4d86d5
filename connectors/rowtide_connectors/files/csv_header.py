"""Finds a delimited file's separator and header, below any title or comments."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from rowtide.errors import InputError
from rowtide_connectors.files.csv_records import Dialect, Record
from rowtide_connectors.files.options import can_separate
from rowtide_connectors.files.text import count_lines
from rowtide_connectors.files.words import NO_VALUE, NOT_FINITE
from rowtide_schemas.names import MOST_COLUMNS, DuplicateName, column_names

# A tie goes to the earlier one, since commas also turn up inside names and numbers.
_SEPARATORS = "\t;,|"
_RECORDS_SEARCHED = 100
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*[\r\n]', re.IGNORECASE)
_COMMENT = re.compile(r'\s*"?(#|//|```)')
_TIGHT_SEPARATOR = re.compile(r"[,;\t|]\S")
_VALUE = re.compile(r"[-+]?\d[-+\d.,:/ TZ]*")


@dataclass(frozen=True)
class Header:
    dialect: Dialect
    record: Record
    names: list[str]
    """The column of each cell, up to the last that has a heading."""
    unnamed: frozenset[str]
    """Those of `names` that stand in for an empty heading."""
    widest: int
    """The most cells that a row may have, counting empty columns at the end."""
    units_line: int | None
    """The line below the header, if it seems to give units and not values."""


@dataclass(frozen=True)
class _Reading:
    """The start of a file, as one separator would split it."""

    dialect: Dialect
    title_length: int
    header: Record
    rows: list[Record]

    @property
    def agreement(self) -> float:
        """The share of lines that are as wide as a header of several columns."""
        if len(self.header.cells) < 2:
            return 0
        agreeing = sum(len(row.cells) == len(self.header.cells) for row in self.rows)
        return (1 + agreeing) / (self.title_length + 1 + len(self.rows))


def find_header(name: str, start: str, separator: str | None, usual_separator: str) -> Header:
    """Read the header from the `start` of a file, trying each common separator if none is given."""
    declared = _SEPARATOR_LINE.match(start)
    if declared and can_separate(declared[1]):
        separator = separator or declared[1]
    candidates = [separator] if separator else [usual_separator, *_SEPARATORS]
    readings = [_read(name, start, Dialect(each), skip=1 if declared else 0) for each in candidates]
    best = max(readings[1:] or readings, key=lambda reading: reading.agreement)
    return _to_header(name, best if best.agreement else readings[0])


def _read(name: str, start: str, dialect: Dialect, skip: int) -> _Reading:
    records = (record for record in dialect.records(start, 1) if record.line > skip and not record.is_blank)
    head = list(islice(records, 2))
    while len(head) > 1 and _is_comment(*head):
        head = [head[1], *islice(records, 1)]
    head += islice(records, _RECORDS_SEARCHED - len(head))
    if not head:
        raise InputError(f"{name} has no header. Start it with a line of column names.")
    index = _title_length(head)
    return _Reading(dialect, index, head[index], head[index + 1 :])


def _is_comment(record: Record, following: Record) -> bool:
    """Some programs put a # before the header itself, so the mark alone does not make a comment."""
    if not _COMMENT.match(record.text) or count_lines(record.text) > 1:
        return False
    if len(record.filled) < 2:
        return len(following.cells) > 1 or not re.match(r"#\w", record.text)
    if not len(record.filled) <= len(following.cells) <= len(record.cells):
        return True
    is_prose = not _TIGHT_SEPARATOR.search(record.text)
    return is_prose and (_is_names(following) or following.text.startswith("# "))


def _title_length(head: list[Record]) -> int:
    """How many records stand above the header. In doubt none do, since a row must not pass for it."""
    index = next((i for i, record in enumerate(head) if _could_follow_title(record, head[:i])), 0)
    if not index:
        return 0
    title, header, rows = head[:index], head[index], head[index + 1 :]
    if rows and len(header.cells) > _usual_width(rows):
        return 0
    is_set_apart = header.line > title[-1].line + 1 or len(header.cells) == len(title[-1].cells)
    is_one_phrase = all(len(line.filled) == 1 for line in title) and len(header.filled) > 2
    return index if is_set_apart or is_one_phrase or not all(map(_is_names, rows)) else 0


def _could_follow_title(record: Record, above: list[Record]) -> bool:
    return bool(above) and _is_names(record) and all(_is_title(line, len(record.filled)) for line in above)


def _is_title(record: Record, columns: int) -> bool:
    filled = len(record.filled)
    if filled >= columns or not record.cells or any(map(_TIGHT_SEPARATOR.search, record.cells)):
        return False
    first = record.cells[0]
    return 2 * filled < columns or (2 * filled == columns and bool(first)) or first.endswith(":")


def _is_names(record: Record) -> bool:
    return bool(record.filled) and not any(_VALUE.fullmatch(cell) for cell in record.cells)


def _usual_width(rows: list[Record]) -> int:
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0]


def _to_header(name: str, reading: _Reading) -> Header:
    record = reading.header
    place = f"{name} line {record.line}"
    if not record.cells:
        raise InputError(f'{place}: the header has a misplaced quote. Close it, or double it as "".')
    if _VALUE.fullmatch(record.cells[0].strip()):
        raise InputError(
            f"{place} starts with {record.cells[0][:40]!r}, not a column name. Add a header above it."
        )
    headings = [cell.strip() for cell in record.cells]
    while headings and not headings[-1]:
        headings.pop()
    if not 0 < len(headings) <= MOST_COLUMNS:
        raise InputError(
            f"{place} has {len(headings):,} headings. A header needs from 1 to {MOST_COLUMNS:,}."
        )
    try:
        names = column_names(heading or f"column_{i}" for i, heading in enumerate(headings, 1))
    except DuplicateName as error:
        raise InputError(f"{place}: {error}. Rename one of them.") from None
    unnamed = frozenset(name for name, heading in zip(names, headings, strict=True) if not heading)
    return Header(
        reading.dialect, record, names, unnamed, _widest(reading, len(names)), _units_line(reading.rows)
    )


def _widest(reading: _Reading, named: int) -> int:
    """An extra separator is a habit if every row has it. Otherwise it is one inside an unquoted value."""
    rows = [row for row in reading.rows if len(row.cells) >= named and not any(row.cells[named:])]
    return max(len(reading.header.cells), min((len(row.cells) for row in rows), default=0))


def _units_line(rows: list[Record]) -> int | None:
    """The first row's line, if all that it holds is words or signs above columns of numbers."""
    if len(rows) < 3 or len(rows[0].cells) < 2:
        return None
    first, *others = rows
    for position, cell in enumerate(first.cells):
        below = [value for row in others for value in row.cells[position : position + 1] if value]
        could_be_unit = not re.search(r"\d", cell) and cell.lower() not in NO_VALUE | NOT_FINITE
        if cell and not (could_be_unit and below and all(map(_VALUE.fullmatch, below))):
            return None
    return first.line
