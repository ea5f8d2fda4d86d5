"""How the accounting commands print: tables for people, and exact values for programs."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from rowtide_app.cli.common import Format, spelt, warn

if TYPE_CHECKING:
    from rowtide import Result


def show(result: "Result", format: Format) -> None:
    from rowtide_app.cli.printing import print_result

    if format is Format.table:
        warn(result.warnings)
        print_table([{name: trimmed(value) for name, value in row.items()} for row in result])
    else:
        print_result(result, format)


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """A column that no row fills is left out."""
    from rowtide_app.cli.printing import print_rows

    if rows:
        columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
        filled = ({name: row[name] for name in columns} for row in rows)
        print_rows(filled, columns, Format.table, readable=True)


def trimmed(value: Any) -> Any:
    """A decimal without the zeros that end its fraction."""
    if isinstance(value, Decimal) and "." in (text := f"{value:f}"):
        return Decimal(text.rstrip("0"))
    return value


def rounded(value: Decimal | None) -> Decimal | None:
    return None if value is None else Decimal(f"{value:.2f}")


def in_credits(amount: Decimal | None) -> str:
    return f"{spelt(trimmed(amount))} {'credit' if amount == 1 else 'credits'}"
