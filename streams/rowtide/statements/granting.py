"""GRANT, REVOKE and SHOW GRANTS."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, cast

from sqlglot import exp

from rowtide.access.accounts import Account, Accounts
from rowtide.access.grants import (
    FACILITIES,
    PUBLIC,
    Grant,
    Privilege,
    Securable,
    bearing_on,
    change_grants,
    describe,
    every_grant,
    grants_on,
    identity,
    securables,
)
from rowtide.catalog import Catalog, Table
from rowtide.errors import NotFound, QueryError
from rowtide.results import Result
from rowtide.sql.conditions import condition_columns
from rowtide.sql.dialect import database_name, parse_one, table_name, with_user
from rowtide.sql.grant_syntax import Granting
from rowtide.sql.source import source
from rowtide.sql.user_words import as_current_user
from rowtide.system.definitions import SYSTEM_DATABASE, is_system_table
from rowtide_schemas.errors import suggestion

if TYPE_CHECKING:
    from rowtide.session import Session

_PRIVILEGES: dict[str, tuple[Privilege, ...]] = {
    "TABLE": ("SELECT", "INSERT", "DELETE", "ALTER", "DROP"),
    "DATABASE": ("SELECT", "INSERT", "DELETE", "ALTER", "DROP", "CREATE"),
    "REGISTRY": ("SELECT", "CREATE", "ALTER", "DROP"),
    "ALL METRICS": ("SELECT",),
}
_BY_ROW: tuple[Privilege, ...] = ("SELECT", "INSERT", "DELETE")
_BY_COLUMN: tuple[Privilege, ...] = ("SELECT", "INSERT")


async def run(session: "Session", statement: Granting) -> Result:
    session.access.require_admin("grant or revoke")
    accounts, result = Accounts(session.engine.catalog.journal), Result.of_rows()
    targets = [_target(session, statement, node) for node in statement.args["targets"] or [None]]
    names = {
        PUBLIC if name.lower() == PUBLIC else accounts.get(name).id: name
        for name in statement.args["accounts"]
    }
    named = await asyncio.to_thread(
        lambda: [list(_named_grants(session, statement, each)) for each in targets]
    )
    for target, grants in zip(targets, named, strict=True):
        await _change(session.engine.catalog, names, target, grants, revoking=statement.args["revoke"])
        for account in filter(None, map(accounts.by_id, names)) if statement.args["revoke"] else ():
            result.warnings += _still_held(session.engine.catalog, account, grants, target)
    return result


async def _change(
    catalog: Catalog, names: Mapping[str, str], target: Securable, named: Sequence[Grant], *, revoking: bool
) -> None:
    """`names` has the accounts, by id."""

    def grant(_: str, held: list[Grant]) -> list[Grant]:
        return [*(old for old in held if not any(_same(old, new) for new in named)), *named]

    def revoke(account_id: str, held: list[Grant]) -> list[Grant]:
        left = held
        for taken in named:
            left = list(filter(None, (_less(each, taken, target) for each in left)))
        if left == held:
            raise NotFound(f"{names[account_id]} has no such grant on {describe(target)}. See SHOW GRANTS.")
        return left

    await change_grants(catalog, names, target, revoke if revoking else grant)


async def give_to_creator(session: "Session", table: Table) -> None:
    if (account := session.access.account) and not account.admin:
        catalog = session.engine.catalog
        whole = [Grant(privilege, identity(catalog, table)) for privilege in _PRIVILEGES["TABLE"]]
        await change_grants(catalog, [account.id], table, lambda _, held: [*held, *whole])


def show(session: "Session") -> Result:
    """An admin sees every grant, and others those that apply to them."""
    catalog, caller = session.engine.catalog, session.access.account
    holders = {account.id: account.name for account in Accounts(catalog.journal).all()} | {PUBLIC: PUBLIC}
    if caller and not caller.admin:
        holders = {key: name for key, name in holders.items() if key in (caller.id, *caller.groups, PUBLIC)}
    targets, rows = securables(catalog), []
    for account_id, grant in every_grant(catalog):
        if account_id in holders and (target := targets.get(grant.on)):
            standing = grant.as_it_stands(target) if isinstance(target, Table) else grant
            rows.append(
                {
                    "account": holders[account_id],
                    "privilege": grant.privilege,
                    "object": _as_sql(target),
                    "columns": ", ".join((standing or grant).columns or ()) or None,
                    "condition": grant.where,
                    "lapsed": standing is None,
                }
            )
    rows.sort(key=lambda row: (row["account"] == PUBLIC, str(row["account"]).lower()))
    texts = dict.fromkeys(("account", "privilege", "object", "columns", "condition"), "string")
    return Result.of_rows(rows, **texts, lapsed="bool")


def _as_sql(target: Securable) -> str:
    if isinstance(target, Table):
        return str(target.name)
    return next((name for name, each in FACILITIES.items() if each is target), f"DATABASE {target}")


def _target(session: "Session", statement: Granting, node: exp.Expr | None) -> Securable:
    if node is None:
        return FACILITIES[statement.args["kind"]]
    if statement.args["kind"] == "DATABASE":
        return session.access.database(database_name(node))
    if is_system_table(name := table_name(node, session.database)):
        raise QueryError(f"{name} takes no grants. Any account may query it, and sees what it may know.")
    return session.access.table(name)


def _named_grants(session: "Session", statement: Granting, target: Securable) -> Iterator[Grant]:
    kind, where = statement.args["kind"], statement.args.get("where")
    on, granting = identity(session.engine.catalog, target), not statement.args["revoke"]
    for name, columns in statement.args["privileges"]:
        possible = _BY_COLUMN if columns else _BY_ROW if where else _PRIVILEGES[kind]
        if (columns or where) and not isinstance(target, Table):
            raise QueryError("Only a grant on a table can name columns or have a WHERE.")
        if name not in ("ALL", *possible):
            whole = describe(target) if kind in FACILITIES else f"a {kind.lower()}"
            what = "by column" if columns else "by row" if where else f"on {whole}"
            raise QueryError(
                f"{name[:40]} cannot be granted {what}. These can: {', '.join(possible)}."
                f"{suggestion(name, possible)}"
            )
        for privilege in possible if name == "ALL" else [cast(Privilege, name)]:
            database = target.name.database if isinstance(target, Table) else target
            if granting and privilege != "SELECT" and database == SYSTEM_DATABASE:
                raise QueryError(f"Only SELECT can be granted in the database {SYSTEM_DATABASE}.")
            grant = Grant(privilege, on)
            if isinstance(target, Table) and (columns or where):
                grant = _restricted(session, grant, target, columns, where, granting=granting)
            yield grant


def _restricted(
    session: "Session",
    grant: Grant,
    table: Table,
    columns: Sequence[str],
    where: exp.Expr | None,
    *,
    granting: bool,
) -> Grant:
    definition = table.definition
    grant = grant._replace(version=len(table.versions) - 1)
    if where:
        where = parse_one(source(where, as_current_user(where, definition.schema.find))).tree
        grant = grant._replace(where=source(where))
    if where and granting:
        trial = with_user(parse_one(source(where)), "someone").tree
        used = condition_columns(session.engine.batch_duck, trial, definition.schema, "A grant's WHERE")
        grant = grant._replace(where_columns=used)
    if not columns:
        return grant
    names = {"_origin" if name.lower() == "_origin" else definition.column(name).name for name in columns}
    if granting and grant.privilege == "INSERT":
        for column in definition.schema.columns:
            optional = (
                column.field.has_default or column.nullable or column.name in definition.computed_defaults
            )
            if column.name not in names and (column.name in definition.key or not optional):
                raise QueryError(f"Every row of {table.name} needs {column.name}, so INSERT must include it.")
    if granting and names == {"_origin"}:
        raise QueryError("Name at least one of the table's own columns.")
    return grant._replace(
        columns=tuple(name for name in (*definition.schema.names, "_origin") if name in names)
    )


def _same(one: Grant, other: Grant) -> bool:
    return one[:3] == other[:3] and _same_condition(one, other)


def _same_condition(one: Grant, other: Grant) -> bool:
    if one.where is None or other.where is None:
        return one.where == other.where
    return parse_one(one.where).tree == parse_one(other.where).tree


def _less(held: Grant, taken: Grant, target: Securable) -> Grant | None:
    """With no WHERE, a REVOKE reaches grants with any condition."""
    if held[:2] != taken[:2] or (taken.where and not _same_condition(held, taken)):
        return held
    if not taken.columns or not isinstance(target, Table) or not (standing := held.as_it_stands(target)):
        return None
    before = standing.columns or (*target.definition.schema.names, "_origin")
    after = tuple(name for name in before if name not in taken.columns)
    if after == before:
        return held
    return standing._replace(columns=after, version=taken.version) if set(after) - {"_origin"} else None


def _still_held(catalog: Catalog, account: Account, taken: Sequence[Grant], target: Securable) -> list[str]:
    """A REVOKE leaves what comes by another way, which whoever revokes may not expect."""
    if account.admin:
        return [f"{account.name} is an admin, and needs no grant."]
    own, accounts = identity(catalog, target), Accounts(catalog.journal)
    remaining = {
        (grant.privilege, holder, on)
        for holder in (account.id, *account.groups, PUBLIC)
        for on in bearing_on(catalog, target)
        for grant in grants_on(catalog, holder, on)
        if (holder, on) != (account.id, own) and any(_overlap(grant, each) for each in taken)
    }
    return sorted(
        f"{account.name} still has {privilege} on {describe(target)}, through a grant "
        f"{'' if on == own else 'on the database '}"
        f"to {found.name if (found := accounts.by_id(holder)) else PUBLIC}."
        for privilege, holder, on in remaining
    )


def _overlap(one: Grant, other: Grant) -> bool:
    shares_column = not (one.columns and other.columns) or bool(set(one.columns) & set(other.columns))
    return one.privilege == other.privilege and shares_column
