"""Prints rows as they come, as an aligned table, CSV or JSON Lines."""

import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any, Protocol

from rich.cells import cell_len

import rowtide
from rowtide.output import Row
from rowtide_app.cli.common import Format, printable, say, spelt
from rowtide_app.formats import CsvLines, as_json, as_text

_ROWS_AT_ONCE = 1000
_WIDEST_PADDING = 60


class Printer(Protocol):
    def print(self, rows: Sequence[Row]) -> None: ...


class TablePrinter:
    """The first rows set the widths. Later and longer values stick out, rather than being cut."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns
        self._widths: list[int] = []
        self._numeric: list[bool] = []

    def print(self, rows: Sequence[Row]) -> None:
        lines = [[self._cell(value) for value in row.values()] for row in rows]
        if not self._widths:
            header = [printable(name) for name in self._columns]
            columns = zip(header, *lines, strict=True)
            self._widths = [min(_WIDEST_PADDING, max(map(cell_len, cells))) for cells in columns]
            self._numeric = [any(_is_number(row[name]) for row in rows) for name in self._columns]
            lines = [header, ["-" * width for width in self._widths], *lines]
        sys.stdout.writelines(self._line(cells) for cells in lines)

    def _cell(self, value: Any) -> str:
        text = "NULL" if value is None else as_text(value)
        return "\n".join(map(printable, text.split("\n"))) if len(self._columns) == 1 else printable(text)

    def _line(self, cells: Sequence[str]) -> str:
        padded = []
        for cell, width, numeric in zip(cells, self._widths, self._numeric, strict=True):
            padding = " " * (width - cell_len(cell))
            padded.append(padding + cell if numeric else cell + padding)
        return "  ".join(padded).rstrip() + "\n"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


class ReadablePrinter(TablePrinter):
    def _cell(self, value: Any) -> str:
        return super()._cell(spelt(value))


class CsvPrinter:
    def __init__(self, columns: Sequence[str], *, exact: bool) -> None:
        self._csv = CsvLines(exact=exact)
        self._print([columns])

    def print(self, rows: Sequence[Row]) -> None:
        self._print(row.values() for row in rows)

    def _print(self, lines: Iterable[Iterable[Any]]) -> None:
        said = self._csv.guarded
        sys.stdout.writelines(map(self._csv.line, lines))
        if self._csv.guarded and not said:
            say("A ' was put before text that spreadsheets run as a formula. --exact leaves it alone.")


class JsonPrinter:
    def print(self, rows: Sequence[Row]) -> None:
        sys.stdout.writelines(as_json(row) + "\n" for row in rows)


def printer(format: Format, columns: Sequence[str], *, exact: bool = False) -> Printer:
    if format is Format.table:
        return TablePrinter(columns)
    return CsvPrinter(columns, exact=exact) if format is Format.csv else JsonPrinter()


def print_result(result: "rowtide.Result", format: Format, *, exact: bool = False) -> None:
    for warning in result.warnings:
        say(f"Warning: {warning}")
    if result.columns:
        output, rows = printer(format, result.columns, exact=exact), iter(result)
        output.print(list(islice(rows, _ROWS_AT_ONCE)))
        while some := list(islice(rows, _ROWS_AT_ONCE)):
            output.print(some)
        sys.stdout.flush()
