"""From a view's options and its plan, to the table that holds its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field

from rowtide.catalog import Table
from rowtide.errors import IncompatibleSchema, QueryError, SchemaError
from rowtide.views.compiling import Closing
from rowtide.views.plan import Plan
from rowtide.views.types import storable
from rowtide_schemas.options import options_of
from rowtide_schemas.schema import Column, RecordSchema
from rowtide_schemas.table import HIDDEN_KEY, Duration, TableDefinition, TableName, TableOptions

TABLE_OPTIONS = {"partitions", "history_retention"}
_KEPT_HISTORY = {"history_retention": "1 day"}
"""A view writes a row again at each change, so by default its superseded rows do not stay for ever."""
_LONGEST = timedelta(days=36_500)
_START_AGAIN = "Drop the view and create it again."


class ViewOptions(BaseModel, frozen=True, extra="forbid"):
    grace: Annotated[Duration, Field(le=_LONGEST)] | None = None
    idle: Annotated[Duration, Field(gt=timedelta(), le=_LONGEST)] | None = None
    emit: Annotated[Literal["changes", "final"], BeforeValidator(lambda text: str(text).lower())] | None = (
        None
    )
    partitions: Any = None
    history_retention: Any = None
    """These two are judged as a table's are."""

    @classmethod
    def of(cls, given: Mapping[str, Any], replaced: Table | None) -> Self:
        """A replacement keeps what its table has, since the default could expire the view's history."""
        kept = replaced.definition.options.model_dump(include=TABLE_OPTIONS) if replaced else _KEPT_HISTORY
        options = options_of("Views", cls, {**kept, **given}, SchemaError)
        if options.grace is None and (options.idle or options.emit == "final"):
            needing = "idle" if options.idle else "emit = 'final'"
            raise SchemaError(
                f"With {needing}, windows must close. Give a grace period, such as grace = '1m'."
            )
        return options

    @property
    def closing(self) -> Closing | None:
        if self.grace is None:
            return None
        closing = Closing(self.grace, final_only=self.emit == "final")
        return closing._replace(idle=self.idle or closing.idle)

    @property
    def for_table(self) -> TableOptions:
        return TableOptions().updated(self.model_dump(include=TABLE_OPTIONS))


def renamed(plan: Plan, names: Sequence[str]) -> Plan:
    """With these names for its first columns."""
    if len(names) > len(plan.outputs):
        raise QueryError(f"The view names {len(names)} columns, and its query has {len(plan.outputs)}.")
    new = dict(zip(plan.outputs, [*names, *list(plan.outputs)[len(names) :]], strict=True))
    taken = {HIDDEN_KEY}
    for name in new.values():
        if name.lower() in taken:
            raise QueryError(f"The name {name} is taken. Give each of the view's columns its own.")
        taken.add(name.lower())
    outputs = {new[name]: column for name, column in plan.outputs.items()}
    return plan.model_copy(
        update={"outputs": outputs, "key": tuple(new.get(name, name) for name in plan.key)}
    )


def table_of(name: TableName, plan: Plan, options: TableOptions) -> TableDefinition:
    columns = [_column(name, *each) for each in plan.result_types.items()]
    schema = RecordSchema.build(name.table, name.database, columns)
    definition = TableDefinition(name, schema, plan.key, options=options, is_view=True)
    definition.validate()
    return definition


def following(replaced: Table, definition: TableDefinition) -> TableDefinition:
    """The same, if the view's readers could go on from the one to the other."""
    before = replaced.definition
    if _key_of(before) != _key_of(definition):
        old, new = (", ".join(_key_of(each)) for each in (before, definition))
        raise SchemaError(
            f"The key of {before.name} is ({old}), and this query's is "
            f"{'not among its columns' if definition.hides_key else f'({new})'}. {_START_AGAIN}"
        )
    if definition.options.partitions != before.options.partitions:
        raise SchemaError(f"A view's partitions cannot change. {_START_AGAIN}")
    definition = replace(definition, key=before.key)
    try:
        definition.validate_after([version.definition for version in replaced.versions])
    except IncompatibleSchema as error:
        raise IncompatibleSchema(
            f"{before.name} cannot be replaced, since {error}. Cast as before, or {_START_AGAIN.lower()}"
        ) from None
    return definition


def _key_of(definition: TableDefinition) -> list[str]:
    return sorted(f"{column.name} {column.sql_type}" for column in definition.key_columns)


def _column(view: TableName, name: str, sql_type: str) -> Column:
    try:
        RecordSchema.build(view.table, view.database, [Column.from_sql(name, "INTEGER")])
    except SchemaError:
        shown = name.replace("count_star()", "count(*)")[:120]
        raise SchemaError(
            f"A view cannot have a column called {shown}. Name it with AS, in ASCII letters, digits and "
            "underscores, starting with a letter."
        ) from None
    try:
        return Column.from_sql(name, storable(sql_type))
    except SchemaError as error:
        raise SchemaError(f"In the view's {str(error).rstrip('.')}. CAST it in the query.") from None
