"""Writes a plain predicate as SQL."""

from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from rowtide.predicates.predicate import Predicate
from rowtide.predicates.values import NULL, Values
from rowtide.sql.dialect import literal, quote

Spell = Callable[[str, Any], str]
"""Gives SQL for a value of the named column, such as a placeholder. It is called in the order of the text."""


def spelt(column: str, value: Any) -> str:
    if isinstance(value, str | date):
        return literal(value.isoformat(" ") if isinstance(value, datetime) else str(value))
    if isinstance(value, float):
        return f"'{value!r}'::DOUBLE"
    return format(value, "f") if isinstance(value, Decimal) else str(value).upper()


def as_sql(predicate: Predicate, name: Callable[[str], str] = quote, spell: Spell = spelt) -> str:
    """In DuckDB's dialect, unless `name` and `spell` make it another's."""
    cases = (
        _joined("AND", (_joined("OR", _tests(column, name(column), case[column], spell)) for column in case))
        for case in predicate.cases
    )
    return _joined("OR", cases, is_outermost=True)


def _tests(column: str, name: str, values: Values, spell: Spell) -> Iterator[str]:
    def among(points: list[Any], one: str, many: str) -> str:
        listed = ", ".join(spell(column, point) for point in points)
        return f"{name} {one} {listed}" if len(points) == 1 else f"{name} {many} ({listed})"

    if values.has_null:
        yield f"{name} IS NULL"
    if values.points is None and (others := (~(values | NULL)).points) is not None:
        yield among(others, "<>", "NOT IN") if others else f"{name} IS NOT NULL"
        return
    if points := [each.low for each in values.ranges if each.is_point]:
        yield among(points, "=", "IN")
    for low, high, includes_low, includes_high in (each for each in values.ranges if not each.is_point):
        bounds = ((">=" if includes_low else ">", low), ("<=" if includes_high else "<", high))
        yield _joined(
            "AND", (f"{name} {sign} {spell(column, value)}" for sign, value in bounds if value is not None)
        )


def _joined(word: str, parts: Iterable[str], *, is_outermost: bool = False) -> str:
    listed = list(parts) or ["1 = 1" if word == "AND" else "1 = 0"]
    text = f" {word} ".join(listed)
    return f"({text})" if word == "OR" and len(listed) > 1 and not is_outermost else text
