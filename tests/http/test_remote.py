"""The SDK over a network that fails."""

import asyncio
import socket
from contextlib import asynccontextmanager, suppress
from itertools import count

import httpx
import pytest

import rowtide
from rowtide.publishing.log_target import LogTarget
from tests.engine.helpers import JOBS, job, tuples
from tests.proxies import Proxy
from tests.serving import ServerProcess
from tests.support import eventually


class Relay:
    """Passes requests on to a server, and cuts the connection in place of the answers that it is told to lose."""

    def __init__(self, url):
        self.lose_answers_to, self.losses = b"", 0
        self._server = httpx.URL(url)

    @asynccontextmanager
    async def running(self):
        async with await asyncio.start_server(self._relay, "127.0.0.1", 0) as listening:
            yield f"http://127.0.0.1:{listening.sockets[0].getsockname()[1]}"

    async def _relay(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection(self._server.host, self._server.port)
        doomed = False

        async def requests():
            nonlocal doomed
            with suppress(OSError):
                while data := await from_client.read(65536):
                    doomed |= bool(self.losses) and self.lose_answers_to in data
                    to_server.write(data)
            to_server.close()

        forwarding = asyncio.create_task(requests())
        while (data := await from_server.read(65536)) and not doomed:
            to_client.write(data)
        self.losses -= doomed
        to_client.close()
        await forwarding


async def test_a_lost_answer_repeats_the_request_and_not_its_effect(server):
    relay = Relay(server.url)
    async with relay.running() as url, rowtide.aio.connect(url) as db:
        await db.execute(JOBS)
        relay.lose_answers_to, relay.losses = b"/tuples", 3
        await db.publish("jobs", job(1))
        assert relay.losses == 0
        relay.lose_answers_to, relay.losses = b"/statements", 3
        await db.execute("INSERT INTO jobs (job_id) VALUES (2)")
        relay.losses += 1
        assert tuples(await db.history("SELECT job_id FROM jobs ORDER BY 1")) == [(1,), (2,)]
        assert relay.losses == 0

        relay.losses = 1
        with pytest.raises(rowtide.ServerUnavailable, match="may or may not have taken effect"):
            await db.execute("DROP TABLE jobs")


async def test_a_connection_that_falls_silent_is_replaced_within_the_timeout(server, monkeypatch):
    monkeypatch.setattr("rowtide.remote.subscription._LEAST_SILENCE_SECONDS", 0)
    async with (
        Proxy([httpx.URL(server.url).port]) as proxy,
        rowtide.aio.connect(f"http://127.0.0.1:{proxy.port}", timeout=4) as db,
        rowtide.aio.connect(server.url) as other,
    ):
        await db.execute(JOBS)
        async with db.continuous("SELECT job_id FROM jobs") as changes, asyncio.timeout(3.9):
            proxy.silent = True
            publishing = asyncio.create_task(db.publish("jobs", job(2)))
            await other.publish("jobs", job(1))
            await eventually(lambda: proxy.harmed >= 2)
            proxy.silent = False
            await publishing
            assert {(await anext(changes)).row["job_id"] for _ in range(2)} == {1, 2}


async def test_a_small_publish_meets_the_table_as_it_is_now(server):
    async with rowtide.aio.connect(server.url) as db, rowtide.aio.connect(server.url) as other:
        await db.execute("CREATE TABLE t (n INT, gone INT)")
        await db.publish("t", {"n": 1})
        await other.execute("ALTER TABLE t ADD COLUMN added INT")
        await db.publish("t", {"n": 2, "added": 2})
        await other.execute("ALTER TABLE t DROP COLUMN gone")
        with pytest.raises(rowtide.PublishRefused, match="gone"):
            await db.publish("t", {"n": 3, "gone": 3})
        assert tuples(await db.history("FROM t ORDER BY n")) == [(1, None), (2, 2)]
        await other.execute("DROP TABLE t; CREATE TABLE t (n INT, added INT DEFAULT 7)")
        await db.publish("t", {"n": 4})
        assert tuples(await db.history("FROM t")) == [(4, 7)]


async def test_a_publish_whose_answer_is_lost_as_its_table_changes_is_kept_once(server, monkeypatch):
    relay, write = Relay(server.url), LogTarget.write

    async def write_and_alter(target, *arguments, **options):
        monkeypatch.setattr(LogTarget, "write", write)
        repeated = await write(target, *arguments, **options)
        async with rowtide.aio.connect(server.url) as other:
            await other.execute("ALTER TABLE jobs ADD COLUMN added INT")
        return repeated

    async with relay.running() as url, rowtide.aio.connect(url) as db:
        await db.execute(JOBS)
        await db.publish("jobs", job(1))
        relay.lose_answers_to, relay.losses = b"/tuples", 1
        monkeypatch.setattr(LogTarget, "write", write_and_alter)
        await db.publish("jobs", job(2))
        assert tuples(await db.history("SELECT job_id, added FROM jobs ORDER BY 1")) == [(1, None), (2, None)]


async def test_a_large_statement_that_stops_part_of_the_way_is_never_taken_for_done(server, monkeypatch):
    write, writes = LogTarget.write, count(1)

    async def fail_once(target, chunk, **options):
        if next(writes) == 2:
            raise rowtide.LogUnavailable("The log is away.")
        return await write(target, chunk, **options)

    async with rowtide.aio.connect(server.url) as db:
        await db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t FROM range(1000)")
        for module in ("publishing.publication", "statements.executor"):
            monkeypatch.setattr(f"rowtide.{module}.ATOMIC_BYTES", 1000)
        monkeypatch.setattr(LogTarget, "write", fail_once)
        with pytest.raises(rowtide.AlreadyExists, match="part of the way"):
            await db.execute("DELETE FROM t")
        await db.execute("DELETE FROM t")
        assert len(await db.latest("FROM t")) == 0


def test_a_producer_rides_through_a_killed_server(url):
    with (
        ServerProcess(url, "--no-worker") as server,
        rowtide.connect(server.url, token=server.token, timeout=120) as db,
    ):
        db.execute("CREATE TABLE lines (n INT)")
        with db.producer("lines") as producer:
            for n in range(30_000):
                producer.send({"n": n})
                if n == 25_000:
                    server.kill()
                    server.start()
        assert db.history("FROM lines").to_arrow()["n"].to_pylist() == list(range(30_000))


@asynccontextmanager
async def answering(status, *headers, body=""):
    """Something that gives every request the same answer. Gives its URL, and the requests."""
    requests = []

    async def answer(reader, writer):
        requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
        head = [f"HTTP/1.1 {status}", f"Content-Length: {len(body)}", "Connection: close", *headers]
        writer.write("\r\n".join([*head, "", body]).encode())
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as listening:
        yield f"http://127.0.0.1:{listening.sockets[0].getsockname()[1]}", requests


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (["200 OK"], "200 OK, which is not a Rowtide server's answer"),
        (["404 Not Found"], "not a Rowtide server's answer"),
        (["200 OK", "Rowtide-Protocol: 2"], "version 1 of Rowtide's protocol, and the server version 2"),
    ],
)
async def test_another_program_or_protocol_is_refused_by_name(answer, cause):
    async with answering(*answer, body='{"error": "NotFound", "message": "No."}') as (url, _):
        with pytest.raises(rowtide.SettingsError, match=cause):
            await rowtide.aio.connect(url, token="any")


async def test_a_token_with_no_tls_goes_through_no_proxy(server, monkeypatch):
    async with answering("200 OK") as (proxy, requests):
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        async with rowtide.aio.connect(server.url) as db:
            assert tuples(await db.execute("SELECT current_user")) == [("admin",)]
    assert requests == []


async def test_a_token_leaves_the_machine_with_no_tls_only_for_a_server_that_has_none(server, monkeypatch):
    monkeypatch.setattr("rowtide.remote.protocol.is_loopback", lambda _: False)
    async with answering("301 Moved Permanently", "Location: https://127.0.0.1") as (url, requests):
        with pytest.raises(rowtide.SettingsError, match="301"):
            await rowtide.aio.connect(url)
    [request] = requests
    assert server.token not in request
    async with rowtide.aio.connect(server.url) as db:
        assert tuples(await db.execute("SELECT current_user")) == [("admin",)]


async def test_a_write_that_is_not_repeated_says_how_far_it_got(server, monkeypatch):
    async def stop(*_):
        raise rowtide.PublishIncomplete("The log went away.", 7)

    monkeypatch.setattr("rowtide.session.Session.retry_suspense", stop)
    async with rowtide.aio.connect(server.url) as db:
        with pytest.raises(rowtide.PublishIncomplete, match=r"went away\. The request may") as failure:
            await db.retry_suspense("jobs")
    assert failure.value.published == 7


def test_a_server_that_is_not_there_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(rowtide.ServerUnavailable, match=url):
            rowtide.connect(url, token="any", timeout=0.2)


@pytest.mark.parametrize(
    ("url", "options", "error", "cause"),
    [
        ("{url}", {"token": "wrong"}, rowtide.Unauthenticated, "token"),
        ("{url}", {"token": "a\nb"}, rowtide.SettingsError, "token"),
        ("https://{address}", {}, rowtide.SettingsError, "TLS.* use http://"),
        ("https://{address}", {"ca_file": "missing.pem"}, rowtide.SettingsError, "ca_file"),
        ("http://ana:secret@{address}", {}, rowtide.SettingsError, "no credential"),
        ("http://", {}, rowtide.SettingsError, "the form"),
    ],
)
def test_a_mistake_in_connecting_is_named_at_once(server, url, options, error, cause):
    with pytest.raises(error, match=cause) as refusal:
        rowtide.connect(url.format(url=server.url, address=server.url.removeprefix("http://")), **options)
    assert "secret" not in str(refusal.value)
