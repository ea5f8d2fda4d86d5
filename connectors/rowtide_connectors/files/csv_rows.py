"""CSV and TSV as batches of text columns, in which an empty cell is null."""

import io
import re
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rowtide.errors import InputError
from rowtide.publishing.inputs import InputBatch, Unreadable
from rowtide_connectors.files.content import Content
from rowtide_connectors.files.csv_header import Header, find_header
from rowtide_connectors.files.csv_records import Record
from rowtide_connectors.files.options import FileOptions
from rowtide_connectors.files.text import LONGEST, Block, read_blocks, split_lines

_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def read_csv(content: Content, options: FileOptions, usual_separator: str) -> Iterator[InputBatch]:
    blocks = read_blocks(content, options.encoding)
    start = next(blocks)
    header = find_header(content.name, start.text, options.separator, usual_separator)
    reader = BlockReader(content.name, header)
    for block in chain([_below(header.record, start)], blocks):
        yield reader.read(block)


def _below(header: Record, start: Block) -> Block:
    skipped = header.line - 1 + len(list(split_lines(header.text)))
    offset = sum(map(len, islice(split_lines(start.text), skipped)))
    return Block(skipped + 1, start.text[offset:], start.is_last)


class BlockReader:
    def __init__(self, name: str, header: Header) -> None:
        self._place = f"{name} line"
        self._header = header
        self.unfinished: Record | None = None

    def read(self, block: Block) -> InputBatch:
        if self.unfinished:
            block = Block(self.unfinished.line, self.unfinished.text + block.text, block.is_last)
            self.unfinished = None
        return self._read_tidy(block) or self._read_untidy(block)

    def _read_tidy(self, block: Block) -> InputBatch | None:
        """Read a block in one go, if each of its lines is an ordinary row."""
        header = self._header
        repeats_header = len(header.names) > 1 and header.record.text.strip() in block.text
        if repeats_header or block.first_line <= (header.units_line or 0):
            return None
        data = block.text.encode()
        if not pc.match_substring_regex(pa.scalar(data), header.dialect.tidy_pattern).as_py():
            return None
        positions = [str(position) for position in range(header.widest)]
        try:
            table = pyarrow.csv.read_csv(
                io.BytesIO(data),
                pyarrow.csv.ReadOptions(column_names=positions, block_size=len(data) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=header.dialect.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(positions, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None
        cells = [column.combine_chunks() for column in table.columns]
        columns, surplus = cells[: len(header.names)], cells[len(header.names) :]
        if (
            any(column.null_count < len(column) for column in surplus)
            or reduce(pc.and_, map(pc.is_null, columns)).true_count
            or (block.is_last and _TOTAL.fullmatch(columns[0][-1].as_py() or ""))
        ):
            return None
        return self._batch(columns, range(block.first_line, block.first_line + len(table)))

    def _read_untidy(self, block: Block) -> InputBatch:
        records = [
            each for each in self._header.dialect.records(block.text, block.first_line) if not each.is_blank
        ]
        for record in records:
            self._check_quotes(record, block)
        if records and records[-1].is_open:
            self.unfinished = records.pop()
        totals = records[-1] if block.is_last and _ends_with_totals(records) else None

        rows, unreadable = [], []
        for record in records:
            reason = "it looks like a row of totals; remove it" if record is totals else self._flaw(record)
            if reason:
                unreadable.append(Unreadable(record.line, record.text.rstrip("\r\n").encode(), reason))
            else:
                rows.append(record)
        columns = [
            pa.array([row.cells[position] or None for row in rows], pa.string())
            for position in range(len(self._header.names))
        ]
        return self._batch(columns, [row.line for row in rows], unreadable)

    def _check_quotes(self, record: Record, block: Block) -> None:
        """Refuse the file where a quote hides which of the following lines are rows."""
        if len(record.text) > LONGEST:
            problem = "a quote is not closed, or the row is longer than 1 MB"
        elif (
            block.is_last
            if record.is_open
            else not record.cells and re.search(r"[\r\n].", record.text.strip())
        ):
            problem = "a quote is not closed"
        else:
            return
        raise InputError(f'{self._place} {record.line}: {problem}. Close the quote, or double it as "".')

    def _flaw(self, record: Record) -> str | None:
        found, expected = len(record.cells), len(self._header.names)
        if not found:
            return 'text follows a closing quote; write a quote inside quotes as ""'
        if not expected <= found <= self._header.widest or any(record.cells[expected:]):
            fields = "1 field" if found == 1 else f"{found} fields"
            fix = (
                f"; quote any value that holds {self._header.dialect.separator!r}" if found > expected else ""
            )
            return f"it has {fields}, but the header on line {self._header.record.line} has {expected}{fix}"
        if record.line == self._header.units_line:
            return "it looks like a row of units; remove it"
        if expected > 1 and record.text.strip("\ufeff\r\n") == self._header.record.text.strip("\r\n"):
            return "it repeats the header; remove it, or publish the files separately"
        return None

    def _batch(
        self, columns: list[pa.Array], numbers: Sequence[int], unreadable: Sequence[Unreadable] = ()
    ) -> InputBatch:
        rows = pa.RecordBatch.from_arrays(columns, self._header.names)
        spacers = [name for name in self._header.unnamed if rows[name].null_count == len(rows)]
        return InputBatch(rows.drop_columns(spacers), numbers, self._place, unreadable)


def _ends_with_totals(records: list[Record]) -> bool:
    """Whether the last row is labelled as a total, and has no text or id where the row above has."""
    if len(records) < 2 or not all(record.cells for record in records[-2:]):
        return False
    above, last = records[-2].cells, records[-1].cells
    has_gaps = any(cell and not below for cell, below in zip(above, last, strict=False))
    return bool(_TOTAL.fullmatch(last[0])) and (has_gaps or above[0][:1].isdigit())
