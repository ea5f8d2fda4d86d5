"""How the accounting commands print: tables for people, and exact values for programs."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowtide_app.cli.common import Format, say, spelt

if TYPE_CHECKING:
    from rowtide import Result


class Layout(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    jsonl = "jsonl"


LayoutOption = Annotated[Layout, typer.Option("--format", case_sensitive=False, help="How rows are printed.")]


def show(result: "Result", layout: Layout, *, exact: bool = False) -> None:
    from rowtide_app.cli.printing import print_result
    from rowtide_app.formats import as_json

    if layout in (Layout.csv, Layout.jsonl):
        print_result(result, Format(layout), exact=exact)
        return
    warn(result.warnings)
    if layout is Layout.table:
        print_table([{name: trimmed(value) for name, value in row.items()} for row in result])
        return
    sys.stdout.write("[")
    sys.stdout.writelines(f"{',' * bool(place)}\n{as_json(row)}" for place, row in enumerate(result))
    print("\n]")


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"Warning: {warning}")


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """A column that no row fills is left out."""
    from rowtide_app.cli.printing import ReadablePrinter

    if rows:
        columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
        ReadablePrinter(columns).print([{name: row[name] for name in columns} for row in rows])
        sys.stdout.flush()


def trimmed(value: Any) -> Any:
    """A decimal without the zeros that end its fraction."""
    if isinstance(value, Decimal) and "." in (text := f"{value:f}"):
        return Decimal(text.rstrip("0"))
    return value


def rounded(value: Decimal | None) -> Decimal | None:
    return None if value is None else Decimal(f"{value:.2f}")


def in_credits(amount: Decimal | None) -> str:
    return f"{spelt(trimmed(amount))} {'credit' if amount == 1 else 'credits'}"
