"""JSON and JSON Lines as batches of dicts, in which a number with a fraction is an exact Decimal."""

import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any, TextIO

from rowtide.errors import InputError
from rowtide.publishing.inputs import InputBatch, Unreadable
from rowtide_connectors.files.content import Content
from rowtide_connectors.files.options import FileOptions
from rowtide_connectors.files.text import (
    LONGEST,
    Block,
    count_lines,
    open_text,
    read_blocks,
    read_start,
    split_lines,
)
from rowtide_schemas.names import DuplicateName, column_names

_DEEPEST = 32
_TOO_DEEP = f"it is nested more than {_DEEPEST} levels deep"
_SPACE = re.compile(r"\s*")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def read_json_lines(content: Content, options: FileOptions) -> Iterator[InputBatch]:
    for block in read_blocks(content, options.encoding):
        yield json_lines_batch(block, f"{content.name} line")


def json_lines_batch(block: Block, place: str) -> InputBatch:
    lines = enumerate(split_lines(block.text), block.first_line)
    return _batch(((number, line.rstrip("\r\n")) for number, line in lines if not line.isspace()), place)


def read_json(content: Content, options: FileOptions) -> Iterator[InputBatch]:
    place = f"{content.name} row"
    with open_text(content, options.encoding) as text:
        texts, size = [], 0
        for number, item in enumerate(_Document(content.name, text).items(), 1):
            texts.append((number, item))
            size += len(item)
            if size >= LONGEST:
                yield _batch(texts, place)
                texts, size = [], 0
        yield _batch(texts, place)


def to_json(value: Any) -> str:
    """The inverse of reading, which `json.dumps` is not: it has no way to write a Decimal."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{to_json(key)}:{to_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(to_json, value)) + "]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)


class _NotARow(Exception):
    """Why a piece of JSON cannot be a row."""


def _batch(texts: Iterable[tuple[int, str]], place: str) -> InputBatch:
    rows, numbers, unreadable = [], [], []
    for number, text in texts:
        try:
            rows.append(_row(text))
            numbers.append(number)
        except (_NotARow, DuplicateName) as flaw:
            unreadable.append(Unreadable(number, text.encode(), str(flaw)))
    return InputBatch(rows, numbers, place, unreadable)


def _row(text: str) -> dict[str, Any]:
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise _NotARow(f"it is not valid JSON ({_complaint(error)} at character {error.pos + 1})") from None
    except RecursionError:
        raise _NotARow(_TOO_DEEP) from None
    except (ValueError, ArithmeticError):
        raise _NotARow("it holds a number that is too large to read") from None
    if not isinstance(value, dict):
        raise _NotARow('it is not a JSON object; write each row as {"column": value}')
    if text.count("{") + text.count("[") > _DEEPEST and _is_deeper(value, _DEEPEST):
        raise _NotARow(_TOO_DEEP)
    if _ESCAPED_SURROGATE.search(text) and re.search("[\ud800-\udfff]", to_json(value)):
        raise _NotARow("it holds half of a surrogate pair, which is not a character")
    names = _renamed(tuple(value))
    return dict(zip(names, value.values(), strict=True)) if names else value


@lru_cache(maxsize=64)
def _renamed(keys: tuple[str, ...]) -> list[str] | None:
    names = column_names(keys)
    return None if tuple(names) == keys else names


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        repeated = next(key for key, _ in pairs if members.pop(key, members) is members)
        raise _NotARow(f"the key {repeated!r} appears twice in one object")
    return members


_DECODER = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=_object, strict=False)
# Finds where a value ends, and leaves every objection to its contents to `_DECODER`.
_SKIMMER = json.JSONDecoder(parse_float=len, parse_int=len, strict=False)


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(item, levels - 1) for item in items)


def _complaint(error: json.JSONDecodeError) -> str:
    return error.msg[0].lower() + error.msg[1:].removesuffix(" at")


class _Document:
    """Cuts a JSON file into the text of its rows, holding only a window of it in memory."""

    def __init__(self, name: str, text: TextIO) -> None:
        self._name = name
        self._text = text
        self._window = read_start(text, LONGEST)
        self._position = 0
        self._first_line = 1

    def items(self) -> Iterator[str]:
        """Each item of each array at the top level, and each value there that is not an array."""
        while self._peek():
            if not self._take("["):
                yield self._value()
            elif not self._take("]"):
                yield self._value()
                while self._take(","):
                    yield self._value()
                if not self._take("]"):
                    raise self._invalid("expecting ',' or ']'", self._position)

    def _peek(self) -> str:
        """The next character that is not a space, with room for the longest value after it."""
        while True:
            if space := _SPACE.match(self._window, self._position):
                self._position = space.end()
            if len(self._window) - self._position > LONGEST or not (more := self._text.read(LONGEST)):
                return self._window[self._position : self._position + 1]
            self._first_line += count_lines(self._window[: self._position])
            self._window, self._position = self._window[self._position :] + more, 0

    def _take(self, punctuation: str) -> bool:
        found = self._peek() == punctuation
        self._position += found
        return found

    def _value(self) -> str:
        self._peek()
        start = self._position
        try:
            _, self._position = _SKIMMER.raw_decode(self._window, start)
        except RecursionError:
            raise InputError(f"{self._place(start)}: {_TOO_DEEP}. Flatten it.") from None
        except json.JSONDecodeError as error:
            reached = len(self._window) if error.msg.startswith("Unterminated") else error.pos
            self._check_length(start, reached)
            raise self._invalid(_complaint(error), error.pos) from None
        self._check_length(start, self._position)
        return self._window[start : self._position]

    def _check_length(self, start: int, end: int) -> None:
        if end - start > LONGEST:
            raise InputError(
                f"{self._place(start)}: a value is longer than 1 MB. "
                "Write the rows as one array of smaller objects, with nothing around it."
            )

    def _invalid(self, complaint: str, position: int) -> InputError:
        if position >= len(self._window):
            return InputError(f"{self._name} ends in the middle of its JSON. Copy or export it again.")
        return InputError(
            f"{self._place(position)} is not valid JSON ({complaint}). "
            "Correct it, or name the right format with --format."
        )

    def _place(self, position: int) -> str:
        return f"{self._name} line {self._first_line + count_lines(self._window[:position])}"
