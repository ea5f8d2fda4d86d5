from contextlib import closing
from datetime import date
from decimal import Decimal

import pytest

import rowtide
from tests.connectors.databases import on, on_each
from tests.mediation.sources import sqlite_table, tuples
from tests.support import eventually


@pytest.fixture
def db(tmp_path):
    with rowtide.connect(tmp_path / "log") as connection:
        yield connection


@pytest.fixture
def source(tmp_path):
    def make(name, rows=(), columns="id INTEGER PRIMARY KEY, state TEXT"):
        return sqlite_table(tmp_path / f"{name}.db", columns, rows)

    return make


def foreign(database, columns="", more=""):
    return f"CREATE FOREIGN TABLE f {columns} WITH ({database.options}, table = 't'{more})"


@on_each
def test_rows_are_inserted_replaced_and_deleted_at_the_source(database, db):
    database.run(
        "CREATE TABLE t (no int PRIMARY KEY, name text, price decimal(6,2), day date, other int DEFAULT 7)"
    )
    db.execute(
        foreign(database, "(id BIGINT, name TEXT, price DECIMAL(6,2), day DATE)", ", column.id = 'no'")
    )
    added = db.execute("INSERT INTO f (id, name) VALUES (1, 'a'), (2, 'lost'), (2, '%s''b'), (3, 'c')")
    assert tuples(added) == [(4,)]
    database.run("UPDATE t SET other = 8 WHERE no = 1")
    db.publish("f", [{"id": 1, "price": "1.5", "day": "2026-01-02"}])
    assert tuples(db.execute("DELETE FROM f WHERE upper(name) = ?", ["C"])) == [(1,)]
    assert database.run("SELECT no, name, other FROM t") == [(1, None, 8), (2, "%s'b", 7)]
    assert tuples(db.static("SELECT price, day FROM f WHERE id = 1")) == [(Decimal("1.50"), date(2026, 1, 2))]


@on_each
def test_a_write_that_the_source_refuses_or_would_change_leaves_nothing(database, db):
    exact = {"postgres": "citext", "mysql": "varchar(9)", "sqlite": "TEXT COLLATE NOCASE"}[database.kind]
    database.run(
        *["CREATE EXTENSION citext"] * (database.kind == "postgres"),
        f"CREATE TABLE t (name {exact} PRIMARY KEY, n int CHECK (n > 0))",
        "INSERT INTO t VALUES ('ada', 1)",
    )
    db.execute(foreign(database))
    for bad in ("('cy', 0)", "('ADA', 2)", "(NULL, 2)"):
        with pytest.raises(rowtide.ConnectorError, match=r"producer f of main\.f refused the write"):
            db.execute(f"INSERT INTO f VALUES ('ben', 1), {bad}")
    assert tuples(db.execute("DELETE FROM f WHERE name = 'ADA'")) == [(0,)]
    assert database.run("SELECT * FROM t") == [("ada", 1)]


@on("postgres")
def test_a_type_that_the_source_would_round_is_refused(database, db):
    database.run("CREATE TABLE t (day date)")
    db.execute(foreign(database, "(day TIMESTAMP)"))
    with pytest.raises(rowtide.ConnectorError, match="would not keep every TIMESTAMP"):
        db.execute("INSERT INTO f VALUES ('2026-01-02 12:00')")


ROUNDING = {
    "postgres": {
        "money": ("1.50", "$1,000.005"),
        "numeric(50,2)": ("1.500", "15e-3"),
        "numeric(6,2)[]": ("{1.5,2}", "{1.5,2.001}"),
        "timestamptz(0)": ("2026-01-02 12:00:01", "2026-01-02 12:00:01.5"),
        "time(1)": ("12:00:01.5", "12:00:01.25"),
        "interval(0)": ("1 day 00:00:01", "1.5 seconds"),
    },
    "mysql": {
        "double(6,2)": (1.1, 1.005),
        "float(6,2)": (1.25, 1.125),
        "datetime": ("2026-01-02 12:00:01", "2026-01-02 12:00:01.5"),
        "timestamp(3) NULL": ("2026-01-02 12:00:01.125", "2026-01-02 12:00:01.1255"),
    },
}


@on("postgres", "mysql")
def test_a_value_that_the_source_would_round_is_refused(database, db):
    cases = {f"c{at}": case for at, case in enumerate(ROUNDING[database.kind].items())}
    database.run(f"CREATE TABLE t ({', '.join(f'{name} {native}' for name, (native, _) in cases.items())})")
    db.execute(foreign(database))
    kept = {name: value for name, (_, (value, _)) in cases.items()}
    db.publish("f", [kept])
    for name, (_, (_, rounded)) in cases.items():
        with pytest.raises(rowtide.ConnectorError, match=f"{name} is .* which would round"):
            db.publish("f", [kept, kept | {name: rounded}])
    assert database.run("SELECT count(*) FROM t") == [(1,)]


def test_a_row_goes_to_the_one_producer_whose_predicate_it_satisfies(local_url, source):
    with rowtide.connect(local_url) as db:
        db.execute("CREATE FOREIGN TABLE f (site TEXT, id BIGINT, state TEXT, PRIMARY KEY (site, id))")
        for site in "ab":
            db.execute(f"CREATE PRODUCER {site} FOR f WITH ({source(site)}) WHERE site = '{site}'")
        with db.producer("f") as producer:
            for number in range(6):
                producer.send({"site": "ab"[number % 2], "id": number // 2})
        for sql, message in (
            ("INSERT INTO f VALUES ('a', 7, 'x'), ('c', 7, 'x')", r"row 2: .* no producer of main\.f"),
            ("INSERT INTO f VALUES ('a', 7, 'x'), ('b', 7, 'x')", "producers a and b .* each in turn"),
            ("DELETE FROM f WHERE id = 1", "producers a and b .* each in turn"),
        ):
            with pytest.raises(rowtide.Error, match=message):
                db.execute(sql)
        with pytest.raises(rowtide.QueryError, match="no suspense"):
            db.publish("f", [{"site": "a", "id": "many"}], on_error="suspend")
        db.execute("DELETE FROM f WHERE site = 'b' AND id > 0")
        assert tuples(db.static("SELECT site, id FROM f ORDER BY ALL")) == [
            ("a", 0),
            ("a", 1),
            ("a", 2),
            ("b", 0),
        ]
        db.execute(f"CREATE PRODUCER c FOR f WITH ({source('c')}) WHERE site = 'a' AND id % 2 = 1")
        with pytest.raises(rowtide.PublishRefused, match="both a and c"):
            db.publish("f", [{"site": "a", "id": 9}])


def test_no_write_touches_a_row_that_is_not_the_producers_own(db, source):
    db.execute("CREATE FOREIGN TABLE f (id BIGINT PRIMARY KEY, state TEXT)")
    db.execute(f"CREATE PRODUCER ca FOR f WITH ({source('ca', [(1, 'TX'), (3, 'CA')])}) WHERE state = 'CA'")
    db.execute(f"CREATE PRODUCER nv FOR f WITH ({source('nv', [(2, 'NV'), (3, 'NV')])}) WHERE state = 'NV'")
    for sql, message in (
        ("INSERT INTO f VALUES (1, 'CA')", "outside its predicate"),
        ("INSERT INTO f VALUES (2, 'CA')", "ca and nv .* both have to change"),
        ("DELETE FROM f WHERE id = 3", "nv and ca .* both have to change"),
    ):
        with pytest.raises(rowtide.QueryError, match=message):
            db.execute(sql)
    db.execute("DELETE FROM f WHERE id = 2; INSERT INTO f VALUES (2, 'CA')")
    assert tuples(db.static("FROM f ORDER BY id")) == [(2, "CA"), (3, "NV")]


def test_an_older_row_does_not_replace_a_newer(db, source):
    options = source("a", [(1, "2026-01-05")], "id INTEGER PRIMARY KEY, seen DATE")
    db.execute(
        f"CREATE FOREIGN TABLE f (id BIGINT PRIMARY KEY, seen DATE) WITH ({options}, event_time = 'seen')"
    )
    db.execute("INSERT INTO f VALUES (1, '2026-01-04'), (2, '2026-01-03'), (2, '2026-01-02')")
    assert tuples(db.static("SELECT id, day(seen) FROM f ORDER BY id")) == [(1, 5), (2, 3)]


def test_a_delete_chooses_from_the_source_and_needs_its_key(db, source):
    db.execute(f"CREATE FOREIGN TABLE f WITH ({source('a', [(1, 'CA'), (2, 'NV')])})")
    db.execute(f"CREATE REPLICA r FOR f WITH ({source('r', [(2, 'CA')])}, staleness = '0s')")
    db.execute("DELETE FROM f WHERE state = 'CA'; DROP REPLICA r FOR f")
    assert tuples(db.static("FROM f")) == [(2, "NV")]
    db.execute(
        f"CREATE FOREIGN TABLE log WITH ({source('b', [(1,)], 'n INTEGER')}); INSERT INTO log VALUES (1)"
    )
    with pytest.raises(rowtide.QueryError, match="has a unique key"):
        db.execute("DELETE FROM log")
    assert tuples(db.static("FROM log")) == [(1,), (1,)]


def test_grants_hold_for_the_rows_written_and_those_replaced(server, database):
    database.run(
        "CREATE TABLE t (id int PRIMARY KEY, name text CHECK (id < 9))", "INSERT INTO t VALUES (1, 'ben')"
    )
    with (
        rowtide.connect(server.url) as admin,
        rowtide.connect(server.url, token=server.token_for("ana")) as ana,
    ):
        admin.execute(f"{foreign(database)}; GRANT SELECT ON f TO ana")
        for sql in ("INSERT INTO f VALUES (2, 'ana')", "DELETE FROM f"):
            with pytest.raises(rowtide.Forbidden):
                ana.execute(sql)
        admin.execute("GRANT INSERT, DELETE ON f TO ana WHERE name = current_user")
        ana.publish("f", [{"id": 2, "name": "ana"}])
        for row, message in (((3, "ben"), "it is outside"), ((1, "ana"), "it would replace one")):
            with pytest.raises(rowtide.Forbidden, match=message):
                ana.execute("INSERT INTO f VALUES (?, ?)", row)
        with pytest.raises(rowtide.ConnectorError, match=r"refused the write\.$"):
            ana.execute("INSERT INTO f VALUES (9, 'ana')")
        assert tuples(ana.execute("DELETE FROM f")) == [(1,)]
    assert database.run("SELECT * FROM t") == [(1, "ben")]


@pytest.mark.parametrize("condition", ["locked_by IS NULL", "state = 'draft'"])
def test_a_delete_is_judged_by_its_own_grant_as_well_as_by_select(server, source, condition):
    columns = "locked_by TEXT, id INTEGER PRIMARY KEY, owner TEXT, state TEXT"
    rows = [(None, 1, "ana", "draft"), ("cy", 2, "ana", "final"), (None, 3, "ben", "draft")]
    with (
        rowtide.connect(server.url) as admin,
        rowtide.connect(server.url, token=server.token_for("ana")) as ana,
    ):
        admin.execute(f"CREATE FOREIGN TABLE f WITH ({source('a', rows, columns)})")
        admin.execute(
            f"GRANT SELECT ON f TO ana WHERE owner = current_user; GRANT DELETE ON f TO ana WHERE {condition}"
        )
        assert tuples(ana.execute("DELETE FROM f")) == [(1,)]
        assert tuples(admin.static("FROM f")) == rows[1:]


def test_text_that_sqlite_would_turn_into_another_number_is_refused(db, source):
    db.execute(f"CREATE FOREIGN TABLE f WITH ({source('a', [], 'code STRING')})")
    for text in ("007", "1.10", "2.0", "1e3", " 7", "12345678901234567890"):
        with pytest.raises(rowtide.ConnectorError, match="would be a number"):
            db.publish("f", [{"code": text}])
    kept = [("7",), ("1.5",), ("7a",), (None,)]
    db.publish("f", [{"code": text} for (text,) in kept])
    assert tuples(db.static("FROM f")) == kept


def test_a_request_that_is_repeated_is_never_written_twice(server, database):
    database.run("CREATE TABLE t (n int CHECK (n > 0))")
    with rowtide.connect(server.url) as db, server.client() as client:
        db.execute(foreign(database))

        def post(key, path="/v1/tables/f/tuples", **body):
            return client.post(path, json=body, headers={"Idempotency-Key": key})

        assert [post("one", n=1).json()["repeated"] for _ in range(2)] == [0, 1]
        assert "other rows" in post("one", n=2).json()["message"]
        assert all(
            post("two", "/v1/statements", sql="INSERT INTO f SELECT max(n) + 1 FROM f").is_success
            for _ in range(2)
        )
        failed, again = (post("three", n=0) for _ in range(2))
        assert (failed.status_code, again.status_code) == (400, 409)
        assert "may or may not have written" in again.json()["message"]
    assert database.run("SELECT * FROM t") == [(1,), (2,)]


@on("postgres")
async def test_a_write_that_timed_out_is_not_made_later(database, db):
    database.run("CREATE TABLE t (id int PRIMARY KEY, name text)")
    db.execute(foreign(database, more=", timeout = '2s'"))
    writers = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'rowtide' AND state <> 'idle'"
    with closing(database.connect()) as other:
        other.execute("BEGIN; LOCK t IN SHARE MODE")
        with pytest.raises(rowtide.ConnectorError, match=r"timed out after 2 s\. The rows may or may not"):
            db.execute("INSERT INTO f VALUES (1, 'a')")
        assert database.run(writers)
    await eventually(lambda: not database.run(writers))
    assert database.run("SELECT * FROM t") == []
