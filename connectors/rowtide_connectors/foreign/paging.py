"""The signs by which a service's answer shows that it is not the last. They follow no standard."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import httpx

_FOLLOWS = re.compile(
    r"(odata|has)?next(page|records)?(ur[il]|link|cursor|token|offset|marker|key|number)?|(has)?more(results)?"
    r"|continu(e|ation)(token)?|(is)?truncated|incompleteresults|exceededtransferlimit|lastevaluatedkey"
)
_ENDS = re.compile(r"done|(is)?last(page)?")
_PLACE = re.compile(r"(end)?cursor|after|bookmark|marker|scrollid|pagetoken|offset")
"""A last page may have one too."""
_PAGES = re.compile(r"(total|num|nb)?pages|pagecount|lastpage")
_TOTAL = re.compile(
    r"(odata|result)?count|total(count|results|items|elements|records|rows|size|entries|hits)?|numfound|nbhits"
)
_IN_HEADERS = re.compile(r"^(x-)?(ms-|wp-|pagination-)?")


class Sign(NamedTuple):
    place: str
    figure: int = 0


class Signs(NamedTuple):
    more: Sign | None = None
    """It says that another page follows."""
    cursor: Sign | None = None
    pages: Sign | None = None
    """How many there are in all."""
    rows: Sign | None = None

    @classmethod
    def of(cls, document: Any, rows_at: str, headers: httpx.Headers) -> Self:
        told = [*_fields(document, "", rows_at), *_headers(headers)]

        def flag(names: re.Pattern[str]) -> Iterator[Sign]:
            found = (each for each in told if any(map(names.fullmatch, each.keys)))
            return (Sign(each.place) for each in found if each.value and each.value not in ("0", "false"))

        def greatest(names: re.Pattern[str]) -> Sign | None:
            found = (each for each in told if names.fullmatch(each.keys[-1]))
            figures = (
                Sign(place, int(value))
                for place, _, value in found
                if re.fullmatch(r"[0-9]{1,18}", str(value))
            )
            return max(figures, key=lambda each: each.figure, default=None)

        unfinished = (
            Sign(place) for place, keys, value in told if value is False and _ENDS.fullmatch(keys[-1])
        )
        more = next(flag(_FOLLOWS), None) or next(unfinished, None)
        return cls(more, next(flag(_PLACE), None), greatest(_PAGES), greatest(_TOTAL))


class _Field(NamedTuple):
    place: str
    keys: list[str]
    value: Any


def members(value: Any, pointer: str = "") -> Iterator[tuple[str, Any]]:
    """Each with its pointer, by RFC 6901."""
    pairs = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return ((f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}", each) for key, each in pairs)


def _fields(value: Any, pointer: str, rows_at: str) -> Iterator[_Field]:
    """Those around the rows. Of other arrays, only a list of links says anything."""
    if isinstance(value, dict):
        for inner, member in members(value, pointer):
            yield from _fields(member, inner, rows_at)
    elif not isinstance(value, list):
        yield _Field(pointer, _keys(pointer.removesuffix("/value")), value)
    elif pointer != rows_at:
        for inner, link in members(value, pointer):
            if isinstance(link, dict) and "next" in (link.get("rel"), link.get("relation")):
                yield _Field(inner, ["next"], True)


def _headers(headers: httpx.Headers) -> Iterator[_Field]:
    for name, value in headers.items():
        if name == "content-range":
            yield _Field(f"the header {name}", ["total"], value.rpartition("/")[2])
        else:
            yield _Field(f"the header {name}", _keys(_IN_HEADERS.sub("", name)), value)


def _keys(pointer: str) -> list[str]:
    return re.sub(r"[^a-z/]", "", pointer.lower()).split("/")
