"""How a cache follows its source: writes, invalidation and replication."""

import asyncio
import itertools

import pytest

import rowtide
from rowtide.connectors import Backlog
from rowtide.mediation.caches.pursuit import Pursuit
from tests.connectors.helpers import in_state, on_both_logs, working
from tests.engine.helpers import running, work
from tests.mediation.caches.helpers import ROWS, Hospital, ask, elsewhere, verdict
from tests.support import eventually

pytestmark = pytest.mark.usefixtures("brisk")


@on_both_logs
@pytest.mark.parametrize(("writes", "count"), [("at once", 3), ("later", 4)])
async def test_every_machine_sees_a_write_at_once_or_later(
    db, url, hospital, insider, tmp_path, writes, count
):
    await db.execute(f"CREATE CACHE c FOR t WITH (writes = '{writes}')")
    async with elsewhere(url, tmp_path) as other:
        assert await ask(db) == await ask(other) == ROWS
        async with insider.writing():
            hospital("DELETE FROM t WHERE id = 4")
        assert await ask(db) == await ask(other) == ROWS[:count]
        hospital.go_down()
        assert await ask(other) == ROWS[:count]


async def test_a_load_that_races_with_a_write_is_not_used_after_it(db, hospital, scans, insider):
    await db.execute("CREATE CACHE c FOR t")
    scans.gate.clear()
    scans.holds = lambda _: len(scans) == 1
    racing = asyncio.create_task(ask(db))
    await eventually(lambda: scans.held)
    async with insider.writing():
        assert "waits for a write" in await verdict(db)
        hospital("DELETE FROM t")
    assert await ask(db) == []
    scans.gate.set()
    assert [await racing, await ask(db)] == [ROWS, []]


async def test_a_cache_that_is_created_during_a_write_does_not_hide_it(db, hospital, insider):
    async with insider.writing():
        await db.execute("CREATE CACHE c FOR t")
        assert await ask(db) == ROWS
        hospital("DELETE FROM t")
    assert await ask(db) == []


async def test_a_writer_that_dies_holds_the_cache_off_until_its_mark_lapses(db, tmp_path, insider):
    source = Hospital(tmp_path / "hospital.db")
    await db.execute(f"CREATE FOREIGN TABLE t WITH ({source.options}, timeout = '1s'); CREATE CACHE c FOR t")
    await ask(db)
    with pytest.raises(rowtide.ConnectorError):
        async with insider.writing():
            raise rowtide.ConnectorError("The source refuses the row.")
    assert await verdict(db) is True
    with pytest.raises(SystemError):
        async with insider.writing():
            raise SystemError
    assert await ask(db) == ROWS
    source("DELETE FROM t")
    assert await ask(db) == []
    await until_chosen(db, "1 hour")
    assert await ask(db) == []


async def test_a_write_that_is_made_succeeds_even_if_its_end_cannot_be_told(
    db, hospital, insider, monkeypatch
):
    async def fail(*_):
        raise rowtide.LogUnavailable("The log is down.")

    await db.execute("CREATE CACHE c FOR t")
    await ask(db)
    async with insider.writing():
        hospital("DELETE FROM t")
        monkeypatch.setattr("rowtide.mediation.caches.writes.Writes._write", fail)
    assert await ask(db) == []


async def until_chosen(db, staleness=None):
    async def is_chosen():
        return await verdict(db, staleness=staleness) is True

    await eventually(is_chosen)


async def test_an_insert_into_a_foreign_table_is_seen_through_its_cache(db, hospital):
    await db.execute("CREATE CACHE c FOR t WITH (load = 'on demand')")
    assert await ask(db, "FROM t WHERE id = 5") == []
    await db.execute("INSERT INTO t VALUES (5, 'Eve', 'OR')")
    assert await ask(db, "FROM t WHERE id = 5") == [(5, "Eve", "OR")]


@pytest.mark.parametrize("kind", ["sqlite", "file"])
async def test_invalidation_is_as_stale_as_its_last_good_check(db, tmp_path, scans, move_clock, kind):
    source = Hospital(tmp_path / "hospital.db", [(1,)], "id INTEGER")
    if kind == "file":
        source.path = tmp_path / "hospital.csv"
        source.path.write_text("id\n1\n")
        source.options = f"connector = 'file', path = '{source.path}'"
    await db.execute(
        f"CREATE FOREIGN TABLE t WITH ({source.options}); CREATE CACHE c FOR t WITH (keep = 'invalidation')"
    )
    assert await ask(db, staleness=None) == [(1,)]
    source.path.write_text("id\n2\n") if kind == "file" else source("UPDATE t SET id = 2")
    assert await ask(db, staleness=None) == [(2,)]
    move_clock(hours=5)
    assert ((await db.static("FROM t")).warnings, len(scans)) == ([], 2)
    source.go_down()
    move_clock(hours=5, minutes=10)
    assert "10 minutes behind" in (await db.static("FROM t", max_staleness="1 hour")).warnings[0]
    for staleness in (None, "5 minutes"):
        with pytest.raises(rowtide.MissingSource):
            await ask(db, staleness=staleness)


def following(hospital, options=""):
    return f"CREATE SOURCE feed WITH (connector = 'sqlite', url = 'sqlite:///{hospital.path}', t.name = 'copy'{options})"


@pytest.mark.parametrize("keep", ["replication", "invalidation"])
async def test_a_change_source_vouches_only_while_it_follows(db, engine, hospital, scans, move_clock, keep):
    await db.execute(f"{following(hospital)}; CREATE CACHE c FOR t WITH (keep = '{keep}', changes = 'copy')")
    assert "not known to have caught up" in await verdict(db, staleness=None)
    async with working(engine):
        await until_chosen(db)
        assert await ask(db, staleness=None) == ROWS
        assert await ask(db, "SELECT name FROM t WHERE id IN (2, 9)", None) == [("Ben",)]
        assert len(scans) == (keep == "invalidation")
        hospital("DELETE FROM t WHERE id = 4")
        assert await ask(db, staleness=None) == ROWS[:3]
        await until_chosen(db)
        assert await ask(db, staleness=None) == ROWS[:3]
        await db.execute("ALTER SOURCE feed PAUSE")
        assert await verdict(db, staleness=None) is not True
        hospital("DELETE FROM t WHERE id = 3")
        move_clock(minutes=10)
        hospital.go_down()
        result = await db.static("FROM t", max_staleness="1 hour")
        assert (len(result), "10 minutes behind" in result.warnings[0]) == (3, True)
        hospital.come_back()
        assert await ask(db, staleness="5 minutes") == ROWS[:2]


async def test_a_replicated_cache_never_lacks_a_write_or_a_row(db, engine, tmp_path, insider):
    source = Hospital(tmp_path / "hospital.db", [(1, 10)], "id INTEGER PRIMARY KEY, age INTEGER")
    await db.execute(
        f"CREATE FOREIGN TABLE t WITH ({source.options}); {following(source)};"
        "CREATE CACHE c FOR t WITH (keep = 'replication', changes = 'copy')"
    )
    async with working(engine):
        await until_chosen(db)
        source("INSERT INTO t VALUES (2, 'ten')")

        async def is_lacking():
            return await verdict(db) == "lacks rows that are in suspense"

        await eventually(is_lacking)
        source("DELETE FROM t WHERE id = 2")
        await until_chosen(db)
    async with insider.writing():
        source("UPDATE t SET age = 11")
    assert await ask(db) == [(1, 11)]
    await db.execute("ALTER SOURCE feed SET (t.where = 'age > 99')")
    assert "leaves some rows out" in await verdict(db)


@pytest.mark.parametrize(
    "stray", ["INSERT INTO copy VALUES (2, 'Eve', 'NV')", "DELETE FROM copy WHERE id = 2"]
)
async def test_what_anyone_else_writes_to_a_change_table_is_not_taken_for_the_sources(
    db, engine, hospital, scans, stray
):
    await db.execute(
        f"{following(hospital)}; CREATE CACHE c FOR t WITH (keep = 'replication', changes = 'copy')"
    )
    async with working(engine):
        await until_chosen(db)
        hospital("DELETE FROM t WHERE id = 4")
        await until_chosen(db)
        assert await ask(db, staleness=None) == ROWS[:3]
        assert (await ask(db, "FROM t WHERE id = 4", None), len(scans)) == ([], 0)
        await db.execute(f"ALTER SOURCE feed PAUSE; {stray}; ALTER SOURCE feed RESUME")
        await until_chosen(db)
        assert await ask(db, staleness=None) == ROWS[:3]
        assert await ask(db, "FROM t WHERE id = 2", None) == [ROWS[1]]
        hospital("UPDATE t SET name = 'Bo' WHERE id = 2")
        await until_chosen(db)
        assert ((2, "Bo", "NV") in await ask(db, staleness=None), len(scans)) == (True, 2)


async def test_a_machine_that_comes_after_a_delete_knows_whose_it_was(
    db, engine, hospital, scans, url, tmp_path
):
    await db.execute(
        f"{following(hospital)}; CREATE CACHE c FOR t WITH (keep = 'replication', changes = 'copy')"
    )
    async with working(engine):
        await until_chosen(db)
        hospital("DELETE FROM t WHERE id = 4")
        await until_chosen(db)
        await db.execute("ALTER SOURCE feed PAUSE; DELETE FROM copy WHERE id = 2; ALTER SOURCE feed RESUME")
    await work(engine)
    async with working(engine), elsewhere(url, tmp_path) as other:
        await until_chosen(other)
        assert await ask(other, "FROM t WHERE id = 2", None) == [ROWS[1]]
        assert await ask(other, staleness=None) == ROWS[:3]

        async def is_answered_by_the_cache():
            scans.clear()
            assert await ask(other, "FROM t WHERE id IN (1, 4)", None) == ROWS[:1]
            return not scans

        await eventually(is_answered_by_the_cache)


async def test_changes_must_be_of_the_producers_own_table(db, hospital, tmp_path):
    create = "CREATE CACHE c FOR t WITH (keep = 'replication', changes = 'copy')"
    await db.execute(following(Hospital(tmp_path / "other.db")))
    with pytest.raises(rowtide.QueryError, match="another table"):
        await db.execute(create)
    await db.execute(f"DROP SOURCE feed; DROP TABLE copy; {following(hospital, ', t.exclude = name')}")
    with pytest.raises(rowtide.QueryError, match="leaves out a column"):
        await db.execute(create)
    await db.execute(create.replace("FOR t", "FOR t (id, state)"))


@on_both_logs
async def test_replication_from_postgres_stays_fresh_and_whole_under_steady_writes(db, engine, pg, scans):
    pg("CREATE TABLE account (id INT PRIMARY KEY, balance BIGINT); INSERT INTO account VALUES (1, 0), (2, 0)")
    await db.execute(
        f"CREATE FOREIGN TABLE t WITH ({pg.options}, table = 'account'); {pg.source()};"
        "CREATE CACHE c FOR t WITH (keep = 'replication', changes = 'account')"
    )

    async def transfer():
        with pg.connect() as connection:
            while True:
                connection.execute("UPDATE account SET balance = balance + 3 - 2 * id")
                await asyncio.sleep(0.005)

    async def is_replicated_past(balance):
        scans.clear()
        result = await db.static("SELECT sum(balance), max(balance) AS most FROM t", max_staleness="3s")
        [(total, most)] = [tuple(row.values()) for row in result]
        assert total == 0
        return not scans and result.warnings and most >= balance

    async with running(transfer()), working(engine):
        await in_state(db, "shop", "running")
        for _ in range(3):
            [(balance,)] = pg("SELECT max(balance) FROM account")
            await eventually(lambda balance=balance: is_replicated_past(balance))
    await db.execute("DROP CACHE c FOR t; DROP SOURCE shop")


@pytest.mark.parametrize("unit", ["bytes", "changes"])
def test_a_source_that_always_has_a_backlog_is_as_fresh_as_the_last_end_that_it_passed(unit):
    class Busy:
        lag_unit, writes = unit, itertools.count()

        def backlog(self, position):
            is_pruned = unit == "changes" and position != self.position
            return Backlog(self.end + next(self.writes) - (0 if is_pruned else position))

    pursuit, source, known = Pursuit(), Busy(), []
    for moment, (source.position, source.end) in enumerate(
        [(5000, 6000), (5500, 7000), (6500, 8000), (7900, 9000), (8500, 9500)], 1
    ):
        known.append(pursuit.caught_up_to(source, source.position, moment))
    assert known == [None, None, 1, None, 3]


@pytest.mark.parametrize("keep", ["invalidation", "replication"])
async def test_a_cache_does_not_answer_for_a_table_that_has_been_dropped(db, engine, hospital, keep):
    hospital("CREATE TABLE other (id INTEGER PRIMARY KEY)")
    await db.execute(f"{following(hospital)}; CREATE CACHE c FOR t WITH (keep = '{keep}', changes = 'copy')")
    async with working(engine):
        await until_chosen(db)
        assert await ask(db, staleness=None) == ROWS
        hospital("DROP TABLE t")

        async def is_noticed():
            return [row["state"] for row in await db.execute("SHOW SOURCES") if row["error"]] == ["running"]

        await eventually(is_noticed)
        with pytest.raises(rowtide.MissingSource):
            await ask(db, staleness=None)
