import pytest

import rowtide
from rowtide.placement.tables import QUERIES
from tests.mediation.sources import sqlite_table, tuples
from tests.placement.sites import IN_STATE
from tests.support import eventually


async def test_only_covered_tables_are_logged_in_the_background_and_on_closing(site, url):
    await site.db.execute("CREATE TABLE t (a INT); CREATE TABLE other (a INT); FROM t")
    await site.policy(tables="t")
    await site.db.execute("FROM other; FROM t JOIN other USING (a)")
    [first] = await eventually(lambda: site.rows("queries"))
    assert (sorted(first["tables"]), first["outcome"]) == (["main.other", "main.t"], "answered")
    async with rowtide.aio.connect(url) as brief:
        await brief.latest("SELECT 'postgres://ana:secret@db' FROM t")
    assert [row["query"] for row in await site.rows("queries")][1:] == ["SELECT 'postgres://***@db' FROM t"]


async def test_a_callers_mistake_is_not_unavailability_and_a_partial_answer_or_a_bad_row_is(site):
    await site.hospital("hill")
    await site.hospital("lake")
    odd = sqlite_table(site.folder / "odd.db", "a", [("text",)])
    await site.db.execute(f"CREATE FOREIGN TABLE odd (a BIGINT) WITH ({odd})")
    await site.policy("availability = 50", tables="patients, odd")
    await site.ask(values=["CA"])
    await site.ask("SELECT name::INT FROM patients", [1])
    await site.ask("FROM odd", [1])
    site.troubles["lake"] = "down"
    await site.ask(values=["CA"])
    await site.ask(values=["CA"], allow_partial=True)
    rows = await site.rows("queries")
    assert [row["outcome"] for row in rows] == ["answered", "refused", "failed", "failed", "partial"]
    assert [(each["producer"], each["failed"]) for each in rows[-1]["asked"]] == [
        ("lake", True),
        ("hill", False),
    ]
    await site.round()
    [row] = await site.rows("compliance")
    assert (row["actual"], row["unit"], row["met"], row["queries"]) == (25, "percent", False, 4)


async def test_the_only_values_kept_are_those_that_many_rows_share(site):
    await site.hospital("hill")
    await site.policy()
    await site.ask(IN_STATE, ["NV"])
    await site.ask("FROM patients WHERE name = ?", ["Patient 7"])
    await site.ask("FROM patients WHERE id = ?::INT", ["Patient 8"])
    await site.ask("FROM patients WHERE state IN ('CA', ?)", [f"X{number}" for number in range(40)])
    await site.ask(IN_STATE, ["NY"])
    rows = await site.rows("queries")
    assert [row["asked"][0]["pinned"] for row in (*rows[:2], rows[-1])] == [{"state": ["NV"]}, {}, {}]
    assert "Patient" not in str(rows)


async def test_a_flood_is_sampled_and_still_counted_and_hides_no_failure(site, monkeypatch):
    monkeypatch.setattr("rowtide.placement.query_log._BURST_ROWS", 10)
    await site.db.execute("CREATE TABLE t (a INT PRIMARY KEY)")
    await site.hospital("hill", "down")
    await site.policy("availability = 99.9", tables="t, patients")
    for number in range(399):
        await site.db.latest("FROM t WHERE a = ?", [number])
    await site.ask(values=["CA"])
    assert len(await site.rows("queries")) < 200
    await site.round()
    assert tuples(await site.db.latest("SELECT actual, queries FROM system.compliance")) == [(99.75, 400)]


@pytest.mark.parametrize(
    "broken", ["rowtide.placement.entries.Entries.of", "rowtide.access.recording.begin_publish"]
)
async def test_a_fault_of_the_log_fails_no_query(site, monkeypatch, caplog, broken):
    def fail(*_):
        raise rowtide.LogError("The disk is full.")

    await site.hospital("hill")
    await site.policy()
    with monkeypatch.context() as patch:
        patch.setattr(broken, fail)
        assert [*map(tuples, await site.ask())] == [[(20,)], [(20,)]]
    assert str(QUERIES.name) in caplog.text
    await site.ask()
    assert sum(row["weight"] for row in await site.rows("queries")) == 4
