import re
import sqlite3
from contextlib import closing

import duckdb
import pytest

import rowtide
from tests.manual import examples
from tests.mediation.sources import chosen, sqlite_table, tuples

PATIENTS = "id INTEGER PRIMARY KEY, name TEXT, state TEXT"
ROWS = [(1, "Ada", "CA"), (2, "Ben", "NV"), (3, "Cy", "OR"), (4, "Di", None)]


@pytest.fixture
def url(address):
    return address.url


@pytest.fixture
def source(tmp_path):
    return lambda name, rows=ROWS, columns=PATIENTS: sqlite_table(tmp_path / f"{name}.db", columns, rows)


@pytest.fixture
def local(local_url):
    with rowtide.connect(local_url) as connection:
        yield connection


async def test_a_foreign_table_joins_a_live_one_and_goes_without_trace(db, source):
    await db.execute(
        f"CREATE FOREIGN TABLE patients WITH ({source('a')}); CREATE TABLE beds (id INT, ward TEXT)"
    )
    await db.publish("beds", [{"id": 2, "ward": "north"}])
    joined = "SELECT name, ward FROM patients JOIN beds USING (id)"
    for ask in (db.static, db.latest, db.history):
        assert tuples(await ask(joined)) == [("Ben", "north")]
    assert [(row["name"], row["kind"]) for row in await db.execute("SHOW TABLES")] == [
        ("beds", "table"),
        ("patients", "foreign table"),
    ]
    [(script,)] = tuples(await db.execute("SHOW CREATE FOREIGN TABLE patients"))
    await db.execute("DROP FOREIGN TABLE patients; CREATE FOREIGN TABLE patients (id BIGINT)")
    assert not len(await db.static("FROM patients"))
    await db.execute(f"DROP TABLE patients; {script}")
    assert tuples(await db.static("FROM patients")) == ROWS


def test_a_new_producer_joins_and_is_asked_only_for_what_it_can_have(local, source):
    local.execute(
        "CREATE FOREIGN TABLE patients (hospital TEXT, id BIGINT, name TEXT) "
        f"WITH ({source('a')}, producer = 'mercy') WHERE hospital = 'mercy'"
    )
    query = "SELECT hospital, count(*) FROM patients GROUP BY ALL ORDER BY ALL"
    assert tuples(local.static(query)) == [("mercy", 4)]
    other = source("b", [(1, "Eve")], "no INTEGER PRIMARY KEY, Name TEXT")
    local.execute(
        f"CREATE PRODUCER lake FOR patients WITH ({other}, column.id = 'no') WHERE hospital = 'lake'"
    )
    assert tuples(local.static(query)) == [("lake", 1), ("mercy", 4)]
    for hospital in ("lake", "mercy"):
        plan = list(local.execute("EXPLAIN FROM patients WHERE hospital = ? AND id = 1", [hospital]))
        assert chosen(plan) == [hospital]
        assert "has no row that the query wants" in plan[1]["how"]
    local.execute("DROP PRODUCER lake FOR patients")
    assert tuples(local.static(query)) == [("mercy", 4)]


def test_a_copy_of_one_value_is_not_complete_for_a_range(local, source):
    local.execute(f"CREATE FOREIGN TABLE t WITH ({source('a', [(4,), (5,), (6,)], 'x INTEGER')})")
    local.execute(
        f"CREATE REPLICA five FOR t WITH ({source('b', [(5,)], 'x INTEGER')}, staleness = '0s') WHERE x = 5"
    )
    assert tuples(local.static("FROM t WHERE x > 3")) == [(4,), (5,), (6,)]
    assert chosen(local.execute("EXPLAIN FROM t WHERE x > 3")) == ["t"]
    assert chosen(local.execute("EXPLAIN FROM t WHERE x > 4 AND x < 6")) == ["five"]


def test_a_comparison_that_is_turned_round_stays_strict(local, source):
    local.execute("CREATE FOREIGN TABLE t (x BIGINT)")
    for name, value in (("four", 4), ("five", 5)):
        local.execute(
            f"CREATE PRODUCER {name} FOR t WITH ({source(name, [(value,)], 'x INTEGER')}) WHERE x = {value}"
        )
    answer = local.static("FROM t WHERE 5 > x")
    assert (tuples(answer), answer.warnings) == ([(4,)], [])
    assert chosen(local.execute("EXPLAIN FROM t WHERE 5 > x")) == ["four"]


def test_an_empty_table_and_a_complex_query_of_one_producer_bring_no_warning(local, source):
    local.execute(f"CREATE FOREIGN TABLE none (x INT); CREATE FOREIGN TABLE one WITH ({source('a')})")
    for query, expected in (("SELECT count(*) FROM none", 0), ("SELECT count(DISTINCT state) FROM one", 3)):
        answer = local.static(query)
        assert (tuples(answer), answer.warnings) == ([(expected,)], [])


def test_latest_rows_are_merged_by_key_before_anything_is_filtered_or_counted(local, source):
    local.execute(
        "CREATE FOREIGN TABLE t (id BIGINT PRIMARY KEY, state TEXT, seen DATE) WITH (event_time = 'seen')"
    )
    columns = "id INTEGER PRIMARY KEY, state TEXT, seen TEXT"
    for state, rows in (
        ("NV", [(1, "NV", "2026-02-01")]),
        ("CA", [(1, "CA", "2026-01-01"), (2, "CA", "2026-01-01")]),
    ):
        local.execute(
            f"CREATE PRODUCER {state} FOR t WITH ({source(state, rows, columns)}) WHERE state = '{state}'"
        )
    assert tuples(local.static("SELECT id FROM t WHERE state = 'CA'")) == [(2,)]
    assert tuples(local.static("SELECT count(*), count(DISTINCT state) FROM t")) == [(2, 2)]
    assert tuples(local.static("SELECT id, state FROM t ORDER BY id LIMIT 1")) == [(1, "NV")]


def test_a_copy_needs_the_columns_and_the_freshness(local, source):
    local.execute(f"CREATE FOREIGN TABLE t WITH ({source('a')})")
    copy = source("b", [(1, "CA")], "id INTEGER, state TEXT")
    local.execute(
        f"CREATE REPLICA west FOR t WITH ({copy}, staleness = '1 minute') WHERE state IN ('CA', 'OR')"
    )
    query = "SELECT id FROM t WHERE state = 'OR'"
    assert tuples(local.static(query)) == tuples(local.static(query, max_staleness="59s")) == [(3,)]
    stale = local.static(query, max_staleness="1 minute")
    assert (tuples(stale), stale.warnings) == (
        [],
        ["main.t was read from its copy west, which may be 60 s behind."],
    )
    assert tuples(local.static("SELECT name FROM t WHERE state = 'OR'", max_staleness="1 day")) == [("Cy",)]
    for sql, age, reason in (
        (query, None, "may be 60 s behind, and max_staleness is 0 s"),
        ("FROM t WHERE state = 'OR'", "1h", "lacks the column name"),
        ("SELECT id FROM t", "1h", "holds only some rows, and the query may want others"),
    ):
        assert [row["how"] for row in local.execute(f"EXPLAIN {sql}", max_staleness=age)][1:] == [reason]


def test_a_source_that_is_down_is_an_error_unless_a_copy_or_the_caller_allows(local, source, tmp_path):
    local.execute("CREATE FOREIGN TABLE t (id BIGINT, state TEXT)")
    for name in ("CA", "NV"):
        local.execute(f"CREATE PRODUCER {name} FOR t WITH ({source(name)}) WHERE state = '{name}'")
    local.execute(f"CREATE REPLICA spare FOR t WITH ({source('spare')}, producer = 'NV', staleness = '1h')")
    (tmp_path / "NV.db").rename(tmp_path / "away")
    assert tuples(local.static("SELECT id FROM t WHERE state = 'CA'")) == [(1,)]
    with pytest.raises(rowtide.MissingSource, match=r"producer NV of main\.t did not answer.*allow_partial"):
        local.static("SELECT id FROM t")
    partial = local.static("SELECT id FROM t", allow_partial=True)
    assert tuples(partial) == [(1,)]
    assert "The answer is partial. The producer NV of main.t did not answer" in partial.warnings[0]
    assert tuples(local.static("SELECT id FROM t", max_staleness="1h")) == [(1,), (2,)]
    (tmp_path / "away").rename(tmp_path / "NV.db")
    (tmp_path / "spare.db").unlink()
    whole = local.static("SELECT id FROM t", max_staleness="1h")
    assert (tuples(whole), whole.warnings) == ([(1,), (2,)], [])


def test_a_slow_source_times_out_by_name(local, source, tmp_path):
    local.execute(f"CREATE FOREIGN TABLE t WITH ({source('a')}, producer = 'busy', timeout = '500ms')")
    with closing(sqlite3.connect(tmp_path / "a.db", isolation_level=None)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        with pytest.raises(rowtide.MissingSource, match=r"producer busy of main\.t timed out after 0\.5 s"):
            local.static("FROM t")
    assert len(local.static("FROM t")) == 4


@pytest.mark.parametrize(
    ("declared", "value"), [("BIGINT", "many"), ("BIGINT NOT NULL", None), ("TINYINT", 300)]
)
def test_a_row_of_the_wrong_type_is_an_error_even_where_a_partial_answer_would_do(
    local, source, declared, value
):
    local.execute(
        f"CREATE FOREIGN TABLE t (n {declared}) WITH ({source('a', [(1,), (value,)], 'n INTEGER')})"
    )
    with pytest.raises(rowtide.QueryError, match=r"producer t of main\.t gave a row whose n does not fit"):
        local.static("FROM t", allow_partial=True)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT * FROM history(t)", "is a foreign table"),
        ("SELECT * FROM suspense(t)", "is a foreign table"),
        ("SELECT _ts FROM t", "no column _ts"),
        ("CREATE MATERIALIZED VIEW v AS SELECT * FROM t", "is a foreign table"),
        ("CREATE ARCHIVE a WITH (url = '/nowhere') AS SELECT * FROM t", "is a foreign table"),
        ("ALTER TABLE t ADD x INT", "cannot be altered"),
        ("CREATE PRODUCER t FOR t WITH ({other})", "already exists"),
        ("CREATE PRODUCER p FOR t WITH ({narrow})", "has no column name"),
        ("CREATE PRODUCER p FOR t WITH ({other}) WHERE id > 2 AND id < 3", "No row can satisfy"),
        ("CREATE PRODUCER p FOR t WITH ({other}) WHERE random() < 0.5", "must always give the same answer"),
        ("CREATE PRODUCER p FOR t WITH ({other}, tabel = 'x')", "has no option tabel"),
        ("CREATE PRODUCER p FOR t WITH (connector = 'sqlit')", "Did you mean sqlite"),
        ("CREATE REPLICA r FOR t WITH ({other})", "staleness = '5 minutes'"),
        ("CREATE PRODUCER p FOR t WITH ({other}, timeout = '0s')", "more than no time"),
        ("CREATE PRODUCER p t", "Write CREATE"),
        ("DROP REPLICA t FOR t", "is a producer of main.t, not a replica"),
        ("CREATE FOREIGN TABLE u (n INT CHECK (n > 0))", "takes no CHECK"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(tmp_path, source, sql, message):
    with rowtide.connect(tmp_path / "log") as db:
        db.execute(f"CREATE FOREIGN TABLE t WITH ({source('a')})")
        with pytest.raises(rowtide.Error, match=message):
            db.execute(sql.format(other=source("b"), narrow=source("c", [], "id INTEGER")))


def test_a_foreign_table_cannot_be_followed(local, source):
    local.execute(f"CREATE FOREIGN TABLE t WITH ({source('a')})")
    for sql in ("FROM t", "FROM latest(t)", "SELECT count(*) FROM t"):
        with pytest.raises(rowtide.QueryError, match="CREATE SOURCE"):
            local.continuous(sql)


def test_grants_hold_whichever_copy_answers(server, source, tmp_path):
    token = server.token_for("ana")
    with rowtide.connect(server.url) as admin, rowtide.connect(server.url, token=token) as ana:
        admin.execute(f"CREATE FOREIGN TABLE t WITH ({source('a')}) WHERE name <> 'Secret'")
        narrow = source("narrow", [row[:2] for row in ROWS], "id INTEGER, name TEXT")
        admin.execute(f"CREATE REPLICA narrow FOR t WITH ({narrow}, staleness = '0s')")
        admin.execute(f"CREATE REPLICA whole FOR t WITH ({source('whole')}, staleness = '0s')")
        with pytest.raises(rowtide.Forbidden):
            ana.static("FROM t")
        admin.execute("GRANT SELECT (id) ON t TO ana WHERE state <> 'CA'")
        admin.execute(
            "GRANT SELECT (id, name) ON t TO ana WHERE id = 3; GRANT CREATE ON DATABASE main TO ana"
        )
        assert chosen(ana.execute("EXPLAIN SELECT id FROM t")) == ["whole"]
        assert tuples(ana.static("FROM t")) == [(2, None), (3, "Cy")]
        assert tuples(ana.static("SELECT id FROM t WHERE name IS NULL")) == [(2,)]
        assert tuples(ana.static("SELECT id FROM t WHERE name = 'Ben'")) == []
        assert tuples(ana.static("SELECT count(*) FROM (FROM t LIMIT 1)")) == [(1,)]
        told = str([*ana.execute("EXPLAIN FROM t WHERE false"), *ana.execute("SHOW CREATE TABLE t")])
        for name in ("a", "whole"):
            (tmp_path / f"{name}.db").unlink()
        told += str(ana.static("FROM t", allow_partial=True).warnings)
        assert "did not answer" in told
        assert not any(secret in told for secret in ("Secret", str(tmp_path)))
        for sql in (
            f"CREATE FOREIGN TABLE u WITH ({narrow})",
            "DROP REPLICA whole FOR t",
            "CREATE CACHE c FOR t",
        ):
            with pytest.raises(rowtide.Forbidden, match="Only an admin"):
                ana.execute(sql)


def test_rows_that_a_grant_hides_are_not_asked_for(server, source, tmp_path):
    token = server.token_for("ana")
    with rowtide.connect(server.url) as admin, rowtide.connect(server.url, token=token) as ana:
        admin.execute("CREATE FOREIGN TABLE t (id BIGINT, name TEXT, state TEXT)")
        rows = [(1, "ana", "CA"), ("bad", "ben", "CA")]
        for state in ("CA", "NV"):
            options = source(state, rows, "id INT, name TEXT, state TEXT")
            admin.execute(f"CREATE PRODUCER {state} FOR t WITH ({options}) WHERE state = '{state}'")
        (tmp_path / "NV.db").unlink()
        admin.execute(
            "GRANT SELECT (id) ON t TO ana WHERE state = 'CA' AND name = current_user AND id % 2 = 1"
        )
        assert tuples(ana.static("FROM t")) == [(1,)]
        assert chosen(ana.execute("EXPLAIN FROM t")) == ["CA"]


def test_a_grant_is_judged_on_the_row_that_wins_its_key(server, source):
    token = server.token_for("ana")
    with rowtide.connect(server.url) as admin, rowtide.connect(server.url, token=token) as ana:
        admin.execute("CREATE FOREIGN TABLE t (id BIGINT PRIMARY KEY, name TEXT, state TEXT)")
        admin.execute(f"CREATE PRODUCER old FOR t WITH ({source('a')})")
        admin.execute(
            f"CREATE PRODUCER new FOR t WITH ({source('b', [(1, 'Ada', 'TX')])}) WHERE state = 'TX'"
        )
        admin.execute("GRANT SELECT (name) ON t TO ana WHERE state IN ('CA', 'NV')")
        assert tuples(ana.static("FROM t")) == [("Ben",)]
        assert "each key," in list(ana.execute("EXPLAIN FROM t"))[-1]["how"]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM (SELECT 'CA' AS state) a JOIN (SELECT 1) b ON state = 'CA' JOIN t ON true",
        "SELECT count(*) FROM t, (SELECT 'CA' AS state) a JOIN (SELECT 1) b ON state = 'CA'",
        "SELECT count(*) FROM t, u a JOIN u b USING (state) WHERE state = 'CA'",
        "SELECT count(*) FROM u a, u b JOIN t USING (state) WHERE a.state = 'CA'",
        "SELECT count(*) FROM t WHERE name = '0000000a-0000-0000-0000-00000000000a'::UUID",
        "SELECT count(*) FROM t WHERE flag = true IS NOT TRUE",
        "SELECT count(*) FROM t WHERE flag = false IS NULL",
    ],
)
def test_a_condition_is_passed_on_only_as_duckdb_reads_it(tmp_path, source, query):
    name, columns = "0000000A-0000-0000-0000-00000000000A", "name TEXT, state TEXT, flag BOOLEAN"
    rows = [(name, "CA", True), (name, "NV", None)]
    oracle = duckdb.connect().execute(f"CREATE TABLE t ({columns}); CREATE VIEW u AS FROM t")
    oracle.executemany("INSERT INTO t VALUES (?, ?, ?)", rows)
    with rowtide.connect(tmp_path / "log") as db:
        options = source("a", rows, columns)
        db.execute(f"CREATE FOREIGN TABLE t WITH ({options}); CREATE FOREIGN TABLE u WITH ({options})")
        assert tuples(db.static(query)) == oracle.sql(query).fetchall()


def test_a_replica_never_answers_for_a_producer_that_has_become_another(local, source):
    first = source("a")
    local.execute(f"CREATE FOREIGN TABLE t WITH ({first})")
    local.execute(f"CREATE REPLICA r FOR t WITH ({source('r')}, staleness = '0s')")
    local.execute(f"CREATE OR REPLACE PRODUCER t FOR t WITH ({first}, timeout = '5s')")
    other = f"CREATE OR REPLACE PRODUCER t FOR t WITH ({source('b', ROWS[:1])})"
    for sql in (other, f"CREATE OR REPLACE PRODUCER t FOR t WITH ({first}) WHERE id > 1"):
        with pytest.raises(rowtide.QueryError, match=r"DROP REPLICA r FOR main\.t first"):
            local.execute(sql)
    local.execute(f"DROP REPLICA r FOR t; {other}")
    assert tuples(local.static("FROM t")) == ROWS[:1]


def test_a_predicate_that_fails_on_a_row_does_not_drop_it_quietly(local, source):
    local.execute(f"CREATE FOREIGN TABLE t WITH ({source('a')}) WHERE id <> 'one'")
    with pytest.raises(rowtide.QueryError, match="cannot judge: id <> 'one' fails on id = 1"):
        local.static("FROM t", allow_partial=True)


def test_columns_that_would_share_a_name_can_be_told_apart(local, source):
    options = source("a", [(1, 2)], '"a b" INT, a_b INT')
    with pytest.raises(rowtide.QueryError, match=r"as in column\.other = 'a b'"):
        local.execute(f"CREATE FOREIGN TABLE t WITH ({options})")
    local.execute(f"CREATE FOREIGN TABLE t WITH ({options}, column.other = 'a b')")
    assert list(local.static("FROM t")) == [{"other": 1, "a_b": 2}]


def test_the_manuals_statements_run(tmp_path, source):
    sql = re.sub(
        r"connector = '\w+', (url|path) = '[^']*'(, table = '\w+')?",
        source("a"),
        examples("query-in-place", "sql"),
    )
    with rowtide.connect(tmp_path / "log") as db:
        db.execute(f"CREATE TABLE admissions (ward_id INT); {sql}")
        scope = {"db": db}
        exec("answer = " + examples("query-in-place", "python"), scope)
        assert tuples(scope["answer"]) == [("hill", 1, "Ada", "CA"), ("lake", 1, "Ada", "CA")]
        assert "its copy west" in scope["answer"].warnings[0]
