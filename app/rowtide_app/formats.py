"""Rows as lines of CSV or JSON, spelt alike by the command line and the server."""

import json
import re
from collections.abc import Iterable
from typing import Any

from rowtide.output.forms import Row
from rowtide.output.spelling import plain_json

_FORMULA = re.compile(r"[\t\r]|\s*(?![+-][\d.]*$)[=+\-@]")
_NEEDS_QUOTES = re.compile(r'^$|^ | $|[",;|\t\r\n]')


class CsvLines:
    """NULL is an empty cell, and empty text is two quotes."""

    def __init__(self, *, exact: bool) -> None:
        self.guarded = False
        """Whether a ' has been put before any text that a spreadsheet would run as a formula."""
        self._exact = exact

    def line(self, values: Iterable[Any]) -> str:
        return ",".join(map(self._cell, values)) + "\n"

    def _cell(self, value: Any) -> str:
        if value is None:
            return ""
        text = as_text(value)
        if isinstance(value, str | bytes) and not self._exact and _FORMULA.match(text):
            text, self.guarded = f"'{text}", True
        return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def as_json(row: Row) -> str:
    return json.dumps(plain_json(row), ensure_ascii=False)


def as_text(value: Any) -> str:
    if type(value) in (str, int):
        return str(value)
    plain = plain_json(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
