"""CREATE, ALTER and DROP, of tables and of databases. Views and foreign tables are dropped here too."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from sqlglot import exp

from rowtide.catalog import Table
from rowtide.catalog.journal import Draft
from rowtide.errors import IncompatibleSchema, NotFound, QueryError
from rowtide.placement.copies import refuse_outlasting
from rowtide.sql.dialect import database_name, table_name
from rowtide.statements.definitions import Definer
from rowtide.statements.existence import conditionally, is_taken_by, require_free
from rowtide.statements.granting import give_to_creator
from rowtide.system.definitions import is_system_table
from rowtide_schemas.producers import require_readable
from rowtide_schemas.schema import RecordSchema
from rowtide_schemas.table import TableDefinition, TableName, TableOptions

if TYPE_CHECKING:
    from rowtide.session import Session


async def create(session: "Session", statement: exp.Create, definer: Definer) -> None:
    catalog, access = session.engine.catalog, session.access
    if statement.kind == "DATABASE":
        access.require_admin("create a database")
        with conditionally(statement, lambda: True):
            await catalog.create_database(database_name(statement.this))
        return
    name = table_name(statement.this, session.database)
    name = TableName(access.database(name.database), name.table)
    access.require("CREATE", name.database)
    with conditionally(statement, lambda: is_taken_by(session, name, "table")):
        if definer.options(statement).get("topic") is None:
            definition = await asyncio.to_thread(definer.create, statement, name)
        else:
            definition = await _adopting(session, statement, name, definer)
        require_free(session, name)
        await give_to_creator(session, await catalog.create_table(definition))


async def _adopting(
    session: "Session", statement: exp.Create, name: TableName, definer: Definer
) -> TableDefinition:
    """A table on an existing topic. It must be able to read the topic's latest schema."""
    catalog, given = session.engine.catalog, definer.options(statement)
    session.access.require_admin("adopt a topic")
    require_free(session, name)
    source = TableOptions().updated(
        {option: given.get(option) for option in ("topic", "registry", "subject")}
    )
    topic = await catalog.adoptions.topic(str(source.topic))
    latest = RecordSchema.parse(
        await catalog.adoptions.latest_schema(source.registry, source.adopted_subject)
    )
    implied: dict[str, object] = {"partitions": topic.partition_count}
    if not statement.find(exp.ColumnDef):
        implied["schema"] = latest.text
    definition = await asyncio.to_thread(definer.create, statement, name, implied)
    try:
        require_readable(definition, latest)
    except IncompatibleSchema as error:
        raise IncompatibleSchema(
            f"{name} could not read the subject {source.adopted_subject}: {error}."
        ) from None
    return definition


async def alter(session: "Session", statement: exp.Alter, definer: Definer) -> None:
    try:
        table = session.access.table(table_name(statement.this, session.database))
    except NotFound:
        if statement.args.get("exists"):
            return
        raise
    session.access.require("ALTER", table)
    if table.is_view:
        raise QueryError(
            f"{table.name} is a view. Change it with CREATE OR REPLACE MATERIALIZED VIEW, or ALTER VIEW."
        )

    def altered(before: TableDefinition) -> TableDefinition:
        after = definer.alter(before, statement)
        if after.options.registry != before.options.registry:
            session.access.require_admin("change a table's registry")
        session.engine.catalog.connectors.refuse_altering(table, after)
        refuse_outlasting(session, table, after)
        return after

    await session.engine.catalog.alter_table(table.name, altered)


def _require_may_drop(session: "Session", table: Table) -> None:
    """Dropping a table drops its archives and metrics, and those of the views that are built on it."""
    catalog = session.engine.catalog
    draft = Draft(catalog.journal)
    doomed = {table.id: table.name, **catalog.views.built_on(draft, table.id)}
    if any(archive.table_id in doomed for archive in catalog.archives.all()):
        session.access.require_admin("drop what an archive reads")
    if catalog.metrics.reading(draft, doomed.values()):
        session.access.require_admin("drop what a metric reads")


async def drop(session: "Session", statement: exp.Drop) -> None:
    catalog, access, cascade = session.engine.catalog, session.access, bool(statement.args.get("cascade"))
    if statement.kind == "DATABASE":
        access.require_admin("drop a database")
        for database in map(database_name, statement.args["tables"]):
            with conditionally(statement, partial(_has_database, session, database)):
                access.require("DROP", database)
                await catalog.drop_database(database, cascade=cascade)
    else:
        names = [table_name(each, session.database) for each in statement.args["tables"]]
        for name, was_there in [(name, catalog.find(name)) for name in names]:
            # It may have gone with one that was named before it.
            if catalog.find(name) or not was_there:
                with conditionally(statement, partial(catalog.find, name)):
                    await _drop_table(session, name, str(statement.kind).lower(), cascade=cascade)
    await session.engine.forget_dropped()


def _has_database(session: "Session", name: str) -> bool:
    return name.lower() in map(str.lower, session.engine.catalog.databases())


async def _drop_table(session: "Session", name: TableName, kind: str, *, cascade: bool) -> None:
    catalog, access = session.engine.catalog, session.access
    # An admin's DROP TABLE also finishes off one that was left half made or half dropped.
    if catalog.find(name) or is_system_table(name) or not access.is_admin or kind != "table":
        access.require("DROP", table := access.table(name))
        if kind != table.kind and (kind, table.kind) != ("table", "foreign table"):
            keyword = "MATERIALIZED VIEW" if table.is_view else table.kind.upper()
            raise QueryError(f"{table.name} is a {table.kind}, and not a {kind}. Write DROP {keyword}.")
        _require_may_drop(session, table)
    await catalog.drop_table(name, cascade=cascade)
