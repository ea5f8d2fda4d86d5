"""The tutorial and the manual's walk-throughs work, and print what they show."""

import shutil

from tests.manual import PROJECT
from tests.support import require
from tests.walking import walk


async def test_the_tutorial(tmp_path):
    await walk("tutorial", tmp_path)


async def test_monitoring_jobs_at_three_sites(tmp_path, kafka_url):
    await walk("monitor-jobs", tmp_path, instead={"kafka://127.0.0.1:9092": kafka_url})


async def test_replicating_a_database(tmp_path, postgres):
    require(shutil.which("psql") and shutil.which("curl"), "psql and curl")
    shop, copy = postgres.new_database(), postgres.new_database()
    made_up = "postgresql://rowtide:secret@db.example.org"
    instead = {f"{made_up}/shop": postgres.url(shop), f"{made_up}/copy": postgres.url(copy)}
    try:
        await walk("replicate-a-database", tmp_path, instead=instead)
    finally:
        postgres.execute(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = %s", [shop]
        )
    assert postgres.execute("SELECT id FROM sale ORDER BY id", database=copy) == [(1,), (3,)]


async def test_accounting_for_a_month(tmp_path):
    shutil.copy(PROJECT / "examples/accounting/march.log", tmp_path)
    await walk("account-for-usage", tmp_path)
