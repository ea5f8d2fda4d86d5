"""CREATE APPLICATION"""

import asyncio
from collections.abc import Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any

from rowtide.applications.databases import new_place, open_database, prompt
from rowtide.applications.finding import find
from rowtide.applications.options import check_options
from rowtide.backend import Options
from rowtide.catalog.applications import CHANGELOG, PROMPTS, duty_role
from rowtide.catalog.journal import Draft
from rowtide.sql.dialect import parse_one
from rowtide.sql.object_syntax import CreateApplication
from rowtide.statements.existence import conditionally
from rowtide.suspense.entries import ENTRY
from rowtide_schemas.table import TableName

if TYPE_CHECKING:
    from rowtide.session import Session

_STORED = ("format", "streams", "references", "outputs", "answers")


async def create(session: "Session", statement: CreateApplication, given: Mapping[str, Any] = {}) -> None:
    """Whoever runs it again finishes one that was cut off."""

    def claim(draft: Draft) -> None:
        tables = [each for each in catalog.tables(foreign=True) if each.name.database.lower() == name]
        catalog.applications.claim(draft, name, parts, tables)

    session.access.require_admin("create an application")
    catalog, blueprint = session.engine.catalog, await asyncio.to_thread(find, name := statement.name.lower())
    check_options(name, given)
    parts = {part: getattr(blueprint, part) for part in _STORED} | {"duties": list(blueprint.duties)}
    parts |= new_place(name, given.get("url")) if blueprint.database else {"url": None, "file": None}
    with conditionally(statement, lambda: catalog.applications.entry(name).get("state") == "ready"):
        await catalog.journal.change(claim)
        claimed = catalog.applications.entry(name)
        if blueprint.database:
            place = claimed["id"], claimed["url"], claimed["file"]
            with closing(open_database(session.engine.log, name, *place)) as database:
                await asyncio.to_thread(database.create)
        trusted = session.host.session(database=name)
        for each in (f"CREATE DATABASE IF NOT EXISTS {name}", *blueprint.statements):
            await trusted.execute(parse_one(each), {}, Options())
        await catalog.registry.register(ENTRY.text)
        home = catalog.table(TableName(name, blueprint.outputs[0]))
        await catalog.own_topic(home, CHANGELOG, 1, compacted=True)
        for role in (PROMPTS, *map(duty_role, blueprint.duties)):
            await catalog.own_topic(home, role, 1)
        await catalog.journal.change(lambda draft: catalog.applications.complete(draft, claimed))
        if blueprint.database and (installed := catalog.applications.find(name)):
            # One that was taken over has rows to publish, which queries must wait for.
            await session.engine.log.append([prompt(installed)])
