"""Following latest state."""

import asyncio
import random
import shutil
import sqlite3
from datetime import UTC, datetime, timedelta

import pytest

import rowtide
from rowtide.engine import Engine
from rowtide.settings import Settings
from tests.engine.helpers import append, at, avro, table_of, work
from tests.subscriptions.clients import Copy, drain, fresh, take, told

ACCOUNTS = "CREATE TABLE accounts (id INT PRIMARY KEY, balance INT)"
RICH = "SELECT id, balance FROM latest(accounts) WHERE balance > 1000"
TIMED = "CREATE TABLE t (id INT PRIMARY KEY, v INT, at TIMESTAMPTZ) WITH (event_time = 'at'{})"


def balances(*pairs):
    return [{"id": id, "balance": balance} for id, balance in pairs]


async def test_a_row_that_leaves_the_filter_or_the_table_is_a_delete(client):
    db, subscribe = client
    await db.execute(f"{ACCOUNTS}; INSERT INTO accounts VALUES (8, 5000), (9, 5)")
    steps = {
        "SELECT 1": [("reset",), ("upsert", 8, 5000), ("snapshot_end",)],
        "INSERT INTO accounts VALUES (1, 1001)": [("upsert", 1, 1001)],
        "INSERT INTO accounts VALUES (1, 999)": [("delete", 1, None)],
        "INSERT INTO accounts VALUES (1, 998)": [],
        "INSERT INTO accounts VALUES (1, 1002)": [("upsert", 1, 1002)],
        "INSERT INTO accounts VALUES (1, 1003)": [("upsert", 1, 1003)],
        "DELETE FROM accounts WHERE id IN (1, 9)": [("delete", 1, None)],
    }
    copy = Copy()
    async with subscribe(RICH) as subscription:
        for statement, expected in steps.items():
            await db.execute(statement)
            changes = await drain(subscription, db, "accounts")
            assert told(changes) == expected
            assert copy.apply(changes) == await fresh(db, RICH)


async def test_an_older_tuple_is_nothing(direct):
    await direct.execute(TIMED.format(""))
    await direct.publish("t", [{"id": 1, "v": 1, "at": at(20)}, {"id": 2, "v": 1, "at": at(20)}])
    await direct.execute("DELETE FROM t WHERE id = 2")
    async with direct.continuous("SELECT id, v FROM latest(t)") as subscription:
        await direct.publish("t", [{"id": id, "v": 2, "at": at(10)} for id in (1, 2)])
        assert told(await drain(subscription, direct, "t")) == [
            ("reset",),
            ("upsert", 1, 1),
            ("snapshot_end",),
        ]


async def test_cut_off_anywhere_the_copy_is_right_with_no_change_repeated(client):
    db, subscribe = client
    await db.execute(ACCOUNTS)
    chance, copy, token, seen = random.Random(5), Copy(), None, set()
    await db.publish("accounts", balances(*((id, 10**6 + id) for id in range(100))))
    for first in range(0, 10_000, 1000):
        async with subscribe(RICH, resume=token) as subscription:
            updates = (
                (chance.randrange(100), chance.choice([-n, 1001 + n])) for n in range(first, first + 1000)
            )
            await db.publish("accounts", balances(*updates))
            changes = await drain(subscription, db, "accounts")
        changes = changes[: chance.randint(2, 90) if first % 3000 == 0 else chance.randint(110, len(changes))]
        for change in changes:
            if change.op == "reset":
                seen.clear()
            elif change.op == "upsert":
                assert change.row["balance"] not in seen
                seen.add(change.row["balance"])
        copy.apply(changes)
        token = changes[-1].token
    async with subscribe(RICH, resume=token) as subscription:
        assert copy.apply(await drain(subscription, db, "accounts")) == await fresh(db, RICH)
    assert 2 <= copy.resets <= 5


@pytest.mark.parametrize("where", ["true", "v > 4", "v = 3", "id IN (1, 2)", "id = 3 AND v < 7"])
async def test_a_copy_converges_whatever_order_and_partition_tuples_come_in(direct, tmp_path, where):
    chance, sql = random.Random(where), f"SELECT v, id FROM latest(t) WHERE {where}"
    await direct.execute(TIMED.format(""))
    engine = await Engine.open(Settings.load(url=str(tmp_path / "log")))
    table, copy, token = await table_of(engine, "t"), Copy(), None

    async def change_something(round):
        for partition in range(4):
            rows = [
                {
                    "id": chance.randrange(12),
                    "v": chance.randrange(9),
                    "at": at(round * 3 + chance.randrange(9)),
                }
                for _ in range(chance.randrange(8))
            ]
            await append(engine, table.tuples, partition, [avro(table, row) for row in rows] + [b"garbage"])
        deleted_at = str(int(at(round * 3 + 4).timestamp()) * 10**6).encode()
        await append(
            engine, table.tuples, chance.randrange(4), [None], [b"%d" % chance.randrange(12)], ts=deleted_at
        )

    for round in range(8):
        async with direct.continuous(sql, resume=token) as subscription:
            await change_something(round)
            changes = await drain(subscription, direct, "t")
            if round % 2 and changes:
                changes = changes[: chance.randint(1, len(changes))]
            token = changes[-1].token if round % 2 and changes else subscription.token
        for change in changes:
            # After a cut, a key that is split over partitions may be deleted twice.
            copy.apply([change] if change.op != "delete" or change.row["id"] in copy else [])
        if not round % 2:
            assert copy == await fresh(direct, sql)
        await change_something(round)
    await engine.close()


async def test_resuming_gives_the_last_change_of_each_key_and_no_snapshot(url):
    async with rowtide.aio.connect(url) as db:
        await db.execute(ACCOUNTS)
        await db.publish("accounts", balances((1, 2000), (2, 2000), (3, 2000), (4, 2000), (5, 5), (6, 5)))
        async with db.continuous(RICH) as subscription:
            await drain(subscription, db, "accounts")
        await db.publish("accounts", balances((1, 2001), (1, 2002), (2, 0), (5, 6), (7, 7000), (7, 0)))
        await db.execute("DELETE FROM accounts WHERE id IN (3, 6)")
    async with rowtide.aio.connect(url) as db, db.continuous(RICH, resume=subscription.token) as resumed:
        changes = told(await drain(resumed, db, "accounts"))
    assert sorted(changes) == [("delete", 2, None), ("delete", 3, None), ("upsert", 1, 2002)]


async def test_deleting_the_cache_under_a_running_feed_loses_no_row(direct, private_cache):
    await direct.execute(f"{ACCOUNTS}; INSERT INTO accounts VALUES (1, 2000)")
    async with direct.continuous(RICH) as running:
        await drain(running, direct, "accounts")
        token = running.token
        shutil.rmtree(private_cache)
        await direct.publish("accounts", balances((2, 3000)))
        async with direct.continuous(RICH, resume=token) as resumed, direct.continuous(RICH) as new:
            for subscription in (resumed, running):
                assert told(await drain(subscription, direct, "accounts")) == [("upsert", 2, 3000)]
            assert Copy().apply(await drain(new, direct, "accounts")) == await fresh(direct, RICH)


async def test_without_history_only_a_query_by_key_can_go_on(direct, tmp_path):
    await direct.execute(f"{ACCOUNTS} WITH (history_retention = '1 ms')")
    await direct.publish("accounts", balances((1, 2000), (2, 2000)))
    tokens = {}
    for sql in (RICH, "FROM latest(accounts)"):
        async with direct.continuous(sql) as subscription:
            tokens[sql] = (await take(subscription, 4))[-1].token
    await direct.execute("DELETE FROM accounts WHERE id = 1")
    engine = await Engine.open(Settings.load(url=str(tmp_path / "log")))
    await work(engine)
    await engine.close()
    expected = [[("reset",), ("upsert", 2, 2000), ("snapshot_end",)], [("delete", 1, None)]]
    async with rowtide.aio.connect(tmp_path / "log", cache_dir=tmp_path / "empty") as db:
        for (sql, token), changes in zip(tokens.items(), expected, strict=True):
            assert told(await drain(await db.continuous(sql, resume=token), db, "accounts")) == changes


async def test_another_query_or_a_changed_table_starts_again(direct):
    await direct.execute(f"{ACCOUNTS}; INSERT INTO accounts VALUES (1, 1)")
    async with direct.continuous(RICH) as subscription:
        await drain(subscription, direct, "accounts")
    with pytest.raises(rowtide.BadToken, match="latest"):
        await direct.continuous("FROM accounts", resume=subscription.token)
    async with direct.continuous("FROM latest(accounts)", resume=subscription.token) as wider:
        assert told(await take(wider, 3)) == [("reset",), ("upsert", 1, 1), ("snapshot_end",)]
        await direct.execute("ALTER TABLE accounts ADD COLUMN bank TEXT DEFAULT 'x'")
        assert told(await take(wider, 3)) == [("reset",), ("upsert", 1, 1, "x"), ("snapshot_end",)]


@pytest.mark.parametrize("expiring_at_once", [1, 100])
async def test_rows_that_expire_are_deleted(direct, monkeypatch, expiring_at_once):
    monkeypatch.setattr("rowtide.subscriptions.feed._EXPIRING_AT_ONCE", expiring_at_once)
    now = datetime.now(UTC)

    def move_to(minutes):
        moment = int((now + timedelta(minutes=minutes)).timestamp() * 1e6)
        monkeypatch.setattr("rowtide.subscriptions.feed.now_micros", lambda: moment)

    await direct.execute(TIMED.format(", latest_retention = '1 hour'"))
    await direct.publish("t", [{"id": m, "v": 1, "at": now - timedelta(minutes=m)} for m in (10, 30, 50, 70)])
    sql = "SELECT id FROM latest(t) WHERE v > 0"
    async with direct.continuous(sql) as subscription:
        assert sorted(Copy().apply(await drain(subscription, direct, "t"))) == [10, 30, 50]
        move_to(20)
        assert told(await take(subscription, 1)) == [("delete", 50)]
        await direct.publish("t", [{"id": 50, "v": 0, "at": now}, {"id": 71, "v": 1, "at": at(0)}])
        assert await drain(subscription, direct, "t") == []
    move_to(40)
    async with direct.continuous(sql, resume=subscription.token) as resumed:
        assert told(await take(resumed, 1)) == [("delete", 30)]


async def test_batches_carry_the_marks(local_url):
    async with rowtide.aio.connect(local_url) as db:
        await db.execute(f"{ACCOUNTS}; INSERT INTO accounts VALUES (1, 2000)")
        batches = db.continuous(RICH).batches()
        assert [(await anext(batches)).to_pylist() for _ in range(3)] == [
            [{"id": None, "balance": None, "_op": "reset"}],
            [{"id": 1, "balance": 2000, "_op": "upsert"}],
            [{"id": None, "balance": None, "_op": "snapshot_end"}],
        ]


async def test_a_follower_that_stalls_in_a_snapshot_holds_no_store_and_is_then_coalesced(
    direct, monkeypatch, private_cache
):
    monkeypatch.setattr("rowtide.subscriptions.listening.MAX_QUEUED_BYTES", 100_000)
    await direct.execute(ACCOUNTS)
    await direct.publish("accounts", balances(*((id, 2000) for id in range(40_000))))
    async with direct.continuous(RICH) as stalled, direct.continuous(f"{RICH} AND id = 0") as keeping_up:
        copy = Copy().apply(await take(stalled, 2))
        assert 0 < len(copy) < 40_000
        for round in range(20):
            await direct.publish("accounts", balances(*((id, 3000 + round) for id in range(1000))))
            await drain(keeping_up, direct, "accounts")
        [store] = private_cache.rglob("0-latest-1.sqlite")
        connection = sqlite3.connect(store)
        assert connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (0, 0, 0)
        connection.close()
        rest = len(copy), await drain(stalled, direct, "accounts")
    assert rest[0] + len(rest[1]) == 40_000 + 1 + 1000
    assert (copy.apply(rest[1]), copy.resets) == (await fresh(direct, RICH), 1)


async def test_processes_that_share_a_cache_each_see_every_delete(direct, tmp_path):
    await direct.execute(f"{ACCOUNTS}; INSERT INTO accounts VALUES (1, 2000)")
    async with rowtide.aio.connect(tmp_path / "log") as other:
        followers = [await db.continuous(RICH) for db in (direct, other)]
        await direct.execute("DELETE FROM accounts; FROM accounts")
        for changes in await asyncio.gather(*(take(follower, 4) for follower in followers)):
            assert told(changes)[-1] == ("delete", 1, None)


async def test_a_copy_that_could_not_be_kept_right_is_refused(direct):
    await direct.execute(ACCOUNTS)
    with pytest.raises(rowtide.QueryError, match="cannot filter by now"):
        await direct.continuous("FROM latest(accounts) WHERE _ts > now() - INTERVAL 1 HOUR")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT balance FROM latest(accounts)",
        "SELECT id + 0 AS id FROM latest(accounts)",
        "SELECT * EXCLUDE (id) FROM latest(accounts)",
        "SELECT * REPLACE (1 AS id) FROM latest(accounts)",
        "FROM latest(lines)",
    ],
)
async def test_rows_that_do_not_show_their_key_are_given_one(direct, sql):
    await direct.execute(f"{ACCOUNTS}; CREATE TABLE lines (n INT)")
    async with direct.continuous(sql) as follower:
        assert follower.key == ["_key"]


async def test_a_delete_has_the_key_by_its_selected_name_and_nothing_else(direct):
    await direct.execute(f"{ACCOUNTS}; INSERT INTO accounts VALUES (1, 2)")
    async with direct.continuous(
        "SELECT a.id AS who, 10 // balance, 'x' FROM latest(accounts) a"
    ) as follower:
        await direct.execute("DELETE FROM accounts")
        assert told(await take(follower, 4))[1::2] == [("upsert", 1, 5, "x"), ("delete", 1, None, None)]
