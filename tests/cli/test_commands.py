import csv
import gzip
import io
import json
import re
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from rowtide import connect
from tests.cli.commands import PROJECT, Rowtide
from tests.support import eventually

AGENTS = "code,name,cpus\n007,Bond,1\n008,,2\n"


def test_create_infers_a_table_without_harming_values(local, tmp_path):
    (path := tmp_path / "agents.csv.gz").write_bytes(gzip.compress(AGENTS.encode()))
    done = local(
        "publish", "agents", path, "-", "--create", "--key", "Code", input="name;code;cpus\nQ;010;3\n"
    )
    assert (done.stdout, done.stderr) == (
        "",
        "Created agents (code VARCHAR, name VARCHAR, cpus BIGINT).\nPublished 3 rows to agents.\n",
    )
    assert local.rows("FROM agents ORDER BY code") == [
        {"code": "007", "name": "Bond", "cpus": 1},
        {"code": "008", "name": None, "cpus": 2},
        {"code": "010", "name": "Q", "cpus": 3},
    ]
    assert "key of the existing table agents is code" in local.fails(
        "publish", "agents", path, "--key", "name"
    )


def test_a_bad_row_refuses_the_file_or_waits_in_suspense(rowtide, tmp_path):
    (path := tmp_path / "agents.csv").write_text(f"{AGENTS}009,Zero,0\n010,Ragged,1,1\n011,Last,1\n")
    rowtide("sql", "CREATE TABLE agents (code TEXT PRIMARY KEY, name TEXT, cpus INT CHECK (cpus > 0))")
    assert "agents.csv line 4, column cpus: cpus = 0 breaks" in rowtide.fails("publish", "agents", path)
    assert rowtide.rows("FROM agents") == []

    assert "Kept 2 bad rows in suspense" in rowtide("publish", "agents", path, "--on-error", "suspend").stderr
    listed = [
        json.loads(line)
        for line in rowtide("suspense", "list", "agents", "--format", "jsonl").stdout.splitlines()
    ]
    assert [(entry["stage"], entry["position"]) for entry in listed] == [("publish", 4), ("read", 5)]
    assert listed[1]["value"] == "010,Ragged,1,1"

    rowtide("sql", "ALTER TABLE agents DROP CONSTRAINT cpus_check")
    assert "Published 1 entry." in rowtide("suspense", "retry", "agents").stderr
    rowtide("sql", "CREATE DATABASE site; CREATE TABLE site.item (id INT)")
    counts = rowtide("suspense", "list", "--format", "csv").stdout.replace('"', "").split()
    assert counts[:3] == ["table,entries", "agents,1", "site.item,0"]
    rowtide("suspense", "discard", "agents", listed[1]["id"])
    assert rowtide.rows("SELECT count(*) AS n FROM suspense(agents); SELECT count(*) AS n FROM agents") == [
        {"n": 0},
        {"n": 4},
    ]


def test_a_script_keeps_the_warnings_of_every_statement(tmp_path):
    with connect(tmp_path) as db:
        db.execute(
            "CREATE TABLE t (n INT); CREATE USER ana; GRANT SELECT ON t TO public; GRANT SELECT ON t TO ana"
        )
        [warning] = db.execute("REVOKE SELECT ON t FROM ana; SHOW TABLES").warnings
    assert "still has SELECT" in warning


def test_a_refused_create_leaves_no_table(local):
    assert "line 3, column name" in local.fails(
        "publish", "t", "-", "--create", "--key", "name", input=AGENTS
    )
    assert local.rows("SHOW TABLES") == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sql", "SELECT * FROM nothing"], "no table main.nothing"),
        (["sql", "SELEC 1"], "Syntax error|not supported"),
        pytest.param(["sql", "SELECT 1", "--kind", "eventual"], "latest", marks=pytest.mark.direct),
        (["sql", "SELECT 1", "--since", "soon"], "length of time"),
        pytest.param(["sql", "SUBSCRIBE FROM t", "--format", "json"], "jsonl", marks=pytest.mark.direct),
        (["publish", "t", "missing.csv", "--create"], "missing.csv"),
        (["publish", "t", "-"], "--create"),
        (["publish", "t", "-", "--create", "--key", "cod"], "Did you mean code"),
        (["publish", "t", "-", "--create", "--time", "cpus"], "line 2, column cpus: .*1.* TIMESTAMPTZ"),
        pytest.param(["publish", "t"], "FILE", marks=pytest.mark.direct),
        pytest.param(["suspense", "discard", "t"], "--all", marks=pytest.mark.direct),
        pytest.param(
            ["--url", "localhost:9092", "sql", "SELECT 1"], "kafka://host:9092", marks=pytest.mark.direct
        ),
        pytest.param(["sequel"], "sequel", marks=pytest.mark.direct),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_mistake_gets_a_line_that_names_it(local, arguments, message):
    assert re.search(message, local.fails(*arguments, input=AGENTS))


def test_an_unreachable_broker_is_an_error(monkeypatch):
    monkeypatch.setenv("ROWTIDE_TIMEOUT", "1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert address in Rowtide(f"kafka://{address}").fails("sql", "SHOW TABLES")


def test_text_stays_text_in_every_format(local):
    texts = ["=1+1", "-5", "@x", 'a,"b"\nc', "", "\x1b[2J[bold]", None]
    local(
        "publish",
        "t",
        "-",
        "--create",
        input="\n".join(json.dumps({"n": -1, "text": text}) for text in texts),
    )
    assert [row["text"] for row in local.rows("FROM t")] == texts

    def csv_texts(*options):
        return [
            row["text"]
            for row in csv.DictReader(io.StringIO(local("sql", "FROM t", "--format", "csv", *options).stdout))
        ]

    assert json.loads(local("sql", "FROM t", "--format", "json").stdout) == local.rows("FROM t")
    assert json.loads(local("sql", "FROM t LIMIT 0", "--format", "json").stdout) == []
    assert csv_texts() == ["'=1+1", "-5", "'@x", *texts[3:6], ""]
    assert csv_texts("--exact") == [*texts[:6], ""]
    assert local("sql", "FROM t OFFSET 3").stdout.splitlines() == [
        " n  text",
        "--  -------------",
        '-1  a,"b"\\nc',
        "-1",
        "-1  \\x1b[2J[bold]",
        "-1  NULL",
    ]


def test_json_lines_can_be_published_again_unchanged(local):
    columns = "b BLOB, d DECIMAL(30, 20), f DOUBLE, t TIMESTAMPTZ, u UUID, m MAP(TEXT, DATE[])"
    row = r"'\x00\x5Ca'::BLOB, 0.12345678901234567891, 'inf', now(), uuid(), MAP {'k': [DATE '2020-01-02']}"
    local("sql", f"CREATE TABLE a ({columns}); CREATE TABLE b ({columns}); INSERT INTO a VALUES ({row})")
    local("publish", "b", "-", input=local("sql", "FROM a", "--format", "jsonl").stdout)
    assert local.rows("SELECT count(*) AS same FROM (FROM a INTERSECT FROM b)") == [{"same": 1}]


def test_a_script_comes_from_standard_input_and_a_closed_pipe_is_quiet(installed):
    script = "CREATE TABLE t (n INT); -- a comment; with a semicolon\nSELECT ';' AS s;"
    assert installed("sql", "--format", "csv", input=script).stdout == 's\n";"\n'
    with installed.start("sql", "FROM range(1000000)") as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == ""


def test_a_continuous_query_stops_at_ctrl_c_and_says_how_to_resume(local):
    local("sql", "CREATE TABLE t (n INT PRIMARY KEY) WITH (partitions = 1)")
    with local.start("sql", "FROM t", "--kind", "continuous", "--format", "jsonl") as follower:
        assert "Following" in follower.stderr.readline()
        local("sql", "INSERT INTO t VALUES (1); DELETE FROM t")
        assert [json.loads(follower.stdout.readline()) for _ in range(2)] == [
            {"n": 1},
            {"n": 1, "_op": "delete"},
        ]
        follower.send_signal(signal.SIGINT)
        token = follower.stderr.read().split()[-1]
    local("sql", "INSERT INTO t VALUES (2), (3)")
    for expected in (2, 3):
        done = local("sql", "SUBSCRIBE FROM t", "--resume", token, "--limit", 1, "--format", "jsonl")
        assert json.loads(done.stdout) == {"n": expected}
        token = done.stderr.split()[-1]


async def test_a_worker_serves_metrics_and_stops_cleanly(tmp_path):
    local = Rowtide(tmp_path)
    local("sql", "CREATE TABLE t (n INT PRIMARY KEY)")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]

    def has_lag():
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
            return b'rowtide_agent_lag_offsets{agent="latest(main.t)"} 0.0' in reply.read()

    with local.start("worker", "--metrics-port", port) as worker:
        try:
            await eventually(has_lag)
        finally:
            worker.terminate()
        assert (worker.wait(), worker.stderr.read()) == (0, "Working. Ctrl-C stops.\n")


def test_a_worker_is_not_held_to_a_low_soft_limit_on_open_files(tmp_path):
    with connect(tmp_path) as db:
        for n in range(6):
            db.execute(f"CREATE TABLE t{n} (n INT PRIMARY KEY); INSERT INTO t{n} VALUES (1)")
    worker = [sys.executable, "-m", "rowtide_app", "--url", tmp_path, "worker", "--until-idle"]
    limited = ["sh", "-c", 'ulimit -Sn 32; exec "$@"', "sh", *worker]
    assert (
        subprocess.run(limited, capture_output=True, text=True, timeout=60).stderr
        == "Every agent has caught up.\n"
    )


def test_results_are_utf_8_in_any_locale(installed, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert installed.rows("SELECT chr(252) AS letter") == [{"letter": "ü"}]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_replay_stopped_halfway_resumes_with_the_next_row(local, stop):
    local("sql", "CREATE TABLE t (n INT); INSERT INTO t FROM range(60000)")
    arguments = ["sql", "SUBSCRIBE FROM t", "--since", "1h", "--format", "jsonl"]
    with local.start(*arguments) as follower:
        printed = [follower.stdout.readline()]
        follower.send_signal(stop)
        printed += follower.stdout.readlines()
        token = follower.stderr.read().split()[-1]
    assert len(printed) < 60_000
    printed += local(*arguments, "--resume", token, "--limit", 60_000 - len(printed)).stdout.splitlines()
    assert [json.loads(line)["n"] for line in printed] == list(range(60_000))


def test_a_bad_time_is_a_bad_row_of_a_new_table(local):
    rows = "id,part,t\n1,a,2026-01-01T10:00:00.123456789Z\n2,a,oops\n"
    arguments = ["publish", "t", "-", "--create", "--key", "id,part", "--time", "t"]
    assert "line 3, column t: 'oops'" in local.fails(*arguments, input=rows)
    local(*arguments, "--on-error", "suspend", input=rows)
    assert local.rows("SELECT _ts, t - t + INTERVAL 90 MINUTE AS took FROM t") == [
        {"_ts": "2026-01-01T10:00:00.123456Z", "took": "1:30:00"}
    ]


def test_a_full_disk_is_one_line(installed):
    with Path("/dev/full").open("w") as full, installed.start("sql", "SELECT 1", stdout=full) as process:
        assert process.stderr.read() == "Error: [Errno 28] No space left on device\n"


def test_pandas_is_loaded_only_for_other_peoples_code(tmp_path):
    code = """
import sys
from contextlib import suppress
from rowtide.connectors.finding import find
from rowtide_app.cli import main

with suppress(SystemExit):
    main()
find("sqlite", "source")
assert "pandas" not in sys.modules
find("scripted", "source")
import pandas, pyarrow
assert pyarrow.array(pandas.Series([float("nan")])).null_count == 1
"""
    plugin = PROJECT / "tests/connectors/plugin"
    script = "CREATE TABLE t (n INT PRIMARY KEY); INSERT INTO t VALUES (1); FROM t"
    code = f"import sys; sys.path += {[str(PROJECT), str(plugin)]!r}{code}"
    subprocess.run([sys.executable, "-c", code, "--url", tmp_path, "sql", script], check=True)
