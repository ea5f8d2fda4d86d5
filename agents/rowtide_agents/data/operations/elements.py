"""Storage elements."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from rowtide.errors import AlreadyExists, InputError, NotFound
from rowtide_agents.data.application import NAME
from rowtide_agents.data.catalog.rows import Audit, Match, Quota, Replica, Rse, RseType, Usage
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.depots import Depot, depot_of
from rowtide_agents.data.expressions import as_attribute
from rowtide_agents.data.keeping.elements import (
    CHECK_DAYS,
    GREEDY,
    LAST_COPIES,
    NAMING,
    READ_DAYS,
    Elements,
    built_in_attributes,
    naming_of,
)
from rowtide_agents.data.keeping.placing import Unplaceable
from rowtide_agents.data.keeping.rule_states import retry_stuck
from rowtide_agents.data.keeping.usage import close_period, usage_of
from rowtide_agents.data.operations.actor import Actor
from rowtide_agents.data.operations.operation import Office, acts, installing, reads
from rowtide_agents.data.paths import IDENTITY, NAMINGS
from rowtide_agents.data.values import (
    AttributeName,
    Expression,
    Limit,
    Number,
    RseName,
    Size,
    Text,
    Word,
    upper,
)
from rowtide_connectors.storage import StorageError, check_settings, overlap
from rowtide_schemas.errors import suggestion

Attributes = Annotated[dict[AttributeName, Word | bool | Number], Field(max_length=100)]
Options = Annotated[dict[Word, Text], Field(max_length=20)]
Kind = Annotated[RseType, BeforeValidator(upper)]


@installing(NAME)
@acts
def add_rse(
    office: Office,
    rse: RseName,
    url: Text,
    *,
    type: Kind = "DISK",
    attributes: Attributes | None = None,
    options: Options | None = None,
    capacity: Size | None = None,
    min_free: Size | None = None,
) -> Rse:
    """For admins. The Reaper keeps `min_free` of its `capacity` free, which by default is a tenth."""
    office.actor.require_admin("add a storage element")
    min_free = _headroom(capacity) if min_free is None else min_free
    row = Rse(
        rse, type, check_settings(url, options or {}), options or {}, {}, capacity=capacity, min_free=min_free
    )
    row.attributes = _as_text(row, attributes or {})
    with office.catalog.reading() as work:
        _require_new(work, row)
    depot = _fresh_depot(work, row)
    try:
        depot.store.prepare()
        _require_nothing_to_overwrite(depot)
        depot.label()
    except StorageError as error:
        raise InputError(str(error)) from None
    with office.catalog.writing() as work:
        _require_new(work, row)
        retry_waiting(work)
        row.checked_at = row.read_at = work.now
        return work.add(row)


@acts
def update_rse(
    office: Office,
    rse: RseName,
    *,
    attributes: Attributes | None = None,
    unset: Annotated[list[AttributeName], Field(max_length=100)] | None = None,
    type: Kind | None = None,
    can_read: bool | None = None,
    can_write: bool | None = None,
    can_delete: bool | None = None,
    capacity: Limit | None = None,
    min_free: Size | None = None,
    url: Text | None = None,
    options: Options | None = None,
    relabel: bool = False,
) -> Rse:
    """For admins. A new `url` must have its files and its label. `relabel` accepts an emptied store."""

    def changed(work: Work) -> Rse:
        before = find_rse(work, rse)
        for key in sorted(set(unset or ()) - before.attributes.keys()):
            raise NotFound(f"{rse} has no attribute {key}.")
        after = replace(
            before, resting_until=None, **{name: value for name, value in given.items() if value is not None}
        )
        kept = {key: value for key, value in before.attributes.items() if key not in (unset or ())}
        after.attributes = kept | _as_text(before, attributes or {})
        after.capacity = None if capacity == "unlimited" else after.capacity
        if min_free is None and before.min_free == _headroom(before.capacity):
            after.min_free = _headroom(after.capacity)
        after.url = check_settings(after.url, after.options) if is_moved else after.url
        if naming_of(after) != naming_of(before):
            raise InputError(
                f"{NAMING} says where each file lies, and cannot change. Add another storage element."
            )
        _require_sound(work, after)
        return after

    office.actor.require_admin("change a storage element")
    given: dict[str, Any] = {
        "type": type,
        "can_read": can_read,
        "can_write": can_write,
        "can_delete": can_delete,
    }
    given |= {"capacity": capacity, "min_free": min_free, "url": url, "options": options}
    if (is_moved := url is not None or options is not None) or relabel:
        with office.catalog.reading() as work:
            depot = _fresh_depot(work, changed(work))
        try:
            depot.label() if relabel else depot.require_label()
        except StorageError as error:
            raise InputError(str(error)) from None
    with office.catalog.writing() as work:
        row = work.add(changed(work))
        row.error = None if is_moved or relabel else row.error
        if relabel:
            work.add(Audit(rse, "", False, work.now))
        retry_waiting(work)
        return row


@acts
def remove_rse(office: Office, rse: RseName) -> None:
    """For admins. It must hold no replica, and its quotas go with it."""
    office.actor.require_admin("remove a storage element")
    # The look may pass over every replica, so writers wait for it only when it is likely to succeed.
    with office.catalog.reading() as work:
        _require_empty(work, rse)
    with office.catalog.writing() as work:
        row = find_rse(work, rse)
        _require_empty(work, rse)
        for usage in work.find(Usage, Usage.c.rse == rse):
            close_period(work, usage_of(work, usage.account, rse))
            work.remove(usage)
        for quota in work.find(Quota, Quota.c.rses == rse, ~Quota.c.is_total):
            work.remove(quota)
        for each in (*work.among(Audit, "rse", [rse]), row):
            work.remove(each)
    depot_of(work.catalog_id, row).unlabel()


@reads
def list_rses(work: Work, actor: Actor, expression: Expression = "*") -> list[Rse]:
    """Those that match. Only admins are told where they are."""
    found = list((Elements(work).all if expression == "*" else find_rses(work, expression)).values())
    return found if actor.is_admin else [replace(each, url="", options={}) for each in found]


def find_rse(work: Work, name: str) -> Rse:
    if rse := work.get(Rse, name):
        return rse
    raise NotFound(f"There is no storage element {name}.{suggestion(name, Elements(work).all)}")


def find_rses(work: Work, expression: str, role: str = "") -> dict[str, Rse]:
    """At least one."""
    if found := Elements(work).matching(expression):
        return found
    raise NotFound(f"No storage element matches {role}{expression}.{_respelt(work, expression)}")


@contextmanager
def placing_at(work: Work, expression: str) -> Iterator[None]:
    try:
        yield
    except Unplaceable as error:
        raise Unplaceable(f"{error}{_respelt(work, expression)}") from None


def _respelt(work: Work, expression: str) -> str:
    """A sentence with a leading space, if it would match more in another letter case."""
    elements = Elements(work)
    pairs = (
        pair for rse in elements.all.values() for pair in (rse.attributes | built_in_attributes(rse)).items()
    )
    terms = {key if value == "true" else f"{key}={value}" for key, value in pairs if value.isascii()}
    spellings = {term.lower(): term for term in sorted(terms, reverse=True)}
    spellings |= {term: term for term in terms}
    meant = re.sub(
        r"[^|&\\()]+",
        lambda term: spellings.get(term[0]) or spellings.get(term[0].lower(), term[0]),
        expression,
    )
    return f" Did you mean {meant}?" * (len(elements.matching(meant)) > len(elements.matching(expression)))


def retry_waiting(work: Work) -> None:
    """Stuck rules, and subscriptions' rules that could not be made, may be possible now."""
    retry_stuck(work)
    work.execute(Match.layout.table.update().where(Match.c.due_at > work.now).values(due_at=work.now))
    work.tell("settings-changed")


def _headroom(capacity: int | None) -> int:
    """With none, copies that nothing keeps would fill a store for good."""
    return (capacity or 0) // 10


def _fresh_depot(work: Work, rse: Rse) -> Depot:
    return Depot(work.catalog_id, rse.rse, rse.url, rse.options, naming_of(rse))


def _as_text(rse: Rse, attributes: dict[str, Any]) -> dict[str, str]:
    texts = {key: as_attribute(str(value)) for key, value in attributes.items()}
    for key in sorted(texts.keys() & built_in_attributes(rse)):
        raise InputError(f"{key} is an attribute that {rse.rse} has by itself, and cannot be set.")
    for key, allowed in {NAMING: NAMINGS, GREEDY: ("true", "false"), LAST_COPIES: ("true", "false")}.items():
        if key in texts and texts[key] not in allowed:
            raise InputError(f"The attribute {key} is {' or '.join(allowed)}.")
    for key in (CHECK_DAYS, READ_DAYS):
        if not re.fullmatch(r"[0-9]{1,4}", texts.get(key, "0")):
            raise InputError(f"The attribute {key} is a whole number of days up to 9999, or 0 for never.")
    return texts


def _require_empty(work: Work, rse: str) -> None:
    for replica in work.find(Replica, Replica.c.rse == find_rse(work, rse).rse, limit=1):
        raise InputError(
            f"{rse} still has replicas, such as one of {replica.did}. "
            f"rowtide data replica list --rse {rse} shows what keeps each."
        )


def _require_new(work: Work, rse: Rse) -> None:
    if work.get(Rse, rse.rse):
        raise AlreadyExists(f"The storage element {rse.rse} already exists.")
    _require_sound(work, rse)


def _require_sound(work: Work, rse: Rse) -> None:
    if rse.min_free > (rse.capacity or 0):
        raise InputError("min_free is a part of the capacity, so it needs a capacity that is no smaller.")
    for other in work.find(Rse, Rse.c.rse != rse.rse):
        if overlap((rse.url, rse.options), (other.url, other.options)):
            raise AlreadyExists(f"That place overlaps {other.rse}, so one file could count as two copies.")


def _require_nothing_to_overwrite(depot: Depot) -> None:
    for path, _ in depot.store.listing() if depot.naming == IDENTITY else ():
        raise InputError(
            f"With {NAMING}={IDENTITY} a store must be empty at first, and that one has {path[:100]}."
        )
