"""CREATE, ALTER, DROP, VERIFY and SHOW, of sources and sinks."""

import asyncio
import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

from rowtide.catalog.connectors import Connector
from rowtide.connectors import lifecycle
from rowtide.connectors.finding import find, kinds
from rowtide.connectors.listing import listing
from rowtide.connectors.verifying.verification import verify
from rowtide.errors import AlreadyExists, QueryError
from rowtide.results import Result
from rowtide.sql.dialect import in_database, parse_one, quote, with_clause, with_user
from rowtide.sql.object_syntax import ConnectorStatement, CreateApplication
from rowtide.sql.source import source as source_text
from rowtide.statements import applications
from rowtide.statements.definitions import Definer
from rowtide.statements.existence import conditionally
from rowtide_schemas.table import check_name

if TYPE_CHECKING:
    from rowtide.session import Session


async def run(session: "Session", statement: ConnectorStatement, definer: Definer) -> Result:
    entries, name, role = session.engine.catalog.connectors, statement.name, statement.kind
    session.access.require_admin(f"manage {role}s")
    given, result = definer.options(statement), Result.of_rows()
    if statement.action == "VERIFY":
        return await verify(session.engine, entries.get(name, role), repair=bool(statement.text("ending")))
    with conditionally(statement, lambda: (found := entries.find(name)) and found.role == role):
        result.warnings += await _change(session, statement, given)
    return result


async def _change(
    session: "Session", statement: ConnectorStatement, given: Mapping[str, Any]
) -> Sequence[str]:
    """Returns any warnings."""
    engine = session.engine
    if statement.action == "CREATE":
        connector = _new(session, statement, given)
        if statement.kind == "source":
            return await lifecycle.create_source(engine, await _placed(session, connector))
        query = with_user(parse_one(source_text(statement.expression)), session.user)
        return await lifecycle.create_sink(engine, connector, query.text)
    connector = engine.catalog.connectors.get(statement.name, statement.kind)
    if statement.action == "DROP":
        return await lifecycle.drop(engine, connector, bool(statement.text("ending")))
    if statement.action == "PROMOTE":
        return [await lifecycle.promote(engine, connector)]
    return await lifecycle.alter(engine, connector, statement.action, given)


def _new(session: "Session", statement: ConnectorStatement, given: Mapping[str, Any]) -> Connector:
    role, options = cast(Literal["source", "sink"], statement.kind), lifecycle.set_options(given)
    check_name(role, statement.name)
    if taken := session.engine.catalog.connectors.find(statement.name):
        lifecycle.require_ready(taken)
        raise AlreadyExists(f"The {taken} already exists.")
    if not (kind := options.pop("connector", None)):
        raise QueryError(f"Give the option connector, as one of: {', '.join(kinds(role))}.")
    database = session.access.database(session.database)
    session.access.require("CREATE", database)
    return Connector(uuid.uuid4().hex, statement.name, role, str(kind).lower(), database, options)


async def _placed(session: "Session", source: Connector) -> Connector:
    """One that feeds an application does so from whichever database it is created in."""
    if not (name := (await asyncio.to_thread(find, source.kind, source.role)).application):
        return source
    await applications.create(session, CreateApplication(this=name, action="CREATE", exists=True))
    return source._replace(database=name)


async def show(session: "Session", role: str) -> Result:
    session.access.require_admin(f"list {role}s")
    return await listing(session.engine, role, await session.host.survey.connectors(role, fresh=True))


def create_statement(session: "Session", name: str, role: str) -> str:
    connector = session.engine.catalog.connectors.get(name, role)
    options = with_clause({"connector": connector.kind, **connector.options})
    query = f" AS\n{connector.reading.query}" if connector.reading else ""
    sql = f"CREATE {role.upper()} {quote(connector.name)}{options}{query}"
    return in_database(connector.database, session.database, sql)
