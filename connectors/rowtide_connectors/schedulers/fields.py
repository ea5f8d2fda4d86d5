"""Reads the named values of a record, or of a part of one."""

from collections.abc import Callable
from typing import TypeVar

from rowtide_connectors.schedulers.values import Misspelt

T = TypeVar("T")


class BadRecord(Exception):
    """Its text is the reason."""


class Fields(dict[str, str]):
    """Attributes, by their names in lower case."""

    def text(self, *names: str) -> str | None:
        """The first of these that it has."""
        for name in names:
            if text := self.get(name):
                return text
        return None

    def read(self, parse: Callable[[str], T], *names: str) -> T | None:
        for name in names:
            if text := self.get(name):
                try:
                    return parse(text)
                except Misspelt as wanted:
                    raise BadRecord(f"its {name} is {text[:60]!r}, which is not {wanted}") from None
        return None
