"""Continuous queries of system tables."""

import random
from collections import Counter

import pyarrow as pa
import pytest

import rowtide
from rowtide.access.accounts import Accounts
from rowtide.producers import presence
from rowtide.producers.log_registry import LogRegistry
from rowtide.sql.dialect import parse_one
from rowtide.subscriptions.changes import OPS
from rowtide.system.difference import Differ
from tests.serving import Served
from tests.subscriptions.clients import DEADLINE, EventSource, take, told
from tests.support import eventually

SNAPSHOT = [("reset",), ("snapshot_end",)]


@pytest.fixture(params=["direct", "sdk", "sse"])
async def client(request, tmp_path):
    """A connection, and what subscribes over one of the transports."""
    server = None if request.param == "direct" else request.getfixturevalue("server")
    async with rowtide.aio.connect(server.url if server else tmp_path / "log") as db:
        is_sse = request.param == "sse"
        yield db, (lambda sql, **options: EventSource(server, sql, **options)) if is_sse else db.continuous


async def test_a_snapshot_is_followed_by_what_changes_and_resuming_starts_again(client, source):
    db, subscribe = client
    await db.execute(f"CREATE FOREIGN TABLE t WITH ({source('a')}, producer = 'a')")
    sql = "SELECT * FROM system.producers WHERE kind = 'foreign'"

    async def changes(subscription, count):
        return [(each.op, each.row.get("name")) for each in await take(subscription, count)]

    async with subscribe(sql) as watching:
        assert watching.key == ["id"]
        assert await changes(watching, 3) == [("reset", None), ("upsert", "a"), ("snapshot_end", None)]
        await db.execute(f"CREATE PRODUCER b FOR t WITH ({source('b')})")
        assert await changes(watching, 1) == [("upsert", "b")]
        await db.execute("DROP PRODUCER a FOR t")
        assert await changes(watching, 1) == [("delete", "a")]
    async with subscribe(sql, resume=watching.token) as resumed:
        assert await changes(resumed, 3) == [("reset", None), ("upsert", "b"), ("snapshot_end", None)]


async def test_heartbeats_make_no_change_unless_selected_and_their_lack_makes_one(db, monkeypatch):
    async def fail(*_):
        raise rowtide.LogUnavailable("The log is down.")

    for kind in presence.EVERY_SECONDS:
        monkeypatch.setitem(presence.EVERY_SECONDS, kind, 1)
    await db.execute("CREATE FOREIGN TABLE asked (n INT); CREATE TABLE told (n INT) WITH (partitions = 1)")
    await db.on_demand("asked", name="mine")(lambda request: [])
    await db.producer("told")
    await eventually(
        lambda: db.static("SELECT 1 FROM system.producers WHERE state = 'live' HAVING count(*) = 2")
    )
    starred = await db.continuous("FROM system.producers")
    named = await db.continuous("SELECT last_heard FROM system.producers WHERE kind = 'on-demand'")
    assert len(await take(starred, 4)) == 4
    first, _, second = (change.row.get("last_heard") for change in (await take(named, 4))[1:])
    assert first < second
    monkeypatch.setattr(LogRegistry, "announce", fail)
    assert sorted((each.op, each.row["kind"], each.row["state"]) for each in await take(starred, 2)) == [
        ("delete", "primary", "live"),
        ("upsert", "on-demand", "lapsed"),
    ]


async def test_an_aggregate_is_keyed_by_its_groups_or_else_numbered(direct):
    await direct.execute("CREATE USER ana")
    kinds = await direct.continuous("SELECT kind, count(*) FROM system.accounts GROUP BY kind")
    total = await direct.continuous("SELECT count(*) FROM system.accounts")
    assert (kinds.key, total.key) == (["kind"], ["_key"])
    assert (told(await take(kinds, 3))[1], told(await take(total, 3))[1]) == (
        ("upsert", "user", 1),
        ("upsert", 1, 0),
    )
    await direct.execute("CREATE USER bob")
    assert told(await take(kinds, 1) + await take(total, 1)) == [("upsert", "user", 2), ("upsert", 2, 0)]


@pytest.mark.parametrize("key", [["a"], ["a", "b"], ["_key"]])
def test_the_changes_always_lead_to_the_answer_even_if_the_key_proves_not_to_be_one(key):
    draw, differ, copy = random.Random(7), Differ(key, ()), {}
    schema = pa.schema({"a": pa.int64(), "b": pa.list_(pa.string())})
    for turn in range(200):
        numbers = (
            draw.sample([None, *range(5)], draw.randrange(6)) if turn < 100 else draw.choices([1, 2], k=4)
        )
        answer = [{"a": a, "b": draw.choice([None, [], ["x"]])} for a in numbers]
        for _ in range(2):
            changes = differ.changes(pa.RecordBatch.from_pylist(answer, schema))
            for matches in changes:
                key = matches.key or key
                for op, row in zip(matches.ops, matches.rows.to_pylist(), strict=True):
                    identity = repr([row[name] for name in key])
                    match OPS[op]:
                        case "reset":
                            copy.clear()
                        case "upsert":
                            copy[identity] = {"a": row["a"], "b": row["b"]}
                        case "delete":
                            del copy[identity]
            assert Counter(map(repr, copy.values())) == Counter(map(repr, answer))
        assert not any(len(matches.rows) for matches in changes)


async def test_mistakes_are_refused_at_once(direct):
    await direct.execute("CREATE TABLE t (name TEXT)")
    foreign_token = (await direct.continuous("FROM t")).token
    for sql, options, error, reason in [
        ("FROM system.tables JOIN t USING (name)", {}, rowtide.QueryError, "nothing but system tables"),
        ("SELECT nmae FROM system.tables", {}, rowtide.NotFound, "name"),
        ("SELECT name AS _op FROM system.tables", {}, rowtide.QueryError, "reserved"),
        ("SELECT name AS _key FROM system.tables", {}, rowtide.QueryError, "reserved"),
        ("FROM system.tables", {"name": "mine"}, rowtide.QueryError, "Leave out its name"),
        ("FROM system.tables", {"resume": foreign_token}, rowtide.BadToken, "not from"),
    ]:
        with pytest.raises(error, match=reason):
            await direct.continuous(sql, **options)


async def test_a_revoked_grant_deletes_rows_and_a_revoked_token_ends_it(admin, ana):
    await admin.execute("CREATE TABLE t (n INT)")
    watching = await ana.continuous("SELECT database, name FROM system.tables")
    assert told(await take(watching, 2)) == SNAPSHOT
    for change, op in [("GRANT SELECT ON t TO ana", "upsert"), ("REVOKE SELECT ON t FROM ana", "delete")]:
        await admin.execute(change)
        # A grant that comes in the midst of a delivery starts it again.
        again = [SNAPSHOT[0], *([("upsert", "main", "t")] if op == "upsert" else []), SNAPSHOT[1]]
        changes = told(await take(watching, 1))
        if changes[0] == ("reset",):
            assert changes + told(await take(watching, len(again) - len(changes))) == again
        else:
            assert changes == [(op, "main", "t")]
    [token] = await ana.execute("SHOW TOKENS")
    await admin.execute(f"DROP TOKEN '{token['id']}'")
    with pytest.raises(rowtide.Unauthenticated):
        await watching.poll(DEADLINE)


async def test_rows_that_wait_to_be_taken_do_not_outlast_their_grant(server, admin):
    server.token_for("ana")
    await admin.execute("CREATE TABLE t (n INT); GRANT SELECT ON t TO ana")
    catalog = server.host.engine.catalog
    session = server.host.session(lambda: Accounts(catalog.journal).get("ana"))
    subscribing = session.subscribe(parse_one("FROM system.tables"), {}, since=None, resume=None, name=None)
    subscriber = server.call(subscribing)

    def taken():
        while not (changes := server.call(subscriber.next(1))).size:
            pass
        return OPS[changes.ops[0]]

    assert taken() == "reset"
    await admin.execute("REVOKE SELECT ON t FROM ana")
    assert [taken(), taken()] == ["reset", "snapshot_end"]
    server.call(subscriber.close())


async def test_a_server_limits_how_many_there_are_and_how_large(tmp_path):
    with Served(tmp_path / "log", max_stateful_queries=1, max_query_state="100KiB") as server:
        async with rowtide.aio.connect(server.url, token=server.token) as db:
            with pytest.raises(rowtide.LimitExceeded, match="past the size limit of 100 KiB"):
                await db.continuous("FROM system.accounts, range(20000)")
            async with db.continuous("FROM system.accounts"):
                with pytest.raises(rowtide.TooManySubscriptions, match="ROWTIDE_MAX_STATEFUL_QUERIES"):
                    await db.continuous("FROM system.accounts")
