"""The table that files go to: one that the user made, or one whose columns come from the files."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from rowtide.connectors import Column, ConnectorError, Context, Shape, native_type, with_native_type
from rowtide.publishing.inputs import InputBatch
from rowtide_connectors.files import column_name
from rowtide_schemas.schema import RESERVED_NAMES, RecordSchema
from rowtide_schemas.table import TableDefinition

_TIMES = ("TIMESTAMPTZ", "TIMESTAMP", "DATE")


class Table:
    def __init__(self, context: Context, name: str, key: str, time: str) -> None:
        self.name, self._context = name, context
        self._time = column_name(time).lower() if time else None
        self._key = [column_name(each) for each in key.split(",") if each.strip()]
        self.columns: list[Column] = []
        self._held: TableDefinition | None = None
        self.refresh()

    def refresh(self) -> bool:
        """Take in what ALTER TABLE has done. Returns whether that has changed the columns."""
        before, known = self.columns, self._held.schema.names if self._held else ()
        self._held = held = self._context.held(self.name)
        if held:
            new = (each for each in before if each.name not in known and not held.schema.find(each.name))
            self.columns = [*held.schema.columns, *new]
        return self.columns != before

    @property
    def schema(self) -> RecordSchema:
        return RecordSchema.build("given", None, self.columns)

    @property
    def grows(self) -> bool:
        """One that the user made refuses a row with an unknown column, as it does to `publish`."""
        return not self.columns or any(map(_is_inferred, self.columns))

    def shape(self) -> Shape:
        own = {column.name.lower(): column.name for column in self.columns}
        for name in filter(None, [*self._key, self._time]):
            if name.lower() not in own:
                raise ConnectorError(f"The key or time {name} is not among: {', '.join(own.values())}.")
        key = [own[name.lower()] for name in self._key] or (self._held.key if self._held else ())
        options = {"event_time": own[self._time]} if self._time else {}
        return Shape(self.name, self.columns, key, is_history=not key, options=options)

    def lacks(self, batch: InputBatch) -> bool:
        return any(map(self._is_new, _names(batch)))

    def add(self, columns: Sequence[Column]) -> None:
        for column in (each for each in columns if self._is_new(each.name)):
            if column.name.lower() == self._time and column.sql_type not in _TIMES:
                column = Column.from_sql(column.name, "TIMESTAMPTZ")
            self.columns = [*self.columns, with_native_type(column, "file", "inferred")]

    def chosen(self, batch: InputBatch) -> InputBatch:
        unwanted = [name for name in _names(batch) if not self._context.wants(self.name, name)]
        if isinstance(batch.rows, pa.RecordBatch):
            return replace(batch, rows=batch.rows.drop_columns(unwanted))
        if not unwanted:
            return batch
        return replace(
            batch, rows=[{k: v for k, v in row.items() if k not in unwanted} for row in batch.rows]
        )

    def chosen_of_lines(self, batch: InputBatch) -> InputBatch:
        """A table that has `line` need not have the others."""
        if isinstance(batch.rows, pa.RecordBatch) and self.schema.find("line"):
            batch = replace(
                batch, rows=batch.rows.select(list(filter(self.schema.find, batch.rows.schema.names)))
            )
        return self.chosen(batch)

    def _is_new(self, name: str) -> bool:
        taken = {*RESERVED_NAMES, *(column.name.lower() for column in self.columns)}
        return self._context.wants(self.name, name) and name.lower() not in taken


def _is_inferred(column: Column) -> bool:
    return native_type(column, "file") is not None


def _names(batch: InputBatch) -> set[str]:
    return (
        set(batch.rows.schema.names) if isinstance(batch.rows, pa.RecordBatch) else set().union(*batch.rows)
    )
