"""On-demand producers' entries in the catalog, and who may serve them."""

import asyncio
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING
from uuid import uuid4

from rowtide.access.accounts import Accounts
from rowtide.access.sight import Sight
from rowtide.catalog import Table
from rowtide.catalog.producers import ON_DEMAND, Producer
from rowtide.errors import AlreadyExists, Forbidden, NotFound, QueryError
from rowtide.mediation.defining import checked_predicate
from rowtide.mediation.granted import rows_of
from rowtide.predicates.reading import predicate_of
from rowtide.producers.registry import Registration
from rowtide.publishing.publisher import producer_predicate
from rowtide.sql.dialect import parse_one
from rowtide.sql.duck import Duck
from rowtide_schemas.table import check_name

if TYPE_CHECKING:
    from rowtide.session import Session


async def register(session: "Session", table: Table, registration: Registration) -> Producer:
    def is_the_same(taken: Producer) -> bool:
        terms = (taken.where, taken.timeout) == (wanted.where, wanted.timeout)
        return terms and (taken.creator == wanted.creator or _is_admins(session, taken))

    if not table.is_foreign:
        raise QueryError(
            f"{table.name} is not a foreign table, so it has no on-demand producers. "
            "Publish to it, or make another with CREATE FOREIGN TABLE."
        )
    # Refuse one who has no such grant before anything is said of the table's columns.
    if (sight := session.access.sight(table, "INSERT")) and not sight.columns >= {
        *table.definition.schema.names
    }:
        session.access.require("INSERT", table, "An on-demand producer")
    account, entries = session.access.account, session.engine.catalog.producers
    wanted = await asyncio.to_thread(
        _entry, table, registration, account.id if account else None, session.duck
    )
    await _require_grant(session, table, wanted)
    with suppress(AlreadyExists):
        await entries.add(
            table, wanted, replaces=lambda taken: _may_serve(session, taken) and not is_the_same(taken)
        )
        await session.audit("REGISTER PRODUCER", f"{wanted.name} for {table.name}")
        return wanted
    taken = entries.find(table, wanted.name)
    if not (taken and _may_serve(session, taken) and is_the_same(taken)):
        whose = "another account's" if taken and taken.connector == ON_DEMAND else "not a function"
        raise AlreadyExists(
            f"The {taken or wanted} of {table.name} exists, and is {whose}. Give another name."
        )
    return taken


async def served(session: "Session", table: Table, name: str, id: str) -> Producer:
    """The entry, if it is still there and the caller may still answer for it."""
    entry = session.engine.catalog.producers.find(table, name)
    if not entry or entry.id != id:
        raise NotFound(f"The producer {name} of {table.name} has been dropped or replaced.")
    if not _may_serve(session, entry):
        raise Forbidden(f"The {entry} of {table.name} is not {session.user}'s to serve.")
    await _require_grant(session, table, entry)
    return entry


def _entry(table: Table, registration: Registration, creator: str | None, duck: Duck) -> Producer:
    check_name("producer", registration.name)
    schema, where = table.definition.schema, registration.where
    if where is not None:
        producer_predicate(duck, schema, where)
        where = parse_one(where).text
    fixed = checked_predicate(where, schema, duck).pinned()
    if not (columns := {name: name for name in schema.names if name not in fixed}):
        raise QueryError(f"{where} fixes every column of {table.name}. Leave the function one to give.")
    return Producer(
        id=uuid4().hex,
        name=registration.name,
        table_id=table.id,
        connector=ON_DEMAND,
        where=where,
        columns=columns,
        key=tuple(name for name in table.definition.key if name in columns),
        timeout=registration.timeout,
        creator=creator,
    )


def _may_serve(session: "Session", entry: Producer) -> bool:
    account = session.access.account
    return entry.connector == ON_DEMAND and (account is None or account.admin or account.id == entry.creator)


def _is_admins(session: "Session", entry: Producer) -> bool:
    """Admins and direct connections share a name. Taking over another account's shuts that account out."""
    if entry.creator is None:
        return True
    creator = Accounts(session.engine.catalog.journal).by_id(entry.creator)
    return creator is not None and creator.admin


async def _require_grant(session: "Session", table: Table, entry: Producer) -> None:
    sight = session.access.sight(table, "INSERT")
    if sight and not await asyncio.to_thread(_is_within, entry.where, sight):
        keyed = " on its key" if table.definition.key else ""
        raise Forbidden(
            f"{session.user} has INSERT on only a part of {table.name}. An on-demand producer needs it for "
            f"every column, and a `where`{keyed} that implies the grant's condition."
        )


@lru_cache(maxsize=1024)
def _is_within(where: str | None, sight: Sight) -> bool:
    table = sight.table.definition
    promised = predicate_of(where, table.schema, sight.duck)
    if table.key:
        # Its row could otherwise win a key whose row is outside the grant.
        promised = promised.only(table.key)
    granted = (rows_of(share, sight) for share in sight.shares if share.columns >= {*table.schema.names})
    return any(map(promised.implies, granted))
