"""The grammar of each kind of object but foreign tables and accounts."""

from sqlglot import exp

from rowtide.sql.forms import Grammar, OwnStatement, Reader


class ViewStatement(OwnStatement):
    """Its `action` is CREATE, PAUSE, RESUME, SET or EXPLAIN."""


class ArchiveStatement(OwnStatement):
    """Its `action` is CREATE, SET or DROP."""


class ConnectorStatement(OwnStatement):
    """Its `action` is CREATE, PAUSE, RESUME, RESET, PROMOTE, SET, DROP or VERIFY."""


class MetricStatement(OwnStatement):
    """Its `action` is CREATE or DROP."""


class PolicyStatement(OwnStatement):
    """Its `action` is CREATE, SET or DROP."""


class CreateApplication(OwnStatement):
    pass


class DropSubscription(OwnStatement):
    pass


def dropping(reader: Reader) -> exp.Drop:
    """Of any kind of table, or of databases."""
    names, ending = reader.several(reader.table), reader.takes("CASCADE", "RESTRICT")
    reader.end()
    kind = reader.kind.removeprefix("MATERIALIZED ")
    return exp.Drop(kind=kind, exists=reader.exists, tables=names, cascade=ending == "CASCADE")


def _altering(reader: Reader, node: type[OwnStatement], name: object, *actions: str) -> OwnStatement:
    action = reader.require(*actions, "SET")
    return reader.statement(node, name, action=action, options=reader.options() if action == "SET" else [])


def _database(reader: Reader) -> exp.Expr:
    if reader.verb == "DROP":
        return dropping(reader)
    name = reader.table()
    reader.end()
    return exp.Create(this=name, kind="DATABASE", exists=reader.exists)


def _view(reader: Reader) -> exp.Expr:
    if reader.verb == "DROP":
        return dropping(reader)
    name = reader.table()
    if reader.verb == "ALTER":
        return _altering(reader, ViewStatement, name, "PAUSE", "RESUME")
    if reader.verb == "EXPLAIN":
        return reader.statement(ViewStatement, name)
    columns, options = reader.columns(), reader.with_options()
    return reader.statement(ViewStatement, name, columns=columns, options=options, expression=reader.query())


def _archive(reader: Reader) -> exp.Expr:
    name = reader.name()
    if reader.verb == "ALTER":
        return _altering(reader, ArchiveStatement, name)
    if reader.verb == "DROP":
        return reader.statement(ArchiveStatement, name, ending=reader.takes("FORCE", "PURGE"))
    options = reader.expect(reader.with_options())
    reader.require("AS SELECT * FROM")
    return reader.statement(
        ArchiveStatement, name, options=options, table=reader.table(), where=reader.where()
    )


def _connector(reader: Reader) -> exp.Expr:
    name = reader.name()
    if reader.verb == "ALTER":
        return _altering(reader, ConnectorStatement, name, "PAUSE", "RESUME", "RESET", "PROMOTE")
    if reader.verb != "CREATE":
        ending = reader.takes("FORCE" if reader.verb == "DROP" else "REPAIR")
        return reader.statement(ConnectorStatement, name, ending=ending)
    options = reader.expect(reader.with_options())
    query = reader.query() if reader.kind == "SINK" else None
    return reader.statement(ConnectorStatement, name, options=options, expression=query)


def _metric(reader: Reader) -> exp.Expr:
    name = reader.name()
    if reader.verb == "DROP":
        return reader.statement(MetricStatement, name)
    return reader.statement(MetricStatement, name, options=reader.with_options(), expression=reader.query())


def _policy(reader: Reader) -> exp.Expr:
    name = reader.name()
    if reader.verb == "ALTER":
        return _altering(reader, PolicyStatement, name)
    if reader.verb == "DROP":
        return reader.statement(PolicyStatement, name, ending=reader.takes("KEEP COPIES"))
    reader.require("FOR")
    tables = reader.several(reader.table)
    return reader.statement(
        PolicyStatement, name, tables=tables, options=reader.expect(reader.with_options())
    )


def _application(reader: Reader) -> exp.Expr:
    return reader.statement(CreateApplication, reader.name(), options=reader.with_options())


def _subscription(reader: Reader) -> exp.Expr:
    return reader.statement(DropSubscription, reader.word(), account=reader.takes("FOR") and reader.word())


DROP_SEVERAL = "DROP {} [IF EXISTS] name, ... [CASCADE]"
_SET = "SET (option = value, ...)"
_OF_VIEWS = {
    "ALTER": f"ALTER {{}} [IF EXISTS] name PAUSE | RESUME | {_SET}. CREATE OR REPLACE changes its query",
    "DROP": DROP_SEVERAL,
    "EXPLAIN": "EXPLAIN {} name",
}
_OF_CONNECTORS = {
    "CREATE": "CREATE {} [IF NOT EXISTS] name WITH (connector = '...', ...)",
    "ALTER": f"ALTER {{}} [IF EXISTS] name PAUSE | RESUME | RESET | PROMOTE | {_SET}",
    "DROP": "DROP {} [IF EXISTS] name [FORCE]",
}
_REPLACEABLE = "CREATE [OR REPLACE] {} [IF NOT EXISTS] name"

GRAMMARS = {
    "DATABASE": Grammar(_database, {"CREATE": "CREATE {} [IF NOT EXISTS] name", "DROP": DROP_SEVERAL}),
    "TABLE": Grammar(dropping, {"DROP": DROP_SEVERAL}),
    "MATERIALIZED VIEW": Grammar(
        _view,
        {"CREATE": f"{_REPLACEABLE} [(columns)] [WITH (option = value, ...)] AS SELECT ..."} | _OF_VIEWS,
    ),
    "VIEW": Grammar(
        _view,
        _OF_VIEWS,
        {"CREATE": "Every view is stored and kept up to date. Write CREATE MATERIALIZED VIEW."},
    ),
    "ARCHIVE": Grammar(
        _archive,
        {
            "CREATE": "CREATE {} [IF NOT EXISTS] name WITH (url = '...') AS SELECT * FROM table [WHERE ...]",
            "ALTER": f"ALTER {{}} [IF EXISTS] name {_SET}",
            "DROP": "DROP {} [IF EXISTS] name [FORCE | PURGE]",
        },
    ),
    "SOURCE": Grammar(_connector, _OF_CONNECTORS),
    "SINK": Grammar(
        _connector,
        _OF_CONNECTORS
        | {"CREATE": f"{_OF_CONNECTORS['CREATE']} AS SELECT ...", "VERIFY": "VERIFY {} name [REPAIR]"},
    ),
    "METRIC": Grammar(
        _metric,
        {
            "CREATE": f"{_REPLACEABLE} [WITH (option = value, ...)] AS SELECT ...",
            "DROP": "DROP {} [IF EXISTS] name",
        },
        {"ALTER": "Write CREATE OR REPLACE METRIC to change one."},
    ),
    "POLICY": Grammar(
        _policy,
        {
            "CREATE": f"{_REPLACEABLE} FOR table, ... WITH (option = value, ...)",
            "ALTER": f"ALTER {{}} [IF EXISTS] name {_SET}",
            "DROP": "DROP {} [IF EXISTS] name [KEEP COPIES]",
        },
    ),
    "APPLICATION": Grammar(
        _application,
        {"CREATE": "CREATE {} [IF NOT EXISTS] name [WITH (url = '...')]"},
        {"DROP": "An application goes with its database. Write DROP DATABASE name CASCADE."},
    ),
    "SUBSCRIPTION": Grammar(
        _subscription,
        {"DROP": "DROP {} [IF EXISTS] name [FOR account]"},
        {"CREATE": "A subscription is made by the first continuous query that gives its name."},
    ),
}
