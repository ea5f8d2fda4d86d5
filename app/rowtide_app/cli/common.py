"""What the commands share."""

import re
import sys
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer
from typer.core import TyperArgument, TyperGroup

import rowtide
from rowtide.errors import SettingsError
from rowtide.token_file import read_token

if TYPE_CHECKING:
    from rowtide.settings import Settings

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Target(NamedTuple):
    url: str | None
    database: str | None
    account: str | None = None
    token_file: Path | None = None

    def connect(self) -> "rowtide.Connection":
        return rowtide.connect(self.url, database=self.database, account=self.account, token=self.token())

    def settings(self) -> dict[str, str | None]:
        """For whatever connects by itself."""
        token_file = str(self.token_file) if self.token_file else None
        return {"url": self.url, "database": self.database, "account": self.account, "token_file": token_file}

    def token(self) -> str | None:
        """None leaves it to ROWTIDE_TOKEN. It is never an argument, which any user could see with ps."""
        return read_token(self.token_file)

    def log_settings(self, who: str) -> "Settings":
        """For a command that cannot work through a server."""
        from rowtide.settings import Settings

        settings = Settings.load(url=self.url, database=self.database, token="")
        if settings.url.lower().startswith(("http://", "https://")):
            raise SettingsError(
                f"{who} needs the log itself, not a server's URL. Give --url a folder or kafka://host:9092."
            )
        return settings


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    jsonl = "jsonl"


FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How rows are printed.")]
LimitOption = Annotated[int | None, typer.Option(min=0, metavar="N", help="Stop after this many rows.")]
TableArgument = Annotated[str, typer.Argument(metavar="TABLE", help="The table, or database.table.")]


class UsageError(typer.TyperException):
    """Options that are malformed, are missing, or do not go together."""


class _Group(TyperGroup):
    """Typer has no setting that keeps an argument's Python type out of the help."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for each in (each for command in self.commands.values() for each in command.params):
            if isinstance(each, TyperArgument):
                each.display_type_rich = lambda ctx: None  # type: ignore[method-assign]


def group(help: str) -> typer.Typer:
    return typer.Typer(
        cls=_Group, add_completion=False, no_args_is_help=True, rich_markup_mode=None, help=help
    )


def duration(flag: str, text: str) -> timedelta:
    from rowtide_schemas.durations import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


def seconds(flag: str, text: str) -> float:
    """How long to wait. Here alone a bare number is seconds, since mistaking its unit loses nothing."""
    return duration(flag, f"{text}s" if text.replace(".", "", 1).isdigit() else text).total_seconds()


def printable(text: str) -> str:
    """Spell out control characters, with which data could drive the terminal."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def say(message: str) -> None:
    """Progress, warnings and errors, which stay out of the results."""
    print(printable(message), file=sys.stderr, flush=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"Warning: {warning}")


def spelt(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case Decimal():
            return f"{value:,f}"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S}"
        case Mapping():
            return "; ".join(f"{key}={item}" for key, item in value.items())
    return str(value)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
