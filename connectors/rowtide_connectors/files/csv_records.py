"""Delimited text as records, for the parts of a file that are too untidy for Arrow's reader.

The standard `csv` module cannot tell padding around a cell from spaces inside its quotes.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rowtide_connectors.files.text import split_lines


class Record(NamedTuple):
    line: int
    text: str
    """As written, with its line end."""
    cells: list[str]
    """Empty if a quote is misplaced or left open."""
    is_open: bool = False
    """Whether the text ends inside quotes."""

    @property
    def is_blank(self) -> bool:
        return bool(self.cells) and not any(self.cells)

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


class Dialect:
    """RFC 4180 with any separator, and with padding allowed around cells."""

    def __init__(self, separator: str) -> None:
        self.separator = separator
        self._padding = " \t".replace(separator, "")
        between = rf"\x{ord(separator):02x}"
        pad = f"[{self._padding}]*+"
        inside_quotes = '(?:[^"]++|"")*+'
        cell = rf'{pad}(?:"({inside_quotes})"{pad}|(?!")([^{between}]*+))'
        self._cell = re.compile(f"{cell}{between}")
        self._closed = re.compile(f"(?:{cell}{between})*+")
        self._opening = re.compile(f'{pad}"{inside_quotes}')

        edge = rf"{between}{self._padding}\r\n"
        tidy_cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"{edge}](?:[^{between}\r\n]*[^{edge}])?)?'
        self.tidy_pattern = rf"\A{tidy_cell}(?:[{between}\r\n]{tidy_cell})*\z"
        """Matches, in RE2, text with no padding, no misplaced quote and no line end in a cell."""

    def records(self, text: str, first_line: int) -> Iterator[Record]:
        return self.records_of(split_lines(text), first_line)

    def records_of(self, whole_lines: Iterable[str], first_line: int) -> Iterator[Record]:
        lines = enumerate(whole_lines, first_line)
        for number, line in lines:
            if '"' not in line:
                cells = line.rstrip("\r\n").split(self.separator)
                yield Record(number, line, [cell.strip(self._padding) for cell in cells])
                continue
            parts = [line]
            is_open = self._ends_in_quotes(line)
            while is_open and (following := next(lines, None)):
                parts.append(following[1])
                is_open = self._ends_in_quotes('"' + following[1])
            whole = "".join(parts)
            yield Record(number, whole, [] if is_open else self._cells(whole), is_open)

    def _ends_in_quotes(self, line: str) -> bool:
        closed = self._closed.match(line)
        return bool(closed and self._opening.fullmatch(line, closed.end()))

    def _cells(self, text: str) -> list[str]:
        terminated = text.rstrip("\r\n") + self.separator
        if not self._closed.fullmatch(terminated):
            return []
        return [
            quoted.replace('""', '"') or bare.rstrip(self._padding)
            for quoted, bare in self._cell.findall(terminated)
        ]
