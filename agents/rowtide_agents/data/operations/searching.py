"""Finding files and collections: by name, by metadata, and by what holds them."""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cache, lru_cache, partial
from typing import Annotated, Any, NamedTuple

import sqlalchemy as sa
from pydantic import Field

from rowtide.errors import InputError
from rowtide.settings import parse_size
from rowtide_agents.data.catalog.rows import (
    Collection,
    Content,
    DidType,
    File,
    Gap,
    MetadataKey,
    Metadatum,
    ValueType,
)
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.keeping.hierarchy import Lineage, collections_within, files_within
from rowtide_agents.data.keeping.hindering import hindrances
from rowtide_agents.data.operations.actor import Actor
from rowtide_agents.data.operations.metadata import EVENTS, metadata_of, read_as
from rowtide_agents.data.operations.operation import PAGE_ROWS, Page, page_of, reads
from rowtide_agents.data.values import BUILT_IN, MOST_BYTES, After, Did, Text

_MOST_NAMED = 20
_CONDITION = re.compile(r"\s*([A-Za-z_][A-Za-z0-9_.-]*)\s*(<=|>=|!=|=|<|>)\s*(.*?)\s*", re.DOTALL)
_PATTERN = re.compile(r"[A-Za-z0-9_.*?-]{1,50}(:[A-Za-z0-9_./*?-]{0,300})?")
_ORDERS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_SIGNS: dict[str, Callable[[Any, Any], Any]] = {**_ORDERS, "=": operator.eq, "!=": operator.ne}
_LIKE = {"sqlite": "GLOB", "postgresql": "LIKE"}
_TYPES: tuple[ValueType, ...] = "number", "time", "boolean", "text"
_CHOICES = {"type": ("file", "dataset", "container"), "state": ("available", "lost", "open", "closed")}
_CASES: dict[str, Callable[[str], str]] = {
    "type": str.upper,
    "state": str.upper,
    "adler32": str.lower,
    "md5": str.lower,
}


class _Condition(NamedTuple):
    key: str
    sign: str
    value: str


@dataclass(slots=True)
class Entry:
    did: str
    type: DidType
    state: str
    """AVAILABLE or LOST for a file, and OPEN or CLOSED for a collection."""
    files: int
    bytes: int
    created_at: datetime


@dataclass
class Details:
    file: File | None
    collection: Collection | None
    metadata: dict[str, Any]
    parents: list[str]
    held_back: str | None
    """Why it will outlast its lifetime."""
    missing: str | None
    """What a collection has lost, however deep."""


_OF_FILES = {"type": sa.literal("FILE"), "files": sa.literal(1), **File.c}
_OF_COLLECTIONS = {
    "state": sa.case((Collection.c.closed_at.is_(None), "OPEN"), else_="CLOSED"),
    **Collection.c,
}


@reads
def search(
    work: Work,
    actor: Actor,
    pattern: Text = "*",
    *,
    where: Annotated[list[Text], Field(max_length=20)] | None = None,
    after: After = None,
) -> Page[Entry]:
    """By `scope:name`, with * and ? as wildcards, and by conditions such as `run>=100` or `type=dataset`."""
    if not _PATTERN.fullmatch(pattern):
        raise InputError(f"{pattern[:80]!r} is no pattern. Write scope:name, with * and ? as wildcards.")
    scopes, _, names = pattern.partition(":")
    conditions, found = tuple(map(_parsed, where or ())), list[Entry]()
    if has_wildcards(scopes):
        matching = [each.scope for each in actor.readable(work) if fnmatchcase(each.scope, scopes)]
    else:
        matching = [actor.scope(work, scopes).scope]
    for scope in sorted(matching, key=lambda each: f"{each}:"):
        if len(found) < PAGE_ROWS and (not after or f"{scope};" > after[0]):
            bounds = _bounds(work.dialect, f"{scope}:{names or '*'}", after)
            for of_files in _tables(conditions):
                found += work.read(Entry, _matching(work.dialect, of_files, conditions), **bounds)
    if not (found or after or has_wildcards(scopes)):
        _require_comparable(work, scopes, conditions)
    return _first_page(found)


@reads
def list_content(work: Work, actor: Actor, did: Did, *, after: After = None) -> Page[Entry]:
    """A collection's own members, but for those that the caller may not read."""
    columns = _OF_FILES if actor.collection(work, did).type == "DATASET" else _OF_COLLECTIONS
    members = _entries(columns).where(Content.c.parent == did, Content.c.child == columns["did"])
    later = members.where(
        Content.c.child > (after[0] if after else ""), actor.may_read(work, Content.c.child)
    )
    return _first_page(work.read(Entry, later.order_by(Content.c.child).limit(PAGE_ROWS)))


@reads
def list_files(work: Work, actor: Actor, did: Did, *, after: After = None) -> Page[File]:
    """Every file within it, however deep, each once."""
    return page_of(
        work,
        File,
        File.layout.table.select().where(is_within(File.c.did, actor.whole(work, did), after)),
        after,
        File.c.did,
    )


@reads
def show(work: Work, actor: Actor, did: Did) -> Details:
    """One file or collection, with its metadata and the collections that hold it."""
    row, may_name = actor.did(work, did), partial(actor.may_name, work)
    parents = list(filter(may_name, Lineage(work, [did]).parents(did)))
    held_back = hindrances(work, [did], may_name=may_name).get(did) if row.expires_at else None
    file, collection = (row, None) if isinstance(row, File) else (None, row)
    missing = missing_from(work, actor, did) if collection else None
    return Details(file, collection, metadata_of(work, did), parents, held_back, missing)


def missing_from(work: Work, actor: Actor, did: str) -> str | None:
    """In words, which name only what the caller may read."""
    gaps = Gap.layout.table.select().where(Gap.c.parent.in_(collections_within(did)))
    if not (count := work.execute(gaps.with_only_columns(sa.func.count(Gap.c.child.distinct()))).scalar()):
        return None
    lack = f"{did} is incomplete: it has lost {count:,} member{'s' * (count != 1)}"
    known = gaps.where(actor.may_read(work, Gap.c.parent), actor.may_read(work, Gap.c.child))
    if not (some := work.read(Gap, known.order_by(Gap.c.child, Gap.c.parent).limit(_MOST_NAMED))):
        return f"{lack}. An admin can see which."
    names = dict.fromkeys(gap.child for gap in some)
    return (
        f"{lack}{', among them' if len(names) < count else ','} {', '.join(names)}. "
        f"Its owner accepts a loss with: rowtide data detach {some[0].parent} {some[0].child}"
    )


def is_within(column: Any, top: File | Collection, after: list[str] | None) -> Any:
    """Enough of its files for the next page, so that each page costs the same."""
    files = files_within(top).subquery()
    later = sa.select(files.c.did).where(files.c.did >= (after[0] if after else ""))
    return column.in_(later.order_by(files.c.did).limit(PAGE_ROWS + 1))


def _first_page(found: list[Entry]) -> Page[Entry]:
    items = sorted(found, key=operator.attrgetter("did"))[:PAGE_ROWS]
    return Page(items, [items[-1].did] if len(items) == PAGE_ROWS else None)


def _entries(columns: dict[str, Any]) -> sa.Select[Any]:
    every = sa.select(*(columns[name] for name in Entry.__annotations__))
    return every.where(File.c.state != "ERASED") if columns is _OF_FILES else every


def _parsed(condition: str) -> _Condition:
    """A slip that could match nothing is refused, or that would pass for an answer."""
    if not (found := _CONDITION.fullmatch(condition)) or found[3].startswith(("=", "<", ">")):
        raise InputError(
            f"{condition[:80]!r} is no condition. Write a key, one of = != < <= > >=, and a value."
        )
    key, sign, value = found.groups()
    if key in _CHOICES and not (has_wildcards(value) or value.lower() in _CHOICES[key]):
        raise InputError(f"{key} is one of {', '.join(_CHOICES[key])}, and not {value[:60]!r}.")
    return _Condition(key, sign, value)


def _require_comparable(work: Work, scope: str, conditions: Sequence[_Condition]) -> None:
    for key, sign, value in conditions:
        if declared := work.get(MetadataKey, scope, key):
            types, type = list(_readings(value)), declared.type
            if type != types[0] if sign in _ORDERS else not (type in types or has_wildcards(value)):
                raise InputError(
                    f"In the scope {scope}, {key} has the type {type}, and {value[:60]!r} has the type "
                    f"{types[0]}. rowtide data meta type changes a key's."
                )


def _tables(conditions: Sequence[_Condition]) -> list[bool]:
    """Whether each that is to be searched is that of files."""
    types = {value.upper() for key, sign, value in conditions if (key, sign) == ("type", "=")}
    if types & {"DATASET", "CONTAINER"}:
        return [False]
    return [True] if "FILE" in types else [False, True]


def _bounds(dialect: str, pattern: str, after: After) -> dict[str, Any]:
    """Each character of a DID lies between these two."""
    start = re.split(r"[*?]", pattern)[0]
    low = max(start, f"{after[0]}!") if after else start
    return {"low": low, "high": f"{start}\x7f", "pattern": _like(dialect, pattern), "most": PAGE_ROWS}


@lru_cache(maxsize=256)
def _matching(dialect: str, of_files: bool, conditions: tuple[_Condition, ...]) -> sa.Select[Any]:
    """To build it takes longer than to run it for a hundred results."""
    columns = _OF_FILES if of_files else _OF_COLLECTIONS
    did, tests = columns["did"], []
    for number, (key, sign, value) in enumerate(conditions):
        if key in (*BUILT_IN, EVENTS):
            tests.append(
                _of_column(dialect, columns[key], key, sign, value) if key in columns else sa.false()
            )
        else:
            given = _metadata(number).c
            tests += [given.did == columns["did"], given.key == key, given.is_file == of_files]
            tests.append(_of_value(dialect, given, sign, value))
            if sign == "=" and not has_wildcards(value) and did is columns["did"]:
                # Its index has just those that match, in order.
                did = given.did
    low, high, pattern = (sa.bindparam(name, type_=sa.Text) for name in ("low", "high", "pattern"))
    tests += [did >= low, did < high, did.bool_op(_LIKE[dialect])(pattern)]
    return _entries(columns).where(*tests).order_by(did).limit(sa.bindparam("most"))


@cache
def _metadata(number: int) -> sa.FromClause:
    return Metadatum.layout.table.alias(f"metadata_{number}")


def _of_column(dialect: str, column: Any, key: str, sign: str, value: str) -> Any:
    wanted: Any
    if key.endswith("_at"):
        if not (moment := read_as(value, "time")):
            raise InputError(f"{key} is compared with a time such as 2026-03-01 12:00, not {value[:60]!r}.")
        wanted = datetime.fromisoformat(moment[0])
    elif key in ("bytes", "files", EVENTS):
        try:
            wanted = min(parse_size(value), MOST_BYTES)
        except ValueError as error:
            raise InputError(f"{key}: {error}.") from None
    else:
        wanted = _CASES.get(key, str)(value)
        if sign not in _ORDERS:
            return _is_like(dialect, column, wanted) if sign == "=" else ~_is_like(dialect, column, wanted)
    return _SIGNS[sign](column, wanted)


def _readings(value: str) -> dict[ValueType, tuple[str, float | None]]:
    """In each type that it could have, the narrowest first."""
    return {type: found for type in _TYPES if (found := read_as(value, type))}


def _of_value(dialect: str, given: Any, sign: str, value: str) -> Any:
    """A value is read in the type of each row that it is compared with."""
    readings = _readings(value)
    if sign in _ORDERS:
        # A number is never put in order with text, where 9 comes after 10.
        type, (text, number) = next(iter(readings.items()))
        order = _ORDERS[sign](given.value, text) if number is None else _ORDERS[sign](given.number, number)
        return (given.type == type) & order
    if has_wildcards(value):
        is_equal = _is_like(dialect, given.value, value)
    else:
        typed = ((given.type == type) & (given.value == text) for type, (text, _) in readings.items())
        is_equal = given.value.in_({text for text, _ in readings.values()}) & sa.or_(*typed)
    return is_equal if sign == "=" else ~is_equal


def has_wildcards(text: str) -> bool:
    return "*" in text or "?" in text


def _is_like(dialect: str, column: Any, pattern: str) -> Any:
    return column.bool_op(_LIKE[dialect])(_like(dialect, pattern))


def _like(dialect: str, pattern: str) -> str:
    if dialect == "sqlite":
        return pattern.replace("[", "[[]")
    return re.sub(r"[\\%_]", r"\\\g<0>", pattern).replace("*", "%").replace("?", "_")
