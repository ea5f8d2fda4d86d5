"""Finds jobs by their run ids, at a cost that does not grow with the table."""

from collections.abc import Sequence

import pyarrow as pa

from rowtide.aio import Connection
from rowtide_agents.accounting.tables import NAME

_KEYS_AT_ONCE = 100_000


async def stored_jobs(
    db: Connection, columns: Sequence[str], run_ids: list[str], table: str = "jobs"
) -> pa.Table:
    """With no columns named, it gives all."""
    lookup = f"SELECT {', '.join(columns) or '*'} FROM {NAME}.{table} WHERE run_id = ANY(?)"
    pieces = (run_ids[at : at + _KEYS_AT_ONCE] for at in range(0, len(run_ids) or 1, _KEYS_AT_ONCE))
    return pa.concat_tables([(await db.latest(lookup, [piece])).to_arrow() for piece in pieces])
