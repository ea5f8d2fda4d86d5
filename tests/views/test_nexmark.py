"""Nexmark's queries as views, beside plain DuckDB over the same events."""

import duckdb
import pyarrow as pa
import pytest

import rowtide
from benchmarks import nexmark
from rowtide.engine import Engine
from rowtide.settings import Settings
from tests.engine.helpers import tuples, work
from tests.views.driver import rounded

ROUNDS, EVENTS, PER_SECOND = 2, 4000, 200


@pytest.mark.timeout(400)
async def test_each_query_gives_what_duckdb_does(tmp_path):
    rounds = [nexmark.events(number * EVENTS, EVENTS, PER_SECOND) for number in range(ROUNDS)]
    oracle = duckdb.connect()
    oracle.execute(nexmark.WINDOW_MACROS)
    oracle.register("side_input", nexmark.SIDE_INPUT)
    for table in rounds[0]:
        oracle.register(table, pa.Table.from_batches(events[table] for events in rounds))

    async with rowtide.aio.connect(tmp_path) as db:
        await db.execute(nexmark.TABLES)
        await db.publish("side_input", nexmark.SIDE_INPUT)
        for name, sql in nexmark.QUERIES.items():
            await db.execute(f"CREATE MATERIALIZED VIEW {name} WITH (partitions = 2) AS {sql}")
        engine = await Engine.open(Settings.load(url=str(tmp_path)))
        try:
            for events in rounds:
                for table, rows in events.items():
                    await db.publish(table, rows)
                await work(engine)
        finally:
            await engine.close()

        assert len(nexmark.QUERIES) == 21
        for name, sql in nexmark.QUERIES.items():
            expected = oracle.sql(nexmark.with_macros(sql)).fetchall()
            assert expected, name
            assert rounded(tuples(await db.latest(f"FROM {name}"))) == rounded(expected), name
