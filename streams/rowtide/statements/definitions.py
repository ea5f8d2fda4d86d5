"""Reads CREATE TABLE and ALTER TABLE as table definitions."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import count
from typing import Any

from sqlglot import exp

from rowtide.errors import AlreadyExists, NotFound, QueryError, SchemaError
from rowtide.sql.conditions import changing_part, condition_columns
from rowtide.sql.dialect import clauses_beyond, parse_one, with_user
from rowtide.sql.duck import Duck
from rowtide.sql.forms import OwnStatement
from rowtide.sql.parameters import NOT_PLAIN, Bindings, plain_value
from rowtide.sql.source import describe, source
from rowtide.statements.schema_files import MAX_SCHEMA_BYTES, ReadFile
from rowtide_schemas.conform import conform_column
from rowtide_schemas.errors import suggestion
from rowtide_schemas.schema import Column, RecordSchema
from rowtide_schemas.table import Check, TableDefinition, TableName, check_name


class Definer:
    """Builds one table's definition, a clause at a time."""

    def __init__(self, duck: Duck, bindings: Bindings, read_file: ReadFile) -> None:
        self._read_file = read_file
        self._duck = duck
        self._bindings = bindings

    def options(self, statement: exp.Expr) -> dict[str, Any]:
        if isinstance(statement, OwnStatement):
            return self.option_values(map(_property, statement.args.get("options") or ()))
        properties = statement.args.get("properties")
        return self.option_values(map(_property, properties.expressions if properties else ()))

    def create(
        self, statement: exp.Create, name: TableName, implied: Mapping[str, Any] | None = None
    ) -> TableDefinition:
        """`implied` holds options for what the statement leaves unsaid."""
        if statement.expression:
            raise QueryError(
                "CREATE TABLE AS is not supported. Create the table, then INSERT INTO it SELECT."
            )
        if statement.args.get("replace"):
            raise QueryError(
                "CREATE OR REPLACE would delete every tuple. DROP TABLE first, if you mean that."
            )
        check_name("table", name.table)
        elements = statement.this.expressions if isinstance(statement.this, exp.Schema) else []
        options = {**(implied or {}), **self.options(statement)}
        columns = [
            self._column(element)
            for element in elements
            if isinstance(element, exp.ColumnDef | exp.Identifier)
        ]
        schema = _given_schema(options, self._read_file)
        if schema and columns:
            raise QueryError("Give the columns in SQL or in an Avro schema, not in both.")
        table = TableDefinition(name, schema or RecordSchema.build(name.table, name.database, columns))
        for element in elements:
            table = self._constrain(table, element)
        if not schema:
            for column in table.key_columns:
                table = _with_column(table, column.name, replace(column, nullable=False))
        return _with_options(table, options)

    def alter(self, table: TableDefinition, statement: exp.Alter) -> TableDefinition:
        for action in statement.actions:
            table = self._act(table, action)
        for check in table.checks:
            if set(check.columns) <= set(table.schema.names):
                condition_columns(self._duck, parse_one(check.condition).tree, table.schema, "A CHECK")
        return table

    def _act(self, table: TableDefinition, action: exp.Expr) -> TableDefinition:
        match action:
            case exp.ColumnDef():
                if action.args.get("exists") and table.schema.find(action.name):
                    return table
                _require_free(table, action.name)
                schema = table.schema.with_columns([*table.schema.columns, self._column(action)])
                return self._keeping_key(table, self._constrain(replace(table, schema=schema), action))
            case exp.AddConstraint():
                for constraint in action.expressions:
                    table = self._keeping_key(table, self._constrain(table, constraint))
                return table
            case exp.Drop(kind="COLUMN" | "CONSTRAINT") if action.args.get("tables"):
                for target in action.args["tables"]:
                    drop = _without_column if action.kind == "COLUMN" else _without_check
                    table = drop(table, target.name, missing_ok=bool(action.args.get("exists")))
                return table
            case exp.RenameColumn():
                return _renamed(table, action.this.name, action.args["to"].name)
            case exp.AlterColumn():
                return self._alter_column(table, action)
            case exp.AlterSet() if any(action.expressions) and not clauses_beyond(action, "expressions"):
                options = self.option_values(map(_property, action.expressions))
                schema = _given_schema(options, self._read_file) or table.schema
                defaults = {
                    name: sql for name, sql in table.computed_defaults.items() if name in schema.names
                }
                return _with_options(replace(table, schema=schema, computed_defaults=defaults), options)
            case exp.AlterRename():
                raise QueryError(
                    "A table's name is its topic's, and cannot change. Copy it into a new table."
                )
        raise QueryError(f"ALTER TABLE cannot do {describe(action)}.")

    def _alter_column(self, table: TableDefinition, action: exp.AlterColumn) -> TableDefinition:
        column = table.column(action.name)
        if action.args.get("using"):
            raise QueryError("Published tuples are never rewritten, so USING cannot apply. Add a new column.")
        if data_type := action.args.get("dtype"):
            return _with_column(
                table, column.name, replace(column, avro=Column.from_sql(column.name, data_type).avro)
            )
        if action.args.get("allow_null") is False:
            raise QueryError(
                f"Old tuples may hold NULL. Write ADD CHECK ({column.name} IS NOT NULL) for new ones."
            )
        if action.args.get("allow_null"):
            return _with_column(table, column.name, replace(column, nullable=True, has_default=True))
        if action.args.get("default") or action.args.get("drop"):
            return self._with_default(table, column.name, action.args.get("default") or exp.Null())
        raise QueryError(f"ALTER TABLE cannot do {describe(action)}.")

    def _keeping_key(self, before: TableDefinition, after: TableDefinition) -> TableDefinition:
        if after.key != before.key:
            raise QueryError("A table's primary key cannot change. Copy it into a new table instead.")
        return after

    def _column(self, element: exp.Expr) -> Column:
        if not isinstance(element, exp.ColumnDef) or element.kind is None:
            raise QueryError(f"Column {element.name} needs a type.")
        required = any(
            isinstance(kind, exp.NotNullColumnConstraint) and not kind.args.get("allow_null")
            for kind in (constraint.args.get("kind") for constraint in element.constraints)
        )
        return Column.from_sql(element.name, element.kind, nullable=not required)

    def _constrain(
        self, table: TableDefinition, node: exp.Expr, column: str | None = None, name: str | None = None
    ) -> TableDefinition:
        match node:
            case exp.ColumnDef():
                for constraint in node.constraints:
                    table = self._constrain(
                        table, constraint.args.get("kind") or constraint, node.name, constraint.name
                    )
                return table
            case exp.Constraint():
                for part in node.expressions:
                    table = self._constrain(table, part, name=node.name)
                return table
            case exp.PrimaryKey() | exp.PrimaryKeyColumnConstraint():
                if table.key:
                    raise QueryError(
                        "A table has one primary key. For several columns, write PRIMARY KEY (a, b)."
                    )
                names = [column] if column else [part.name for part in node.expressions]
                return replace(table, key=tuple(table.column(name).name for name in names))
            case exp.CheckColumnConstraint():
                return self._with_check(table, node.this, name)
            case exp.DefaultColumnConstraint() if column:
                return self._with_default(table, column, node.this)
            case exp.NotNullColumnConstraint():
                return table
        raise QueryError(f"{describe(node)} is not supported. Use PRIMARY KEY, NOT NULL, DEFAULT or CHECK.")

    def _with_check(self, table: TableDefinition, condition: exp.Expr, name: str | None) -> TableDefinition:
        columns = condition_columns(self._duck, condition, table.schema, "A CHECK")
        taken = {check.name.lower() for check in table.checks}
        if name and name.lower() in taken:
            raise AlreadyExists(f"{table.name} already has a check named {name}.")
        stem = "_".join([*columns[:1], "check"])
        names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        name = name or next(candidate for candidate in names if candidate.lower() not in taken)
        return replace(table, checks=(*table.checks, Check(name, source(condition), columns)))

    def _with_default(self, table: TableDefinition, name: str, default: exp.Expr) -> TableDefinition:
        column = table.column(name)
        if default.find(exp.Column, exp.Query, exp.Placeholder):
            raise QueryError(f"The DEFAULT of {column.name} cannot use a column, a subquery or a parameter.")
        value = plain_value(default, {})
        computed = {other: sql for other, sql in table.computed_defaults.items() if other != column.name}
        if changing_part(default):
            computed[column.name] = source(default)
            trial = with_user(parse_one(f"SELECT CAST({source(default)} AS {column.sql_type})"), "someone")
            self._duck.evaluate(trial.text)
            value = None
        constant = None
        if value is not None:
            given = (
                self._duck.evaluate(f"SELECT {source(default)}").column(0) if value is NOT_PLAIN else [value]
            )
            values, faults = conform_column(given, column)
            if faults:
                raise SchemaError(f"The DEFAULT of {column.name} cannot be used: {faults[0].reason}")
            constant = values[0]
        return _with_column(
            replace(table, computed_defaults=computed), column.name, column.with_default(constant)
        )

    def option_values(self, pairs: Iterable[tuple[str, exp.Expr]]) -> dict[str, Any]:
        options = {}
        for name, node in pairs:
            if isinstance(node, exp.Interval):
                value = f"{node.name} {node.text('unit')}"
            elif isinstance(node, exp.Column | exp.Var) and not node.args.get("table"):
                value = node.name
            else:
                value = plain_value(node, self._bindings)
            if name.lower() in options:
                raise QueryError(f"The option {name} is given twice.")
            if value is NOT_PLAIN:
                raise QueryError(f"Give the option {name} as text in single quotes, a number or NULL.")
            options[name.lower()] = value
        return options


def _property(node: exp.Expr) -> tuple[str, exp.Expr]:
    if type(node) is exp.Property:
        return node.name, node.args["value"]
    if isinstance(node, exp.EQ):
        return node.left.name, node.right
    raise QueryError(
        f"{describe(node)} is not a table option. Options look like WITH (event_time = 'changed_at')."
    )


def _given_schema(options: dict[str, Any], read_file: ReadFile) -> RecordSchema | None:
    """Takes `schema` or `schema_file` out of the options."""
    text = options.pop("schema", None)
    if path := options.pop("schema_file", None):
        text = read_file(str(path))
    if text is not None and len(str(text)) > MAX_SCHEMA_BYTES:
        raise SchemaError("The schema is longer than 1 MB.")
    return None if text is None else RecordSchema.parse(str(text))


def _with_options(table: TableDefinition, options: Mapping[str, Any]) -> TableDefinition:
    if isinstance(options.get("event_time"), str):
        options = {**options, "event_time": table.column(options["event_time"]).name}
    return replace(table, options=table.options.updated(options))


def _with_column(table: TableDefinition, name: str, changed: Column) -> TableDefinition:
    columns = [changed if column.name == name else column for column in table.schema.columns]
    return replace(table, schema=table.schema.with_columns(columns))


def _require_free(table: TableDefinition, name: str, *, besides: Column | None = None) -> None:
    for column in table.schema.columns:
        if column is not besides and name.lower() == column.name.lower():
            raise AlreadyExists(f"{table.name} already has a column {column.name}.")
        if column is not besides and name.lower() in map(str.lower, column.aliases):
            raise SchemaError(f"Old tuples hold {column.name} under the name {name}. Choose another name.")


def _renamed(table: TableDefinition, old: str, new: str) -> TableDefinition:
    column = table.column(old)
    _require_free(table, new, besides=column)
    aliases = tuple(alias for alias in (*column.aliases, column.name) if alias != new)
    defaults = {new if name == column.name else name: sql for name, sql in table.computed_defaults.items()}
    return _with_column(
        replace(table, computed_defaults=defaults), column.name, replace(column, name=new, aliases=aliases)
    )


def _without_column(table: TableDefinition, name: str, *, missing_ok: bool) -> TableDefinition:
    if missing_ok and not table.schema.find(name):
        return table
    name = table.column(name).name
    return replace(
        table,
        schema=table.schema.with_columns(column for column in table.schema.columns if column.name != name),
        checks=tuple(check for check in table.checks if check.columns != (name,)),
        computed_defaults={other: sql for other, sql in table.computed_defaults.items() if other != name},
    )


def _without_check(table: TableDefinition, name: str, *, missing_ok: bool) -> TableDefinition:
    kept = tuple(check for check in table.checks if check.name.lower() != name.lower())
    if kept == table.checks and not missing_ok:
        raise NotFound(f"{table.name} has no check {name}.{suggestion(name, (check.name for check in kept))}")
    return replace(table, checks=kept)
