"""CREATE APPLICATION"""

from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING

from rowtide.applications.finding import find
from rowtide.backend import Options
from rowtide.catalog.applications import CHANGELOG, PROMPTS
from rowtide.catalog.journal import Draft
from rowtide.errors import AlreadyExists
from rowtide.sql.application_syntax import CreateApplication
from rowtide.sql.dialect import parse_one
from rowtide.suspense.entries import ENTRY
from rowtide_schemas.table import TableName

if TYPE_CHECKING:
    from rowtide.session import Session

_STORED = ("format", "streams", "references", "outputs", "answers")


async def create(session: "Session", statement: CreateApplication) -> None:
    """Whoever runs it again finishes one that was cut off."""

    def claim(draft: Draft) -> None:
        tables = [each for each in catalog.tables(foreign=True) if each.name.database.lower() == name]
        catalog.applications.claim(draft, name, {part: getattr(blueprint, part) for part in _STORED}, tables)

    session.access.require_admin("create an application")
    catalog, blueprint = session.engine.catalog, find(name := statement.name.lower())
    with suppress(AlreadyExists) if statement.args["exists"] else nullcontext():
        await catalog.journal.change(claim)
        trusted = session.host.session(database=name)
        for each in (f"CREATE DATABASE IF NOT EXISTS {name}", *blueprint.statements):
            await trusted.execute(parse_one(each), {}, Options())
        await catalog.registry.register(ENTRY.text)
        home = catalog.table(TableName(name, blueprint.outputs[0]))
        await catalog.own_topic(home, CHANGELOG, 1, compacted=True)
        await catalog.own_topic(home, PROMPTS, 1)
        await catalog.journal.change(lambda draft: catalog.applications.complete(draft, name))
