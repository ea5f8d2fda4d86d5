"""Makes rows of some lines from the middle of a file, as `publish` would of the whole."""

import re
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from rowtide.errors import InputError
from rowtide.publishing.inputs import InputBatch, Unreadable
from rowtide_connectors.files import FileOptions, formats
from rowtide_connectors.files.csv_header import Header, find_header
from rowtide_connectors.files.csv_rows import BlockReader
from rowtide_connectors.files.formats import SIGNATURES, UNSUPPORTED
from rowtide_connectors.files.json_rows import json_lines_batch
from rowtide_connectors.files.text import Block, not_text, split_lines
from rowtide_connectors.following.follower import LONGEST_BYTES, Lines
from rowtide_connectors.following.listing import unrotated
from rowtide_connectors.following.opened import Opened

WHOLE = "whole"
LINE_COLUMNS = {"file": "TEXT", "number": "BIGINT", "line": "TEXT"}
_UNDECODED = re.compile("[\udc80-\udcff]")
_OBJECT_A_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*\{[^\r\n]*\}[ \t]*[\r\n]")
_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"')
_TOTALS = re.compile(r'"?(grand )?(total|sum)', re.IGNORECASE)
_REREADS = 4
_NOT_LINES = [*UNSUPPORTED, rb"PAR1[\0-\x15]", SIGNATURES["avro"]]


def format_named(name: str) -> str | None:
    return formats.format_named(unrotated(name))


def is_wide(options: FileOptions) -> bool:
    """Whether lines cannot be found without decoding from the start, as in UTF-16."""
    return b"\n".decode(options.encoding or "utf-8", "replace") != "\n"


def format_of(file: Opened, options: FileOptions, otherwise: str | None) -> str:
    """`WHOLE` is any that cannot be read from the middle."""
    named = options.format or format_named(file.found.path.name)
    if (
        named in (*SIGNATURES, "xml")
        or is_wide(options)
        or any(re.match(each, file.start) for each in _NOT_LINES)
    ):
        return WHOLE
    if named in ("json", "jsonl"):
        is_array = file.start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"[")
        is_lines = _OBJECT_A_LINE.match(file.start) or (named == "jsonl" and not is_array)
        return "jsonl" if is_lines else WHOLE
    return named or ("jsonl" if _OBJECT.match(file.start) else otherwise or "lines")


def ends_in_mid_row(file: Opened, format_: str, options: FileOptions) -> bool:
    """Whether more could be written to its last row. Other formats show by themselves that they are cut."""
    if format_ == WHOLE and is_wide(options):
        format_ = options.format or format_named(file.found.path.name) or "csv"
    if format_ not in ("csv", "tsv", "jsonl") or file.is_packed:
        return False
    end = file.read(max(0, file.size - 4), 4).rstrip(b"\0")
    return not (end.endswith((b"\n", b"\r")) or (format_ == "jsonl" and end.rstrip().endswith(b"}")))


class TextParser:
    def __init__(self, file: Opened, format_: str, options: FileOptions) -> None:
        self._name, self._start = str(file.found.path), file.start
        self._place = f"{self._name} line"
        self._format, self._options = format_, options
        self._encoding = options.encoding or "utf-8"

    def parse(self, lines: Lines) -> tuple[InputBatch, Lines]:
        """And the lines that it has used. Those of an unfinished record come again, with more."""
        if b"\0" in self._start[:4]:
            raise not_text(self._name, self._options.encoding, "it starts with NUL bytes")
        if lines.excess:
            return self._refused(lines, "it is longer than 1 MB"), lines
        text = self._decoded(lines.content, is_start=lines.first == 1)
        block = Block(lines.first, text, lines.is_last)
        if self._format in ("csv", "tsv"):
            return self._records(block, lines)
        bad = [self._undecoded(number, line) for number, line in _numbered(block) if _UNDECODED.search(line)]
        if bad:
            block = block._replace(text=_without(block, {each.number for each in bad}))
        batch = json_lines_batch(block, self._place) if self._format == "jsonl" else self._plain(block, bad)
        return replace(batch, unreadable=sorted([*batch.unreadable, *bad])), lines

    def _plain(self, block: Block, bad: list[Unreadable]) -> InputBatch:
        left_out = {each.number for each in bad}
        kept = {number: line.rstrip("\r\n") for number, line in _numbered(block) if number not in left_out}
        columns = [
            pa.repeat(self._name.encode(errors="replace").decode(), len(kept)),
            pa.array(list(kept), pa.int64()),
            pa.array(list(kept.values()), pa.string()),
        ]
        return InputBatch(pa.record_batch(columns, list(LINE_COLUMNS)), list(kept), self._place)

    def _records(self, block: Block, lines: Lines) -> tuple[InputBatch, Lines]:
        if not block.text.strip():
            return InputBatch([], []), lines
        try:
            header = self._header()
        except InputError as error:
            return self._refused(lines, str(error)), lines
        below = header.record.line + len(list(split_lines(header.record.text)))
        if block.first_line < below:
            text = "".join(line for number, line in _numbered(block) if number >= below)
            block = Block(below, text, block.is_last)
        bad: list[Unreadable] = []
        while True:
            reader = BlockReader(self._name, header)
            if not _UNDECODED.search(block.text):
                try:
                    batch = reader.read(block)
                except InputError:
                    pass
                else:
                    waiting = reader.unfinished
                    # A quote that stays open for so long will never be closed.
                    if not waiting or len(waiting.text.encode()) < LONGEST_BYTES // 2:
                        break
            found = list(self._flaws(header, block))
            bad += (flaw for flaw, _ in found)
            block = block._replace(text=_without(block, {number for _, span in found for number in span}))
        if waiting:
            used = lines.content.splitlines(keepends=True)[: waiting.line - lines.first]
            lines = lines._replace(content=b"".join(used))
        elif _TOTALS.match(block.text.rstrip().rpartition("\n")[2]):
            batch = BlockReader(self._name, header).read(block._replace(is_last=True))
        return replace(batch, unreadable=sorted([*batch.unreadable, *bad])), lines

    def _flaws(self, header: Header, block: Block) -> Iterator[tuple[Unreadable, range]]:
        """A line with a stray quote is left out, and the records begin again below it.

        Should that take too much rereading, each further record must keep to one line.
        """
        lines = list(split_lines(block.text))
        at, patience = 0, _REREADS * len(lines) + 10_000
        while at < len(lines):
            reach = range(at, len(lines) if patience > 0 else at + 1)
            record = next(header.dialect.records_of(map(lines.__getitem__, reach), block.first_line + at))
            count = len(list(split_lines(record.text)))
            is_undecoded = _UNDECODED.search(record.text)
            is_hopeless = (
                block.is_last
                or is_undecoded
                or at + count < len(lines)
                or len(record.text.encode(errors="replace")) >= LONGEST_BYTES // 2
            )
            if is_hopeless if record.is_open else not record.cells and count > 1:
                reason = 'a quote is not closed; close it, or double it as ""'
                patience, count = patience - count, 1
                yield (
                    Unreadable(record.line, self._encoded(lines[at]), reason),
                    range(record.line, record.line + 1),
                )
            elif is_undecoded:
                yield self._undecoded(record.line, record.text), range(record.line, record.line + count)
            at += count

    def _header(self) -> Header:
        end = max(self._start.rfind(b"\n"), self._start.rfind(b"\r")) + 1
        start = _UNDECODED.sub("\ufffd", self._decoded(self._start[: end or None], is_start=True))
        return find_header(self._name, start, self._options.separator, "\t" if self._format == "tsv" else ",")

    def _decoded(self, content: bytes, *, is_start: bool) -> str:
        try:
            return content.decode(self._encoding, "surrogateescape").removeprefix("\ufeff" * is_start)
        except UnicodeError as error:  # Some encodings have faults that no one byte stands for.
            raise not_text(self._name, self._encoding, str(error)) from None

    def _encoded(self, line: str) -> bytes:
        return line.rstrip("\r\n").encode(self._encoding, "surrogateescape")

    def _undecoded(self, number: int, line: str) -> Unreadable:
        reason = f"it is not {self._encoding} text; give the option encoding, such as 'cp1252'"
        return Unreadable(number, self._encoded(line), reason)

    def _refused(self, lines: Lines, reason: str) -> InputBatch:
        return InputBatch([], [], self._place, [Unreadable(lines.first, lines.content, reason)])


def _numbered(block: Block) -> Iterator[tuple[int, str]]:
    return enumerate(split_lines(block.text), block.first_line)


def _without(block: Block, numbers: set[int]) -> str:
    """Blank lines keep the others' numbers."""
    return "".join(" \n" if number in numbers else line for number, line in _numbered(block))
