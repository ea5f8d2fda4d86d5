"""How the data commands print: a few readable columns for people, and all of them, for programs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from datetime import UTC, datetime
from itertools import chain
from typing import Any, TypeVar

from rowtide_app.cli.common import Format, printable, say, spelt

T = TypeVar("T")


class Size(int):
    """It lines up as a number, and reads as 1.5 GiB."""

    def __format__(self, _: str) -> str:
        from rowtide.settings import shown_size

        return shown_size(int(self))


def size(count: int | None) -> Size | None:
    return None if count is None else Size(count)


def moment(time: datetime) -> str:
    return f"{spelt(time)} UTC"


def ending(subject: str, at: datetime | None) -> str:
    """A sentence with a leading space, since 6m is easily meant as months."""
    return f" {subject} in {time_left(at)}, at {moment(at)}." if at else ""


def time_left(until: datetime) -> str:
    """Rounded, and spelt as a lifetime may be given."""
    seconds = max((until - datetime.now(UTC)).total_seconds(), 0)
    units = {"day": 86_400, "hour": 3600, "minute": 60}
    unit = next((name for name, length in units.items() if seconds >= 2 * length), "second")
    return f"{(count := round(seconds / units.get(unit, 1)))} {unit}{'s' * (count != 1)}"


def whole(item: Any) -> dict[str, Any]:
    return {each.name: getattr(item, each.name) for each in fields(item)}


def print_rows(
    items: Iterable[T],
    kind: type[Any],
    brief: Callable[[T], dict[str, Any]],
    format: Format,
    *,
    if_none: str | None,
) -> None:
    """As they come. `kind` is their dataclass, and `brief` gives a table's columns."""
    from rowtide_app.cli import printing

    if format is not Format.table:
        printing.print_rows(map(whole, items), [each.name for each in fields(kind)], format)
    elif first := next(rows := map(brief, items), None):
        printing.print_rows(chain([first], rows), list(first), format, readable=True)
    elif if_none:
        say(if_none)


def print_one(row: dict[str, Any], format: Format) -> None:
    """For people it is a line for each column that has a value."""
    from rowtide_app.cli import printing

    if format is Format.table:
        print_facts(
            {name.replace("_", " "): size(value) if name == "bytes" else value for name, value in row.items()}
        )
    else:
        printing.print_rows([row], list(row), format)


def print_facts(facts: Mapping[str, Any]) -> None:
    texts = {name: text for name, value in facts.items() if (text := _readable(value))}
    width = max(map(len, texts), default=0)
    for name, text in texts.items():
        print(printable(f"{name:<{width}}  {text}"))


def _readable(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(value)
    return moment(value) if isinstance(value, datetime) else spelt(value)
