"""What goes to system.audit, and what never does."""

import pytest

import rowtide
from rowtide_app.http.endpoint import Endpoint
from tests.server.helpers import audit, wait_for, whoami
from tests.serving import Served


@pytest.fixture(autouse=True)
def quick_writes(monkeypatch):
    monkeypatch.setattr("rowtide.access.recording._GATHERING_SECONDS", 0.1)


def summary(rows):
    return [(row["account"], row["action"], row["outcome"], row["detail"]) for row in rows]


def test_an_admins_action_is_recorded_before_its_reply(url):
    with Served(url) as server, rowtide.connect(server.url, token=server.token) as admin:
        for sql in ("CREATE TABLE t (n INT)", "CREATE USER ana", "GRANT SELECT ON t TO ana", "DROP USER ana"):
            admin.execute(sql)
            assert summary(audit(admin))[-1] == ("admin", sql.split()[0], "done", sql)
        admin.execute("INSERT INTO t VALUES (1); SELECT * FROM t; SHOW ACCOUNTS; SHOW GRANTS")
        assert [row["address"] for row in audit(admin)] == ["127.0.0.1"] * 4


def test_a_statement_that_fails_halfway_is_recorded(server, db):
    db.execute("CREATE TABLE t (n INT)")
    with rowtide.connect(server.url, token=server.token) as admin:
        for sql in ("DROP TABLE missing", "DROP TABLE t, missing"):
            with pytest.raises(rowtide.NotFound):
                admin.execute(sql)
    assert summary(audit(db)) == [("admin", "DROP", "failed", "DROP TABLE t, missing")]


def test_padding_hides_no_part_of_a_statement(db):
    sql = f"CREATE USER /* {'eyJ-' * 200_000} */ ana WITH (admin = true)"
    db.execute(sql)
    assert "".join(row["detail"] for row in db.history("SELECT detail FROM system.audit")) == sql


def test_an_admin_who_drops_itself_is_still_named(server, db):
    server.token_for("heir", admin=True)
    with rowtide.connect(server.url, token=server.token) as admin:
        admin.execute("DROP USER admin")
    assert summary(audit(db)) == [("admin", "DROP", "done", "DROP USER admin")]


def test_a_direct_connection_records_only_what_changes_access(tmp_path):
    with rowtide.connect(tmp_path, origin="root@console") as db:
        db.execute("CREATE TABLE t (n INT); SHOW TOKENS")
        assert [row["name"] for row in db.execute("SHOW DATABASES")] == ["main"]
        statements = ["CREATE USER ana", "CREATE TOKEN FOR ana", "GRANT SELECT ON t TO ana"]
        db.execute(";".join(statements))
        [token] = db.execute("SHOW TOKENS")
        statements[1] += f" -- {token['id']}"
        assert [(row["account"], row["address"], row["detail"]) for row in audit(db)] == [
            (None, "root@console", sql) for sql in statements
        ]


def test_refusals_are_recorded(server, db):
    whoami(server)
    with rowtide.connect(server.url, token=server.token_for("ana")) as ana, pytest.raises(rowtide.Forbidden):
        ana.execute("CREATE USER bo")
    wait_for(lambda: len(audit(db)) == 2)
    [anonymous], [known] = audit(db, "account IS NULL"), audit(db, "account = 'ana'")
    assert (anonymous["action"], anonymous["outcome"]) == ("GET /v1/whoami", "unauthenticated")
    assert (known["outcome"], known["address"]) == ("forbidden", "127.0.0.1")
    assert "Only an admin" in known["detail"]
    assert known["detail"].endswith("SQL: CREATE USER bo")


def test_a_dead_token_is_recorded_with_its_holder(server, db):
    token = server.token_for("ana")
    db.execute("DROP USER ana")
    whoami(server, token)
    [entry] = wait_for(lambda: audit(db, "outcome = 'unauthenticated'"))
    assert entry["account"] == "ana"
    assert entry["detail"].endswith(token.split("_")[1])


def test_a_flood_is_counted_and_hides_nobody_elses_refusal(server, db, monkeypatch):
    monkeypatch.setattr("rowtide.access.audit._BURST_ROWS", 10)
    with server.client("wrong") as flood, server.client(server.token_for("ana")) as ana:
        for number in range(300):
            flood.get(f"/{number}/{'x' * 5000}")
        ana.get("/metrics")
    server.stop()
    flooded = audit(db, "outcome = 'unauthenticated'")
    assert sum(row["count"] for row in flooded) == 300
    assert len(flooded) < 50
    assert max(len(row["action"]) for row in flooded) == 500
    assert [row["action"] for row in audit(db, "account = 'ana'")] == ["GET /metrics"]


def test_no_secret_is_recorded(server, db):
    secret, signed = server.token.split("_")[2], "eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJ1In0.c2lnbmVk"
    with server.client(f"{server.token}0") as client:
        for path in (f"/v1/whoami?token={server.token}", f"/{server.token}", f"/{signed}"):
            assert client.get(path).status_code == 401
    with rowtide.connect(server.url, token=server.token) as admin:
        [created] = admin.execute("CREATE TOKEN FOR admin")
        admin.execute("CREATE TABLE t (url TEXT DEFAULT 'https://ana:hunter2@registry.example')")
    server.stop()
    recorded = audit(db)
    assert len(recorded) == 5
    for text in (secret, created["token"].split("_")[2], "c2lnbmVk", "hunter2"):
        assert text not in str(recorded)


def test_not_even_an_admin_can_change_it(server):
    with rowtide.connect(server.url, token=server.token) as admin:
        admin.execute("CREATE USER ana")
        [entry] = audit(admin)
        with pytest.raises(rowtide.Forbidden):
            admin.publish("system.audit", [entry])
        for sql in (
            "INSERT INTO system.audit SELECT * FROM system.audit",
            "ALTER TABLE SYSTEM.audit SET (history_retention = '1s')",
            "DROP TABLE system.audit",
            "DROP DATABASE System CASCADE",
            "CREATE TABLE system.other (n INT)",
        ):
            with pytest.raises(rowtide.Forbidden):
                admin.execute(sql)
        assert audit(admin, "outcome = 'done'") == [entry]


@pytest.mark.parametrize(("proxies", "address"), [((), "127.0.0.1"), (["127.0.0.0/8"], "192.0.2.7")])
def test_only_a_named_proxy_is_believed_about_the_address(db, tmp_path, proxies, address):
    with Served(tmp_path / "log", endpoint=Endpoint(port=0, proxies=proxies)) as server:
        whoami(server, X_Forwarded_For="192.0.2.1, 192.0.2.7")
    assert [row["address"] for row in audit(db)] == [address]
