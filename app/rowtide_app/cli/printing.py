"""Prints rows as they come, as an aligned table, CSV, JSON or JSON Lines."""

import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import chain, islice, repeat
from typing import Any, Protocol

from rich.cells import cell_len

import rowtide
from rowtide.output.forms import Row
from rowtide_app.cli.common import Format, printable, say, spelt, warn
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
            say("A ' was put before text that spreadsheets run as a formula. JSON, or sql --exact, has none.")


class JsonPrinter:
    def print(self, rows: Sequence[Row]) -> None:
        sys.stdout.writelines(as_json(row) + "\n" for row in rows)


class JsonArrayPrinter:
    """Whoever has given it the last row closes the bracket."""

    def __init__(self) -> None:
        self._separators = chain(["\n"], repeat(",\n"))
        sys.stdout.write("[")

    def print(self, rows: Sequence[Row]) -> None:
        sys.stdout.writelines(next(self._separators) + as_json(row) for row in rows)


def printer(
    format: Format, columns: Sequence[str], *, exact: bool = False, readable: bool = False
) -> Printer:
    match format:
        case Format.table:
            return ReadablePrinter(columns) if readable else TablePrinter(columns)
        case Format.csv:
            return CsvPrinter(columns, exact=exact)
        case Format.json:
            return JsonArrayPrinter()
        case Format.jsonl:
            return JsonPrinter()


def print_rows(
    rows: Iterable[Row],
    columns: Sequence[str],
    format: Format,
    *,
    exact: bool = False,
    readable: bool = False,
) -> None:
    """With `readable`, a table's cells are spelt for people rather than as SQL has them."""
    rest = iter(rows)
    first = list(islice(rest, _ROWS_AT_ONCE))
    output = printer(format, columns, exact=exact, readable=readable)
    output.print(first)
    while some := list(islice(rest, _ROWS_AT_ONCE)):
        output.print(some)
    if format is Format.json:
        print("\n]")
    sys.stdout.flush()


def print_result(result: "rowtide.Result", format: Format, *, exact: bool = False) -> None:
    warn(result.warnings)
    if result.columns:
        print_rows(result, result.columns, format, exact=exact)
