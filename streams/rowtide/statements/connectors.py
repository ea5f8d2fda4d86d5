"""CREATE, ALTER, DROP, VERIFY and SHOW, of sources and sinks."""

import asyncio
import uuid
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any

from sqlglot import exp

from rowtide.catalog.connectors import Connector
from rowtide.connectors import lifecycle
from rowtide.connectors.finding import find, kinds
from rowtide.connectors.listing import listing
from rowtide.connectors.verifying.verification import verify
from rowtide.errors import AlreadyExists, NotFound, QueryError
from rowtide.results import Result
from rowtide.sql.application_syntax import CreateApplication
from rowtide.sql.connector_syntax import ConnectorStatement
from rowtide.sql.dialect import parse_one, with_user
from rowtide.sql.source import source as source_text
from rowtide.statements import applications
from rowtide.statements.definitions import Definer
from rowtide_schemas.table import check_name

if TYPE_CHECKING:
    from rowtide.session import Session


async def run(session: "Session", statement: ConnectorStatement, definer: Definer) -> Result:
    engine, role, action = session.engine, statement.args["role"], statement.args["action"]
    session.access.require_admin(f"manage {role}s")
    given = definer.option_values((each.left.name, each.right) for each in statement.args["options"] or ())
    result = Result.of_rows()
    with (
        suppress(AlreadyExists if action == "CREATE" else NotFound)
        if statement.args["exists"]
        else nullcontext()
    ):
        if action == "CREATE":
            connector = _new(session, statement, given)
            if role == "source":
                await lifecycle.create_source(engine, await _placed(session, connector))
            else:
                query = with_user(parse_one(source_text(statement.args["query"])), session.user)
                result.warnings += await lifecycle.create_sink(engine, connector, query.text)
        elif action in ("VERIFY", "REPAIR"):
            sink = engine.catalog.connectors.get(statement.name, role)
            result = await verify(engine, sink, repair=action == "REPAIR")
        elif action == "DROP":
            result.warnings += await lifecycle.drop(
                engine, engine.catalog.connectors.get(statement.name, role), statement.args["force"]
            )
        elif action == "PROMOTE":
            result.warnings.append(
                await lifecycle.promote(engine, engine.catalog.connectors.get(statement.name, role))
            )
        else:
            connector = engine.catalog.connectors.get(statement.name, role)
            result.warnings += await lifecycle.alter(engine, connector, action, given)
    return result


def _new(session: "Session", statement: ConnectorStatement, given: Mapping[str, Any]) -> Connector:
    role, options = statement.args["role"], lifecycle.set_options(given)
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
    await applications.create(session, CreateApplication(this=exp.to_identifier(name), exists=True))
    return source._replace(database=name)


async def show(session: "Session", role: str) -> Result:
    session.access.require_admin(f"list {role}s")
    return await listing(session.engine, role, await session.host.survey.connectors(role, fresh=True))
