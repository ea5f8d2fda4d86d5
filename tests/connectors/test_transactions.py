"""A sink shows no half of a source's transaction, and waits for none that will never end."""

import time

import pytest

from rowtide.connectors.sinking import transactions
from rowtide.connectors.sourcing import pending
from tests.connectors import scripted
from tests.connectors.helpers import catch_up, rows, working
from tests.connectors.scripted import shape, upserts
from tests.engine.helpers import append, avro, table_of, value
from tests.support import eventually

SOURCE = "CREATE SOURCE shop WITH (connector = 'scripted', system = 'script')"
SINK = "CREATE SINK copy WITH (connector = 'scripted', system = 'target') AS FROM item"
STALL = 0.3


@pytest.fixture(autouse=True)
def small_and_impatient(monkeypatch):
    monkeypatch.setattr(pending, "_WORTH_A_COMMIT_BYTES", 1)
    monkeypatch.setattr(pending, "_FULL_BYTES", 1)
    monkeypatch.setattr(transactions, "STALL_SECONDS", STALL)


async def test_a_stalled_transaction_is_undone_and_applied_whole(db, engine, script, target):
    await db.execute(f"{SOURCE}; {SINK}")
    script.events += [upserts([1]), upserts([2])]
    async with working(engine):
        await eventually(lambda: target.undone)
        assert (await rows(db, "SELECT id FROM item"), target.rows) == ([(1,)], {})
        script.commit()
        await eventually(lambda: target.rows)
    assert len(target.history) == 2


async def publish_as_a_kafka_client(engine):
    table = await table_of(engine, "item")
    await append(engine, table.tuples, 0, [avro(table, {"id": 9, "name": "b"})])


async def test_a_stall_is_noticed_while_others_go_on_publishing(db, engine, script, target, monkeypatch):
    monkeypatch.setattr(transactions, "STALL_SECONDS", 1)
    await db.execute(f"{SOURCE}; {SINK}")
    script.events += [upserts([1]), upserts([2])]

    async def is_undone_after_a_publish():
        await publish_as_a_kafka_client(engine)
        return target.undone

    async with working(engine):
        await eventually(is_undone_after_a_publish, timeout=15)


async def test_a_slow_target_is_no_stalled_source(db, engine, script, target, monkeypatch):
    write = scripted.ScriptedSink.write
    monkeypatch.setattr(scripted.ScriptedSink, "write", lambda *given: [time.sleep(2 * STALL), write(*given)])
    await db.execute(SOURCE)
    script.commit(*(upserts(range(start, start + 4), "x" * 900_000) for start in range(0, 20, 4)))
    await catch_up(engine)
    await db.execute(SINK)
    async with working(engine):
        await eventually(lambda: target.rows or target.undone)
        assert (len(target.rows), target.undone) == (20, 0)


@pytest.mark.parametrize(
    ("url", "statement"),
    [
        ("embedded", "DROP SOURCE shop"),
        ("embedded", "ALTER SOURCE shop SET (tables = 'sale')"),
        ("kafka", "ALTER SOURCE shop RESET"),
    ],
    indirect=["url"],
)
async def test_a_transaction_that_its_source_gives_up_holds_nothing_back(
    db, engine, script, target, statement
):
    script.shapes.append(shape("sale"))
    await db.execute(f"{SOURCE}; {SINK}")
    script.events += [upserts([1]), upserts([2])]
    async with working(engine):
        await eventually(lambda: target.undone)
    script.shapes, script.events = script.shapes[1:], []
    await db.execute(statement)
    await publish_as_a_kafka_client(engine)
    async with working(engine):
        await eventually(lambda: (9,) in target.rows, timeout=15)


async def test_a_dropped_sources_transactions_are_still_applied_whole(db, engine, script, target):
    await db.execute(SOURCE)
    script.commit(*(upserts(range(start, start + 4), "x" * 900_000) for start in range(0, 20, 4)))
    await catch_up(engine)
    await db.execute(f"DROP SOURCE shop; {SINK}")
    await catch_up(engine)
    assert {len(state) for state in target.states} - {0} == {20}


async def test_refused_rows_do_not_pile_up_behind_a_transactions_last_tuple(
    db, engine, script, target, monkeypatch
):
    monkeypatch.setattr(pending, "_MOST_HELD_BYTES", 1000)
    await db.execute(f"{SOURCE}; {SINK}")
    script.events += [upserts([1]), *(upserts(["bad"] * 20) for _ in range(2))]
    async with working(engine):
        await eventually(lambda: suspended(db), timeout=15)
        script.commit()
        await eventually(lambda: target.rows)
    assert await suspended(db) == 40


async def suspended(db):
    return await value(db.latest("SELECT count(*) FROM suspense(item)"))


async def test_a_row_that_is_refused_again_after_a_crash_is_in_suspense_once(db, engine, target, monkeypatch):
    await db.execute(f"CREATE TABLE item (id INT) WITH (partitions = 1); {SINK}; INSERT INTO item VALUES (1)")
    target.refuses, commit, crashes = lambda row: True, scripted.ScriptedSink.commit, [ConnectionError()]

    def crash_once(sink, position):
        if crashes:
            raise crashes.pop()
        commit(sink, position)

    monkeypatch.setattr(scripted.ScriptedSink, "commit", crash_once)
    async with working(engine):
        await eventually(lambda: target.position)
    target.refuses = lambda row: False
    assert await db.retry_suspense("item") == (0, 0, 1)
    await catch_up(engine)
    assert len(target.history) == 1
