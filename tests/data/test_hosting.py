"""The catalog as an application's own database: its outbox, its place, its backups, and its charges."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from threading import Event, Thread

import pytest
import sqlalchemy as sa

import rowtide
from rowtide_agents.data import DataManager
from rowtide_agents.data.application import DATA
from rowtide_agents.data.catalog.connecting import Connections
from rowtide_agents.data.catalog.rows import Scope
from tests.data.hosted import assert_published, catalog_of, command, sql, until, work_until_idle, working
from tests.data.rig import Rig


@pytest.fixture
def url(tmp_path):
    return str(tmp_path / "log")


@pytest.fixture
def db(url):
    with rowtide.connect(url) as db:
        yield db


@pytest.fixture
def postgres_url(postgres, monkeypatch):
    """A reference to an empty database."""
    monkeypatch.setenv("CATALOG", postgres.url(name := postgres.new_database()))
    yield "env:CATALOG"
    postgres.drop_database(name)


def stocked(db, folder, catalog=None):
    """Three files of `s:all` at A, and an empty B."""
    (data := DataManager(db)).install(catalog)
    for name in "AB":
        data.add_rse(name, str(folder / name), attributes={"tier": 1})
    data.add_scope("s")
    (folder / "in").mkdir()
    for number in range(3):
        (folder / "in" / f"f{number}").write_bytes(b"x" * 2**number)
    data.upload(folder / "in", rse="A", scope="s", dataset="all", metadata={"run": 7})
    return data


def application(db):
    return next(row for row in db.execute("SHOW LINEAGE") if row["kind"] == "application")


def test_with_no_worker_a_change_is_published_by_its_caller_and_waiting_does_the_work(db, tmp_path):
    data = stocked(db, tmp_path)
    assert sql(db, "SELECT name, bytes FROM data.files ORDER BY name") == [("f0", 1), ("f1", 2), ("f2", 4)]
    rule = data.add_rule("s:all", copies=2, rses="tier=1")
    assert sql(db, "SELECT DISTINCT state FROM data.transfers") == [("QUEUED",)]
    data.download("s:f1", tmp_path / "out")
    assert sql(db, "SELECT did, rse FROM data.replicas WHERE accessed_at IS NOT NULL") == [("s:f1", "A")]
    assert data.wait(rule.id, timeout=60).state == "OK"
    states = "SELECT state FROM data.transfers WHERE did = 's:f0'"
    assert sql(db, states, kind="history") == [("QUEUED",), ("RUNNING",), ("DONE",)]
    assert_published(db)
    with pytest.raises(rowtide.QueryError, match="Only the data agent writes"):
        db.execute("DELETE FROM data.files")


def test_agents_wake_on_events(db, url, tmp_path):
    data = stocked(db, tmp_path)
    never_by_the_clock = (
        "import rowtide_agents.applications.duty as duty, rowtide_agents.applications.relay as relay;"
        "duty._LONGEST_SLEEP_SECONDS = relay._UNPROMPTED_SECONDS = 10**6;"
    )
    with working(url, never_by_the_clock), db.continuous("SELECT type FROM data.events") as events:
        until(lambda: application(db)["state"] == "running")
        data.add_subscription("all", filter={}, rules=[{"copies": 1, "rses": "B"}], retroactive=True)
        next(change for change in events if change.row["type"] == "rule-ok")
        data.pause()
        data.erase("s:all", recursive=True, now=True)
        data.resume()
        until(lambda: sql(db, "SELECT count(*) FROM data.files") == [(0,)])
    assert not [path for name in "AB" for path in (tmp_path / name / "s").rglob("f?")]


def test_each_change_is_published_once_and_in_order_though_workers_are_killed(db, url):
    (data := DataManager(db)).add_scope("s")
    catalog, stop, made = catalog_of(db), Event(), []

    def write():
        """As a process that dies after each commit, before it can tell anyone."""
        while not stop.wait(0.002):
            with catalog.writing() as work:
                work.one(Scope, "s").owner = str(len(made))
            made.append((str(len(made)),))

    eager = "import rowtide_agents.applications.relay as r; r._UNPROMPTED_SECONDS = r._FORGETTING_SECONDS = 0.001;"
    (writer := Thread(target=write)).start()
    try:
        with db.continuous("SELECT owner FROM data.scopes") as changes:
            for _ in range(3):
                with working(url, eager) as worker:
                    goal = len(made) + 50
                    next(change for change in changes if int(change.row["owner"]) > goal)
                    worker.kill()
    finally:
        stop.set()
        writer.join()
    work_until_idle(url)
    assert sql(db, "SELECT owner FROM data.scopes", kind="history") == [("admin",), *made]
    assert data.list_scopes()[0].owner == made[-1][0]


@pytest.mark.parametrize("direction", ["from postgresql", "to postgresql"])
def test_a_backup_of_a_busy_catalog_restores_in_step_with_its_tables(
    db, url, tmp_path, postgres_url, direction
):
    data, stop = stocked(db, tmp_path, postgres_url if direction.startswith("from") else None), Event()

    def write():
        for number in iter(
            lambda: None if stop.is_set() else data.show("s:all").metadata.get("n", 0) + 1, None
        ):
            data.set_metadata("s:all", {"n": number})

    eager = "import rowtide_agents.applications.relay as relay; relay._FORGETTING_SECONDS = 0;"
    with working(url, eager):
        until(lambda: data.status().has_worker)
        (writer := Thread(target=write)).start()
        try:
            until(lambda: "n" in data.show("s:all").metadata)
            assert command(url, "backup", tmp_path / "backup").returncode == 0
        finally:
            stop.set()
            writer.join()
    target = ["--catalog-url", postgres_url] if direction.startswith("to") else []
    restored = command(copy := str(tmp_path / "copy"), "restore", tmp_path / "backup", *target)
    assert "run rowtide data resume" in restored.stderr

    with rowtide.connect(copy) as other:
        rule = (again := DataManager(other)).add_rule("s:all", copies=1, rses="B")
        work_until_idle(copy)
        assert_published(other)
        numbers = sql(other, "SELECT value::INT FROM data.metadata WHERE key = 'n'", kind="history")
        assert numbers == [(n + 1,) for n in range(again.show("s:all").metadata["n"])]
        assert not (tmp_path / "B" / "s").exists()
        with pytest.raises(rowtide.InputError, match="paused"):
            again.upload(tmp_path / "in", rse="B", scope="s")
        again.resume()
        work_until_idle(copy)
        assert again.get_rule(rule.id).state == "OK"
    assert list(data.list_rules()) == []


def test_a_restore_never_writes_into_the_originals_catalog(db, url, tmp_path, postgres_url):
    data = stocked(db, tmp_path, postgres_url)
    assert command(url, "backup", tmp_path / "backup").returncode == 0
    refused = command(tmp_path / "copy", "restore", tmp_path / "backup", "--catalog-url", postgres_url)
    assert (refused.returncode, "needs an empty database" in refused.stderr) == (1, True)
    assert (data.show("s:all").collection.files, data.status().is_paused) == (3, False)
    assert command(tmp_path / "copy", "restore", tmp_path / "backup").returncode == 0


def test_another_log_takes_a_catalog_over_and_publishes_all_of_it(db, tmp_path, postgres_url):
    data = stocked(db, tmp_path, postgres_url)
    data.add_rule("s:all", copies=2, rses="*")
    with rowtide.connect(tmp_path / "other") as other:
        DataManager(other).install(postgres_url)
        assert sql(other, "SELECT count(*) FROM data.locks") == [(6,)]
        assert_published(other)
    with pytest.raises(rowtide.Error, match="Another installation has taken over"):
        data.add_scope("t")


def test_dropping_leaves_the_catalog_and_a_new_one_is_empty(db, tmp_path):
    data = stocked(db, tmp_path)
    [file] = (tmp_path / "log").glob("data-*.sqlite")
    db.execute("DROP DATABASE data CASCADE")
    data.install()
    assert data.list_scopes() == []
    db.execute("DROP DATABASE data CASCADE")
    data.install(f"sqlite:///{file}")
    assert sql(db, "SELECT count(*) FROM data.files") == [(3,)]


def test_a_catalog_that_is_missing_or_behind_is_named(url, tmp_path):
    with rowtide.connect(url) as db:
        DataManager(db).add_scope("s")
    [file] = (tmp_path / "log").glob("data-*.sqlite")
    shutil.copy(file, tmp_path / "earlier")
    with rowtide.connect(url) as db:
        DataManager(db).add_scope("t")
    file.unlink()
    assert f"The file catalog is not at {file}" in command(url, "worker", "--until-idle").stderr
    assert not file.exists()
    shutil.copy(tmp_path / "earlier", file)
    for name in "uvw":
        assert "out of step" in command(url, "worker", "--until-idle").stderr
        with rowtide.connect(url) as db, catalog_of(db).writing() as work:
            work.add(Scope(name, "admin", [], work.now))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("postgresql://me:hunter2@127.0.0.1:1/files", "keeps no secret"),
        ("mysql://127.0.0.1/files", "postgresql://user@host/name, or sqlite"),
        ("sqlite:///relative.db", "sqlite:////its/path"),
        ("env:NO_SUCH_CATALOG", "unset here"),
        ("env:EMPTY_CATALOG", "env:EMPTY_CATALOG, which is empty here"),
    ],
)
def test_a_wrong_url_is_refused_and_a_right_one_can_follow(db, given, cause, monkeypatch):
    monkeypatch.setenv("EMPTY_CATALOG", "")
    with pytest.raises(rowtide.Error, match=cause) as refused:
        DataManager(db).install(given)
    assert "hunter2" not in str(refused.value)
    assert DataManager(db).add_scope("s").scope == "s"


def test_the_agents_go_on_after_an_outage_of_postgresql(db, url, tmp_path, postgres, postgres_url):
    data = stocked(db, tmp_path, postgres_url)
    with working(url):
        until(lambda: data.status().has_worker)
        postgres.stop(crash=True)
        try:
            with pytest.raises(rowtide.Error, match="file catalog cannot be used") as refused:
                data.list_scopes()
            assert refused.value.transient
        finally:
            postgres.start()
        assert data.wait(data.add_rule("s:all", copies=2, rses="*").id, timeout=60).state == "OK"


def test_storage_is_charged_to_an_allocation_by_the_day_and_only_once(db, url, tmp_path):
    (data := DataManager(db)).add_rse("A", str(tmp_path / "A"))
    data.add_scope("s")
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    began = midnight - timedelta(hours=30)
    catalog_of(db).clock = lambda: began
    data.charge_to("admin", "physics")
    db.execute(
        f"""INSERT INTO accounting.rates VALUES ('A', '*', 'disk', '2020-01-01', 1024);
        INSERT INTO accounting.allocations (name, project, starts_on, ends_on, amount)
        VALUES ('disks', 'physics', '{began:%Y-%m-%d}', '2100-01-01', 100)"""
    )
    (tmp_path / "f").write_bytes(b"x" * 2**20)
    data.upload(tmp_path / "f", rse="A", scope="s")
    for _ in range(2):
        work_until_idle(url)
        days = sql(
            db, "SELECT day, charged FROM accounting.usage WHERE day < ? ORDER BY day", [midnight.date()]
        )
        assert days == [(began.date(), 6), (began.date() + timedelta(days=1), 24)]
    assert sql(db, "SELECT balance FROM accounting.balances WHERE allocation = 'disks'") == [(Decimal(70),)]


def test_an_agent_that_fails_is_shown_and_stops_no_other(db, url, tmp_path):
    data = stocked(db, tmp_path)
    data.charge_to("admin", "physics")
    db.execute("DROP DATABASE accounting CASCADE")
    data.charge_now()
    with working(url):
        assert "accounting" in until(lambda: application(db)["error"])
        assert "is failing. There is no database accounting" in data.status().failure
        assert data.wait(data.add_rule("s:all", copies=2, rses="*").id, timeout=60).state == "OK"
        db.execute("CREATE APPLICATION accounting")
        until(lambda: sql(db, "SELECT machine FROM accounting.jobs WHERE machine = 'A'"))


def test_the_tables_need_not_grow_for_ever(db, url, tmp_path):
    data = stocked(db, tmp_path)
    rule = data.wait(data.add_rule("s:all", copies=1, rses="B", purge=True).id, timeout=60)
    assert sql(db, "SELECT state, count(*) FROM data.transfers GROUP BY state") == [("DONE", 3)]
    data.remove_rule(rule.id, now=True)
    work_until_idle(url)
    assert sql(db, "FROM data.transfers") == []
    assert sql(db, "SELECT count(*) FROM data.transfers WHERE state = 'DONE'", kind="history") == [(3,)]
    with pytest.raises(rowtide.QueryError, match="cannot be altered, but for its history_retention"):
        db.execute("ALTER TABLE data.files SET (latest_retention = '1 hour')")
    db.execute("ALTER TABLE data.files SET (history_retention = '1 ms')")
    data.set_lifetime("s:f0", "1 day")
    work_until_idle(url)
    assert sql(db, "FROM data.files", kind="history") == []
    assert_published(db)


def test_a_relay_that_was_overtaken_does_not_call_the_catalog_out_of_step(rig):
    earlier = rig.catalog.unpublished("").position
    rig.add_scope("t")
    rig.catalog.forget(later := rig.catalog.unpublished(earlier).position)
    rig.add_scope("u")
    for position in ("", earlier, "1000-of-another-history"):
        rig.catalog.forget(position)
    [scopes] = rig.catalog.unpublished(later).changes
    assert scopes.rows["scope"].to_pylist() == ["u"]


@pytest.mark.parametrize("password", ["one@hunter2", "one@hunter2/three"])
def test_no_part_of_a_password_is_taken_for_a_host(password):
    with pytest.raises(rowtide.SettingsError, match="%40"):
        Connections(f"postgresql://me:{password}@127.0.0.1/files")


@pytest.mark.parametrize("rig", ["postgres"], indirect=True)
def test_many_callers_at_once_leave_postgresql_connections_for_others(rig):
    def connections(_):
        with rig.catalog.reading() as work:
            own = "SELECT count(*) FROM pg_sleep(0.05), pg_stat_activity WHERE datname = current_database()"
            return work.execute(sa.text(own)).scalar_one()

    with ThreadPoolExecutor(60) as threads:
        assert max(threads.map(connections, range(60))) < 30


def test_tables_of_a_newer_format_are_refused_by_name(url, monkeypatch):
    with rowtide.connect(url) as db:
        DataManager(db).add_scope("s")
    monkeypatch.setattr("rowtide.applications.databases.find", lambda name: replace(DATA, format=0))
    with (
        rowtide.connect(url) as db,
        pytest.raises(rowtide.FormatTooNew, match="application data has format 1"),
    ):
        DataManager(db).list_scopes()


def test_a_second_machine_is_refused_a_sqlite_catalog_on_a_network(tmp_path, monkeypatch):
    def use(machine):
        monkeypatch.setattr("socket.gethostname", lambda: machine)
        Rig(tmp_path).catalog.close()

    monkeypatch.setattr("rowtide_agents.data.catalog.connecting.is_on_a_network", lambda path: True)
    use("north")
    with pytest.raises(rowtide.SettingsError, match="north's SQLite file") as refused:
        use("south")
    use("north")
    Path(str(refused.value).rpartition("delete ")[2].removesuffix(".")).unlink()
    use("south")
