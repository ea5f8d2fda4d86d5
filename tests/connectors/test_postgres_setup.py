"""What a PostgreSQL source asks of its server, and what it does when that is taken away."""

import asyncio
import re
import traceback

import pytest

import rowtide
from rowtide_connectors.postgres import publication, server
from tests.connectors.helpers import catch_up, in_state, rows, shown, working
from tests.connectors.postgres_helpers import Shop
from tests.connectors.servers import PASSWORD, Postgres
from tests.support import eventually

ITEM = "CREATE TABLE item (id int PRIMARY KEY); INSERT INTO item VALUES (1)"


async def refused(db, pg, reason, options=""):
    with pytest.raises(rowtide.Error, match=reason):
        await db.execute(pg.source(options))
    assert not pg.leftovers()
    assert not await db.execute("SHOW SOURCES")


async def test_settings_are_checked_and_another_server_is_noticed(db, engine, pg, start_server, monkeypatch):
    other = start_server(Postgres, "wal_level=replica")

    def restart(*settings):
        other.stop()
        other.settings = settings
        other.start()

    moved = Shop(other, monkeypatch)
    moved("CREATE TABLE item (id int PRIMARY KEY); INSERT INTO item VALUES (2)")
    await refused(db, moved, "wal_level is replica. Run ALTER SYSTEM SET wal_level = logical")
    restart("max_replication_slots=1")
    await refused(db, moved, "ALTER SYSTEM SET max_replication_slots = 10")
    restart("synchronous_standby_names=*")
    await refused(db, moved, "commits would wait for Rowtide")
    restart("max_slot_wal_keep_size=1MB")

    pg(ITEM)
    monkeypatch.setenv("SHOP_URL", pg.server.url(pg.database))
    await db.execute(pg.source())
    await catch_up(engine)
    monkeypatch.setenv("SHOP_URL", other.url(moved.database))
    for reason in ("not the PostgreSQL server that", "has lost its WAL"):
        with pytest.raises(rowtide.Error, match=f"{reason}.*ALTER SOURCE shop RESET"):
            await catch_up(engine)
        await db.execute("ALTER SOURCE shop RESET")
        await catch_up(engine)
        assert await rows(db, "FROM item") == moved("SELECT * FROM item")
        for _ in range(2):
            moved("UPDATE item SET id = id + 1; SELECT pg_switch_wal()")
        moved("CHECKPOINT")
    other.stop()


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ("SELECT pg_drop_replication_slot('{}')", r"The slot rowtide_\w+ is gone"),
        ("SELECT pg_replication_slot_advance('{}', pg_current_wal_flush_lsn())", "has moved past"),
        ("DROP PUBLICATION {}", r"The publication rowtide_\w+ is gone"),
    ],
)
async def test_a_break_in_the_stream_stops_it_until_it_is_reset(db, engine, pg, damage, reason):
    pg(ITEM)
    await db.execute(pg.source())
    await catch_up(engine)
    await eventually(lambda: pg.slot("active") == [(False,)])
    pg("UPDATE item SET id = 2")
    pg(damage.format(pg.slot("slot_name")[0][0]))
    pg("UPDATE item SET id = 3")
    async with working(engine):
        assert re.search(reason, (await in_state(db, "shop", "failed"))["error"])
        await db.execute("ALTER SOURCE shop RESET")
    await catch_up(engine)
    pg("INSERT INTO item VALUES (4)")
    await catch_up(engine)
    assert await rows(db, "FROM item") == [(3,), (4,)]


async def test_a_change_to_the_publication_may_have_been_made_meanwhile(db, engine, pg, monkeypatch):
    change = publication._change

    def overtaken(connection, statement, privilege):
        pg(statement)
        change(connection, statement, privilege)

    monkeypatch.setattr(publication, "_change", overtaken)
    pg(f"{ITEM}; CREATE TABLE sale (id int PRIMARY KEY)")
    await db.execute(pg.source())
    await db.execute("ALTER SOURCE shop SET (tables = 'item')")
    assert pg("SELECT tablename FROM pg_publication_tables") == [("item",)]
    await catch_up(engine)
    assert await rows(db, "FROM item") == [(1,)]


async def test_each_missing_privilege_is_named(db, engine, pg, monkeypatch):
    role = f"user_{pg.database}"
    pg(f"{ITEM}; CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; ALTER TABLE item ENABLE ROW LEVEL SECURITY")
    monkeypatch.setenv("SHOP_URL", pg.server.url(pg.database).replace("postgres:", f"{role}:"))
    remedies = (
        f"ALTER ROLE {role} REPLICATION",
        f"GRANT CREATE ON DATABASE {pg.database} TO {role}",
        f"ALTER TABLE public.item OWNER TO {role}",
    )
    await refused(db, pg, ".*".join(remedies))
    pg(f"{'; '.join(remedies)}; ALTER TABLE item FORCE ROW LEVEL SECURITY; REVOKE ALL ON item FROM {role}")
    for reason, remedy in (
        ("may not read public.item", f"GRANT SELECT ON item TO {role}"),
        ("Row-level security hides rows", f"ALTER ROLE {role} BYPASSRLS"),
    ):
        await refused(db, pg, reason)
        pg(remedy)
    await db.execute(pg.source())
    async with working(engine):
        await in_state(db, "shop", "running")
        assert (await shown(db, "shop"))["retained_bytes"] is not None
        await db.execute("DROP SOURCE shop")
    assert await rows(db, "FROM item") == [(1,)]
    assert not pg.leftovers()


async def test_tables_that_cannot_be_followed_are_refused(db, pg):
    pg(f"{ITEM}; CREATE UNLOGGED TABLE scratch (id int); CREATE TABLE listed (id int, n int)")
    await refused(db, pg, "ALTER TABLE public.scratch SET LOGGED", "tables = 'scratch'")
    await refused(db, pg, "as_text: there is no column item.di", "as_text = 'item.di'")
    if pg("SHOW server_version_num") >= [("150000",)]:
        pg("CREATE PUBLICATION theirs FOR TABLE listed (id) WITH (publish = 'insert')")
        with pytest.raises(rowtide.Error, match="its UPDATEs would then fail"):
            await db.execute(pg.source())
        pg("DROP PUBLICATION theirs")
    await db.execute(pg.source())
    assert (await shown(db, "shop"))["tables"] == "main.item, main.listed"


async def test_whoever_creates_a_source_hears_of_numbers_as_text_and_of_the_wal(db, pg):
    pg("CREATE TABLE item (id int PRIMARY KEY, a numeric, b numeric(9,2), c numeric(50), d numeric)")
    numbers, wal = (await db.execute(pg.source("as_text = 'item.d'"))).warnings
    assert numbers.endswith("cast item.a, item.c.")
    assert "max_slot_wal_keep_size" in wal


async def test_waiting_for_a_lock_does_not_hold_the_application_up(db, pg, monkeypatch):
    monkeypatch.setattr(publication, "_TRIES", 2)
    pg("CREATE TABLE keyless AS SELECT 1 AS n")
    with pg.connect() as report, report.transaction():
        report.execute("SELECT * FROM keyless")
        creating = asyncio.create_task(refused(db, pg, "ALTER TABLE public.keyless REPLICA IDENTITY FULL"))
        while not creating.done():
            await asyncio.to_thread(pg, "SET LOCAL lock_timeout = '1500ms'; UPDATE keyless SET n = n + 1")
            await asyncio.wait([creating], timeout=0.2)
        await creating


async def test_a_source_can_be_dropped_while_its_snapshot_waits_for_a_transaction(db, engine, pg):
    pg(ITEM)
    await db.execute(pg.source())
    with pg.connect() as slow, slow.transaction():
        slow.execute("INSERT INTO item VALUES (2)")
        async with working(engine):
            await eventually(lambda: (True,) in pg.slot("temporary"))
            await db.execute("DROP SOURCE shop")
        assert not pg.leftovers()


async def test_a_reset_that_a_drop_overtakes_leaves_no_slot(db, pg, monkeypatch):
    def after_a_drop(*arguments):
        asyncio.run_coroutine_threadsafe(db.execute("DROP SOURCE shop"), loop).result()
        create_slot(*arguments)

    loop, create_slot = asyncio.get_running_loop(), server.create_slot
    pg(ITEM)
    await db.execute(pg.source())
    monkeypatch.setattr(server, "create_slot", after_a_drop)
    with pytest.raises(rowtide.Error):
        await db.execute("ALTER SOURCE shop RESET")
    assert not pg.leftovers()


async def test_an_old_release_is_given_a_table_only_while_nothing_writes_it(db, pg, monkeypatch):
    monkeypatch.setattr(publication, "_HEEDS_NEW_MEMBERS", dict.fromkeys(range(99), 99))
    monkeypatch.setattr(publication, "_TRIES", 1)
    pg(ITEM)
    with pg.connect() as writer, writer.transaction():
        writer.execute("INSERT INTO item VALUES (2)")
        await refused(db, pg, "LOCK TABLE public.item IN SHARE ROW EXCLUSIVE MODE")
    await db.execute(pg.source())


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://postgres:hunter2-x@127.0.0.1:{}/postgres",
        "postgresql://postgres:hunter2%zz@127.0.0.1:{}/postgres",
        "postgres+psycopg://postgres:hunter2-x@127.0.0.1:{}/postgres",
        "host=127.0.0.1 port={} user=postgres password=x hunter2",
    ],
)
async def test_no_error_has_the_password(db, postgres, monkeypatch, form):
    monkeypatch.setenv("SHOP_URL", form.format(postgres.port))
    with pytest.raises(rowtide.Error, match=r"authentication failed|write it like") as caught:
        await db.execute("CREATE SOURCE shop WITH (connector = 'postgres', url = 'env:SHOP_URL')")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert not caught.value.transient
