"""Expressions that choose storage elements by their attributes, such as `tier=1&cloud=UK\\RAL_TAPE`."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NoReturn, TypeAlias

from rowtide.errors import InputError

MOST_LENGTH = 2000
MOST_DEPTH = 50

Attributes: TypeAlias = Mapping[str, str]
Test: TypeAlias = Callable[[Attributes], bool]

KEY = re.compile(r"[A-Za-z0-9._-]+")
_VALUE = re.compile(r"[A-Za-z0-9_-]+")
_WORD = re.compile(r"[A-Za-z0-9]+(?:[_-][A-Za-z0-9]+)*")
_OPERATORS: Mapping[str, Callable[[bool, bool], bool]] = {
    "|": operator.or_,
    "&": operator.and_,
    "\\": operator.gt,
}
_HINTS = {
    " ": "An expression has no spaces.",
    "=": "There is no >=, <= or ==.",
    "!": "For 'not', write *\\key=value.",
    ",": "For either of two, write A|B.",
    ":": "It chooses storage elements, and no file or dataset.",
    ".": "A value has no dot.",
    "*": "There are no wildcards, and * alone is every storage element.",
}


def as_attribute(value: str) -> str:
    """Truth values are alike in any case."""
    return value.lower() if value.lower() in ("true", "false") else value


def as_number(value: str | None) -> float:
    """NaN where it is no number, so that every comparison fails."""
    try:
        return float({"true": "1", "false": "0"}.get(value or "", value or ""))
    except ValueError:
        return math.nan


@lru_cache(maxsize=1024)
def parse(text: str) -> Test:
    if len(text) > MOST_LENGTH:
        raise InputError(f"An expression has at most {MOST_LENGTH:,} characters.")
    return _Parser(text).whole()


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0

    def whole(self) -> Test:
        test = self._chain(0)
        if self._at < len(self._text):
            self._refuse("|, & or \\")
        return test

    def _chain(self, depth: int) -> Test:
        """The operators rank alike, and apply from left to right."""

        def test(attributes: Attributes) -> bool:
            holds = first(attributes)
            for combine, operand in rest:
                holds = combine(holds, operand(attributes))
            return holds

        first, rest = self._operand(depth), []
        while sign := self._take("|&\\"):
            rest.append((_OPERATORS[sign], self._operand(depth)))
        return test

    def _operand(self, depth: int) -> Test:
        if self._take("*"):
            return lambda attributes: True
        if not self._take("("):
            return self._comparison()
        if depth == MOST_DEPTH:
            raise InputError(f"An expression has at most {MOST_DEPTH} parentheses within one another.")
        inner = self._chain(depth + 1)
        if not self._take(")"):
            self._refuse("|, &, \\ or )")
        return inner

    def _comparison(self) -> Test:
        start, key = self._at, self._match(KEY, "a name, a key, * or (")
        if not (sign := self._take("=<>")):
            if not _WORD.fullmatch(key):
                self._refuse(f"=, < or > after {self._text[start : self._at][:60]}")
            return lambda attributes: attributes.get(key) == "true"
        value = self._match(_VALUE, "a value")
        if sign == "=":
            wanted = as_attribute(value)
            return lambda attributes: attributes.get(key) == wanted
        compare, bound = operator.lt if sign == "<" else operator.gt, as_number(value)
        return lambda attributes: bool(compare(as_number(attributes.get(key)), bound))

    def _take(self, signs: str) -> str:
        sign = self._text[self._at : self._at + 1]
        if not (sign and sign in signs):
            return ""
        self._at += 1
        return sign

    def _match(self, pattern: re.Pattern[str], wanted: str) -> str:
        if not (found := pattern.match(self._text, self._at)):
            self._refuse(wanted)
        self._at = found.end()
        return found[0]

    def _refuse(self, wanted: str) -> NoReturn:
        sign = self._text[self._at : self._at + 1]
        shown = self._text if len(self._text) < 100 else f"{self._text[:97]}..."
        found = f"has {sign!r}" if sign else "ends"
        raise InputError(
            f"The expression '{shown}' {found} at position {self._at + 1}, where it needs {wanted}. "
            f"{_HINTS.get(sign, '')}".strip()
        )
