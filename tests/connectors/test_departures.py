"""A table that leaves a source's database, and a source that leaves its database."""

import pytest

import rowtide
from tests.connectors.databases import Database, on, on_each
from tests.connectors.helpers import catch_up, in_state, rows, shown, working
from tests.support import eventually

TABLE = "CREATE TABLE {} (id INT PRIMARY KEY)"


@on_each
async def test_a_table_that_goes_stops_a_source_that_named_it_and_is_shown_by_any_other(db, engine, database):
    async def complaint():
        return (await shown(db, "s"))["error"]

    database.run(*map(TABLE.format, ("item", "day_1", "day_2")))
    await db.execute(f"CREATE SOURCE s WITH ({database.options}, tables = 'item, day_*')")
    async with working(engine):
        await in_state(db, "s", "running")
        database.run("DROP TABLE day_1", "INSERT INTO item VALUES (1)")
        assert "dropped or renamed them: day_1." in await eventually(complaint)
        await eventually(lambda: rows(db, "FROM item"))
    database.run(TABLE.format("day_1"))
    await catch_up(engine)
    assert await complaint() is None
    database.run("ALTER TABLE item RENAME TO ware", "DROP TABLE day_2")
    with pytest.raises(rowtide.Error, match=r"item has been dropped or renamed.*SET \(tables"):
        await catch_up(engine)
    await db.execute("ALTER SOURCE s SET (tables = 'ware, day_*')")
    await catch_up(engine)
    assert (await rows(db, "FROM ware"), await complaint()) == ([(1,)], None)
    await db.execute("DROP SOURCE s")


@on("postgres", "sqlite")
async def test_a_source_clears_up_in_the_database_that_it_leaves(db, engine, database, request, monkeypatch):
    kept = {
        "postgres": "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()",
        "sqlite": "SELECT name FROM sqlite_master WHERE type = 'trigger'",
    }[database.kind]

    def url_of(each):
        return f"sqlite:///{each.path}" if each.kind == "sqlite" else each.server.url(each.name)

    other, wrong = Database(request, database.kind), Database(request, database.kind)
    other.path, wrong.path = (request.getfixturevalue("tmp_path") / name for name in ("other.db", "wrong.db"))
    wrong.run(TABLE.format("unrelated"))
    for name, each in {"OLD": database, "SAME": database, "NEW": other}.items():
        each.run(TABLE.format("IF NOT EXISTS item"))
        monkeypatch.setenv(name, url_of(each))
    await db.execute(f"CREATE SOURCE s WITH (connector = '{database.kind}', url = 'env:OLD')")
    monkeypatch.delenv("OLD")
    [warning] = (await db.execute("ALTER SOURCE s SET (url = 'env:SAME')")).warnings
    assert ("pg_drop_replication_slot" if database.kind == "postgres" else "triggers") in warning
    assert not (await db.execute("ALTER SOURCE s SET (url = 'env:SAME')")).warnings
    monkeypatch.setenv("WRONG", url_of(wrong))
    with pytest.raises(rowtide.Error, match="none of the source's tables"):
        await db.execute("ALTER SOURCE s SET (url = 'env:WRONG')")
    assert database.run(kept)
    assert not (await db.execute("ALTER SOURCE s SET (url = 'env:NEW')")).warnings
    assert not database.run(kept)
    other.run("INSERT INTO item VALUES (7)")
    await db.execute("ALTER SOURCE s RESET")
    await catch_up(engine)
    assert await rows(db, "FROM item") == [(7,)]
    await db.execute("DROP SOURCE s")
