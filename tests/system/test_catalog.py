"""The catalog as tables, which say what SHOW says and can only be read."""

import pytest

import rowtide
from rowtide.system.definitions import NAMES
from tests.manual import examples, output_of, page
from tests.mediation.sources import tuples

SHOWN_BY = {
    "accounts": "ACCOUNTS",
    "agents": "AGENTS",
    "archives": "ARCHIVES",
    "databases": "DATABASES",
    "grants": "GRANTS",
    "metrics": "METRICS",
    "policies": "POLICIES",
    "sinks": "SINKS",
    "sources": "SOURCES",
    "subscriptions": "ALL SUBSCRIPTIONS",
    "tables": "ALL TABLES",
    "views": "ALL VIEWS",
    "workers": "WORKERS",
}
JOBS = "CREATE TABLE jobs (id INT PRIMARY KEY, site TEXT DEFAULT 'RAL', secret TEXT) WITH (partitions = 1);"


async def test_each_table_is_what_its_show_statement_gives(direct, source, tmp_path):
    await direct.execute(f"""{JOBS}
        CREATE DATABASE far; CREATE FOREIGN TABLE far.patients WITH ({source("a")});
        CREATE MATERIALIZED VIEW sites AS SELECT DISTINCT site FROM jobs;
        CREATE ARCHIVE cold WITH (url = '{tmp_path}/cold') AS SELECT * FROM jobs;
        CREATE SOURCE shop WITH ({source("shop").replace("table =", "tables =")});
        CREATE SINK copy WITH (connector = 'sqlite', url = 'sqlite:///{tmp_path}/copy.db') AS FROM jobs;
        CREATE METRIC kinds AS SELECT kind, count(*) AS n FROM system.tables GROUP BY kind;
        CREATE POLICY quick FOR far.patients WITH (response_time = '1s');
        CREATE USER ana; GRANT SELECT (id) ON jobs TO ana WHERE site = 'RAL'""")
    await direct.continuous("FROM jobs", name="mine")
    for name, words in SHOWN_BY.items():
        shown, found = await direct.execute(f"SHOW {words}"), await direct.latest(f"FROM system.{name}")
        assert (found.columns, list(found)) == (shown.columns, list(shown))
        assert len(shown) or name == "workers"
    assert tuples(await direct.latest("SELECT state, series FROM system.metrics")) == [("running", 3)]
    described = await direct.latest(
        'SELECT * EXCLUDE ("table", position) FROM system.columns WHERE "table" = \'main.jobs\' ORDER BY position'
    )
    assert list(described) == list(await direct.execute("DESCRIBE jobs"))


async def test_they_are_on_a_fresh_log_and_clutter_no_listing(direct):
    assert [row["name"] for row in await direct.execute("SHOW TABLES FROM system")] == sorted(NAMES)
    for name in NAMES:
        described = [row["name"] for row in await direct.execute(f"DESCRIBE System.{name.upper()}")]
        assert (await direct.static(f"FROM system.{name}")).columns == described
    assert tuples(await direct.execute("SHOW DATABASES")) == [("main",)]
    for listing in ("ALL TABLES", "TABLES", "LINEAGE", "ACTIVITY"):
        assert not len(await direct.execute(f"SHOW {listing}"))
    assert tuples(await direct.execute("USE system; FROM databases")) == [("main",)]
    [explained] = await direct.execute("EXPLAIN FROM producers")
    assert (explained["kind"], explained["chosen"]) == ("system table", True)
    with pytest.raises(rowtide.NotFound, match=r"no table system\.producer\..*producers"):
        await direct.latest("FROM producer")


async def test_they_join_each_other_and_stored_tables(admin):
    await admin.execute(f"{JOBS} INSERT INTO jobs (id, site) VALUES (1, 'site'), (2, 'id'), (3, 'none')")
    joined = """SELECT t.name, count(*) FROM system.tables t
        JOIN system.columns c ON c.table = t.database || '.' || t.name JOIN jobs ON jobs.site = c.name
        WHERE t.database = ? GROUP BY ALL"""
    assert tuples(await admin.history(joined, ["main"])) == [("jobs", 2)]


async def test_not_even_a_direct_connection_changes_or_shadows_one(direct, source, tmp_path):
    await direct.execute("CREATE DATABASE system; CREATE USER ana")
    for sql in [
        "INSERT INTO system.databases VALUES ('x')",
        "DELETE FROM system.databases",
        "ALTER TABLE system.databases ADD COLUMN n INT",
        "DROP TABLE IF EXISTS system.databases",
        "CREATE TABLE IF NOT EXISTS system.Databases (n INT)",
        "CREATE FOREIGN TABLE system.databases (n INT)",
        "CREATE MATERIALIZED VIEW mine AS FROM system.databases",
        f"CREATE PRODUCER mine FOR system.databases WITH ({source('a')})",
        "CREATE CACHE mine FOR system.databases",
        f"CREATE ARCHIVE mine WITH (url = '{tmp_path}/cold') AS SELECT * FROM system.databases",
        "FROM history(system.databases)",
    ]:
        with pytest.raises((rowtide.QueryError, rowtide.Forbidden), match="Rowtide's own"):
            await direct.execute(sql)
    for sql, reason in [
        ("GRANT SELECT ON system.databases TO ana WHERE name = 'main'", "takes no grants"),
        ("SHOW CREATE TABLE system.databases", "DESCRIBE"),
        ("CREATE METRIC all_of_them AS SELECT count(*) AS n FROM system.metrics", "runs every metric"),
    ]:
        with pytest.raises(rowtide.QueryError, match=reason):
            await direct.execute(sql)
    with pytest.raises(rowtide.Forbidden, match="Rowtide's own"):
        await direct.publish("system.databases", [{"name": "x"}])


async def test_a_server_takes_no_rows_for_one(admin):
    with pytest.raises((rowtide.QueryError, rowtide.Forbidden), match="Rowtide's own"):
        await admin.publish("system.databases", [{"name": "x"}])


async def test_an_account_sees_what_show_would_tell_it_and_no_more(admin, ana):
    await admin.execute(f"""{JOBS}
        CREATE DATABASE hidden; CREATE TABLE hidden.pay (n INT); CREATE USER bob; GRANT SELECT ON hidden.pay TO bob;
        CREATE METRIC paid AS SELECT count(*) AS n FROM hidden.pay;
        GRANT SELECT (id, site) ON jobs TO ana""")
    await admin.continuous("FROM jobs", name="theirs")
    await ana.continuous("FROM jobs", name="mine")
    for name in ("accounts", "databases", "grants", "tables"):
        found = list(await ana.latest(f"FROM system.{name}"))
        assert found == list(await ana.execute(f"SHOW {SHOWN_BY[name]}"))
        assert len(found) == 1 < len(await admin.latest(f"FROM system.{name}"))
    assert tuples(await ana.latest("SELECT name FROM system.columns")) == [("id",), ("site",)]
    assert tuples(await ana.latest("SELECT account, name FROM system.subscriptions")) == [("ana", "mine")]
    assert [len(await each.latest("FROM system.metrics")) for each in (ana, admin)] == [0, 1]
    assert [row["name"] for row in await ana.execute("SHOW TABLES FROM system")] == sorted(NAMES)
    assert "audit" in [row["name"] for row in await admin.execute("SHOW TABLES FROM system")]
    with pytest.raises(rowtide.Forbidden):
        await ana.history("FROM system.audit")
    await admin.execute("DROP SUBSCRIPTION theirs")


def test_the_manual_runs_and_names_every_table(tmp_path):
    name = "system-tables"
    with rowtide.connect(tmp_path / "data") as db:
        assert tuples(db.execute(examples(name, "sql"))) == [("sites", "secondary", "no worker", 2)]
        columns = db.latest("FROM system.producers").columns
    assert output_of(examples(name, "python"), tmp_path) == ["reset snapshot_end", "site = 'RAL'", "delete"]
    assert [each for each in (*NAMES, *columns) if f"`{each}`" not in page(name)] == []
