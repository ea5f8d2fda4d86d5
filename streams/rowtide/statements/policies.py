"""CREATE, ALTER and DROP POLICY."""

import uuid
from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from rowtide.catalog.journal import Draft
from rowtide.catalog.policies import Policy
from rowtide.errors import AlreadyExists, QueryError
from rowtide.placement import tables
from rowtide.placement.copies import disband
from rowtide.results import Result
from rowtide.sql.dialect import quote, table_name, with_clause
from rowtide.sql.object_syntax import PolicyStatement
from rowtide.statements.definitions import Definer
from rowtide.statements.existence import conditionally
from rowtide.system.definitions import SYSTEM_DATABASE
from rowtide_schemas.table import check_name

if TYPE_CHECKING:
    from rowtide.session import Session


async def run(session: "Session", statement: PolicyStatement, definer: Definer) -> Result:
    session.access.require_admin("manage policies")
    action, given = statement.action, definer.options(statement)
    with conditionally(statement, lambda: session.engine.catalog.policies.find(statement.name)):
        if action == "DROP":
            return await _drop(session, statement.name, keeping=bool(statement.text("ending")))
        await (
            _create(session, statement, given) if action == "CREATE" else _alter(session, statement, given)
        )
    return Result.of_rows()


async def _create(session: "Session", statement: PolicyStatement, given: Mapping[str, Any]) -> None:
    def define(taken: Policy | None) -> Policy:
        if taken and not statement.args["replace"]:
            raise AlreadyExists(f"Policy {taken.name} already exists.")
        return policy.model_copy(update={"id": taken.id}) if taken else policy

    check_name("policy", statement.name)
    named = (session.access.table(table_name(each, session.database)) for each in statement.args["tables"])
    names = tuple(dict.fromkeys(table.name for table in named))
    if any(name.database.lower() == SYSTEM_DATABASE for name in names):
        raise QueryError(f"A policy cannot cover the database {SYSTEM_DATABASE}, which is Rowtide's own.")
    policy = Policy(id=uuid.uuid4().hex, name=statement.name, tables=names, given=_stored(given)).checked()
    for each in tables.ALL:
        await each.create(session.host.session())
    await session.engine.catalog.policies.put(statement.name, define)


async def _alter(session: "Session", statement: PolicyStatement, given: Mapping[str, Any]) -> None:
    def define(_: Policy | None) -> Policy:
        before = entries.get(statement.name)
        # Even one that is being set to NULL must be an option.
        unknown = given.keys() - type(before.options).model_fields.keys()
        options = _stored({**before.given, **given}) | dict.fromkeys(unknown)
        return Policy(id=before.id, name=before.name, tables=before.tables, given=options)

    entries = session.engine.catalog.policies
    await entries.put(statement.name, define)


def _stored(given: Mapping[str, Any]) -> dict[str, Any]:
    """As JSON can hold them. One that is NULL is left at its default."""
    return {name: _plain(value) for name, value in given.items() if value is not None}


def _plain(value: object) -> int | float | str:
    if isinstance(value, Decimal):
        return float(value)
    return value if isinstance(value, int | float) else str(value)


async def _drop(session: "Session", name: str, *, keeping: bool) -> Result:
    """If this is cut short, the agent finds copies whose policy has gone, and goes on with them."""

    def remove(draft: Draft) -> None:
        catalog.policies.remove(draft, policy)
        catalog.placements.stamp(draft)
        placements[:] = catalog.placements.of(policy.id)
        for each in placements if keeping else ():
            if each.is_wanted:
                catalog.placements.remove(draft, each)

    catalog, trusted = session.engine.catalog, session.host.session()
    policy = catalog.policies.get(name)
    placements = catalog.placements.of(policy.id)
    await catalog.journal.change(remove)
    rows = []
    for each in placements:
        outcome = "Kept, and is now yours." if keeping and each.is_wanted else await disband(trusted, each)
        if each.is_wanted:
            rows.append({"copy": each.name, "kind": each.subject.kind, "outcome": outcome})
    for table in (tables.COMPLIANCE, tables.ADVICE):
        await tables.forget(trusted, table, "policy = $1", policy.name)
    return Result.of_rows(rows, copy="string", kind="string", outcome="string")


def create_statement(session: "Session", name: str) -> str:
    policy = session.engine.catalog.policies.get(name)
    covered = ", ".join(".".join(map(quote, each)) for each in policy.tables)
    return f"CREATE POLICY {quote(policy.name)} FOR {covered}{with_clause(policy.given)}"
