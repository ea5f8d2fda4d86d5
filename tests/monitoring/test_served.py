"""Jobs that publish through a server, as accounts that see only their own rows."""

import json
import logging
import signal
import subprocess
from contextlib import closing

import pytest

import rowtide
from rowtide_connectors.logging import Handler
from rowtide_schemas import builtin
from tests.monitoring.wrapping import Wrapper, python
from tests.serving import ServerProcess
from tests.support import eventually

BRIEFLY = {"ROWTIDE_SPOOL_WAIT": "0.2"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("log")) as server:
        with rowtide.connect(server.url, token=server.token) as db:
            db.execute("CREATE TABLE steps (owner TEXT DEFAULT current_user, step INT)")
            for table in (builtin.JOBS, builtin.JOB_OUTPUT, builtin.JOB_SAMPLES, builtin.LOGS, "steps"):
                db.execute(f"GRANT SELECT, INSERT ON {table} TO public WHERE owner = current_user")
        yield server


def wrapper_for(server, account):
    return Wrapper(server.url, server.token_for(account))


async def test_every_line_arrives_once_and_in_order_across_a_server_crash(server, tmp_path):
    ana = wrapper_for(server, "ana")
    job = [
        "sh",
        "-c",
        "seq 20000; read x; seq 20001 60000; read x; seq 60001 80000; read x; seq 80001 100000",
    ]
    output = tmp_path / "output"
    with output.open("wb") as file, ana.start("--", *job, stdout=file) as process:

        async def go_on_to(line):
            process.stdin.write(b"\n")
            process.stdin.flush()
            await eventually(lambda: output.read_text().endswith(f"\n{line}\n"))

        with rowtide.connect(server.url, token=ana.token) as db:
            await eventually(lambda: len(db.latest("FROM monitor.job_output LIMIT 1")))
            await go_on_to(60_000)
            await eventually(lambda: len(db.latest("FROM monitor.job_output WHERE line = 20001")))
        server.kill()
        await go_on_to(80_000)
        server.start()
        await go_on_to(100_000)
        assert (process.communicate()[1], process.returncode) == (b"", 0)
    expected = [("ana", line, str(line)) for line in range(1, 100_001)]
    # With no ORDER BY, this is the order of the log.
    assert ana.rows("SELECT owner, line, text FROM history(monitor.job_output)") == expected
    assert ana.rows("SELECT state, output_lines, lost_rows FROM monitor.jobs") == [("succeeded", 100_000, 0)]


def test_what_jobs_leave_in_an_outage_is_sent_later_and_only_by_their_accounts(server, spool_dir):
    ben, cat = wrapper_for(server, "ben"), wrapper_for(server, "cat")
    cat.run("--job-id", "0", "--", "true")
    server.kill()
    try:
        done = ben.run("--job-id", "1", "--", "sh", "-c", "echo ben; exit 5", **BRIEFLY)
        full = cat.run("--job-id", "1", "--", "seq", "3", ROWTIDE_SPOOL_SIZE="0", **BRIEFLY)
    finally:
        server.start()
    assert (done.returncode, done.stdout, full.returncode, full.stdout) == (5, b"ben\n", 0, b"1\n2\n3\n")
    assert b"rowtide spool send" in done.stderr
    assert f"since {server.url} could not be reached".encode() in done.stderr
    assert b"Rows lost: 3, since the spool" in full.stderr
    waiting = map(json.loads, ben.spool("list", "--format", "jsonl").stdout.splitlines())
    assert {each["account"] for each in waiting if each["table"] == "monitor.jobs"} == {None, "cat"}
    stored = b"".join(
        bytes(path) + (path.read_bytes() if path.is_file() else b"") for path in spool_dir.rglob("*")
    )
    assert ben.token.encode() not in stored

    # A new token will do, since the spool has learnt whose the old one was.
    assert b"another URL or account" in wrapper_for(server, "cat").spool("send").stderr
    admin = Wrapper(server.url, server.token)
    jobs = "SELECT owner, exit_code, lost_rows FROM monitor.jobs WHERE job_id = '1' ORDER BY owner"
    assert admin.rows(jobs) == [("cat", 0, 3)]
    assert ben.run("--job-id", "2", "--", "true").stderr.decode() == ""
    assert admin.rows(jobs) == [("ben", 5, 0), ("cat", 0, 3)]
    assert ben.texts() == ["ben"]
    assert ben.spool("list", "--format", "jsonl").stdout == b""


def test_a_server_that_hangs_or_refuses_does_not_fail_the_job(server):
    dan = wrapper_for(server, "dan")
    server.process.send_signal(signal.SIGSTOP)
    try:
        assert dan.run("--", "echo", "ran", ROWTIDE_TIMEOUT="1000", **BRIEFLY).returncode == 0
        program = "import logging, rowtide_connectors.logging as r; logging.root.addHandler(r.Handler()); logging.error('x')"
        environment = dan.environment(ROWTIDE_URL=server.url, ROWTIDE_TIMEOUT="1000", **BRIEFLY)
        assert subprocess.run(python(program), env=environment).returncode == 0
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert dan.spool("send").returncode == 0
    assert dan.rows(
        "SELECT text FROM monitor.job_output UNION ALL SELECT message FROM monitor.logs ORDER BY 1"
    ) == [
        ("ran",),
        ("x",),
    ]

    refused = Wrapper(server.url, "wrong").run("--", "echo", "ran")
    assert (refused.returncode, refused.stdout) == (0, b"ran\n")
    assert refused.stderr.count(b"Cannot send anything") == 1


def test_a_misfit_is_told_of_where_suspense_is_closed_to_the_account(server, tmp_path):
    eve = wrapper_for(server, "eve")
    (tmp_path / "token").write_text(eve.token)
    job = ["--pattern", "(?P<step>.+)", "--table", "steps", "--", "printf", r"1\nx\n2\ny\n"]
    done = subprocess.run(eve.command("--token-file", tmp_path / "token", "run", *job), capture_output=True)
    assert b"Rows that do not fit main.steps are left out. The first: column step" in done.stderr
    assert eve.rows("FROM steps ORDER BY step") == [("eve", 1), ("eve", 2)]


def test_an_account_with_no_grant_is_told_which_to_ask_for(server, capfd):
    grant = f"SELECT, INSERT ON {builtin.LOGS} TO public WHERE owner = current_user"
    with rowtide.connect(server.url, token=server.token) as db:
        db.execute(f"REVOKE SELECT, INSERT ON {builtin.LOGS} FROM public")
        with closing(Handler(server.url, token=server.token_for("ivy"))) as handler:
            handler.handle(logging.makeLogRecord({"msg": "refused"}))
        db.execute(f"GRANT {grant}")
    assert f"Ask an admin for: GRANT {grant}" in capfd.readouterr().err


def test_the_handler_ignores_what_its_own_requests_log(server, caplog):
    fay = wrapper_for(server, "fay")
    caplog.set_level(logging.DEBUG)
    with closing(Handler(server.url, token=fay.token)) as handler:
        logging.root.addHandler(handler)
        logging.debug("mine")
    logging.root.removeHandler(handler)
    assert any(record.name == "httpx" for record in caplog.records)
    assert fay.rows("SELECT owner, message FROM monitor.logs") == [("fay", "mine")]


def test_rows_left_for_want_of_a_token_are_sent_when_their_folder_is_named(server, tmp_path):
    stranger, missing = Wrapper(server.url, server.token), ["--token-file", tmp_path / "missing"]
    command = stranger.command(*missing, "run", "--", "echo", "stranded")
    done = subprocess.run(command, env=stranger.environment(), capture_output=True, text=True, check=True)
    assert done.stdout == "stranded\n"
    assert "Cannot read the token" in done.stderr
    folder = done.stderr.split()[-1]
    gil = wrapper_for(server, "gil")
    assert b"rowtide spool send FOLDER" in gil.spool("send").stderr
    assert b"No rows of yours wait" in gil.spool("send", tmp_path).stderr
    assert gil.spool("send", folder).returncode == 0
    assert gil.rows("SELECT text, state FROM monitor.job_output, monitor.jobs") == [("stranded", "succeeded")]


def test_a_handler_follows_its_wrapper_and_no_token_is_recorded(server, tmp_path):
    hal = wrapper_for(server, "hal")
    (tmp_path / "token").write_text(hal.token)
    program = f"""import logging, os, rowtide_connectors.logging as r
os.mkdir("sub"); os.chdir("sub")
logging.root.addHandler(r.Handler()); logging.error({hal.token!r}); print({hal.token!r})"""
    command = hal.command("--token-file", "token", "run", "--", *python(program))
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).stdout.decode().strip() == hal.token
    [recorded] = hal.rows("SELECT message, text, command FROM monitor.logs, monitor.job_output, monitor.jobs")
    assert recorded[:2] == (f"{hal.token[:-64]}***",) * 2
    assert hal.token not in recorded[2]
    assert not list((tmp_path / "sub").iterdir())


def test_a_token_with_no_url_makes_no_folder(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROWTIDE_TOKEN", "some")
    with pytest.raises(rowtide.SettingsError, match="no URL"):
        rowtide.connect()
    with closing(Handler()) as handler:
        handler.handle(logging.makeLogRecord({"msg": "waits"}))
    assert "no URL" in capfd.readouterr().err
    assert not (tmp_path / "rowtide-data").exists()
    monkeypatch.setenv("ROWTIDE_URL", "./rowtide-data")
    rowtide.connect().close()
