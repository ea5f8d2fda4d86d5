import asyncio
import itertools
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pyarrow as pa
import pytest

import rowtide
from rowtide.mediation.on_demand import topics
from rowtide_agents.worker import Worker
from tests.manual import examples, output_of
from tests.mediation.sources import sqlite_table, tuples
from tests.support import eventually

SENSORS = "CREATE FOREIGN TABLE sensors (site TEXT, id INT, value DOUBLE)"
ROWS = [{"id": id, "value": id / 2} for id in range(1, 5)]
RAL = {"name": "ral", "where": "site = 'RAL'"}


@pytest.fixture
def url(address):
    return address.url


@pytest.fixture
def local(local_url):
    with rowtide.connect(local_url) as db:
        db.execute(SENSORS)
        yield db


@pytest.fixture
def folder(tmp_path):
    with rowtide.connect(tmp_path / "folder") as db:
        db.execute(SENSORS)
        yield db


async def test_a_function_answers_until_it_is_closed_and_is_then_missed_by_name(db, address):
    await db.execute(SENSORS)

    @db.on_demand("sensors", **RAL)
    async def readings(request):
        return ROWS

    assert tuples(await db.static("FROM sensors WHERE id = 2")) == [("RAL", 2, 1.0)]
    async with rowtide.aio.connect(address.log_url) as other:
        assert tuples(await other.latest("SELECT count(*), sum(value) FROM sensors")) == [(4, 5.0)]
        waiting = asyncio.create_task(readings.wait())
        await readings.close()
        await waiting
        with pytest.raises(rowtide.MissingSource, match=r"producer ral of main.sensors.*is not running"):
            await other.static("FROM sensors")
        partial = await other.static("FROM sensors", allow_partial=True)
        assert (len(partial), "producer ral" in partial.warnings[0]) == (0, True)
        assert not len(await other.static("FROM sensors WHERE site = 'PIC'"))
        await other.execute("DROP PRODUCER ral FOR sensors")
        assert not len(await other.static("FROM sensors"))


async def test_a_large_answer_comes_in_pieces(db):
    await db.execute("CREATE FOREIGN TABLE notes (id INT, body TEXT)")
    bodies = ["x" * 900_000] * 6 + [""] * 5000
    await db.on_demand("notes", name="shelf")(lambda _: pa.table({"id": range(5006), "body": bodies}))
    found = await db.static("SELECT count(DISTINCT id), sum(length(body)) FROM notes")
    assert tuples(found) == [(5006, 5_400_000)]


def test_the_request_says_what_is_wanted(folder):
    def asked(query, *parameters):
        folder.static(query, parameters)
        return requests.pop()

    requests = []
    folder.execute("CREATE FOREIGN TABLE logs (id INT, said TEXT, made TIMESTAMPTZ, load DOUBLE)")
    folder.on_demand("logs", name="node")(lambda request: requests.append(request) or [])
    columns, where, limit = asked("SELECT said FROM logs LIMIT 3")
    assert (columns, bool(where), where.sql, limit) == (["said"], False, "TRUE", 3)
    assert (where.values("id"), where.bounds("id")) == (None, (None, None))

    noon = datetime(2026, 3, 1, 12, tzinfo=UTC)
    query = "SELECT id FROM logs WHERE id IN (7, 3) AND said = ? AND made >= ? AND load < 0.5 LIMIT 3"
    columns, where, limit = asked(query, "it's", noon)
    assert (columns, limit) == (["id", "said", "made", "load"], None)
    assert [where.values(name) for name in columns] == [[3, 7], ["it's"], None, None]
    assert [where.bounds(name) for name in ("ID", "made", "load")] == [(3, 7), (noon, None), (None, 0.5)]
    with pytest.raises(rowtide.NotFound, match="no column sad"):
        where.values("sad")

    where = asked("FROM logs WHERE id = 5 OR id IS NULL").where
    assert (where.values("id"), where.bounds("id")) == ([5, None], (None, None))
    [explained] = folder.execute("EXPLAIN SELECT id FROM logs WHERE id = 5")
    assert (explained["how"], requests) == ('calls its function for id where "id" = 5', [])


def test_a_function_that_obeys_the_limit_and_ignores_the_filter_is_right(folder):
    folder.on_demand("sensors", **RAL)(lambda request: ROWS[: request.limit])
    assert tuples(folder.static("SELECT id FROM sensors WHERE value > 1.5 LIMIT 1")) == [(4,)]
    assert tuples(folder.static("SELECT id FROM sensors WHERE id % 4 = 0 LIMIT 1")) == [(4,)]
    assert tuples(folder.static("SELECT id FROM sensors WHERE site = 'RAL' LIMIT 1")) == [(1,)]


def test_generators_of_both_kinds_answer_and_an_endless_one_is_stopped(local):
    stopped = threading.Event()

    @local.on_demand("sensors", where="site = 'RAL'")
    def endless(request):
        # SQLite refuses a connection that is used on two threads.
        database = sqlite3.connect(":memory:")
        try:
            for id in itertools.count():
                yield {"id": database.execute("SELECT ?", [id]).fetchone()[0]}
        finally:
            database.close()
            stopped.set()

    @local.on_demand("sensors", where="site = 'PIC'")
    async def awaited(request):
        yield {"site": "PIC", "ID": "8"}

    assert tuples(local.static("FROM sensors WHERE site = 'PIC'")) == [("PIC", 8, None)]
    found = local.static("SELECT id FROM sensors WHERE site = 'RAL' AND id > 4500 LIMIT 1")
    assert tuples(found) == [(4501,)]
    assert stopped.wait(30)
    assert (endless.__name__, next(endless(None))) == ("endless", {"id": 0})


def test_a_row_that_does_not_fit_is_an_error_even_where_a_partial_answer_would_do(local):
    rows = []
    local.execute("CREATE FOREIGN TABLE keyed (site TEXT, id INT, value DOUBLE, PRIMARY KEY (site, id))")
    local.on_demand("keyed", **RAL)(lambda _: rows)
    for row, words in [
        ({"id": 1, "valu": 2}, "valu does not fit: row 2: does not exist"),
        ({"id": 1, "value": "warm"}, "value does not fit: row 2: .*warm"),
        ({"id": 1, "site": "PIC"}, "site does not fit: row 2: .*breaks the producer's predicate"),
        ({"value": 1}, "id does not fit: row 2: is missing"),
        (7, "row 2: 7 is not a dict"),
    ]:
        rows[:] = [ROWS[1], row]
        with pytest.raises(rowtide.QueryError, match=f"producer ral of main.keyed .*{words}"):
            local.static("FROM keyed", allow_partial=True)
    rows[:] = [{"id": 1, "value": 1}, {"id": 2, "value": 1}, {"id": 1, "value": 2}]
    with pytest.raises(rowtide.QueryError, match="row 3: an earlier row has the same key"):
        local.static("SELECT sum(value) FROM keyed")
    rows[:] = [{"value": 1}] * 2
    assert tuples(local.static("SELECT value FROM keyed")) == [(1,), (1,)]


def test_an_exception_is_logged_there_and_reported_to_the_asker(local, caplog):
    @local.on_demand("sensors", **RAL)
    def readings(request):
        if request.where.values("id") == [1]:
            sys.exit("no sensor")
        yield from ROWS * 1000
        if not request.where:
            raise TimeoutError("the bus is down")

    with pytest.raises(rowtide.MissingSource, match=r"producer ral .*TimeoutError: the bus is down"):
        local.static("FROM sensors")
    assert "raise TimeoutError" in caplog.text
    partial = local.static("FROM sensors WHERE id = 1", allow_partial=True)
    assert (len(partial), "SystemExit: no sensor" in partial.warnings[0]) == (0, True)
    assert len(local.static("FROM sensors WHERE id = 2")) == 1000


def test_a_slow_function_times_out_by_name_and_holds_up_nothing(local):
    released, cancelled = threading.Event(), threading.Event()

    @local.on_demand("sensors", where="site = 'RAL'", timeout="300ms")
    def stuck(request):
        released.wait()

    @local.on_demand("sensors", where="site = 'PIC'", timeout=0.3)
    async def idle(request):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with pytest.raises(rowtide.MissingSource, match=r"idle .* timed out after 0.3 s.*stuck .* timed out"):
        local.static("FROM sensors")
    assert cancelled.wait(30)
    released.set()

    # Each of these calls ends only once the other has begun, and has used the connection.
    meeting = threading.Barrier(2, timeout=30)

    @local.on_demand("sensors", where="site = 'CNAF'")
    def paired(request):
        meeting.wait()
        return local.latest("SELECT 1 AS id").to_arrow()

    with ThreadPoolExecutor() as threads:
        answers = threads.map(local.static, ["FROM sensors WHERE site = 'CNAF'"] * 2)
        assert [len(each) for each in answers] == [1, 1]


def test_an_answer_past_the_bound_is_refused(folder, monkeypatch):
    monkeypatch.setattr("rowtide.mediation.on_demand.link.MAX_ANSWER_BYTES", 64 * 1024)
    folder.on_demand("sensors", **RAL)(lambda _: itertools.cycle(ROWS))
    with pytest.raises(rowtide.MissingSource, match=r"producer ral .*answer is over 64 KiB"):
        folder.static("FROM sensors")


def test_mistakes_in_registering_are_named(local, tmp_path):
    local.execute("CREATE TABLE jobs (id INT); CREATE FOREIGN TABLE sites (site TEXT)")
    source = sqlite_table(tmp_path / "a.db", "site TEXT, id INT, value REAL", [])
    local.execute(f"CREATE PRODUCER taken FOR sensors WITH ({source})")
    for table, options, words in [
        ("sensor", {}, "no table main.sensor"),
        ("jobs", {}, "not a foreign table"),
        ("sensors", {"name": "taken"}, "exists, and is not a function"),
        ("sensors", {"name": None}, "'<lambda>' cannot name a producer"),
        ("sensors", {"where": "sight = 1"}, "sight"),
        ("sensors", {"where": "DROP TABLE jobs"}, "A predicate is a condition"),
        ("sensors", {"timeout": 0}, "timeout"),
        ("sensors", {"timeout": "soon"}, "not a length of time"),
        ("sites", {"where": "site = 'RAL'"}, "fixes every column"),
    ]:
        with pytest.raises(rowtide.Error, match=words):
            local.on_demand(table, **{"name": "ral"} | options)(lambda _: [])
    assert not len(local.static("FROM sensors"))


@pytest.mark.parametrize("address", ["embedded"], indirect=True)
async def test_registering_again_writes_nothing_and_a_change_stops_the_old_function(db, engine, monkeypatch):
    monkeypatch.setattr("rowtide.mediation.on_demand.service.LONGEST_POLL_SECONDS", 0.1)
    await db.execute(SENSORS)
    old, _ = await asyncio.gather(
        *(db.on_demand("sensors", **RAL)(lambda _: ROWS).__aenter__() for _ in "ab")
    )
    await engine.catalog.refresh()
    position, [present] = engine.catalog.journal.position, await engine.presence.all()
    await db.on_demand("sensors", **RAL)(lambda _: ROWS)
    await engine.catalog.refresh()
    [entry] = engine.catalog.producers.of(*engine.catalog.tables(foreign=True))
    assert engine.catalog.journal.position == position
    assert present[:5] == (entry.id, "on-demand", entry.table_id, "ral", "site = 'RAL'")

    await db.on_demand("sensors", name="ral", where="site = 'Harwell'")(lambda _: ROWS[:1])
    with pytest.raises(rowtide.NotFound, match="dropped or replaced"):
        await old.wait()
    assert tuples(await db.static("SELECT site FROM sensors")) == [("Harwell",)]


@pytest.mark.parametrize("address", ["embedded"], indirect=True)
async def test_a_mistake_that_nobody_awaits_is_logged(db, caplog):
    db.on_demand("sensors", **RAL)(lambda _: ROWS)
    await eventually(lambda: "producer ral of main.sensors is not serving" in caplog.text)


@pytest.mark.parametrize("address", ["embedded", "kafka"], indirect=True)
async def test_housekeeping_trims_only_old_questions_and_answers(db, engine, monkeypatch):
    async def kept():
        await Worker(engine).keep_house()
        found = [await engine.log.find_topic(each.name) for each in (topics.QUESTIONS, topics.ANSWERS)]
        log = engine.log
        return [await log.starts(each.partitions) != await log.ends(each.partitions) for each in found]

    await db.execute(SENSORS)
    db.on_demand("sensors", **RAL)(lambda _: ROWS)
    await db.static("FROM sensors")
    assert await kept() == [True, True]
    monkeypatch.setattr(topics, "_KEPT_SECONDS", dict.fromkeys(topics._KEPT_SECONDS, -60))
    assert await kept() == [False, False]
    assert len(await db.static("FROM sensors")) == 4


def test_the_page_prints_what_it_says(tmp_path):
    printed = output_of(examples("on-demand", "python"), tmp_path)
    assert printed == examples("on-demand", "text").splitlines()
