"""`rowtide serve` as a process, and its first start."""

import asyncio
import resource
import socket
import stat
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

import rowtide
from rowtide.access.accounts import Accounts
from rowtide.access.first_admin import ensure_admin
from rowtide.access.logins import Logins
from rowtide.catalog.journal import Journal
from rowtide.errors import LogUnavailable
from rowtide.log import open_log
from rowtide_app.http.endpoint import Endpoint
from tests.cli.commands import Installed, Rowtide
from tests.server.helpers import wait_for
from tests.serving import ServerProcess


def test_it_keeps_its_admin_across_a_kill_and_stops_with_subscribers(url):
    with ServerProcess(url) as server, server.client() as client:
        assert client.get("/v1/whoami").json()["admin"]
        assert "Made the account admin" in server.messages
        assert server.token not in server.messages
        server.kill()
        server.start()
        assert client.get("/v1/whoami").json()["account"] == "admin"
        with client.stream("GET", "/v1/subscribe", params={"sql": "SELECT * FROM monitor.jobs"}) as events:
            metrics = client.get("/metrics").text
            assert "rowtide_agent_lag_offsets" in metrics
            assert "rowtide_subscriptions 1.0" in metrics
            assert server.stop() == 0
            with pytest.raises(httpx.TransportError):
                events.read()
        assert "Traceback" not in server.messages
        assert "admin" not in server.messages


def test_by_default_it_is_on_loopback_with_the_token_in_its_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ROWTIDE_MAX_BODY_SIZE", "1MiB")
    with Installed(tmp_path / "log").start("serve", "--port", 0, "--no-worker") as process:
        try:
            token_file = Path(process.stderr.readline().split(" is in ")[1].strip())
            address = process.stderr.readline().split()[2].rstrip(".")
            assert token_file == tmp_path / "log" / "admin-token"
            assert stat.S_IMODE(token_file.stat().st_mode) == 0o600
            assert stat.S_IMODE(token_file.parent.stat().st_mode) == 0o700
            running = psutil.Process(process.pid)
            assert {each.laddr.ip for each in running.net_connections()} == {"127.0.0.1"}
            assert len(set(running.rlimit(resource.RLIMIT_NOFILE))) == 1
            token = token_file.read_text().strip()
            limits = httpx.get(f"{address}/v1/whoami", auth=("", token)).json()["limits"]
            assert limits["max_body_size"] == 1024**2
            with rowtide.connect(address, token=token) as db:
                assert {"audit", "jobs"} <= {row["name"] for row in db.execute("SHOW ALL TABLES")}
        finally:
            process.terminate()
        assert process.communicate() == ("", "")


def test_it_is_ready_only_once_prepared_and_leaves_the_folders_mode(tmp_path):
    (folder := tmp_path / "log").mkdir()
    folder.chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_ready():
        with suppress(httpx.ConnectError):
            return httpx.get(f"http://127.0.0.1:{port}/ready", timeout=60).is_success

    with Rowtide(folder).start("serve", "--port", port, "--no-worker") as process:
        try:
            wait_for(is_ready)
            assert (folder / "admin-token").exists()
        finally:
            process.terminate()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o755


def test_it_says_in_a_line_why_it_cannot_start(tmp_path):
    local = Rowtide(tmp_path / "log")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert "already in use" in local.fails("serve", "--port", port)
        for command in ("serve", "worker"):
            assert "needs the log itself" in Rowtide(f"http://127.0.0.1:{port}").fails(command)
    assert "--url goes before the command" in local.fails("serve", "--url", "x")
    assert "--oidc-audience" in local.fails("serve", "--oidc-audience", "rowtide")
    assert not (tmp_path / "log").exists()


def test_an_endpoint_that_would_be_unsafe_or_broken_is_refused(tmp_path):
    (tmp_path / "empty.pem").touch()
    for attempt, message in [
        (lambda: Endpoint("0.0.0.0", 0).listen().close(), "in the clear"),
        (lambda: Endpoint(client_ca=tmp_path), "need --tls-cert"),
        (lambda: Endpoint(proxies=["*"]), "takes an address"),
        (lambda: Endpoint(tls_cert=tmp_path / "missing.pem").tls(), "missing.pem: No such file"),
        (lambda: Endpoint(tls_cert=tmp_path / "empty.pem").tls(), "Cannot read a PEM"),
    ]:
        with pytest.raises(rowtide.SettingsError, match=message):
            attempt()


@pytest.fixture
async def log(tmp_path):
    opened = await open_log(tmp_path / "log", timeout=30)
    yield opened
    await opened.close()


async def holder(log, token_file):
    return Logins(await Journal.open(log)).with_token(token_file.read_text().strip(), None)()


@pytest.mark.parametrize("names", ["aaaa", "abcd"])
async def test_servers_that_start_together_make_one_admin(log, tmp_path, names):
    starts = [ensure_admin(await Journal.open(log), tmp_path / "tokens" / name) for name in names]
    assert any(await asyncio.gather(*starts))
    [kept] = (tmp_path / "tokens").iterdir()
    assert Accounts(await Journal.open(log)).all() == [await holder(log, kept)]


async def test_a_first_start_that_dies_halfway_is_finished_by_the_next(log, tmp_path, monkeypatch):
    async def die(*_, **__):
        raise LogUnavailable("gone")

    with monkeypatch.context() as patch:
        patch.setattr(log, "append", die)
        with pytest.raises(LogUnavailable):
            await ensure_admin(await Journal.open(log), tmp_path / "token")
    assert await ensure_admin(await Journal.open(log), tmp_path / "token")
    assert (await holder(log, tmp_path / "token")).admin


async def test_the_first_start_takes_up_no_file_that_it_cannot_trust(log, tmp_path):
    journal, file = await Journal.open(log), tmp_path / "token"
    await ensure_admin(journal, file)
    accounts = Accounts(journal)
    await accounts.set_admin(accounts.get("admin"), False)
    with pytest.raises(rowtide.SettingsError, match="the name admin is taken"):
        await ensure_admin(journal, file)
    await accounts.drop(accounts.get("admin"))
    with pytest.raises(rowtide.SettingsError, match="an old token"):
        await ensure_admin(journal, file)

    for content, mode in [(f"rowtide_{'a' * 12}_{'0' * 64}", 0o644), ("my notes", 0o600)]:
        file.write_text(content)
        file.chmod(mode)
        with pytest.raises(rowtide.SettingsError, match="only you can read"):
            await ensure_admin(journal, file)
        assert file.read_text() == content
    assert accounts.all() == []
