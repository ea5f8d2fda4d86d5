"""A replica or a history in a database, whose position is in the same transactions as its rows."""

from collections.abc import Sequence
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from rowtide.arrays import TIMESTAMP
from rowtide.connectors import Changes, Column, ConnectorError, Copy, Op, Options, Shape, Sink, Url
from rowtide_connectors.databases import positions, writing
from rowtide_connectors.databases.fitting import Fitting, find
from rowtide_connectors.databases.held import Held
from rowtide_connectors.databases.target import Target


class DatabaseOptions(Options, frozen=True):
    url: Url
    table: str | None = Field(None, pattern=r"^[^\x00]+$")
    schema_: str | None = Field(None, pattern=r"^[^\x00]+$", alias="schema")


class DatabaseSink(Sink):
    Options = DatabaseOptions
    keeps_position = True
    TARGET: ClassVar[type[Target]]
    options: DatabaseOptions
    _target: Target | None = None

    def open(self, shape: Shape, position: str | None) -> str | None:
        target, self._shape = self._connect(shape.name, may_create=True), shape
        self._position = positions.Position(target, self.context)
        target.evict_others(f"rowtide {self.context.id}")
        target.begin()
        self.context.require_not_dropped()
        position, written = self._position.claim()
        columns = [*shape.columns, *_added_to_history(shape)]
        fitting = Fitting(target, self._position, columns, () if shape.is_history else shape.key)
        if held := target.columns():
            if shape.is_history and not written:
                self._refuse_repeating(target, held)
            self.inherits_rows = shape.is_history and position is None and self._starts_late
            dropped = fitting.evolve(written)
        else:
            position, dropped = None, []
            self._position.forget_all()
            fitting.create()
        self._aim(target, columns, dropped)
        target.commit()
        return position

    def write(self, changes: Changes[pa.RecordBatch]) -> None:
        assert self._target
        self._target.begin()
        deleted, columns = changes.are(Op.DELETE), changes.rows.columns
        if self._shape.is_history:
            assert changes.times is not None
            added = {"_ts": changes.times.view(TIMESTAMP), "_op": pc.if_else(deleted, "delete", "upsert")}
            columns += [added[name.lower()] for name in list(self._target.held)[len(columns) :]]
        columns += [pa.nulls(len(changes), pa.string())] * (len(self._target.held) - len(columns))
        rows = pa.record_batch(columns, names=list(self._target.held))
        if self._shape.is_history:
            writing.append(self._target, rows)
        else:
            self._replica.apply(rows, deleted)

    def commit(self, position: str) -> None:
        assert self._target
        self._target.begin()
        self._position.save(position)
        self._target.commit()

    def read_back(self, shape: Shape) -> Copy:
        target = self._connect(shape.name, may_create=False)
        if not (every := target.columns()):
            return Copy(iter(()))
        held = _counterparts(target, every, shape.columns)
        is_shared = positions.Position(target, self.context).is_shared()
        return Copy(target.read({column: held[column.name] for column in shape.columns}), is_shared)

    def locate(self, table: str) -> str | None:
        try:
            return self._connect(table, may_create=False).locate()
        except FileNotFoundError:
            return None

    def detach(self) -> None:
        try:
            target = self._connect("", may_create=False)
        except FileNotFoundError:
            return
        target.evict_others(f"rowtide {self.context.id}")
        target.begin()
        positions.Position(target, self.context).remove()
        target.commit()

    def close(self) -> None:
        target, self._target = self._target, None
        if target:
            target.close()

    def is_outage(self, error: Exception) -> bool:
        return self.TARGET.is_outage(error) or super().is_outage(error)

    def advice(self, error: Exception) -> str | None:
        grants = self.TARGET.lacking(error, self.options.url.get_secret_value(), self.options.schema_)
        return grants and f"The database user lacks a privilege. {grants}"

    def _connect(self, name: str, *, may_create: bool) -> Target:
        url, table = self.options.url.get_secret_value(), self.options.table or name
        if may_create and table.lower() == positions.TABLE:
            raise ConnectorError(f"Sinks keep their positions in {table}. Give the option table.")
        self._target = self.TARGET(url, self.options.schema_, table, may_create=may_create)
        return self._target

    @property
    def _starts_late(self) -> bool:
        reading = self.context.connector.reading
        return bool(reading and reading.starts)

    def _refuse_repeating(self, target: Target, held: Sequence[Held]) -> None:
        if not (times := find(held, "_ts")) or self._starts_late or self._position.is_shared():
            return
        if target.run(
            f"SELECT 1 FROM {target.table} WHERE {target.quote(times.name)} IS NOT NULL LIMIT 1"
        ).first():
            raise ConnectorError(
                f"The table {target} has the history that another sink wrote, which this one may repeat. "
                "Empty it, use another table, or give start = 'now'."
            )

    def _aim(self, target: Target, columns: Sequence[Column], dropped: Sequence[Held]) -> None:
        every = target.columns()
        held = _counterparts(target, every, columns)
        target.held = {each.name: each for each in held.values()}
        target.key = [held[name].name for name in self._shape.key]
        if not self._shape.is_history:
            # An update empties these, as it does in Rowtide. Or else they would be stale if added again.
            target.held = {**target.held, **{each.name: each for each in dropped if each.nullable}}
            self._replica = writing.Replica(target, owns_every_column=len(target.held) == len(every))
        elif set(target.key) in target.unique_keys():
            raise ConnectorError(
                f"The table {target} takes one row for each key, and a history has many. Use another table."
            )


def _counterparts(target: Target, held: Sequence[Held], columns: Sequence[Column]) -> dict[str, Held]:
    found = {}
    for column in columns:
        if not (counterpart := find(held, column.name)):
            raise ConnectorError(f"There is no table {target} with a column {column.name}.")
        found[column.name] = counterpart._replace(source=column)
    return found


def _added_to_history(shape: Shape) -> list[Column]:
    if not shape.is_history:
        return []
    selected = {column.name.lower() for column in shape.columns}
    if shape.key and "_op" in selected:
        raise ConnectorError("A history has its own column _op. Give yours another name.")
    times = [] if "_ts" in selected else [Column.from_sql("_ts", "TIMESTAMPTZ")]
    return [*times, Column.from_sql("_op", "TEXT")] if shape.key else times
