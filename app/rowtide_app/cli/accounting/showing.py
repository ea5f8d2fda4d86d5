"""How the accounting commands print: tables for people, and exact values for programs."""

from collections import defaultdict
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
        print_table(_aligned(list(result)))
    else:
        print_result(result, format)


def _aligned(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Each column of decimals has the fewest places that lose nothing."""
    places = defaultdict[str, int](int)
    for name, value in (cell for row in rows for cell in row.items() if isinstance(cell[1], Decimal)):
        places[name] = max(places[name], -trimmed(value).as_tuple().exponent)
    return [
        {
            name: Decimal(f"{value:.{places[name]}f}") if isinstance(value, Decimal) else value
            for name, value in row.items()
        }
        for row in rows
    ]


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
