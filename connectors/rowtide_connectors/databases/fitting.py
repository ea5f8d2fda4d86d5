"""Makes a sink's table, or makes the one that is there fit."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from rowtide.connectors import Column, ConnectorError, RowRefused
from rowtide_connectors.databases.held import Held, scale_of
from rowtide_connectors.databases.positions import Position
from rowtide_connectors.databases.target import Target
from rowtide_schemas.compatibility import problems
from rowtide_schemas.schema import RecordSchema


def find(held: Sequence[Held], name: str) -> Held | None:
    alike = [each for each in held if each.name.lower() == name.lower()]
    return min(alike, key=lambda each: each.name != name, default=None)


def keeps(target: Target, held: Held, column: Column, wanted: str) -> bool:
    """Whether it would keep each of the column's values, or else refuse it. `wanted` is its usual type."""
    rounds = held.scale is not None and held.scale < scale_of(column)
    return target.covers(held.type, wanted) or (not rounds and target.takes(held, column))


class Fitting:
    """MySQL commits each statement of DDL by itself, so any step may be the last, and may be repeated."""

    def __init__(
        self, target: Target, position: Position, columns: Sequence[Column], key: Sequence[str]
    ) -> None:
        self._target = target
        self._position = position
        self._columns = columns
        self._key = [column for name in key for column in columns if column.name == name]
        self._types = {column.name: target.type_of(column, self._key) for column in columns}
        self._held = target.columns()

    def create(self) -> None:
        """Only the key is NOT NULL, since a column may be dropped, and a history's deletes have no other."""
        target, required = self._target, [column for column in self._key if not column.nullable]
        parts = [self._defined(each) + (" NOT NULL" if each in required else "") for each in self._columns]
        if self._key:
            constraint = "PRIMARY KEY" if required == self._key else "UNIQUE"
            parts.append(f"{constraint} ({target.listed(column.name for column in self._key)})")
        target.run(f"CREATE TABLE {target.table} ({', '.join(parts)}){target.TABLE_OPTIONS}")
        self._position.note({column.name.lower(): self._noted(column) for column in self._columns})

    def evolve(self, noted: dict[str, Any]) -> list[Held]:
        """Returns the columns that were written once, and have been dropped in Rowtide.

        `noted` has each as it last was, to tell a change from a table that never fitted.
        """
        written = {name: each for name, each in noted.items() if each}
        for column in self._columns:
            self._follow_rename(column, written)
        self._require_usable(written)
        for column in self._columns:
            held, before = find(self._held, column.name), written.get(column.name.lower())
            if held and before and self._is_outgrown(held, column, before):
                self._widen(held, column)
            elif held:
                self._require_fit(held, column)
            else:
                self._alter(f"ADD COLUMN {self._defined(column)}")
            if not before and (written or not held):
                self._fill(column)
        current = {column.name.lower(): self._noted(column) for column in self._columns}
        dropped = [each for each in self._held if each.name.lower() in noted.keys() - current.keys()]
        self._position.note({each.name.lower(): None for each in dropped} | current)
        return dropped

    def _follow_rename(self, column: Column, written: dict[str, Any]) -> None:
        name, current = column.name.lower(), {each.name.lower() for each in self._columns}
        formers = [alias.lower() for alias in column.aliases]
        former = next((each for each in formers if each in written), None)
        if name in written or (written and not former):
            return
        unclaimed = (find(self._held, each) for each in formers if each not in current)
        old = find(self._held, former) if former else next(filter(None, unclaimed), None)
        if old and not find(self._held, name):
            self._alter(f"RENAME COLUMN {self._target.listed([old.name, column.name], separator=' TO ')}")
        elif old and former:
            raise self._misfit(f"{old.name} is now called {column.name}, and it has both", "Drop one")
        if former:
            written[name] = written.pop(former)
            self._position.note(written)

    def _require_usable(self, written: dict[str, Any]) -> None:
        found = {column.name: find(self._held, column.name) for column in self._columns}
        for each in self._held:
            if each not in found.values() and not (each.nullable or each.has_default):
                raise self._misfit(f"it needs a value for {each.name}", "Select one, or give it a default")
        key = {held.name if (held := found[column.name]) else "" for column in self._key}
        if key and key not in self._target.unique_keys():
            names = ", ".join(column.name for column in self._key)
            raise self._misfit(f"it has no primary key or unique index on ({names})", "Add one")
        if not written:
            for column in self._columns:
                if held := found[column.name]:
                    self._require_fit(held, column)

    def _require_fit(self, held: Held, column: Column) -> None:
        wanted = self._types[column.name]
        if not keeps(self._target, held, column, wanted):
            raise self._misfit(
                f"its {held.name} is {held.type}, which would not keep every {column.sql_type}",
                f"Make it {wanted}",
            )

    def _is_outgrown(self, held: Held, column: Column, before: dict[str, Any]) -> bool:
        wanted, covers = self._types[column.name], self._target.covers
        if wanted == before["type"] or covers(held.type, wanted) or not covers(held.type, before["type"]):
            return False
        new, old = (
            RecordSchema.build("t", None, [Column("c", each)]) for each in (column.avro, before["avro"])
        )
        return not problems(new, old, converting=True)

    def _widen(self, held: Held, column: Column) -> None:
        wanted, plain = self._types[column.name], self._target.plain_type(column, self._key)
        try:
            self._target.retype(held, wanted)
        except RowRefused as refusal:
            if wanted == plain:
                raise self._misfit(
                    f"its {held.name} cannot become {wanted} ({refusal})", "Alter it"
                ) from None
            # The source has changed a type under values that are still here.
            self._target.retype(held, plain)
        self._held = self._target.columns()

    def _fill(self, column: Column) -> None:
        """Rowtide reads earlier tuples as having a new column's default."""
        target, held = self._target, find(self._held, column.name)
        if held and column.default_value.is_valid:
            target.held, name = {held.name: held}, target.quote(held.name)
            [default] = target.tuples(pa.record_batch({held.name: pa.repeat(column.default_value, 1)}))
            target.run(f"UPDATE {target.table} SET {name} = {target.MARKER} WHERE {name} IS NULL", *default)

    def _alter(self, action: str) -> None:
        self._target.alter(action)
        self._held = self._target.columns()

    def _defined(self, column: Column) -> str:
        return f"{self._target.quote(column.name)} {self._target.in_statement(self._types[column.name])}"

    def _noted(self, column: Column) -> dict[str, Any]:
        return {"type": self._types[column.name], "avro": column.avro}

    def _misfit(self, reason: str, advice: str) -> ConnectorError:
        return ConnectorError(
            f"The table {self._target} does not fit: {reason}. {advice}, or use another table."
        )
