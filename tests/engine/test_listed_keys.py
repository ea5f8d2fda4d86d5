from unittest import mock

import pytest

from rowtide.publishing.inputs import InputBatch, Unreadable

QUERY = "SELECT id FROM t WHERE id = ANY(?) ORDER BY id"


@pytest.fixture
def url(local_url):
    return local_url


async def test_a_list_of_keys_is_looked_up_and_means_what_it_does_to_duckdb(db):
    await db.execute("CREATE TABLE t (id BIGINT PRIMARY KEY); INSERT INTO t FROM range(1000)")

    async def found(keys, sql=QUERY):
        return [row["id"] for row in await db.latest(sql, [keys])]

    with mock.patch("rowtide.latest.store.LatestStore.scan", side_effect=AssertionError):
        assert await found([*range(990, 30_000), 3, 3]) == [3, *range(990, 1000)]
        assert await found([7, -1], "SELECT id FROM t WHERE id = ANY(?)") == [7]
        assert await found([]) == []
    assert await found([5, None]) == await found([5.0]) == [5]
    assert await found([1, 2], "SELECT id FROM t WHERE id <> ANY(?) AND id < 3 ORDER BY id") == [0, 1, 2]


async def test_a_bad_piece_with_an_identity_has_one_entry_however_often_it_comes(db):
    class Lines:
        def input_batches(self, schema):
            bad = [Unreadable(2, b"x", "no row", identity="x"), Unreadable(3, b"y", "no row")]
            yield InputBatch([{"id": -1}], [1], "f line", bad, lambda row: "first")

    await db.execute("CREATE TABLE t (id BIGINT CHECK (id > 0))")
    for _ in range(2):
        await db.publish("t", Lines(), on_error="suspend")
    entries = await db.latest("SELECT position FROM suspense(t) ORDER BY position")
    assert [row["position"] for row in entries] == [1, 2, 3, 3]
