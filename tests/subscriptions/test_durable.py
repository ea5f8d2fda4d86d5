"""Named subscriptions, and how many an account may have."""

import asyncio

import pytest

import rowtide
from rowtide.engine import Engine
from rowtide.settings import Settings
from tests.engine.helpers import work
from tests.serving import Served
from tests.subscriptions.clients import DEADLINE, drain, take, told

LINES = "CREATE TABLE lines (n INT) WITH (partitions = 1)"


async def numbers(db, name="billing"):
    async with db.continuous("FROM lines", name=name) as subscription:
        return [change.row["n"] for change in await drain(subscription, db, "lines")]


async def test_a_name_goes_on_after_its_last_acknowledgement(address):
    async with rowtide.aio.connect(address.url) as db, rowtide.aio.connect(address.url) as other:
        await db.execute(f"{LINES}; INSERT INTO lines VALUES (0)")
        assert await numbers(db) == []
        await db.execute("INSERT INTO lines VALUES (1), (2), (3)")
        assert await numbers(other) == [1, 2, 3]
        async with db.continuous("FROM lines", name="Billing") as subscription:
            first, second, _ = await take(subscription, 3)
            await subscription.ack(second.token)
            await subscription.ack(first.token)
            assert await numbers(other) == [3]
            [listed] = await other.subscriptions()
            assert listed | {"lag": listed["lag"] > 0} == {
                "name": "billing",
                "table": "main.lines",
                "state": "ready",
                "lag": True,
                "query": "FROM lines",
            }
            await subscription.ack()
            assert await numbers(other) == []
            await other.drop_subscription("billing")
            with pytest.raises(rowtide.NotFound, match="no subscription billing"):
                await subscription.ack()
        assert len(await db.execute("DROP SUBSCRIPTION IF EXISTS billing; SHOW SUBSCRIPTIONS")) == 0


async def test_a_named_follower_goes_on_with_no_snapshot(direct):
    await direct.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    async with direct.continuous("FROM latest(t)", name="copy") as follower:
        await take(follower, 3)
        await follower.ack()
    await direct.execute("INSERT INTO t VALUES (2)")
    async with direct.continuous("FROM latest(t)", name="copy") as follower:
        assert told(await drain(follower, direct, "t")) == [("upsert", 2)]


async def test_mistakes_are_named(direct):
    await direct.execute(f"{LINES}; CREATE TABLE others (n INT)")
    named, unnamed = (
        await direct.continuous("FROM lines WHERE n = ?", [1], name="a"),
        await direct.continuous("FROM others"),
    )
    with pytest.raises(rowtide.AlreadyExists, match="another query, or other parameters"):
        await direct.continuous("FROM lines WHERE n = ?", [2], name="a")
    with pytest.raises(rowtide.BadToken, match="not from the subscription a"):
        await named.ack(unnamed.token)
    with pytest.raises(rowtide.QueryError, match="with a name"):
        await unnamed.ack()
    with pytest.raises(rowtide.QueryError, match="letters, digits"):
        direct.continuous("FROM lines", name="../a")
    with pytest.raises(rowtide.NotFound):
        await direct.execute("DROP SUBSCRIPTION b")
    await direct.execute(f"DROP TABLE lines; {LINES}")
    assert [row["state"] for row in await direct.subscriptions()] == ["unreadable"]
    with pytest.raises(rowtide.BadToken, match="Drop it"):
        await direct.continuous("FROM lines WHERE n = ?", [1], name="a")


async def test_retention_passing_a_name_is_an_error(direct, tmp_path):
    await direct.execute("CREATE TABLE lines (n INT) WITH (history_retention = '1 ms')")
    await numbers(direct)
    await direct.publish("lines", [{"n": 1}])
    engine = await Engine.open(Settings.load(url=str(tmp_path / "log")))
    await work(engine)
    await engine.close()
    assert [row["state"] for row in await direct.subscriptions()] == ["expired"]
    with pytest.raises(rowtide.TokenExpired, match="billing has yet to acknowledge"):
        await numbers(direct)


async def test_names_and_the_limit_are_each_accounts_own(tmp_path):
    with Served(tmp_path / "log", max_subscriptions=2) as server:
        tokens = server.token, server.token_for("ana", admin=True)
        async with (
            rowtide.aio.connect(server.url, token=tokens[0]) as db,
            rowtide.aio.connect(server.url, token=tokens[1]) as ana,
        ):
            await db.execute(LINES)
            await (await db.continuous("FROM lines", name="a")).close()
            running = await db.continuous("FROM lines")
            with pytest.raises(rowtide.TooManySubscriptions, match="2 subscriptions"):
                await db.continuous("FROM lines", name="b")
            assert server.client().get("/v1/subscribe?sql=FROM+lines").status_code == 429

            assert len(await ana.subscriptions()) == 0
            await ana.continuous("SELECT n FROM lines", name="a")
            await ana.continuous("FROM lines")

            await running.close()
            async with asyncio.timeout(DEADLINE):
                while "rowtide_subscriptions 2.0" not in server.client().get("/metrics").text:
                    await asyncio.sleep(0.01)
            await db.continuous("FROM lines", name="a")
            await db.continuous("FROM lines")


async def test_an_admin_sees_and_drops_another_accounts_names(server, admin):
    async with rowtide.aio.connect(server.url, token=server.token_for("ana")) as ana:
        await admin.execute(f"{LINES}; GRANT SELECT ON lines TO ana")
        await (await ana.continuous("FROM lines", name="hers")).close()
        assert ("ana", "hers") in [
            (row["account"], row["name"]) for row in await admin.execute("SHOW ALL SUBSCRIPTIONS")
        ]
        for sql in ("SHOW ALL SUBSCRIPTIONS", "DROP SUBSCRIPTION hers FOR admin"):
            with pytest.raises(rowtide.Forbidden):
                await ana.execute(sql)
        await admin.execute("DROP SUBSCRIPTION hers FOR ana")
        assert len(await ana.subscriptions()) == 0


async def test_the_first_of_two_that_create_a_name_keeps_it(direct, monkeypatch):
    await direct.execute(LINES)
    await direct.continuous("FROM lines", name="a")
    with monkeypatch.context() as patch:
        # As if it had looked just before the first was written.
        patch.setattr("rowtide.subscriptions.durable.Durables.find", lambda *_: None)
        with pytest.raises(rowtide.AlreadyExists):
            await direct.continuous("FROM lines WHERE n = 1", name="a")
    assert [row["query"] for row in await direct.subscriptions()] == ["FROM lines"]


async def test_a_name_that_a_later_release_stored_is_refused(direct, monkeypatch):
    await direct.execute(LINES)
    async with direct.continuous("FROM lines", name="billing"):
        pass
    [stored] = await direct.execute("SHOW SUBSCRIPTIONS")
    assert stored["name"] == "billing"
    monkeypatch.setattr("rowtide.subscriptions.durable.FORMAT", 0)
    async with rowtide.aio.connect(direct.backend.engine.settings.url) as earlier:
        with pytest.raises(rowtide.FormatTooNew, match="A named subscription has format 1"):
            await earlier.execute("SHOW SUBSCRIPTIONS")
