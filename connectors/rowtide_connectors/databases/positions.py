"""A sink's row in `_rowtide_positions`, which changes in the same transactions as its table."""

import json
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.mysql import LONGTEXT

from rowtide.connectors import Context, Outage
from rowtide.formats import require_format
from rowtide_connectors.databases.target import Target

TABLE = "_rowtide_positions"
FORMAT = 1


class Position:
    def __init__(self, target: Target, context: Context) -> None:
        self._target = target
        self._context = context
        self._table = sa.Table(
            TABLE,
            sa.MetaData(target.schema),
            sa.Column("id", sa.String(32), primary_key=True),
            sa.Column("format", sa.Integer, nullable=False),
            sa.Column("sink", sa.Text, nullable=False),
            sa.Column("target", sa.Text, nullable=False),
            sa.Column("fence", sa.BigInteger, nullable=False),
            sa.Column("position", sa.Text),
            sa.Column("written", sa.Text().with_variant(LONGTEXT, "mysql")),
            mysql_engine="InnoDB",
            mysql_charset="utf8mb4",
            mysql_collate="utf8mb4_bin",
        )
        self._is_own = self._table.c.id == context.id
        self._name = target.identity()
        self._fence = 0
        self._position: str | None = None

    def claim(self) -> tuple[str | None, dict[str, Any]]:
        """Whoever claimed it before can save no more. Returns the position, and the columns last noted."""
        table, run, name = self._table, self._target.connection.execute, self._name
        if not self._exists():
            table.create(self._target.connection)
        self._require_known_format()
        if not run(table.update().where(self._is_own).values(fence=table.c.fence + 1)).rowcount:
            own = {"id": self._context.id, "format": FORMAT, "sink": self._context.name}
            run(table.insert().values(**own, target=name, fence=1))
        row = run(table.select().where(self._is_own)).one()
        self._fence, self._position = row.fence, row.position
        if row.target != name:
            self._set(target=name, position=None, written=None)
            return None, {}
        return row.position, json.loads(row.written or "{}")

    def forget_all(self) -> None:
        """The table has gone, and with it the rows of every sink that shared it."""
        table, run = self._table, self._target.connection.execute
        sharing = run(sa.select(table.c.id).where(table.c.target == self._name, ~self._is_own))
        others = table.update().where(table.c.id.in_(sharing.scalars().all()))
        run(others.values(position=None, written=None, fence=table.c.fence + 1))
        self._set(position=None, written=None)

    def save(self, position: str) -> None:
        self._set(position=position)

    def note(self, columns: dict[str, Any]) -> None:
        self._set(written=json.dumps(columns))

    def is_shared(self) -> bool:
        others = self._table.select().where(self._table.c.target == self._name, ~self._is_own)
        return self._exists() and self._target.connection.execute(others).first() is not None

    def remove(self) -> None:
        if self._exists():
            self._target.connection.execute(self._table.delete().where(self._is_own))

    def _require_known_format(self) -> None:
        """Of every row, since sinks that share a table change each other's."""
        newest = self._target.connection.scalar(sa.select(sa.func.max(self._table.c.format)))
        require_format(f"The table {TABLE}", newest or FORMAT, FORMAT)

    def _exists(self) -> bool:
        return TABLE in sa.inspect(self._target.connection).get_table_names(self._target.schema)

    def _set(self, **values: str | None) -> None:
        """A backup that is restored under a running sink may have the same fence, but not its position."""
        columns = self._table.c
        is_as_left = columns.fence == self._fence, columns.position.is_not_distinct_from(self._position)
        change = self._table.update().where(self._is_own, *is_as_left).values(values)
        if not self._target.connection.execute(change).rowcount:
            raise Outage(
                f"Another worker has taken over the sink {self._context.name}, "
                "or its table is new or has been restored."
            )
        self._position = values.get("position", self._position)
