"""How one machine's logs are to be read."""

from collections.abc import Mapping
from datetime import UTC, tzinfo
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from rowtide.errors import InputError
from rowtide_connectors.schedulers.formulas import Formula
from rowtide_connectors.schedulers.jobs import MOST_NAME_LENGTH
from rowtide_schemas.errors import suggestion

FORMATS = ("pbs", "sacct", "swf", "loadleveler", "xml")


class Given(NamedTuple):
    """What a command or a source says, which comes before the machine's row."""

    machine: str
    format: str | None = None
    columns: str | None = None
    timezone: str | None = None


class Machine:
    def __init__(self, given: Given, row: Mapping[str, Any] | None = None) -> None:
        """`row` is its own in the table of machines."""
        self.given, self.row, row = given, row, row or {}
        self.name = given.machine
        if not 0 < len(self.name) <= MOST_NAME_LENGTH or not _is_plain(self.name):
            raise InputError(f"A machine's name has 1 to {MOST_NAME_LENGTH} characters, and no / or *.")
        self.format: str | None = (given.format or row.get("log_format") or "").strip().lower() or None
        if self.format not in (None, *FORMATS):
            raise InputError(f"There is no log format {self.format!r:.60}. There are: {', '.join(FORMATS)}.")
        self.columns: str | None = given.columns or row.get("log_columns")
        self.zone = _zone(given.timezone or row.get("timezone"))
        formulas = ((column.strip().lower(), text) for column, text in dict(row.get("mapping") or {}).items())
        self.mapping = {column: Formula(column, text) for column, text in formulas if text}

    def with_row(self, row: Mapping[str, Any] | None) -> "Machine":
        """Itself, if nothing has changed."""
        return self if row == self.row else Machine(self.given, row)


def _is_plain(name: str) -> bool:
    return name.isprintable() and name == name.strip() and not set(name) & set("/*")


def _zone(name: str | None) -> tzinfo:
    if not name:
        return UTC
    zones = {zone.lower(): zone for zone in available_timezones()}
    if (found := zones.get(name.strip().lower())) is None:
        advice = suggestion(name[:60], zones.values()) or " Write it as in Europe/Paris."
        raise InputError(f"There is no time zone {name[:60]}.{advice}")
    return ZoneInfo(found)
