"""Every route, called by those who have no right to it, and with whatever its description allows."""

import json
import re
import subprocess
import sys

import httpx
import pytest

import rowtide
from rowtide_app.http.gate import OPEN_PATHS
from rowtide_connectors.mirror.messages import Label
from rowtide_connectors.mirror.parcels import Parcel
from rowtide_connectors.storage import open_store
from tests.http import data_requests
from tests.serving import Served

SETUP = """
CREATE TABLE payroll (id INT PRIMARY KEY, salary INT CHECK (salary > 0));
INSERT INTO payroll VALUES (1, 987654);
CREATE FOREIGN TABLE offered (salary INT);
CREATE APPLICATION accounting
"""
SCHEMA = {
    "schema": json.dumps({"type": "record", "name": "Bonus", "fields": [{"name": "salary", "type": "int"}]})
}
JOB = {"machine": "m1", "user_name": "ana", "processors": 1, "wall_seconds": 60}
SECRETS = ("987654", "salary")

# These give anyone who has logged in only what is their own, or is the same on every server.
NEEDS_NO_GRANT = {
    "GET /v1/whoami",
    "GET /v1/accounting/reports/usage",
    "GET /v1/accounting/reports/balances",
    "GET /v1/subscriptions",
    "GET /v1/data",
    "POST /v1/data/list_rses",
    "POST /v1/data/list_rules",
    "POST /v1/data/list_scopes",
    "POST /v1/data/list_subscriptions",
    "POST /v1/data/list_transfers",
    "POST /v1/data/list_usage",
    "POST /v1/data/search",
    "POST /v1/data/status",
    "POST /v1/mirror/forget",
    "POST /v1/mirror/offers",
    "POST /v1/producers/heartbeats",
    "GET /registry/contexts",
    "GET /registry/mode",
    "GET /registry/mode/{subject}",
    "GET /registry/schemas",
    "GET /registry/schemas/types",
    "GET /registry/subjects",
}


def routes(server):
    """Those that remove something come last, and a subject goes after its parts."""
    paths = httpx.get(f"{server.url}/openapi.json").json()["paths"]
    found = [(method.upper(), path) for path in paths.keys() - OPEN_PATHS for method in paths[path]]
    return sorted(
        found, key=lambda route: (route[0] == "DELETE", "subjects" in route[1], -len(route[1]), route)
    )


@pytest.fixture
def call(server, tmp_path):
    """Makes a request that is in order, if it is an admin's."""
    with rowtide.connect(server.url) as db, server.client() as admin:
        db.execute(SETUP)
        of_data = data_requests.prepare(db, tmp_path)
        db.publish("payroll", [{"id": 2, "salary": -987654}], on_error="suspend")
        with db.continuous("FROM payroll", name="watch") as subscription:
            token = subscription.token
        [offer] = admin.post("/v1/mirror/offers", json={}).json()["tables"]
        label = {"table": offer["table"] | {"id": "1" * 32}, "sender": {"id": "2" * 32, "name": "push"}}
        registration = {"database": "main", "table": "offered", "name": "agency"}
        badge = admin.post("/v1/producers/register", json=registration).json()["badge"]
        schema_id = admin.post("/registry/subjects/bonus/versions", json=SCHEMA).json()["id"]
        changed = {"schema": SCHEMA["schema"].replace('"int"', '"long"')}
        admin.post("/registry/subjects/bonus/versions", json=changed).raise_for_status()
        admin.put("/registry/config/bonus", json={"compatibility": "NONE"}).raise_for_status()
    names = {"table": "payroll", "name": "watch", "subject": "bonus", "version": 1, "schema_id": schema_id}
    names["did"] = data_requests.FILE
    bodies = {
        "statements": {"sql": "FROM payroll"},
        "subscribe": {"sql": "FROM payroll", "since": "1h"},
        "tuples": [{"id": 3, "salary": 1}],
        "suspense": {"ids": None},
        "ack": {"token": token},
        "config": {"compatibility": "NONE"},
        "subjects": SCHEMA,
        "offers": {},
        "read": {"table": "payroll"},
        "open": label,
        "forget": label["sender"],
        "holds": JOB,
        "quotes": JOB,
        "releases": {"machine": "m1", "hold_id": "1"},
        "heartbeats": {"present": [badge]},
        "register": registration,
        "questions": {"badge": badge, "wait": 0},
        "answers": {"badge": badge, "piece": {"question": "3" * 32, "number": 0, "last": True}},
    }

    def call(method, path, token):
        body = next((bodies[word] for word in path.split("/") if word in bodies), None)
        query = body if path == "/v1/subscribe" else {"defaultToGlobal": True} if "mode" in path else None
        options = {"json": body} if method in ("POST", "PUT") else {"params": query}
        options = {"content": Parcel.of(Label(**label)).to_bytes()} if path.endswith("/land") else options
        if path.startswith("/v1/data/files/"):
            options = {"params": {"rse": "A"}, "content": b"salary 987654" if method == "PUT" else None}
        elif path.startswith("/v1/data/"):
            options = {"json": of_data.get(path.rpartition("/")[2], {})}
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with client.stream(method, path.format(**names), headers=headers, **options) as response:
            return response.status_code, next(response.iter_text(), "")

    with httpx.Client(base_url=server.url, timeout=60) as client:
        yield call


@pytest.fixture
def server(tmp_path, monkeypatch):
    def confined(name, url, options):
        """Whatever URL is made up, the store is a folder of this test's, and no host is reached."""
        return open_store(name, str(tmp_path / "stores" / name), {})

    monkeypatch.setattr("rowtide_agents.data.depots.open_store", confined)
    with Served(tmp_path / "log", worker=True) as served:
        monkeypatch.setenv("ROWTIDE_TOKEN", served.token)
        yield served


def test_no_route_serves_a_caller_with_no_token_a_wrong_one_or_no_grant(server, call):
    ungranted, wrong = server.token_for("stranger"), server.token[:-4] + "AAAA"
    with rowtide.connect(server.log_url) as db:

        def state():
            tables = [list(db.history(f"FROM {table}")) for table in ("payroll", "suspense(payroll)")]
            return tables, server.host.engine.catalog.subjects.all(), list(db.execute("SHOW GRANTS"))

        before = state()
        for method, path in routes(server):
            route = f"{method} {path}"
            assert [call(method, path, token)[0] for token in (None, wrong, "nonsense")] == [401] * 3, route
            status, text = call(method, path, ungranted)
            assert status in ((200,) if route in NEEDS_NO_GRANT else (403, 404)), route
            assert not any(secret in text for secret in SECRETS), route
            if route in NEEDS_NO_GRANT:
                assert not any(name in text for name in ("payroll", "bonus", "watch")), route
        assert state() == before

    # So each was refused for who sent it, and not for what it asked.
    for method, path in routes(server):
        status, text = call(method, path, server.token)
        assert status in (200, 204), (method, path, text)


# It has next to no garbage to collect, and looking for some is slow.
SCHEMATHESIS = "import gc; gc.disable(); from schemathesis.cli import schemathesis; schemathesis()"
FUZZED = {
    "any names": ("", "--exclude-path-regex", "^/v1/data/"),
    "real names": ('table = "payroll"\nsubject = "bonus"', "--include-path-regex", "{(table|subject)}"),
    "data": (
        f'did = "{data_requests.FILE}"\nrse = "A"\n"body.did" = "{data_requests.FILE}"\n"body.rse" = "A"',
        "--include-path-regex",
        "^/v1/data/",
    ),
}


@pytest.mark.parametrize("part", FUZZED)
@pytest.mark.usefixtures("call")
def test_schemathesis_finds_no_server_error(server, tmp_path, part):
    names, *paths = FUZZED[part]
    # Trying each bound of each of the operations' many fields would double the time of this file.
    phases = "examples,fuzzing" if part == "data" else "examples,coverage,fuzzing"
    (tmp_path / "schemathesis.toml").write_text(f"[parameters]\n{names}")
    command = [
        *(sys.executable, "-c", SCHEMATHESIS, "run", f"{server.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {server.token}", "--checks", "not_a_server_error"),
        *("--phases", phases, "--max-examples", "10", "--seed", "1", "--generation-database", "none"),
        *paths,
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert int(re.search(r"(\d+) generated", done.stdout)[1]) > 200
