"""A catalog's tables as pieces of JSON, which either kind of database can load. The first is its format."""

from collections.abc import Iterable, Iterator

import sqlalchemy as sa
from pydantic_core import from_json, to_json

from rowtide.errors import AlreadyExists
from rowtide_agents.data.catalog import migrations
from rowtide_agents.data.catalog.outbox import HOLDS, OUTBOX, STATE

_ROWS_IN_A_PIECE = 20_000
_ENTRIES_IN_A_PIECE = 20


def _as_they_are(connection: sa.Connection) -> dict[str, sa.Table]:
    """As the database has them, which is not always as this release would make them."""
    (found := sa.MetaData()).reflect(connection)
    return dict(found.tables)


def dump(connection: sa.Connection, names: Iterable[str]) -> Iterator[bytes]:
    yield to_json({"format": migrations.stored_format(connection)})
    tables = _as_they_are(connection)
    for name in sorted(set(names) - {HOLDS.name}):
        size = _ENTRIES_IN_A_PIECE if name == OUTBOX.name else _ROWS_IN_A_PIECE
        found = connection.execute(tables[name].select().execution_options(yield_per=size))
        for rows in found.partitions():
            yield to_json({"table": name, "columns": list(found.keys()), "rows": list(map(tuple, rows))})


def load(connection: sa.Connection, pieces: Iterable[bytes]) -> None:
    if names := sa.inspect(connection).get_table_names():
        raise AlreadyExists(
            f"The file catalog needs an empty database, and that one has the table {names[0]}."
        )
    parsed = map(from_json, pieces)
    migrations.migrate(connection, migrations.require_known(next(parsed)["format"]))
    tables = _as_they_are(connection)
    for piece in parsed:
        rows = [dict(zip(piece["columns"], row, strict=True)) for row in piece["rows"]]
        connection.execute(tables[piece["table"]].insert(), rows)
    migrations.migrate(connection)
    connection.execute(STATE.update(), {"is_paused": True})


def unload(connection: sa.Connection) -> None:
    for table in _as_they_are(connection).values():
        table.drop(connection)
