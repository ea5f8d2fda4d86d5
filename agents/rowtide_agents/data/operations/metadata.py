"""Metadata. Within a scope each key has one type, which is declared or else is that of its first value."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field

from rowtide.errors import InputError, NotFound
from rowtide_agents.data.catalog.rows import (
    Arrival,
    Collection,
    File,
    MetadataKey,
    Metadatum,
    Subscription,
    ValueType,
)
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.keeping.hierarchy import Lineage
from rowtide_agents.data.operations.actor import Actor
from rowtide_agents.data.operations.operation import reads, writes
from rowtide_agents.data.subscribing import Filter
from rowtide_agents.data.values import BUILT_IN, Did, Metadata, MetadataName, ScopeName

EVENTS = "events"
"""Of a file, it adds up in the collections that hold it."""
MOST_KEYS = 100
_MOST_VALUE_BYTES = 2000
"""PostgreSQL cannot index much more."""
_MOST_EVENTS = 10**12
_NUMBER = re.compile(r"[+-]?[0-9]{1,400}(\.[0-9]{1,400})?([eE][+-]?[0-9]{1,3})?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ]|$)")


@writes
def set_metadata(work: Work, actor: Actor, did: Did, metadata: Metadata) -> dict[str, Any]:
    """Add or replace these keys, and give all that it then has. Subscriptions look at it again."""
    describe(work, actor.did(work, did, to_change=True), metadata)
    return metadata_of(work, did)


@writes
def unset_metadata(
    work: Work, actor: Actor, did: Did, keys: Annotated[list[MetadataName], Field(max_length=MOST_KEYS)]
) -> dict[str, Any]:
    """Remove these keys, and give all that it then has."""
    row = actor.did(work, did, to_change=True)
    for key in dict.fromkeys(keys):
        if not (found := work.get(Metadatum, did, key)):
            raise NotFound(f"{did} has no metadata {key}.")
        work.remove(found)
        if key == EVENTS:
            _count_events(work, row, "0")
    return metadata_of(work, did)


@writes
def declare_key(
    work: Work, actor: Actor, scope: ScopeName, key: MetadataName, type: ValueType
) -> MetadataKey:
    """Give a key its type within a scope. The values that it has are converted, or else it is refused."""
    actor.scope(work, scope, to_change=True)
    (declared := _key(work, scope, key, type)).type = type
    own = Metadatum.c.did > f"{scope}:", Metadatum.c.did < f"{scope};"
    for each in work.find(Metadatum, Metadatum.c.key == key, *own, Metadatum.c.type != type):
        each.type, (each.value, each.number) = type, _fitted(each.value, declared)
    return declared


@reads
def list_keys(work: Work, actor: Actor, scope: ScopeName) -> list[MetadataKey]:
    """The metadata keys of a scope, with their types."""
    actor.scope(work, scope)
    return work.find(MetadataKey, MetadataKey.c.scope == scope, order=[MetadataKey.c.key])


def describe(work: Work, row: File | Collection, metadata: Mapping[str, Any]) -> None:
    """And have subscriptions look at it."""
    held = {each.key: each for each in work.among(Metadatum, "did", [row.did])} if metadata else {}
    if len(held.keys() | metadata.keys()) > MOST_KEYS:
        raise InputError(f"A DID has at most {MOST_KEYS} metadata keys.")
    for key, given in metadata.items():
        if len((text := _spelt(given)).encode()) > _MOST_VALUE_BYTES:
            raise InputError(f"The value of {key} takes more than {_MOST_VALUE_BYTES:,} bytes in UTF-8.")
        declared = _key(work, row.scope, key, _type_of(text, given))
        value, number = _fitted(text, declared)
        each = held.get(key) or work.add(
            Metadatum(row.did, key, declared.type, value, number, isinstance(row, File))
        )
        each.value, each.number = value, number
        if key == EVENTS:
            _count_events(work, row, value)
    if work.find(Subscription, Subscription.c.state == "ACTIVE", limit=1):
        work.add(Arrival(isinstance(row, File), row.did))


def metadata_of(work: Work, did: str) -> dict[str, Any]:
    return {
        each.key: _value_of(each)
        for each in work.find(Metadatum, Metadatum.c.did == did, order=[Metadatum.c.key])
    }


def read_as(text: str, type: ValueType) -> tuple[str, float | None] | None:
    """Its one spelling in that type, and its place in the order of numbers or of times."""
    if type == "number" and _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        plain = format(Decimal(text), "f")
        plain = plain.rstrip("0").rstrip(".") if "." in plain else plain
        return "0" if plain == "-0" else plain, float(text)
    if type == "boolean" and text.lower() in ("true", "false"):
        return text.lower(), None
    if type == "time" and _DATE.match(text):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text)
            moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
            return moment.isoformat(), moment.timestamp()
    return (text, None) if type == "text" else None


def _spelt(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return value.isoformat() if isinstance(value, datetime) else str(value)


def _type_of(text: str, given: Any) -> ValueType:
    """Text is taken for a number only if that loses nothing, so 007 and 1.10 stay text."""
    if (number := read_as(text, "number")) and (number[0] == text or not isinstance(given, str)):
        return "number"
    return "boolean" if read_as(text, "boolean") else "time" if read_as(text, "time") else "text"


def _key(work: Work, scope: str, key: str, type: ValueType) -> MetadataKey:
    if key in BUILT_IN or key in Filter.model_fields:
        raise InputError(
            f"{key} is the catalog's own word in searches and filters. Give the metadata another key."
        )
    return work.get(MetadataKey, scope, key) or work.add(MetadataKey(scope, key, type))


def _fitted(text: str, key: MetadataKey) -> tuple[str, float | None]:
    if found := read_as(text, key.type):
        return found
    raise InputError(
        f"In the scope {key.scope}, {key.key} is a {key.type}, and {text[:60]!r} is not one. "
        f"To allow any text: rowtide data meta type {key.scope} {key.key} text"
    )


def _value_of(each: Metadatum) -> Any:
    if each.type == "number":
        return each.number if "." in each.value else int(each.value)
    if each.type == "time":
        return datetime.fromisoformat(each.value)
    return each.value == "true" if each.type == "boolean" else each.value


def _count_events(work: Work, row: File | Collection, value: str) -> None:
    if isinstance(row, Collection):
        raise InputError("A collection's events are the sum of its files'. Set them on the files.")
    if not re.fullmatch(r"[0-9]{1,13}", value) or int(value) > _MOST_EVENTS:
        raise InputError(f"events must be a whole number from 0 to {_MOST_EVENTS:,}.")
    for did in Lineage(work, [row.did]).above(row.did):
        work.one(Collection, did).events += int(value) - row.events
    row.events = int(value)
