"""Makes and widens the tables that a source fills."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

from rowtide.catalog import Table
from rowtide.catalog.connectors import Connector
from rowtide.connectors.choice import Choice
from rowtide.connectors.events import Shape
from rowtide.connectors.marks import has_one_order
from rowtide.connectors.naming import ROW_ID, own_column_name
from rowtide.connectors.natives import is_retyped
from rowtide.connectors.protocol import Source
from rowtide.engine import Engine
from rowtide.errors import AlreadyExists, ConnectorError, Error, SchemaError
from rowtide.sql.conditions import Condition, condition_columns
from rowtide.sql.dialect import parse_one
from rowtide_schemas.compatibility import problems
from rowtide_schemas.schema import Column, RecordSchema
from rowtide_schemas.table import TableDefinition, TableName, TableOptions


class Layout(NamedTuple):
    """A shape in Rowtide's names, and with only the chosen columns."""

    outside: str
    names: Mapping[str, str]
    """Each column's own, by its name in the other system."""
    definition: TableDefinition
    where: str | None
    has_row_ids: bool
    is_database: bool
    left_out: Sequence[str]

    @classmethod
    def of(cls, shape: Shape, connector: Connector, source: Source) -> Self:
        return cls.chosen(shape, connector.database, source.context.choice, source.is_database)

    @classmethod
    def chosen(cls, shape: Shape, database: str, choice: Choice, is_database: bool) -> Self:
        chosen = [column for column in shape.columns if choice.has_column(shape.name, column.name)]
        names = {column.name: own_column_name(column.name) for column in chosen}
        for left_out in set(shape.key) - set(names):
            raise ConnectorError(f"{left_out} is part of the key of {shape.name}, so it cannot be left out.")
        columns = [_stored(column, names[column.name], is_key=column.name in shape.key) for column in chosen]
        key, has_row_ids = [names[name] for name in shape.key], not (shape.key or shape.is_history)
        if has_row_ids:
            key, columns = [ROW_ID], [*columns, Column.from_sql(ROW_ID, "TEXT", nullable=False)]
        name = TableName(database, choice.name(shape.name))
        try:
            options = TableOptions(partitions=1).updated(shape.options)
            schema = RecordSchema.build(name.table, name.database, columns)
            (definition := TableDefinition(name, schema, tuple(key), options=options)).validate()
        except SchemaError as error:
            raise ConnectorError(f"{shape.name} cannot be a table: {error}") from None
        left = choice.left_out(shape.name) if is_database else []
        return cls(shape.name, names, definition, choice.where(shape.name), has_row_ids, is_database, left)

    @property
    def copied(self) -> list[str]:
        """The columns that must stay. One that was dropped would come back, without its values."""
        return list(self.names.values()) if self.is_database else []

    def check(self, engine: Engine) -> None:
        self.condition(engine)
        if table := engine.catalog.find(self.definition.name):
            self.widen(table.definition)

    def condition(self, engine: Engine) -> Condition | None:
        if not self.where:
            return None
        role, tree = f"The filter of {self.outside}", parse_one(self.where).tree
        columns = condition_columns(engine.batch_duck, tree, self.definition.schema, role)
        return Condition(f"({self.where}) IS TRUE", role, columns)

    def widen(self, table: TableDefinition, *, is_news: bool = False) -> TableDefinition:
        """The table, able to take these rows too. It never narrows, since an old shape may come again.

        Native types change only on news of a shape, or two sources of one table would change them in turn.
        """
        if table.is_view or table.options.topic:
            raise self._misfit(table, "that takes no tuples")
        if [name.lower() for name in table.key] != [name.lower() for name in self.definition.key]:
            raise self._misfit(table, f"its key is ({', '.join(table.key)})")
        if self.is_database and not has_one_order(table):
            raise self._misfit(table, "a database's transactions need one partition and no event_time")
        columns = list(table.schema.columns)
        for column in self.definition.schema.columns:
            if (held := table.schema.find(column.name)) is None:
                columns.append(column)
            elif is_news and is_retyped(held, column):
                columns[columns.index(held)] = replace(held, avro=column.avro)
            elif _reads(column, held) and held.name not in table.key:
                is_wider = not _reads(held, column)
                columns[columns.index(held)] = replace(held, avro=column.avro) if is_wider else held
            elif not _reads(held, column):
                raise self._misfit(table, f"its {held.name} is {held.sql_type}, not {column.sql_type}")
        is_same = columns == list(table.schema.columns)
        return table if is_same else replace(table, schema=table.schema.with_columns(columns))

    def _misfit(self, table: TableDefinition, reason: str) -> Error:
        return ConnectorError(
            f"{self.outside} does not fit {table.name}: {reason}. "
            f'Give it a new table, with the option "{self.outside}".name, '
            "and move any views and sinks to that."
        )


def require_distinct(layouts: Sequence[Layout]) -> None:
    """A snapshot of either would delete the other's rows."""
    taken: dict[str, str] = {}
    for layout in layouts:
        name = layout.definition.name
        if (other := taken.setdefault(name.topic, layout.outside)) != layout.outside:
            raise ConnectorError(
                f'{other} and {layout.outside} would both be {name}. Give the option "{other}".name.'
            )


async def provide_table(engine: Engine, layout: Layout, *, is_news: bool = False) -> Table:
    """It is ready for records of its newest schema."""
    catalog, name = engine.catalog, layout.definition.name
    if not catalog.find(name):
        with suppress(AlreadyExists):
            await catalog.create_table(layout.definition)
    widen = partial(layout.widen, is_news=is_news)
    if widen(definition := catalog.table(name).definition) is not definition:
        await catalog.alter_table(name, widen)
    table = catalog.table(name)
    await asyncio.sleep(table.seconds_until_in_force())
    return table


def _stored(column: Column, name: str, *, is_key: bool) -> Column:
    """NOT NULL is for the other system to enforce, which may stop doing so without a word."""
    default = None if is_key else column.default
    return Column(name, column.avro, not is_key, has_default=not is_key, default=default, doc=column.doc)


def _reads(reader: Column, writer: Column) -> bool:
    schemas = (RecordSchema.build("t", None, [Column("c", each.avro)]) for each in (reader, writer))
    return not problems(*schemas)
