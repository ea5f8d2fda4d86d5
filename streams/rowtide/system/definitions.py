"""The names and columns of the system tables. No stored table may take one of these names."""

from functools import cache

from rowtide_schemas.schema import Column, RecordSchema
from rowtide_schemas.table import TableDefinition, TableName

SYSTEM_DATABASE = "system"
"""Only Rowtide writes there, so that not even an admin can edit the audit table."""

CLOCKED = frozenset({"last_heard", "last_seen", "staleness"})
"""The columns that time alone changes."""

# A column is TEXT unless it has a type here. Those of the key have a star.
_COLUMNS = {
    "accounts": "name*, kind, admin BOOLEAN, groups TEXT[]",
    "agents": "name*, kind, state, lag BIGINT, state_bytes BIGINT, tasks BIGINT, workers TEXT[], error",
    "archives": "name*, table, predicate, folder, state, lag BIGINT, tuples BIGINT, files BIGINT, "
    "bytes BIGINT, error",
    "columns": "table*, position INTEGER, name*, type, nullable BOOLEAN, key BOOLEAN, default, check",
    "databases": "name*",
    "grants": "account, privilege, object, columns, condition, lapsed BOOLEAN",
    "metrics": "name*, type, labels, query, state, series BIGINT, max_series BIGINT, error",
    "policies": "name*, tables, priority BIGINT, goals, hours, budget, mode, statement",
    "producers": "table, name, kind, state, predicate, columns TEXT[], answers TEXT[], history, "
    "staleness DOUBLE, last_heard TIMESTAMPTZ, copy_of, rows BIGINT, bytes BIGINT, connector, error, id*",
    "sinks": "name*, connector, query, state, lag BIGINT, suspended BIGINT, error",
    "sources": "name*, connector, tables, state, lag BIGINT, retained_bytes BIGINT, suspended BIGINT, error",
    "subscriptions": "account*, name*, table, state, lag BIGINT, query",
    "tables": "database*, name*, key, event_time, latest_retention, history_retention, kind",
    "views": "database*, name*, state, lag BIGINT, state_bytes BIGINT, suspended BIGINT, error",
    "workers": "worker*, last_seen TIMESTAMPTZ, tasks BIGINT, failing BIGINT",
}
NAMES = tuple(_COLUMNS)


def is_system_database(name: object) -> bool:
    return isinstance(name, str) and name.lower() == SYSTEM_DATABASE


def is_system_table(name: TableName) -> bool:
    return is_system_database(name.database) and name.table.lower() in _COLUMNS


@cache
def definition_of(table: str) -> TableDefinition:
    spelt = [each.partition(" ") for each in _COLUMNS[table].split(", ")]
    columns = (Column.from_sql(name.rstrip("*"), sql_type or "TEXT") for name, _, sql_type in spelt)
    return TableDefinition(
        TableName(SYSTEM_DATABASE, table),
        RecordSchema.build(table, SYSTEM_DATABASE, columns),
        key=tuple(name.rstrip("*") for name, _, _ in spelt if name.endswith("*")),
        is_foreign=True,
    )
