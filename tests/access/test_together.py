"""Accounts that use a server at the same moment."""

import asyncio

import pytest

import rowtide.aio
from rowtide.capacity import QUERY_PROCESSES
from rowtide.concurrency.tasks import cancel_all
from tests.engine.helpers import tuples
from tests.support import eventually


def connect(server, name):
    return rowtide.aio.connect(server.url, token=server.token_for(name))


@pytest.mark.parametrize("rival", ["bob", "admin"])
async def test_a_row_grant_never_replaces_a_row_that_another_creates_meanwhile(server, admin, rival):
    async with connect(server, "ana") as ana, connect(server, rival) as other:
        admin.execute("GRANT INSERT ON staff TO PUBLIC WHERE owner = current_user")
        for key in range(10, 20):
            outcomes = await asyncio.gather(
                ana.publish("staff", [{"id": key, "owner": "ana", "at_": "2021-01-01T00:00:00Z"}]),
                other.publish("staff", [{"id": key, "owner": rival, "at_": "2021-01-01T00:00:00Z"}]),
                return_exceptions=True,
            )
            refused = [each for each in outcomes if isinstance(each, Exception)]
            assert all("would replace" in str(each) for each in refused)
            assert len(refused) == 1 or rival == "admin"
            owner = rival if rival == "admin" or outcomes[0] in refused else "ana"
            assert tuples(admin.latest("SELECT owner FROM staff WHERE id = ?", [key])) == [(owner,)]


async def test_one_account_cannot_keep_others_or_metrics_from_running(server, admin):
    admin.execute("CREATE METRIC staff_count AS SELECT count(*) AS value FROM staff")
    async with connect(server, "admin") as greedy, connect(server, "ana") as ana:
        slow = "SELECT sleep_ms(600_000)"
        queries = [asyncio.create_task(greedy.execute(slow)) for _ in range(2 * QUERY_PROCESSES)]
        try:
            await eventually(lambda: len(server.host.engine.query_duck._calls) >= QUERY_PROCESSES - 1)
            async with asyncio.timeout(60):
                assert tuples(await ana.execute("SELECT 7")) == [(7,)]
            with server.client() as client:
                assert "staff_count 3" in client.get("/metrics/sql").text
            assert not any(each.done() for each in queries)
        finally:
            await cancel_all(queries)
