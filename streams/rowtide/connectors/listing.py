"""SHOW SOURCES and SHOW SINKS."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing, suppress

import pyarrow.compute as pc

from rowtide.catalog import Table
from rowtide.catalog.connectors import Connector
from rowtide.connectors.status import PATIENCE_SECONDS, Status
from rowtide.engine import Engine
from rowtide.errors import Error
from rowtide.results import Result
from rowtide.suspense.reading import SuspenseSnapshot
from rowtide.suspense.withheld import lacking


async def listing(engine: Engine, role: str, found: Sequence[Status]) -> Result:
    names = {table.id: str(table.name) for table in engine.catalog.tables()}
    counts = await asyncio.gather(*(_suspended(engine, each.connector) for each in found))
    rows = [
        {
            "name": connector.name,
            "connector": connector.kind,
            "tables": ", ".join(sorted({names[each] for each in connector.feeds.values() if each in names})),
            "query": connector.reading and connector.reading.query,
            "state": state,
            **backlog._asdict(),
            "suspended": count,
            "error": error,
        }
        for (connector, state, backlog, error), count in zip(found, counts, strict=True)
    ]
    texts = ("name", "connector", "tables" if role == "source" else "query", "state")
    numbers = ("lag", "retained_bytes") if role == "source" else ("lag",)
    columns = dict.fromkeys(texts, "string") | dict.fromkeys(numbers, "int64")
    return Result.of_rows(rows, **columns, suspended="int64", error="string")


async def _suspended(engine: Engine, connector: Connector) -> int | None:
    """How many rows it has left in suspense, unless they are too many to count quickly."""
    own = [connector.reading.table_id] if connector.reading else connector.feeds.values()
    tables = {table.suspense.partitions[0]: table for table in engine.catalog.tables() if table.id in own}
    with suppress(Error, TimeoutError):
        async with asyncio.timeout(PATIENCE_SECONDS):
            ends = await engine.log.ends(list(tables))
            return sum([await _count(engine, connector, tables[each]) for each in ends if ends[each]])
    return None


async def _count(engine: Engine, connector: Connector, table: Table) -> int:
    if connector.role == "source":
        async with aclosing(lacking(engine, table, connector.origin)) as found:
            return sum([len(batch) async for batch in found])
    async with aclosing((await SuspenseSnapshot.stored(engine, table)).entries()) as found:
        return sum([len(batch.filter(pc.field("stage") == str(connector))) async for batch in found])
