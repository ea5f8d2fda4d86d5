"""The options that every source has: which tables, columns and rows it takes, and what it calls them."""

import csv
from collections import defaultdict
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any

from rowtide.connectors.naming import ROW_ID, own_table_name
from rowtide.errors import QueryError
from rowtide_schemas.errors import suggestion

_LISTS = ("tables", "exclude_tables")
_KEEP = "keep_rows_of"
_LONGEST = 100_000
_OF_A_TABLE = ("columns", "exclude", "name", "where")


def is_choice(option: str) -> bool:
    return option in (*_LISTS, _KEEP) or (option.rpartition(".")[2] in _OF_A_TABLE and "." in option)


def choices_like(option: str) -> list[str]:
    """Those that it may be a misspelling of."""
    table, dot, _ = option.rpartition(".")
    return [f"{table}.{setting}" for setting in _OF_A_TABLE] if dot else [*_LISTS, _KEEP]


class Choice:
    """Names match in any case, and may hold `*`. It notes what it is asked, to find the misspelt."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = {name: str(value) for name, value in options.items() if is_choice(name)}
        for name, value in self._options.items():
            if len(value) > _LONGEST:
                raise QueryError(f"Option {name} is longer than {_LONGEST:,} characters.")
            if name.endswith((".where", ".name")) and not value.strip():
                raise QueryError(f"Option {name} is empty. Leave it out, or set it to NULL.")
        self._tables: set[str] = set()
        self._columns: defaultdict[str, set[str]] = defaultdict(set)

    def has_table(self, table: str) -> bool:
        self._tables.add(table)
        wanted, unwanted = self._options.get("tables", "*"), self._options.get("exclude_tables", "")
        return is_listed(table, wanted) and not is_listed(table, unwanted)

    def is_named(self, table: str) -> bool:
        """Whether it is asked for by its own name, and not only by a pattern."""
        return table.lower() in _patterns(self._options.get("tables", "").lower())

    def has_column(self, table: str, column: str) -> bool:
        self._columns[table].add(column)
        if column == ROW_ID:
            return True
        return all(is_listed(column, each) for each in self._given(table, "columns")) and not any(
            is_listed(column, each) for each in self._given(table, "exclude")
        )

    def keeps_rows_of(self, source: str) -> bool:
        return is_listed(source, self._options.get(_KEEP, ""))

    def name(self, table: str) -> str:
        return next(iter(self._given(table, "name")), None) or own_table_name(table)

    def where(self, table: str) -> str | None:
        return " AND ".join(f"({condition}\n)" for condition in self._given(table, "where")) or None

    def filters(self, table: str) -> list[list[str]]:
        """All that chooses among its rows and columns."""
        return [self._given(table, setting) for setting in ("columns", "exclude", "where")]

    def require_all_found(self) -> None:
        """A misspelt exclusion would publish what it was meant to hide."""
        for option, value in self._options.items():
            pattern, _, setting = option.rpartition(".")
            if option == _KEEP:
                continue
            if option in _LISTS:
                require_listed(option, "table", value, self._tables)
                continue
            _require_found(option, "chosen table", pattern, self._columns)
            if setting in ("columns", "exclude"):
                require_listed(option, "column", value, self._columns_of(pattern))

    def left_out(self, table: str) -> list[str]:
        """Those of its columns that have come up, and are not chosen."""
        return [name for name in sorted(self._columns.get(table, ())) if not self.has_column(table, name)]

    def excluded_unseen(self) -> list[str]:
        """The tables that are left out by their own names, and have not come up."""
        seen = {name.lower() for name in self._tables}
        names = _patterns(self._options.get("exclude_tables", ""))
        return [name for name in names if "*" not in name and name.lower() not in seen]

    def _columns_of(self, pattern: str) -> set[str]:
        return {name for table, names in self._columns.items() if _matches(table, pattern) for name in names}

    def _given(self, table: str, setting: str) -> list[str]:
        options = ((*option.rpartition("."), value) for option, value in self._options.items())
        return [value for pattern, _, name, value in options if name == setting and _matches(table, pattern)]


def _patterns(text: str) -> list[str]:
    """A name with a comma in it is put in double quotes."""
    names = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])
    return [name.strip() for name in names if name.strip()]


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name.lower(), pattern.lower().replace("[", "[[]").replace("?", "[?]"))


def is_listed(name: str, patterns: str) -> bool:
    return any(_matches(name, pattern) for pattern in _patterns(patterns))


def require_listed(option: str, kind: str, patterns: str, names: Collection[str]) -> None:
    for pattern in _patterns(patterns):
        _require_found(option, kind, pattern, names)


def _require_found(option: str, kind: str, pattern: str, names: Collection[str]) -> None:
    if not any(_matches(name, pattern) for name in names):
        raise QueryError(f"Option {option}: there is no {kind} {pattern[:100]}.{suggestion(pattern, names)}")
