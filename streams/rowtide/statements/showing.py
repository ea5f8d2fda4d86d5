"""SHOW and DESCRIBE."""

import json
from contextlib import suppress
from typing import Any

from rowtide.access.access import Access
from rowtide.catalog import Catalog, Table
from rowtide.catalog.table_subjects import TableSubject
from rowtide.errors import Forbidden, QueryError
from rowtide.output.spelling import plain_json
from rowtide.results import Result
from rowtide.sql.dialect import literal, quote, with_clause
from rowtide.system.definitions import is_system_database
from rowtide.system.tables import system_tables
from rowtide_schemas.schema import Column
from rowtide_schemas.table import TableDefinition

_DESCRIBED = {
    "name": "string",
    "type": "string",
    "nullable": "bool",
    "key": "bool",
    "default": "string",
    "check": "string",
}


def databases(access: Access) -> Result:
    return Result.of_rows([{"name": name} for name in access.databases()], name="string")


def tables(access: Access, database: str | None) -> Result:
    """The system tables are listed only with their own database."""
    rows, found = [], access.tables(database, foreign=True)
    if is_system_database(database):
        found = sorted([*found, *system_tables()], key=lambda table: table.name.topic)
    for table in found:
        row: dict[str, Any] = {"database": table.name.database, "name": table.name.table, "kind": table.kind}
        with suppress(Forbidden):
            known = access.definition(table)
            row |= {"key": ", ".join(known.shown.key) or None, **known.options.model_dump()}
        rows.append(row)
    texts = dict.fromkeys(
        ("database", "name", "key", "event_time", "latest_retention", "history_retention", "kind"), "string"
    )
    return Result.of_rows(rows, **texts)


def columns(definition: TableDefinition) -> Result:
    return Result.of_rows(_described(definition), **_DESCRIBED)


def all_columns(access: Access) -> Result:
    rows = []
    for table in access.tables(foreign=True):
        with suppress(Forbidden):
            described = enumerate(_described(access.definition(table)), 1)
            rows += [{"table": str(table.name), "position": place, **row} for place, row in described]
    return Result.of_rows(rows, table="string", position="int32", **_DESCRIBED)


def _described(definition: TableDefinition) -> list[dict[str, Any]]:
    return [
        {
            "name": column.name,
            "type": column.sql_type,
            "nullable": column.nullable,
            "key": column.name in definition.key,
            "default": _default_sql(definition, column),
            "check": " AND ".join(
                f"({check.condition})" for check in definition.checks if column.name in check.columns
            )
            or None,
        }
        for column in definition.shown.schema.columns
    ]


def schemas(catalog: Catalog, table: Table) -> Result:
    """The versions of the table's subject in the schema registry."""
    table.require_log()
    if table.adoption:
        name = table.definition.options.adopted_subject
        raise QueryError(f"{table.name} adopts a topic, whose schemas are under the subject {name}.")
    subject = TableSubject(catalog, table, "value").read()
    rows = [
        {
            "subject": subject.name,
            "version": number,
            "id": schema_id,
            "schema": catalog.registry.text(schema_id),
        }
        for number, schema_id, _ in subject.versions
    ]
    return Result.of_rows(rows, subject="string", version="int32", id="int32", schema="string")


def create_statement(definition: TableDefinition) -> str:
    name, options = ".".join(map(quote, definition.name)), definition.options.model_dump(exclude_none=True)
    return f"CREATE TABLE {name} {table_elements(definition)}{with_clause(options)}"


def table_elements(definition: TableDefinition) -> str:
    elements = []
    for column in definition.schema.columns:
        default = _default_sql(definition, column)
        clauses = ["" if column.nullable else " NOT NULL", f" DEFAULT {default}" if default else ""]
        elements.append(f"{quote(column.name)} {column.sql_type}{''.join(clauses)}")
    if definition.key:
        elements.append(f"PRIMARY KEY ({', '.join(map(quote, definition.key))})")
    elements += [f"CONSTRAINT {quote(check.name)} CHECK ({check.condition})" for check in definition.checks]
    return "(\n  " + ",\n  ".join(elements) + "\n)"


def _default_sql(definition: TableDefinition, column: Column) -> str | None:
    if column.name in definition.computed_defaults:
        return definition.computed_defaults[column.name]
    if not column.default_value.is_valid:
        return None
    value = plain_json(column.default_value.as_py(maps_as_pydicts="strict"))
    if isinstance(value, bool | int | float):
        return json.dumps(value)
    return literal(value if isinstance(value, str) else json.dumps(value))
