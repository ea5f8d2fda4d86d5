"""What a source's options or a sink's filter leave out stays out, and nothing else does."""

import pytest

import rowtide
from rowtide.connectors import Op
from tests.connectors.databases import ITEMS, faults, on, sink
from tests.connectors.helpers import catch_up, rows, shown
from tests.connectors.scripted import shape, upserts
from tests.engine.helpers import table_of

SOURCE = "CREATE SOURCE shop WITH (connector = 'scripted', system = 'script', {})"
PERSON = {"id": "BIGINT", "name": "TEXT", "pin": "TEXT"}


@pytest.mark.parametrize(
    ("options", "later", "message"),
    [
        (
            "person.exclude = 'pin'",
            [shape("person", id="BIGINT", name="TEXT", old="TEXT")],
            "pin.*person.old",
        ),
        ("exclude_tables = 'vault'", [shape("person", **PERSON), shape("safe")], "vault.*safe"),
        ("person.exclude = 'pin'", [shape("people", **PERSON)], "people is new, and looks like person"),
        ("person.columns = 'id, name'", [shape("people", **PERSON)], "looks like person"),
        ("person.where = 'id > 1'", [shape("people", **PERSON)], "looks like person"),
    ],
)
async def test_a_source_stops_at_what_may_be_left_out_under_a_new_name(
    db, engine, script, options, later, message
):
    script.shapes = [shape("person", **PERSON), shape("vault", id="BIGINT")]
    await db.execute(SOURCE.format(options))
    script.shapes = later
    with pytest.raises(rowtide.Error, match=message):
        await catch_up(engine)
    assert {each.name.table for each in engine.catalog.tables("main")} <= {"person", "vault"}
    assert "old" not in (await table_of(engine, "person")).definition.schema.names


async def test_other_new_tables_and_columns_are_followed(db, engine, script):
    script.shapes = [shape("person", **PERSON), shape("vault"), shape("tmp_1")]
    await db.execute(SOURCE.format("person.exclude = 'pin', exclude_tables = 'vault, tmp_*'"))
    script.shapes = [shape("person", **PERSON, age="INT"), shape("vault"), shape("pet")]
    script.shapes.append(shape("board", id="BIGINT", pin="TEXT"))
    await catch_up(engine)
    assert (await shown(db, "shop"))["tables"] == "main.board, main.person, main.pet"
    assert (await db.latest("FROM person")).to_arrow().schema.names == ["id", "name", "age"]


@on("mysql", "sqlite")
async def test_a_renamed_column_of_a_real_database_stays_out(db, engine, database):
    database.run("CREATE TABLE person (id INT PRIMARY KEY, pin TEXT)", "INSERT INTO person VALUES (1, 'x')")
    await db.execute(f"CREATE SOURCE s WITH ({database.options}, person.exclude = 'pin')")
    database.run("ALTER TABLE person RENAME COLUMN pin TO old")
    with pytest.raises(rowtide.Error, match=r"pin.*person\.old"):
        await catch_up(engine)
    await db.execute("ALTER SOURCE s SET (person.exclude = 'old')")
    await catch_up(engine)
    assert await rows(db, "FROM person") == [(1,)]


async def test_a_row_on_which_a_sources_filter_fails_is_suspended(db, engine, script):
    await db.execute(SOURCE.format("item.where = 'name::INT > 1'"))
    script.commit(upserts([1, 2], "2", Op.INSERT), upserts([3, 4], "many", Op.INSERT), upserts([5], "0"))
    script.commit(upserts([2], "few"), upserts([4], "3"), upserts([6], op=Op.DELETE))
    await catch_up(engine)
    assert await rows(db, "FROM item") == [(1, "2"), (4, "3")]
    reasons = [
        reason.rpartition(" on ")[2] for (reason,) in await rows(db, "SELECT reason FROM suspense(item)")
    ]
    assert sorted(reasons) == ["name = 'few'", "name = 'many'", "name = 'many'"]
    assert (await shown(db, "shop"))["suspended"] == 2


async def test_a_file_line_on_which_the_filter_fails_is_suspended(db, engine, tmp_path):
    (tmp_path / "item.csv").write_text("id,name\n1,2\n2,many\n3,0\n")
    await db.execute(
        f"{ITEMS}; CREATE SOURCE f WITH (connector = 'file', path = '{tmp_path}/item.csv', table = 'item', "
        "item.where = 'name::INT > 1')"
    )
    await catch_up(engine)
    assert await rows(db, "FROM item") == [(1, "2")]
    assert await rows(db, "SELECT position, reason LIKE '%fails on%' FROM suspense(item)") == [(3, True)]


async def test_a_filtered_history_has_no_delete_of_a_key_that_it_never_had(db, engine, database):
    await db.execute(f"{ITEMS}; " + sink(database, "FROM history(item) WHERE name = 'in'"))
    for change in ("INSERT INTO item VALUES (1, 'in'), (2, 'out')", "DELETE FROM item"):
        await db.execute(change)
        await catch_up(engine)
    assert database.run("SELECT id, _op FROM item") == [(1, "delete"), (1, "upsert")]


async def test_a_filtered_history_that_goes_on_from_a_dropped_one_has_the_deletes_of_its_rows(
    db, engine, database
):
    query = "FROM history(item) WHERE name = 'in'"
    await db.execute(f"{ITEMS}; INSERT INTO item VALUES (1, 'in'), (2, 'out'); {sink(database, query)}")
    await catch_up(engine)
    await db.execute("DROP SINK k; " + sink(database, query, ", start = 'now'") + "; DELETE FROM item")
    await catch_up(engine)
    assert database.run("SELECT id, _op FROM item") == [(1, "delete"), (1, "upsert")]


async def keys_known_to(site):
    async with site.engine.latest.snapshot(await table_of(site.engine, "item")) as store:
        return sorted(int(key) for each in store.scan(with_deletes=True) for key in each.keys.to_pylist())


async def test_a_push_sends_no_key_that_its_filter_has_always_left_out(site):
    a, hub = await site("a"), await site("hub")
    push = f"CREATE SINK up WITH ({hub.options}) AS FROM item WHERE name = 'in'"
    await a.execute(f"{ITEMS}; {push}")
    for change in (
        "INSERT INTO item VALUES (1, 'in'), (2, 'in'), (3, 'in'), (4, 'in'), (8, 'out'), (9, 'out')",
        "INSERT INTO item VALUES (1, 'out'), (8, 'still out'); DELETE FROM item WHERE id IN (2, 9)",
    ):
        await a.execute(change)
        await a.catch_up()
    assert await hub.rows("item", "id") == [(3,), (4,)]
    await a.execute(f"DROP SINK up; INSERT INTO item VALUES (5, 'in'); {push} AND id > 3")
    await a.catch_up()
    assert await hub.rows("item", "id") == [(4,), (5,)]
    assert await keys_known_to(hub) == [1, 2, 3, 4, 5]
    assert await faults(a.db, "up") == {"copied": 2}


@on("mysql", "sqlite")
@pytest.mark.parametrize("option", ["person.exclude = 'pi*'", "\"*\".exclude = 'pin'"])
async def test_a_renamed_column_that_a_pattern_left_out_stays_out(db, engine, database, option):
    database.run(*(f"CREATE TABLE {name} (id INT PRIMARY KEY, pin TEXT)" for name in ("person", "card")))
    database.run("INSERT INTO person VALUES (1, 'x')")
    await db.execute(f"CREATE SOURCE s WITH ({database.options}, {option})")
    database.run("ALTER TABLE person RENAME COLUMN pin TO old")
    with pytest.raises(rowtide.Error, match=r"pin.*person\.old"):
        await catch_up(engine)
    await db.execute("ALTER SOURCE s SET (person.exclude = 'old')")
    await catch_up(engine)
    assert await rows(db, "FROM person") == [(1,)]
