"""On-demand producers across processes, servers and accounts."""

import asyncio
import base64
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pyarrow as pa
import pytest

import rowtide
from rowtide.mediation.on_demand.messages import as_stream
from rowtide.producers import presence
from rowtide_app.http.endpoint import Endpoint
from tests.forking import Forked
from tests.mediation.sources import tuples
from tests.serving import Served
from tests.support import eventually

SENSORS = "CREATE FOREIGN TABLE sensors (site TEXT, id INT)"
PRODUCER = """
import sys, time, rowtide, rowtide.producers.presence
rowtide.producers.presence.EVERY_SECONDS["on-demand"] = 0.1

@rowtide.connect(sys.argv[1]).on_demand("sensors", timeout="5 minutes")
def ral(request):
    if request.where:
        print("asked", flush=True)
        time.sleep(600)
    return {"id": 1}

print("serving", flush=True)
ral.wait()
"""


@pytest.fixture(autouse=True)
def short_polls(monkeypatch):
    """A server that is stopping lets a poll end."""
    monkeypatch.setattr("rowtide.mediation.on_demand.service.LONGEST_POLL_SECONDS", 0.2)


@pytest.fixture
def admin(server):
    with rowtide.connect(server.url) as db:
        db.execute(SENSORS)
        yield db


def test_a_killed_producer_fails_its_query_and_later_ones_until_it_returns(local_url, monkeypatch):
    with rowtide.connect(local_url) as db, ThreadPoolExecutor() as threads:
        db.execute(SENSORS)
        with Forked(PRODUCER, local_url, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout.readline() == "serving\n"
                assert tuples(db.static("FROM sensors")) == [(None, 1)]
                query = threads.submit(db.static, "FROM sensors WHERE id = 1")
                assert process.stdout.readline() == "asked\n"
            finally:
                process.kill()
        with monkeypatch.context() as patch:
            patch.setitem(presence.EVERY_SECONDS, "on-demand", 0.1)
            with pytest.raises(rowtide.MissingSource, match=r"producer ral .*stopped before it had answered"):
                query.result()
            with pytest.raises(rowtide.MissingSource, match=r"producer ral .*is not running"):
                db.static("FROM sensors")
        db.on_demand("sensors", name="ral", timeout=300)(lambda _: {"id": 2})
        assert tuples(db.static("FROM sensors")) == [(None, 2)]


async def test_two_servers_relay_for_each_other_and_one_instance_answers(log_url):
    def function(id):
        return lambda request: calls.append(id) or {"id": id}

    calls = []
    with Served(log_url) as first, Served(log_url) as second:
        async with (
            rowtide.aio.connect(first.url, token=first.token) as near,
            rowtide.aio.connect(second.url, token=first.token) as far,
            rowtide.aio.connect(log_url) as direct,
        ):
            await near.execute(SENSORS)
            one = await near.on_demand("sensors", name="ral")(function(1))
            assert tuples(await far.static("SELECT id FROM sensors")) == [(1,)]
            await far.on_demand("sensors", name="ral")(function(2))
            three = await direct.on_demand("sensors", name="ral")(function(3))
            calls.clear()
            answers = await asyncio.gather(
                *(db.static("SELECT id FROM sensors") for db in [near, far, direct] * 3)
            )
            assert sorted(id for each in answers for (id,) in tuples(each)) == sorted(calls)
            assert len(calls) == 9
            await one.close()
            await three.close()
            assert tuples(await near.static("SELECT id FROM sensors")) == [(2,)]


def test_a_producer_outlasts_its_servers_restart(tmp_path, monkeypatch):
    with Served(tmp_path) as first, rowtide.connect(first.url, token=first.token) as db:
        db.execute(SENSORS)
        db.on_demand("sensors", name="ral")(lambda _: {"id": 1})
        first.stop()
        port = int(first.url.rpartition(":")[2])
        monkeypatch.setitem(presence.EVERY_SECONDS, "on-demand", 60)
        with Served(tmp_path, endpoint=Endpoint(port=port)), rowtide.connect(tmp_path) as direct:
            assert tuples(direct.static("SELECT id FROM sensors")) == [(1,)]
            db.close()


async def test_a_server_that_is_hung_up_on_does_not_wait_for_the_producer_to_lapse(
    server, admin, monkeypatch
):
    def is_gone_after_hanging_up():
        with suppress(httpx.TimeoutException):
            client.post("/v1/producers/questions", json={"badge": badge}, timeout=0.3)
        return not server.call(server.host.engine.presence.has(badge["id"]))

    monkeypatch.setitem(presence.EVERY_SECONDS, "on-demand", 600)
    with server.client() as client:
        registration = {"database": "main", "table": "sensors", "name": "ral"}
        badge = client.post("/v1/producers/register", json=registration).json()["badge"]
        assert server.call(server.host.engine.presence.has(badge["id"]))
        await eventually(is_gone_after_hanging_up)


def test_grants_say_who_may_serve_and_a_name_is_its_creators(server, admin):
    def serve(db, table="sensors", name="ral", where="site = 'RAL'", id=1):
        return db.on_demand(table, name=name, where=where)(lambda _: {"id": id})

    with (
        rowtide.connect(server.url, token=server.token_for("ana")) as ana,
        rowtide.connect(server.url, token=server.token_for("ben")) as ben,
    ):
        admin.execute(
            "GRANT SELECT ON sensors TO ana; CREATE FOREIGN TABLE keyed (site TEXT, id INT PRIMARY KEY);"
            "GRANT INSERT ON sensors TO ben WHERE site = current_user;"
            "GRANT INSERT ON keyed TO ben WHERE site = 'ben'; GRANT INSERT (id) ON keyed TO ana"
        )
        for db, table, where in [
            (ana, "sensors", None),
            (ana, "keyed", "site = 'ana'"),
            (ben, "sensors", None),
            (ben, "sensors", "site = 'RAL'"),
            (ben, "keyed", "site = 'ben'"),
        ]:
            with pytest.raises(rowtide.Forbidden, match="INSERT"):
                serve(db, table, where=where)
        admin.execute("GRANT INSERT ON sensors TO ana")
        anas, bens = serve(ana), serve(ben, name="own", where="site = 'ben'")
        assert tuples(ana.static("FROM sensors ORDER BY site")) == [("RAL", 1), ("ben", 1)]
        with pytest.raises(rowtide.AlreadyExists, match="another account's"):
            serve(ben, where="site = 'ben'")

        serve(admin, id=2)
        with pytest.raises(rowtide.NotFound, match="dropped or replaced"):
            anas.wait()
        ben.execute("DROP PRODUCER own FOR sensors")
        bens.close()
        assert tuples(ana.static("FROM sensors")) == [("RAL", 2)]

        anas = serve(ana, name="more")
        admin.execute("REVOKE INSERT ON sensors FROM ana")
        with pytest.raises(rowtide.Forbidden, match="INSERT"):
            anas.wait()


def test_a_server_takes_an_answer_only_from_whoever_took_the_question(server, admin):
    def register(client, name):
        registration = {"database": "main", "table": "sensors", "name": name, "where": f"site = '{name}'"}
        return client.post("/v1/producers/register", json=registration).json()["badge"]

    def ask():
        query = threads.submit(admin.static, "SELECT id FROM sensors WHERE site = 'ral'", allow_partial=True)
        while not (taken := ana.post("/v1/producers/questions", json={"badge": ral}).json()):
            assert not query.done()
        return query, taken[0]["id"]

    def answer(client, badge, rows, number=0, last=True):
        stream = base64.b64encode(
            rows if isinstance(rows, bytes) else as_stream(pa.record_batch({"id": rows}))
        )
        piece = {"question": question, "number": number, "last": last, "rows": stream.decode()}
        response = client.post("/v1/producers/answers", json={"badge": badge, "piece": piece})
        return response.json()["wanted"] if response.is_success else response.status_code

    one, two = pa.array([1], "int32"), pa.array([2], "int32")
    with (
        server.client(server.token_for("ana")) as ana,
        server.client(server.token_for("ben")) as ben,
        ThreadPoolExecutor() as threads,
    ):
        admin.execute("GRANT INSERT ON sensors TO ana, ben")
        ral, pic = register(ana, "ral"), register(ben, "pic")
        assert ben.post("/v1/producers/questions", json={"badge": ral}).status_code == 403
        query, question = ask()
        assert ben.post("/v1/producers/questions", json={"badge": pic, "wait": 0}).json() == []
        assert [answer(ben, ral, two), answer(ben, pic, two), answer(ana, ral, b"junk")] == [403, False, 400]
        assert answer(ana, register(ana, "ral"), two) is False
        assert [answer(ana, ral, one, last=False) for _ in range(2)] == [True, True]
        assert answer(ana, ral, two, number=1) is True
        assert tuples(query.result()) == [(1,), (2,)]

        query, question = ask()
        answer(ana, ral, pa.nulls(5))
        with pytest.raises(rowtide.QueryError, match=r"producer ral .*its columns must be id int32"):
            query.result()
