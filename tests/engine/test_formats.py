"""What format 1 stored must stay readable, and what is written must stay as docs/reference/formats.md says."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import rowtide
from rowtide.engine import Engine
from rowtide.log import read_span
from rowtide.settings import Settings
from tests.engine.helpers import at, job, records_in, states, table_of, take, tuples, with_empty_cache, work

TOKEN_AFTER_THE_FIRST_LINE = "AY7V--14OE2NktYpDmHGp3MXD9jGAANdATs34AAAAAAAAAAAAZcgg4I"


@pytest.fixture
def stored(tmp_path):
    """Its table jobs was folded by a worker and trimmed, then altered and published to again."""
    with closing(sqlite3.connect(tmp_path / "log.sqlite")) as database:
        database.executescript((Path(__file__).parent / "golden" / "format-1.sql").read_text())
    return tmp_path


async def test_a_format_1_log_opens_whole(stored):
    async with rowtide.aio.connect(stored) as db:
        assert tuples(await db.latest("SELECT job_id, state, queue, _ts, _origin FROM jobs ORDER BY 1")) == [
            (1, "done", "short", at(20), "site-a"),
            *[(number, "foreign", "short", at(0), None) for number in (4, 5, 6)],
            (7, "queued", "long", at(0), "site-a"),
        ]
        assert tuples(await db.history("SELECT job_id FROM jobs ORDER BY 1")) == [(1,), (2,), (7,)]
        assert tuples(await db.latest("SELECT stage FROM suspense(jobs) ORDER BY 1")) == [
            ("decode",),
            ("publish",),
        ]
        async with db.continuous("FROM Grid.lines", resume=TOKEN_AFTER_THE_FIRST_LINE) as lines:
            assert [change.row for change in await take(lines, 1)] == [{"line": "two", "seen": at(2)}]


async def test_work_goes_on_from_a_format_1_log(stored):
    async with rowtide.aio.connect(stored) as db:
        with pytest.raises(rowtide.PublishRefused, match="cpus > 0"):
            await db.publish("jobs", [job(8, cpus=0)])
        await db.execute("ALTER TABLE jobs DROP CONSTRAINT cpus_check")
        assert await db.retry_suspense("jobs") == (1, 1, 0)
    engine = await Engine.open(Settings.load(url=str(stored)))
    await work(engine)
    await engine.log.trim(await engine.log.ends((await table_of(engine)).tuples.partitions))
    await engine.close()
    assert await with_empty_cache(stored, states) == {1: "done", 3: "queued", 7: "queued"} | dict.fromkeys(
        (4, 5, 6), "foreign"
    )


async def test_records_have_these_exact_bytes(url, engine):
    async with rowtide.aio.connect(url, origin="site-a") as db:
        await db.execute(
            "CREATE TABLE jobs (job_id INT PRIMARY KEY, day DATE) WITH (event_time = 'day', partitions = 1)"
        )
        await db.execute("INSERT INTO jobs VALUES (7, '1970-01-02')")
        await work(engine)
        table = await table_of(engine)

        async def only_batch(topic):
            async with read_span(engine.log, {}, await engine.log.ends(topic.partitions)) as batches:
                [batch] = [batch async for batch in batches if len(batch.values)]
            return batch

        published, winner = await only_batch(table.tuples), await only_batch(table.latest)
        arrival = int(published.append_times[0])
        stamp = bytes.fromhex("800000141dd76000") + arrival.to_bytes(8) + bytes(12)
        schema_id = table.schema_id if url.startswith("http") else 1
        for batch in (published, winner):
            assert batch.keys().to_pylist() == [b"7"]
            assert batch.values.to_pylist() == [bytes.fromhex(f"00 {schema_id:08x} 0e 02 02")]
            assert batch.header("rowtide.origin").to_pylist() == [b"site-a"]
        assert winner.header("rowtide.stamp").to_pylist() == [stamp]
        changelog = {key: content for _, key, content in await records_in(engine, table.changelog)}
        assert changelog[b"s:7"] == stamp
        assert json.loads(changelog[b"checkpoint"]) == {
            "format": 1,
            "inputs": {table.tuples.id: [published.next_offset, arrival], table.moves.id: [0, 0]},
        }

        await db.execute("DELETE FROM jobs")
        both = await only_batch(table.tuples)
        assert (both.keys()[1].as_py(), both.values[1].as_py()) == (b"7", None)
        midnights = {b"%d" % (time // 86_400_000 * 86_400_000_000) for time in both.append_times}
        assert both.header("rowtide.ts")[1].as_py() in midnights
