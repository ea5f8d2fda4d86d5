"""A table's agent passes over what a view has found valid, and over nothing else."""

import asyncio

import pytest

from rowtide.log import read_span
from rowtide_agents import vouching
from tests.engine.helpers import append, avro, records_in, table_of, value, work

pytestmark = pytest.mark.direct


@pytest.fixture
async def clicks(db, engine):
    await db.execute("CREATE TABLE clicks (n INT CHECK (n >= 0)) WITH (partitions = 1)")
    return await table_of(engine, "clicks")


async def appended(engine, table, numbers):
    """Where the numbers start, and their batch."""
    [partition] = table.tuples.partitions
    start = await engine.log.ends([partition])
    await append(engine, table.tuples, 0, [avro(table, {"n": n}) for n in numbers])
    async with read_span(engine.log, start, await engine.log.ends([partition])) as batches:
        [batch] = [batch async for batch in batches]
    return start[partition], batch


async def test_only_what_is_vouched_for_is_passed_over(engine, clicks, monkeypatch):
    monkeypatch.setattr(vouching, "_PATIENCE_SECONDS", 3600)
    vouchers, [partition] = vouching.Vouchers(), clicks.tuples.partitions
    async with vouchers.reader(engine.log, partition, 0) as reader:
        for numbers in ([1, 2], [3]):
            start, valid = await appended(engine, clicks, numbers)
            vouchers.note(start, valid, True)
        [passed] = await reader.read(0)
        assert (len(passed.values), passed.next_offset) == (0, valid.next_offset)
        assert passed.append_times.max() == valid.append_times.max()

        start, invalid = await appended(engine, clicks, [4, -1])
        assert await reader.read(0) == []
        reading = asyncio.create_task(reader.read())
        await asyncio.to_thread(vouchers.note, start, invalid, False)
        assert [batch.values for batch in await reading] == [invalid.values]

        _, unseen = await appended(engine, clicks, [5])
        vouchers.note(*await appended(engine, clicks, [6]), True)
        monkeypatch.setattr(vouching, "_PATIENCE_SECONDS", 0)
        [batch] = await reader.read()
        assert batch.values[0] == unseen.values[0]


async def test_suspense_is_whole_beside_a_view(db, engine, clicks, monkeypatch):
    monkeypatch.setattr("rowtide_agents.pace._FIRST_RECORDS", 10)
    monkeypatch.setattr("rowtide_agents.views.inputs._FULL_BYTES", 100)
    monkeypatch.setattr("rowtide_agents.pace._WORK_SECONDS", 1000)
    await append(
        engine, clicks.tuples, 0, [avro(clicks, {"n": -1 if n % 700 == 1 else n}) for n in range(2000)]
    )
    await db.execute("CREATE MATERIALIZED VIEW total WITH (partitions = 1) AS SELECT count(*) n FROM clicks")
    await work(engine)
    assert await value(db.execute("FROM total")) == 1997
    assert len(await records_in(engine, clicks.suspense)) == 3
    assert [row["position"] for row in await db.execute("FROM suspense(clicks) ORDER BY position")] == [
        1,
        701,
        1401,
    ]


@pytest.mark.parametrize("turns", range(4))
async def test_a_reader_that_is_cancelled_as_it_hears_a_verdict_stops(engine, clicks, turns):
    vouchers, [partition] = vouching.Vouchers(), clicks.tuples.partitions
    async with vouchers.reader(engine.log, partition, 0) as reader:
        vouchers.note(*await appended(engine, clicks, [1]), True)
        await reader.read(0)
        reading = asyncio.create_task(reader.read())
        vouchers.note(*await appended(engine, clicks, [2]), True)
        for _ in range(turns):
            await asyncio.sleep(0)
        was_running = reading.cancel()
        await asyncio.wait([reading])
        assert reading.cancelled() == was_running
