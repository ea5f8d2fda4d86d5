"""Finds what answers each SHOW."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from sqlglot import exp

from rowtide.catalog import Table
from rowtide.errors import QueryError
from rowtide.placement.listing import policies as show_policies
from rowtide.results import Result
from rowtide.sql.dialect import database_name, table_name
from rowtide.statements import (
    archives,
    connectors,
    foreign,
    granting,
    lineage,
    metrics,
    policies,
    showing,
    watching,
)
from rowtide.statements.accounts import AccountStatements
from rowtide.system.producers import producers
from rowtide.system.tables import SystemTable
from rowtide.views import listing
from rowtide_schemas.errors import suggestion

if TYPE_CHECKING:
    from rowtide.session import Session

_Answer = Result | Awaitable[Result]


def _databases(session: "Session") -> Result:
    return showing.databases(session.access)


def _tables(session: "Session", database: str | None) -> Result:
    return showing.tables(session.access, database)


def _subscriptions(session: "Session", *, of_all: bool = False) -> _Answer:
    hub = session.host.subscriptions
    return hub.all_named(session.access) if of_all else hub.named(session.access)


def _views(session: "Session", database: str | None) -> _Answer:
    return listing.views(session.engine.catalog, session.host.survey, session.access, database)


def _table(session: "Session", name: exp.Expr) -> Table:
    return session.access.table(table_name(name, session.database))


def _database(session: "Session", name: exp.Expr | None = None) -> str:
    return session.access.database_to_read(database_name(name) if name else session.database)


def columns(session: "Session", name: exp.Expr) -> Result:
    return showing.columns(session.access.definition(_table(session, name)))


def _schemas(session: "Session", name: exp.Expr) -> Result:
    table = _table(session, name)
    if session.access.definition(table) is not table.definition:
        session.access.require("SELECT", table, "SHOW SCHEMAS")
    return showing.schemas(session.engine.catalog, table)


def _table_statement(session: "Session", name: exp.Expr) -> str:
    table = _table(session, name)
    if isinstance(table, SystemTable):
        raise QueryError(f"No statement makes {table.name}. DESCRIBE gives its columns.")
    if table.is_foreign:
        return foreign.create_statement(session, table)
    if not table.is_view:
        return showing.create_statement(session.access.definition(table))
    session.access.require("SELECT", table, "SHOW CREATE")
    return listing.create_statement(session.engine.catalog.views.of(table), session.database)


LISTINGS: dict[str, Callable[["Session"], _Answer]] = {
    "ACCOUNTS": lambda session: AccountStatements(session).show_accounts(),
    "ACTIVITY": watching.activity,
    "AGENTS": watching.agents,
    "ARCHIVES": archives.show,
    "DATABASES": _databases,
    "GRANTS": granting.show,
    "IDENTITIES": lambda session: AccountStatements(session).show_identities(),
    "LINEAGE": lineage.lineage,
    "METRICS": metrics.show,
    "POLICIES": show_policies,
    "PRODUCERS": producers,
    "SINKS": partial(connectors.show, role="sink"),
    "SOURCES": partial(connectors.show, role="source"),
    "SUBSCRIPTIONS": _subscriptions,
    "TABLES": lambda session: _tables(session, _database(session)),
    "TOKENS": lambda session: AccountStatements(session).show_tokens(),
    "VIEWS": lambda session: _views(session, _database(session)),
    "WORKERS": watching.workers,
    "ALL SUBSCRIPTIONS": partial(_subscriptions, of_all=True),
    "ALL TABLES": partial(_tables, database=None),
    "ALL VIEWS": partial(_views, database=None),
}
LISTINGS_FROM: dict[str, Callable[["Session", exp.Expr], _Answer]] = {
    "COLUMNS": columns,
    "SCHEMAS": _schemas,
    "TABLES": lambda session, name: _tables(session, _database(session, name)),
    "VIEWS": lambda session, name: _views(session, _database(session, name)),
}
_STATEMENTS: dict[str, Callable[["Session", str], str]] = {
    "ARCHIVE": archives.create_statement,
    "METRIC": metrics.create_statement,
    "POLICY": policies.create_statement,
    "SINK": partial(connectors.create_statement, role="sink"),
    "SOURCE": partial(connectors.create_statement, role="source"),
}


async def show(session: "Session", statement: exp.Show) -> Result:
    words, subject = statement.name, statement.args.get("from_")
    if subject and words.startswith("CREATE "):
        sql = _create_statement(session, words.removeprefix("CREATE "), subject)
        return Result.of_rows([{"sql": sql}], sql="string")
    if words not in (LISTINGS_FROM if subject else LISTINGS):
        raise _mistake(words)
    answer = LISTINGS_FROM[words](session, subject) if subject else LISTINGS[words](session)
    return answer if isinstance(answer, Result) else await answer


def _create_statement(session: "Session", kind: str, name: exp.Expr) -> str:
    if kind in ("TABLE", "VIEW", "FOREIGN TABLE"):
        return _table_statement(session, name)
    if kind not in _STATEMENTS:
        raise QueryError(f"SHOW CREATE takes TABLE, VIEW, {', '.join(_STATEMENTS)}, and not {kind}.")
    session.access.require_admin(f"run SHOW CREATE {kind}")
    return _STATEMENTS[kind](session, database_name(name))


def _mistake(words: str) -> QueryError:
    forms = [f"SHOW {each}" for each in LISTINGS] + [f"SHOW {each} FROM name" for each in LISTINGS_FROM]
    if meant := [form for form in forms if words.split()[:1] == form.split()[1:2]]:
        return QueryError(f"Write {' or '.join(meant)}.")
    near = suggestion(words[:40], LISTINGS)
    return QueryError(f"Write SHOW CREATE TABLE name, or one of: {', '.join(forms)}.{near}")
