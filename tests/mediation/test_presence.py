import asyncio

import pytest

import rowtide
from rowtide.coordination.log_clock import log_time
from rowtide.producers import presence
from rowtide.producers.log_registry import LogRegistry
from rowtide_agents.worker import Worker
from tests.support import eventually

JOBS = "CREATE TABLE jobs (id INT, site TEXT)"


@pytest.fixture
def url(address):
    return address.url


@pytest.fixture
def log_url(address):
    return address.log_url


async def present_now(engine):
    """A server outlasts its tests, and their tables do not."""
    await engine.catalog.refresh()
    tables = {table.id for table in engine.catalog.tables()}
    return [each for each in await engine.presence.all() if each.table_id in tables]


async def listed(engine, count):
    async def has_so_many():
        found = await present_now(engine)
        return len(found) == count and [found]

    return (await eventually(has_so_many))[0]


async def test_a_producer_is_present_from_its_opening_to_its_closing(url, engine, monkeypatch):
    monkeypatch.setattr("rowtide.producers.announcer._FAREWELL_SECONDS", 30)
    # A process's idea of the log's time lags a little.
    began = await log_time(engine.log) - 10_000
    async with rowtide.aio.connect(url, origin="node7") as db:
        await db.execute(JOBS)
        first = await db.producer("jobs", where="site = 'RAL'")
        [present] = await listed(engine, 1)
        [table] = engine.catalog.tables("main")
        account = "admin" if url.startswith("http") else None
        assert present[1:6] == ("primary", table.id, "node7", "site = 'RAL'", account)
        assert began <= present.since <= present.last_heard <= await log_time(engine.log)

        await db.producer("jobs")
        await listed(engine, 2)
        await first.close()
        assert [each.where for each in await listed(engine, 1)] == [None]
    assert await present_now(engine) == []


@pytest.mark.parametrize("address", ["embedded"], indirect=True)
async def test_one_that_falls_silent_lapses_and_is_cleared_and_may_come_back(db, engine, monkeypatch):
    async def heard_again():
        return [each for each in await engine.presence.all() if each.last_heard > first.last_heard]

    async def last_value():
        [partition] = (await engine.log.find_topic(presence.TOPIC)).partitions
        end = (await engine.log.ends([partition]))[partition]
        async with engine.log.reader({partition: end - 1}) as reader:
            return (await reader.read())[0].values[-1].as_py()

    async def fail(*_):
        raise rowtide.LogUnavailable("The log is down.")

    monkeypatch.setitem(presence.EVERY_SECONDS, "primary", 0.2)
    await db.execute(JOBS)
    await db.producer("jobs")
    [first] = await listed(engine, 1)
    with monkeypatch.context() as patch:
        patch.setattr(LogRegistry, "announce", fail)
        await listed(engine, 0)
        assert await last_value()
        await Worker(engine).keep_house()
        assert await last_value() is None
    [again] = await eventually(heard_again)
    assert (again.id, again.since) == (first.id, first.since)


async def test_a_heartbeat_that_hangs_stops_no_publish_and_no_close(tmp_path, monkeypatch):
    began = asyncio.Event()

    async def hang(*_):
        began.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(LogRegistry, "announce", hang)
    monkeypatch.setattr("rowtide.producers.announcer._ATTEMPT_SECONDS", None)
    async with asyncio.timeout(60), rowtide.aio.connect(tmp_path) as db:
        await db.execute(JOBS)
        async with db.producer("jobs") as producer:
            await began.wait()
            await producer.send({"id": 1})
        assert len(await db.history("FROM jobs")) == 1


@pytest.mark.parametrize("address", ["embedded"], indirect=True)
async def test_a_connections_producers_share_their_heartbeats(db, engine, monkeypatch):
    calls, announce = [], LogRegistry.announce

    async def counted(registry, present, gone):
        calls.append(len(present))
        return await announce(registry, present, gone)

    monkeypatch.setattr(LogRegistry, "announce", counted)
    await db.execute(JOBS)
    await asyncio.gather(*(db.producer("jobs").__aenter__() for _ in range(600)))
    await listed(engine, 600)
    assert sum(calls) == 600
    assert len(calls) < 60


def test_a_server_says_who_a_producer_is_and_lets_nobody_speak_for_another(server):
    def beat(name, **badges):
        with server.client(tokens[name]) as client:
            headers = {"Rowtide-Origin": "admin"}
            client.post("/v1/producers/heartbeats", json=badges, headers=headers).raise_for_status()
        present = server.call(server.host.engine.presence.all())
        return [(each.account, each.name) for each in present if each.table_id == badge["id"]]

    tokens = {name: server.token_for(name) for name in ("ana", "ben", "cy")}
    with rowtide.connect(server.url) as db, server.client() as admin:
        db.execute(f"{JOBS}; GRANT INSERT ON jobs TO ana, ben; GRANT SELECT ON jobs TO cy")
        table_id = admin.get("/v1/tables/jobs/input").json()["id"]
    badge = {"instance": "1" * 32, "database": "main", "table": "jobs", "id": table_id}
    assert beat("cy", present=[badge]) == []
    assert beat("ana", present=[badge | {"table": "gone"}, badge]) == [("ana", "ana/admin")]
    assert beat("ben", gone=[badge]) == [("ana", "ana/admin")]
    with rowtide.connect(server.url) as db:
        db.execute("REVOKE INSERT ON jobs FROM ana")
    assert beat("ana", gone=[badge]) == []
