"""What a view spares itself, where its input allows."""

from datetime import timedelta

import pytest

from rowtide.views.compiling import Closing
from rowtide_schemas.murmur import hash_one
from tests.views.driver import START, Cluster

GRACE = Closing(timedelta(hours=1))


def click(tables, count, by="customer"):
    """As a Kafka client would publish them, with that column for a key."""
    for n in range(count):
        row = {"n": n, "customer": n % 7 - 3, "site": f"é{n % 5}", "ts": START + timedelta(seconds=n)}
        tables.publish("clicks", row, partition=hash_one(str(row[by]).encode()) % 4)


@pytest.mark.parametrize(
    ("by", "sql"),
    [
        ("customer", "SELECT customer, count(*) AS n FROM clicks GROUP BY ALL"),
        ("site", "SELECT site, window_end, count(*) AS n FROM tumble(clicks, ts, '1m') GROUP BY ALL"),
        ("site", "SELECT a.n, b.n AS other FROM clicks a JOIN clicks b USING (site)"),
    ],
)
def test_rows_that_are_partitioned_by_the_key_are_not_exchanged(tables, by, sql):
    click(tables, 100, by)
    with Cluster(tables, sql, tasks=2) as view:
        for task in range(2):
            view.step(task)
            assert not any(view.inboxes)
        view.check()


@pytest.mark.parametrize(
    ("sql", "closing"),
    [
        ("SELECT c.n, paid FROM clicks c JOIN payments USING (customer)", None),
        ("SELECT c.n, paid FROM clicks c ASOF JOIN payments USING (customer, ts)", GRACE),
    ],
)
def test_rows_that_cannot_be_retracted_share_entries_and_are_found_again(tables, sql, closing):
    click(tables, 1000)
    with Cluster(tables, sql, closing=closing) as view:
        view.settle()
        assert len(view.stored(0).keys) < 10
        for second in (900, 200, 500):
            tables.publish(
                "payments", {"customer": 1, "paid": second, "ts": START + timedelta(seconds=second)}
            )
            view.restart(0)
            view.settle()
            view.check()
        assert len(view.rows) > 100


def test_integers_too_large_to_add_as_they_are_have_their_exact_sum(tables):
    for n in (2**63 - 1, 2**63 - 1, 5):
        tables.publish("payments", {"n": n})
    with Cluster(tables, "SELECT sum(n) AS total FROM payments") as view:
        view.settle()
        assert view.rows == [(2**64 + 3,)]
