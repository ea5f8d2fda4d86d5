"""Logs, plans, state and messages in flight, as format 1 stored them, still lead to the right answers."""

import gzip
import json
import sqlite3
from collections import deque
from contextlib import closing
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pytest

import rowtide
from rowtide.arrays import binary
from rowtide.views.plan import Plan
from tests.engine.helpers import work
from tests.views.driver import START, Cluster
from tests.views.keeping import rows

GOLDEN = Path(__file__).with_name("golden") / "format-1.json.gz"
STORED = json.loads(gzip.decompress(GOLDEN.read_bytes()))
HALF = 24


def publish(tables, numbers):
    """The stored state comes from the first half of these, so they never change."""
    for n in numbers:
        site, time = ["RAL", "a\0|b", None][n % 3], START + timedelta(seconds=3 * n - n % 4)
        order = {
            "id": n % 11,
            "customer": n % 4,
            "site": site,
            "amount": n / 7 - 2,
            "qty": n % 5,
            "placed": time,
        }
        order |= {
            "price": Decimal(n) / 4,
            "level": ["low", "high"][n % 2],
            "tags": ["a"] * (n % 3),
            "box": {"width": n},
        }
        tables.publish("orders", order, delete=n % 6 == 5)
        tables.publish("customers", {"customer": n % 5, "name": f"c{n}", "site": site, "credit": n % 7})
        tables.publish("clicks", {"n": n, "customer": n % 4, "site": site, "cost": n / 4, "ts": time})
        tables.publish("payments", {"n": n, "customer": n % 3, "paid": n, "ts": time + timedelta(seconds=1)})
        tables.publish("heartbeats", {"node": f"n{n % 9}", "ts": time})


@pytest.mark.parametrize("stored", STORED, ids=lambda stored: stored["name"])
def test_a_view_goes_on_from_what_format_1_stored(tables, stored):
    publish(tables, range(HALF))
    with Cluster(tables, stored["sql"], tasks=2, plan=Plan.model_validate_json(stored["plan"])) as view:
        view.skip_to_the_end()
        for task, (keys, values) in enumerate(stored["states"]):
            view.states[task].put(*(binary([*map(bytes.fromhex, each)]) for each in (keys, values)))
        view.inboxes = [deque(map(bytes.fromhex, inbox)) for inbox in stored["inboxes"]]
        view.result = dict(stored["result"])

        publish(tables, range(HALF, 2 * HALF))
        view.settle()
        view.wait(150)
        view.wait(150 if view.plan.timing else 0)
        view.check()


@pytest.fixture
def log_url(tmp_path):
    """Its jobs 1 and 2 are at RAL, 3 at PIC, 4 nowhere, and 5 and 6 have too many cpus to add up.

    `sizes` has a hidden key, and a creator who sees only RAL. `published` has a replacement in its draft.
    """
    with closing(sqlite3.connect(tmp_path / "log.sqlite")) as database:
        database.executescript(gzip.decompress(GOLDEN.with_name("format-1.sql.gz").read_bytes()).decode())
    return str(tmp_path)


async def test_work_goes_on_from_the_views_in_a_format_1_log(db, engine):
    assert await rows(db, "FROM by_site") == [("PIC", 1), ("RAL", 12), (None, 2)]
    assert await rows(db, "SELECT stage FROM suspense(by_site)") == [("view",)]
    assert await rows(db, "FROM published") == [(6,)]
    await db.execute("INSERT INTO jobs VALUES (1, 'RAL', 5); DELETE FROM jobs WHERE job_id IN (2, 5)")
    await work(engine)
    assert await rows(db, "FROM by_site") == [("BIG", 1), ("PIC", 1), ("RAL", 5), (None, 2)]
    assert await rows(db, "FROM suspense(by_site)") == []
    assert await rows(db, "FROM sizes") == [(5,)]
    assert await rows(db, "FROM published") == [(5,)]


async def test_a_plan_from_a_later_release_is_refused_by_name(db, engine, monkeypatch):
    await db.execute("INSERT INTO jobs VALUES (1, 'RAL', 5)")
    monkeypatch.setattr("rowtide.views.plan.FORMAT", 0)
    for attempt in (lambda: db.execute("EXPLAIN VIEW by_site"), lambda: work(engine)):
        with pytest.raises(rowtide.FormatTooNew, match="A view's plan has format 1"):
            await attempt()
