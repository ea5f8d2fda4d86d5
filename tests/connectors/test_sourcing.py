"""What Rowtide does for any source."""

import random

import pytest

import rowtide
from rowtide.connectors import Kept, Op, Truncate
from rowtide.connectors.sourcing import pending
from tests.connectors.helpers import catch_up, in_state, on_both_logs, rows, shown, working
from tests.connectors.scripted import changes, shape, upserts
from tests.engine.helpers import tuples, value
from tests.support import eventually

SOURCE = "CREATE SOURCE shop WITH (connector = 'scripted', system = 'script'{})"
SINK = "CREATE SINK copy WITH (connector = 'scripted', system = 'target') AS FROM item"


@pytest.fixture
def small_loads(monkeypatch):
    monkeypatch.setattr(pending, "_WORTH_A_COMMIT_BYTES", 1)
    monkeypatch.setattr(pending, "_FULL_BYTES", 1)


@on_both_logs
async def test_a_transaction_that_is_cut_off_has_no_gap_or_repeat(db, engine, script, target, small_loads):
    script.shapes.append(shape("sale"))
    await db.execute(f"{SOURCE.format('')}; {SINK}")
    parts = [upserts(range(start, start + 5)) for start in range(0, 30, 5)]
    script.commit(
        upserts([0], table="sale"), *parts[:3], ConnectionError(), *parts[3:5], ConnectionError(), parts[5]
    )
    async with working(engine):
        await eventually(lambda: target.rows)
    assert tuples(await db.history("SELECT id FROM item")) == [(each,) for each in range(30)]
    assert await value(db.history("SELECT count(*) FROM sale")) == 1
    assert {len(state) for state in target.states} <= {0, 30}


@pytest.mark.parametrize("seed", range(3))
async def test_a_copy_has_only_states_that_the_source_had(db, engine, script, target, small_loads, seed):
    chance, state, states = random.Random(seed), {}, [{}]
    for number in range(12):
        events = []
        for _ in range(chance.randint(1, 4)):
            ids, action = chance.sample(range(12), 3), chance.random()
            if action < 0.15:
                events, state = [*events, Truncate("item")], {}
            elif action < 0.4:
                events.append(upserts(ids, op=Op.DELETE))
                state = {key: row for key, row in state.items() if key[0] not in ids}
            else:
                events.append(upserts(ids, str(number)))
                state = state | {(each,): {"id": each, "name": str(number)} for each in ids}
        if number % 5 == seed:
            events.insert(chance.randint(1, len(events)), ConnectionError())
        script.commit(*events)
        states.append(state)
    script.commit(upserts([99]))
    await db.execute(f"{SOURCE.format('')}; {SINK}")
    async with working(engine):
        await eventually(lambda: (99,) in target.rows)
    assert target.rows == state | {(99,): {"id": 99, "name": "a"}}
    assert all(each in states for each in target.states if (99,) not in each)


async def test_a_new_snapshot_deletes_only_its_own_rows_that_are_gone(db, engine, script):
    await db.execute(SOURCE.format(""))
    script.commit(Truncate("item"), upserts([1, 2, 3]))
    await catch_up(engine)
    for write in ("INSERT INTO item VALUES (9, 'b')", "DELETE FROM item WHERE id = 1"):
        with pytest.raises(rowtide.QueryError, match="a copy that the source shop keeps"):
            await db.execute(write)
    await db.execute("ALTER SOURCE shop PAUSE")
    await db.publish("item", [{"id": 9, "name": "another's"}])
    await db.execute("ALTER SOURCE shop RESUME")
    script.commit(Truncate("item"), upserts([2, 4], "b"))
    async with db.continuous("SELECT id FROM item") as heard:
        await catch_up(engine)
        ops = [(change.op, change.row["id"]) for change in [await anext(heard) for _ in range(4)]]
    assert ops == [("upsert", 2), ("upsert", 4), ("delete", 1), ("delete", 3)]
    assert await rows(db, "FROM item") == [(2, "b"), (4, "b"), (9, "another's")]


async def test_a_table_with_no_key_keeps_its_repeated_rows(db, engine, script):
    script.shapes = [shape(key=())]
    await db.execute(SOURCE.format(""))
    script.commit(upserts([1, 1, 1, 2], op=Op.INSERT))
    await catch_up(engine)
    script.commit(upserts([3], op=Op.INSERT), upserts([1, 3, 7], op=Op.DELETE), upserts([1], op=Op.DELETE))
    await catch_up(engine)
    assert await rows(db, "SELECT id FROM item") == [(1,), (2,)]


async def test_values_that_an_update_leaves_out_are_filled_in(db, engine, script):
    script.shapes = [shape(id="BIGINT", n="INT", text="TEXT")]
    await db.execute(SOURCE.format(""))
    script.commit(
        changes((Op.INSERT, {"id": 1, "n": 0, "text": "long"}), (Op.INSERT, {"id": 5, "text": None}))
    )
    await catch_up(engine)
    moved = [(Op.UPSERT, {"id": 1, "n": 1}), (Op.DELETE, {"id": 1}), (Op.UPSERT, {"id": 2, "n": 2})]
    script.commit(
        changes(*moved, kept=[Kept(0, ["text"], 0), Kept(2, ["text"], 1)]),
        changes((Op.UPSERT, {"id": 2, "n": 3}), kept=[Kept(0, ["text"], 0)]),
    )
    await catch_up(engine)
    assert await rows(db, "FROM item") == [(2, 3, "long"), (5, None, None)]


@pytest.mark.parametrize("unfit", [{"n": "x", "text": "new"}, {"text": "x" * 2**21}], ids=["value", "size"])
async def test_a_suspended_update_leaves_no_old_row_to_fill_in_from(db, engine, script, unfit):
    script.shapes = [shape(id="BIGINT", n="INT", text="TEXT")]
    await db.execute(SOURCE.format(""))
    script.commit(changes((Op.INSERT, {"id": 1, "text": "old"})))
    later = changes((Op.UPSERT, {"id": 1, **unfit}), (Op.UPSERT, {"id": 1}), kept=[Kept(1, ["text"], 1)])
    script.commit(later, changes((Op.UPSERT, {"id": 1, "n": 2}), kept=[Kept(0, ["text"], 0)]))
    await catch_up(engine)
    assert await rows(db, "FROM item") == []
    assert await rows(db, "SELECT text FROM history(item)") == [("old",)]
    assert await value(db.latest("SELECT count(*) FROM suspense(item)")) == 3


async def test_tables_columns_and_rows_are_chosen_and_named(db, engine, script):
    types = {"Item ID": "BIGINT", "Größe": "INT", "secret": "TEXT", "_ts": "TEXT"}
    script.shapes = [shape("2 Items", ["Item ID"], **types), shape("audit_log"), shape("sales.item")]
    options = """, exclude_tables = 'AUDIT_*', "2 items".exclude = 'secret', "2 items".where = 'grosse > 1',
                 sales.item.name = 'sold'"""
    await db.execute(SOURCE.format(options))
    given = [(Op.INSERT, 1, 1), (Op.INSERT, 2, 2), (Op.INSERT, 3, 3), (Op.UPSERT, 3, None)]
    made = [(op, {"Item ID": key, "Größe": size, "secret": "x", "_ts": "t"}) for op, key, size in given]
    script.commit(changes(*made, table="2 Items"), upserts([1], table="audit_log"))
    await catch_up(engine)
    assert (await shown(db, "shop"))["tables"] == "main.sold, main.t_2_items"
    assert list(await db.latest("FROM t_2_items")) == [{"item_id": 2, "grosse": 2, "_ts_": "t"}]
    assert await rows(db, "SELECT item_id FROM history(t_2_items)") == [(2,), (3,)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (", tables = 'itme'", "no table itme.*item"),
        (", item.exclude = 'nmae'", "no column nmae.*name"),
        (", itme.exclude = 'name'", "no chosen table itme"),
        (", item.exclude = 'id'", "part of the key"),
        (", item.where = 'price > 1'", "price"),
        (", item.where = ' '", "item.where is empty"),
        pytest.param(f", tables = '{'a' * 100_000}'", "no table a", id="longest"),
        pytest.param(f", tables = '{'a' * 100_001}'", "longer than 100,000", id="too long"),
        (", tabels = 'a'", "Did you mean tables"),
        (", item.wher = 'a'", "Did you mean item.where"),
        (", sytem = 'a'", "no option sytem.*system"),
        (", url = 'db://ann:hunter2@host/shop'", "keeps no secret"),
        (", url = 'db://ann@site:hunter2@host/shop'", "keeps no secret"),
        (", url = 'host=db password=hunter2'", "keeps no secret"),
        (", url = 'file:shop.url'", "with the whole path"),
        (", url = 'env:NOT_SET'", "NOT_SET.*unset"),
        (", url 'db://ann:hunter2@host'", "Write CREATE SOURCE"),
    ],
)
async def test_a_mistake_is_refused_before_anything_is_made(db, script, options, message):
    with pytest.raises(rowtide.Error, match=message) as refusal:
        await db.execute(SOURCE.format(options))
    assert "hunter2" not in str(refusal.value)
    assert not script.attached
    assert not [*await db.execute("SHOW SOURCES"), *await db.execute("SHOW TABLES")]


async def test_a_missing_driver_is_named_with_its_install_command(db, systems):
    with pytest.raises(
        rowtide.ConnectorError, match=r"needs no_such_driver.*pip install 'scripted\[absent\]'"
    ):
        await db.execute("CREATE SOURCE s WITH (connector = 'absent')")
    with pytest.raises(rowtide.QueryError, match=r"no source connector postgress.*postgres"):
        await db.execute("CREATE SOURCE s WITH (connector = 'postgress')")


async def test_columns_are_added_and_widened_and_anything_else_stops_it(db, engine, script):
    script.shapes = [shape(id="BIGINT", n="INT")]
    await db.execute(SOURCE.format(""))
    wider = shape(id="BIGINT", n="BIGINT", note="TEXT")
    script.commit(
        changes((Op.INSERT, {"id": 1, "n": 1})),
        wider,
        changes((Op.INSERT, {"id": 2, "n": 2**40, "note": "x"})),
    )
    retyped = shape(id="BIGINT", n="DATE", note="TEXT")
    await catch_up(engine)
    script.commit(retyped, changes((Op.INSERT, {"id": 3, "n": "2020-01-01"})))
    with pytest.raises(rowtide.ConnectorError, match="its n is BIGINT, not DATE"):
        await catch_up(engine)
    assert await rows(db, "FROM item") == [(1, 1, None), (2, 2**40, "x")]
    script.shapes, script.events = [retyped], []
    script.commit(Truncate("item"), changes((Op.INSERT, {"id": 3, "n": "2020-01-01"})))
    await db.execute("ALTER SOURCE shop SET (item.name = 'item2'); DROP TABLE item")
    await catch_up(engine)
    assert await rows(db, "SELECT id FROM item2") == [(3,)]


async def test_a_row_that_does_not_fit_goes_to_suspense_and_can_still_be_deleted(db, engine, script):
    script.shapes = [shape(id="BIGINT", price="DECIMAL(4,2)")]
    await db.execute(SOURCE.format(""))
    prices = [(Op.INSERT, 1, "1.5"), (Op.INSERT, 2, "2"), (Op.UPSERT, 1, "NaN"), (Op.DELETE, 1, "NaN")]
    script.commit(changes(*((op, {"id": key, "price": price}) for op, key, price in prices)))
    await catch_up(engine)
    assert await rows(db, "SELECT id FROM item") == [(2,)]
    [entry] = await db.latest("FROM suspense(item)")
    assert ("price" in entry["reason"], entry["origin"]) == (True, "source:shop")


async def test_its_life_is_shown_and_no_password_is(db, engine, script, monkeypatch, caplog):
    monkeypatch.setenv("SHOP_URL", "db://ann:hunter2@host/shop")
    await db.execute(SOURCE.format(", url = 'env:SHOP_URL'"))
    assert (await shown(db, "shop"))["state"] == "no worker"
    with pytest.raises(rowtide.QueryError, match="DROP SOURCE shop first"):
        await db.execute("DROP TABLE item CASCADE")
    async with working(engine):
        await in_state(db, "shop", "running")
        script.error = ConnectionError("no route to db://ann:hunter2@host/shop")
        assert "ann:***@host" in (await in_state(db, "shop", "retrying"))["error"]
        with pytest.raises(rowtide.ConnectorError, match="FORCE"):
            await db.execute("CREATE SOURCE IF NOT EXISTS shop WITH (connector = 'x'); DROP SOURCE shop")
        script.error = None
        await db.execute("DROP SOURCE shop; DROP SOURCE IF EXISTS shop; DROP TABLE item")
    assert not script.attached
    assert "ann:***" in caplog.text
    assert "hunter2" not in caplog.text


async def test_a_paused_source_takes_nothing_and_then_catches_up(db, engine, script):
    await db.execute(f"{SOURCE.format('')}; ALTER SOURCE shop PAUSE")
    script.commit(upserts([1]))
    await catch_up(engine)
    assert ((await shown(db, "shop"))["state"], await rows(db, "FROM item")) == ("paused", [])
    await db.execute("ALTER SOURCE shop RESUME")
    await catch_up(engine)
    assert await rows(db, "FROM item") == [(1, "a")]
