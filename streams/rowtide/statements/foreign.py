"""CREATE FOREIGN TABLE, and CREATE and DROP of producers, replicas and caches."""

import asyncio
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from sqlglot import exp

from rowtide.catalog import Table
from rowtide.catalog.journal import Draft
from rowtide.catalog.producers import ON_DEMAND, Producer, Role
from rowtide.errors import AlreadyExists, QueryError
from rowtide.mediation.defining import Sketch, checked_predicate
from rowtide.sql.dialect import quote, table_name, with_clause
from rowtide.sql.foreign_syntax import CreateForeignTable, ProducerStatement
from rowtide.sql.source import source
from rowtide.statements.definitions import Definer
from rowtide.statements.existence import conditionally, is_taken_by, require_free
from rowtide.statements.showing import table_elements
from rowtide_schemas.schema import Column, RecordSchema
from rowtide_schemas.table import TableDefinition, TableName, check_name

if TYPE_CHECKING:
    from rowtide.session import Session


async def create_table(session: "Session", statement: CreateForeignTable, definer: Definer) -> None:
    access = session.access
    access.require_admin("create a foreign table, which reaches files and hosts")
    name = table_name(statement.this.this, session.database)
    name = TableName(access.database(name.database), name.table)
    access.require("CREATE", name.database)
    with conditionally(statement, lambda: is_taken_by(session, name, "foreign table")):
        require_free(session, name)
        await _create_table(session, statement, name, definer)


async def _create_table(
    session: "Session", statement: CreateForeignTable, name: TableName, definer: Definer
) -> None:
    catalog, given = session.engine.catalog, definer.options(statement)
    own = {"event_time": given.pop("event_time", None)}

    def define(columns: Sequence[Column] | None = None) -> TableDefinition:
        implied = {"schema": RecordSchema.build(name.table, name.database, columns).text} if columns else {}
        table = definer.create(statement.this, name, own | implied)
        if table.checks or statement.this.find(exp.DefaultColumnConstraint):
            raise QueryError("A foreign table takes no CHECK or DEFAULT. Those are for its sources to have.")
        firm = (
            replace(each, nullable=False) if each.name in table.key else each for each in table.schema.columns
        )
        return replace(table, schema=table.schema.with_columns(firm), is_foreign=True)

    check_name("table", name.table)
    declared = await asyncio.to_thread(define) if statement.this.find(exp.ColumnDef) else None
    if declared and not (given or statement.args["where"]):
        await catalog.create_table(declared)
        return
    first = str(given.pop("producer", None) or name.table)
    sketch = Sketch.of(first, "producer", given, _where(statement), _creator(session))
    shape = await sketch.shape(session.host.mediator.connections, declared.schema.columns if declared else ())
    definition = declared or await asyncio.to_thread(define, sketch.columns_of(shape))
    entry = await asyncio.to_thread(sketch.fitted, definition, shape, session.duck)

    def include(draft: Draft, stored: Mapping[str, Any]) -> None:
        catalog.producers.include(draft, entry.model_copy(update={"table_id": stored["id"]}))

    await catalog.create_table(definition, include)


async def run(session: "Session", statement: ProducerStatement, definer: Definer) -> None:
    entries, role, name = session.engine.catalog.producers, cast(Role, statement.kind), statement.name
    table = session.access.table(table_name(statement.args["table"], session.database))
    taken, is_drop = entries.find(table, name), statement.action == "DROP"
    if not (is_drop and taken and taken.connector == ON_DEMAND and taken.creator == _creator(session)):
        session.access.require_admin(f"manage {role}s")
    if not table.is_foreign:
        raise QueryError(
            f"{table.name} is not a foreign table. Its copies are views, archives and sinks, "
            "and its producers are whoever publishes to it."
        )
    if session.access.is_admin:
        session.access.require("ALTER", table)
    else:
        # A grant on some rows is enough to have registered it.
        session.access.sight(table, "INSERT")
    with conditionally(statement, lambda: (found := entries.find(table, name)) and found.role == role):
        if is_drop:
            await entries.drop(table, name, role)
        elif taken and not statement.args["replace"]:
            raise AlreadyExists(f"The {taken} of {table.name} already exists.")
        else:
            entry = await defined(session, table, statement, definer)
            await entries.add(table, entry, replaces=lambda _: statement.args["replace"])
    if taken and (is_drop or statement.args["replace"]):
        await session.host.mediator.caches.forget_dropped()


async def defined(
    session: "Session", table: Table, statement: ProducerStatement, definer: Definer
) -> Producer:
    """The entry that a CREATE asks for."""
    mediator, definition, role = session.host.mediator, table.definition, cast(Role, statement.kind)
    given, where = definer.options(statement), _where(statement)
    chosen = [definition.column(each).name for each in statement.args["columns"]]
    if chosen and role == "producer":
        raise QueryError(
            "A producer gives every column, so it lists none. Its WHERE can fix one that it lacks."
        )
    original = None if role == "producer" else _original(session, table, given.pop("producer", None), role)
    if role == "cache":
        check_name(role, statement.name)
        await asyncio.to_thread(checked_predicate, where, definition.schema, session.duck)
        cache = Producer(
            id=uuid.uuid4().hex,
            name=statement.name,
            table_id=table.id,
            role=role,
            where=where,
            columns={name: name for name in chosen or definition.schema.names},
            original=original.name if original else None,
            creator=_creator(session),
        )
        return await mediator.caches.define(table, cache, given)
    sketch = Sketch.of(statement.name, role, given, where, _creator(session))
    shape = await sketch.shape(
        mediator.connections, [*map(definition.column, chosen)] or definition.schema.columns
    )
    entry = await asyncio.to_thread(sketch.fitted, definition, shape, session.duck, chosen, original)
    return entry.model_copy(update={"table_id": table.id})


def _original(session: "Session", table: Table, name: object, role: str) -> Producer | None:
    """A replica is of one producer, since it cannot hold the rows of one that joins later."""
    entries = session.engine.catalog.producers
    if name is not None:
        return entries.get(table, str(name), "producer")
    if role == "cache":
        return None
    producers = [each for each in entries.of(table) if each.role == "producer"]
    if len(producers) != 1:
        raise QueryError(
            f"{table.name} has {len(producers)} producers. Name the one to copy: producer = '...'."
        )
    return producers[0]


def create_statement(session: "Session", table: Table) -> str:
    """Where its rows are is for admins."""
    definition, name = session.access.definition(table), ".".join(map(quote, table.name))
    time = definition.options.event_time
    options = with_clause({"event_time": time} if time else {})
    statements = [f"CREATE FOREIGN TABLE {name} {table_elements(definition)}{options}"]
    entries = session.engine.catalog.producers.of(table) if session.access.is_admin else []
    entries.sort(key=lambda entry: entry.role != "producer")
    statements += [_statement(each, name) for each in entries if each.connector != ON_DEMAND]
    return ";\n".join(statements)


def _statement(entry: Producer, table: str) -> str:
    options: dict[str, Any] = {"connector": entry.connector, **entry.options, "producer": entry.original}
    options |= {f"column.{name}": own for name, own in entry.columns.items() if own != name}
    if entry.connector:
        options["timeout"] = f"{entry.timeout:.3f}s"
    if entry.role == "replica":
        options["staleness"] = f"{entry.staleness:.3f}s"
    columns = "" if entry.role == "producer" else f" ({', '.join(map(quote, entry.columns))})"
    listed = with_clause({name: value for name, value in options.items() if value is not None})
    where = f" WHERE {entry.where}" if entry.where else ""
    return f"CREATE {entry.role.upper()} {quote(entry.name)} FOR {table}{columns}{listed}{where}"


def _where(statement: exp.Expr) -> str | None:
    return source(where) if (where := statement.args["where"]) else None


def _creator(session: "Session") -> str | None:
    return account.id if (account := session.access.account) else None
