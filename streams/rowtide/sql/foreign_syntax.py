"""The grammar of foreign tables, and of their producers, replicas and caches."""

from sqlglot import exp

from rowtide.sql.forms import Grammar, OwnStatement, Reader
from rowtide.sql.object_syntax import DROP_SEVERAL, dropping


class CreateForeignTable(OwnStatement):
    """`this` is the CREATE TABLE that has its name and columns."""


class ProducerStatement(OwnStatement):
    """Its `action` is CREATE or DROP, and its `kind` producer, replica or cache."""


def _table(reader: Reader) -> exp.Expr:
    if reader.verb == "DROP":
        return dropping(reader)
    table = exp.Create(this=reader.parser._parse_schema(reader.table()), kind="TABLE")
    return reader.statement(CreateForeignTable, table, options=reader.with_options(), where=reader.where())


def _producer(reader: Reader) -> exp.Expr:
    name = reader.name()
    reader.require("FOR")
    table = reader.table()
    if reader.verb == "DROP":
        return reader.statement(ProducerStatement, name, table=table)
    columns, options = reader.columns(), reader.with_options()
    return reader.statement(
        ProducerStatement, name, table=table, columns=columns, options=options, where=reader.where()
    )


_PRODUCER = Grammar(
    _producer,
    {
        "CREATE": "CREATE [OR REPLACE] {} [IF NOT EXISTS] name FOR table [(columns)] WITH (...) [WHERE ...]",
        "DROP": "DROP {} [IF EXISTS] name FOR table",
    },
    {"ALTER": "Write CREATE OR REPLACE {} to change one."},
)

GRAMMARS = {
    "FOREIGN TABLE": Grammar(
        _table,
        {
            "CREATE": "CREATE {} [IF NOT EXISTS] name [(column type, ...)] [WITH (...) [WHERE ...]]",
            "DROP": DROP_SEVERAL,
        },
        {"ALTER": "A foreign table cannot be altered. Drop it and create it again, which loses no row."},
    ),
    **dict.fromkeys(("PRODUCER", "REPLICA", "CACHE"), _PRODUCER),
}
