"""Changes wait here, from the transaction that made them until they are in the log."""

import secrets
from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
from pydantic_core import from_json, to_json

from rowtide.connectors.events import Changes, Op
from rowtide.errors import Error
from rowtide_agents.applications import Unpublished
from rowtide_agents.data.catalog.mapping import KINDS, METADATA, TEXT, Layout, Moment

STATE = sa.Table(
    "state",
    METADATA,
    sa.Column("id", TEXT, primary_key=True),
    sa.Column("installation", TEXT, nullable=False),
    sa.Column("position", sa.BigInteger, nullable=False),
    sa.Column("is_paused", sa.Boolean, nullable=False),
)
OUTBOX = sa.Table(
    "outbox",
    METADATA,
    sa.Column("position", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("mark", TEXT, nullable=False),
    sa.Column("table_name", TEXT, nullable=False),
    sa.Column("changes", sa.Text, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("ends_transaction", sa.Boolean, nullable=False),
)
HOLDS = sa.Table(
    "outbox_holds",
    METADATA,
    sa.Column("id", TEXT, primary_key=True),
    sa.Column("until", Moment, nullable=False),
)

_ENTRIES_AT_ONCE = 2000
_BYTES_AT_ONCE = 8 * 2**20


def entry(layout: Layout, rows: Sequence[tuple[Any, ...]], deleted: Sequence[bool]) -> dict[str, Any]:
    """Columns go by name, so that an entry outlasts a migration."""
    columns = dict(zip(layout.columns, zip(*rows, strict=True), strict=True))
    changes = to_json({"columns": columns, "deleted": deleted}).decode()
    own = {"table_name": layout.name, "changes": changes, "size": len(changes)}
    return {**own, "mark": secrets.token_hex(6), "ends_transaction": False}


def _number_of(connection: sa.Connection, position: str) -> int | None:
    """A catalog that was put back to an earlier day gives the same numbers again, but not the same marks."""
    number, _, mark = (position or "0").partition("-")
    oldest = sa.select(sa.func.min(OUTBOX.c.position)).scalar_subquery()
    is_kept = sa.exists().where(OUTBOX.c.position == int(number), OUTBOX.c.mark == mark)
    is_known = is_kept if position else sa.func.coalesce(oldest, 1) == 1
    return int(number) if connection.scalar(sa.select(is_known)) else None


def unpublished(connection: sa.Connection, position: str) -> Unpublished:
    """Whole transactions, unless one alone is too large."""
    if (number := _number_of(connection, position)) is None:
        raise Error(
            "The file catalog and the log are out of step, as when only one was restored. "
            "DROP DATABASE data CASCADE, and rowtide data init --catalog-url URL publishes it afresh."
        )
    later = OUTBOX.c.position > number
    sizes = sa.select(OUTBOX.c.position, OUTBOX.c.mark, OUTBOX.c.size, OUTBOX.c.ends_transaction).where(later)
    if not (found := connection.execute(sizes.order_by(OUTBOX.c.position).limit(_ENTRIES_AT_ONCE)).all()):
        return Unpublished([], position, True)
    fitting = found[: bisect(list(accumulate(each.size for each in found)), _BYTES_AT_ONCE) + 1]
    end = next((each for each in reversed(fitting) if each.ends_transaction), fitting[-1])
    by_table = defaultdict[str, list[Any]](list)
    entries = sa.select(OUTBOX.c.table_name, OUTBOX.c.changes).where(later, OUTBOX.c.position <= end.position)
    for name, changes in connection.execute(entries.order_by(OUTBOX.c.position)):
        by_table[name].append(from_json(changes))
    tables = [_changes(KINDS[name].layout, each) for name, each in by_table.items()]
    is_all = end is found[-1] and len(found) < _ENTRIES_AT_ONCE
    return Unpublished(tables, f"{end.position}-{end.mark}", is_all)


def _changes(layout: Layout, entries: Sequence[Any]) -> Changes[pa.RecordBatch]:
    def column(field: pa.Field) -> pa.Array:
        values = [value for each in entries for value in each["columns"][field.name]]
        is_time = pa.types.is_timestamp(field.type)
        return pa.array(values, pa.string()).cast(field.type) if is_time else pa.array(values, field.type)

    deleted = np.array([flag for each in entries for flag in each["deleted"]])
    rows = pa.record_batch([column(field) for field in layout.arrow], schema=layout.arrow)
    return Changes(layout.name, rows, np.where(deleted, Op.DELETE, Op.UPSERT).astype(np.uint8))


def forget(connection: sa.Connection, position: str, now: datetime) -> None:
    """The last that was published stays, for its mark. A later relay may have forgotten this one already."""
    is_held = connection.scalar(sa.select(sa.exists().where(HOLDS.c.until > now)))
    if not is_held and (number := _number_of(connection, position)):
        connection.execute(OUTBOX.delete().where(OUTBOX.c.position < number))
