"""Producers, plans and policies, and foreign tables on the other pages."""

import re

import pytest
from playwright.sync_api import expect

from tests.mediation.sources import sqlite_table
from tests.server.helpers import wait_for

COLUMNS = "id INTEGER PRIMARY KEY, name TEXT"


@pytest.fixture(scope="module")
def hospitals(db, tmp_path_factory):
    """The folder of their files."""
    folder = tmp_path_factory.mktemp("hospitals")
    hill, lake, west = (
        sqlite_table(folder / f"{file}.db", COLUMNS, [(1, name)])
        for file, name in [("hill", "Ada"), ("lake", "Ben"), ("west", "Ada")]
    )
    db.execute(f"""
        CREATE DATABASE care;
        CREATE FOREIGN TABLE care.patients (hospital TEXT, id BIGINT, name TEXT);
        CREATE PRODUCER hill FOR care.patients WITH ({hill}) WHERE hospital = 'hill';
        CREATE PRODUCER lake FOR care.patients WITH ({lake}) WHERE hospital = 'lake';
        CREATE REPLICA west FOR care.patients WITH ({west}, producer = 'hill', staleness = '1 minute')""")
    yield folder
    db.execute("DROP DATABASE care CASCADE")


def break_down(database):
    database.write_text("This is no database." * 50)


def has_rows(console, *patterns):
    rows = console.page.get_by_role("row").filter(has_not=console.page.get_by_role("columnheader"))
    expect(rows).to_have_text([re.compile(each) for each in patterns])


def test_a_foreign_table_leads_to_its_producers_which_come_and_go(console, db, hospitals):
    console.open("tables", name="care.patients", live="yes")
    console.has_cells(["hill", 1, "Ada"], ["lake", 1, "Ben"])
    expect(console.page.get_by_label("Follow changes")).to_have_count(0)
    expect(console.page.get_by_role("link", name="Versions")).to_have_count(0)
    console.open_tab("Columns")
    console.shows("CREATE FOREIGN TABLE")
    console.open_tab("Producers")
    has_rows(console, "^hillforeign.*hospital = 'hill'", "^lake", "^westreplica.*60 s")
    console.page.get_by_role("main").get_by_role("link", name="Lineage").click()
    details = console.page.get_by_role("region", name="Details")
    expect(details).to_contain_text(re.compile("Readshill, lake.*Read bywest"))

    db.execute("CREATE TABLE care.beds (ward TEXT)")
    console.open("producers", kind="primary", text="<B>")
    console.shows("No producer matches")
    with db.producer("care.beds", where="ward = '<b>north</b>'"):
        has_rows(console, "^loadercare.bedsprimarylive.*<b>north</b>")
    console.shows("No producer matches")
    console.page.get_by_label("Kind").select_option("")
    console.page.get_by_label("Filter producers").fill("")
    console.page.get_by_role("link", name="care.patients").click()
    has_rows(console, "^hill", "^lake", "^west")
    console.page.get_by_role("row").last.click()
    expect(console.page.get_by_role("dialog")).to_contain_text("copy_ofhill")


def test_a_plan_says_who_answers_and_a_query_how_stale_and_partial_it_may_be(console, db, hospitals):
    console.open(
        "sql", sql="SELECT name FROM care.patients WHERE hospital = 'hill'", kind="static", since="1h"
    )
    console.has_cells(["Ada"])
    console.follow_link("Explain")
    has_rows(console, "^chosenhill", "^passed overwest.*max_staleness is 0", "^passed overlake.*has no row")
    console.page.get_by_label("Max staleness").fill("5m")
    console.press("Explain")
    has_rows(console, "^chosenwest", "^passed overhill", "^passed overlake")
    console.follow_link("Run in SQL")
    console.shows("was read from its copy west")

    console.open("plans", sql="SELECT 1; DROP TABLE care.patients")
    console.shows("Write one SELECT")
    console.expect_failed_requests("424")
    break_down(hospitals / "lake.db")
    console.open("sql", sql="SELECT name FROM care.patients")
    console.shows("The producer lake of care.patients did not answer")
    console.page.get_by_label("Allow partial").check()
    console.press("Run")
    console.shows("The answer is partial")
    console.has_cells(["Ada"])


def test_a_policy_shows_its_goals_and_its_advice_is_run_once_confirmed(console, db, hospitals):
    console.follow_link("Policies")
    console.shows("No policies yet")
    db.execute("CREATE POLICY up FOR care.patients WITH (availability = 99.9)")
    has_rows(console, r"^Availabilitynot measured99\.9%")

    break_down(hospitals / "lake.db")
    db.static("FROM care.patients", max_staleness="1 hour", allow_partial=True)
    wait_for(lambda: db.history("FROM system.queries"))
    # Any change has the agent look again at once.
    db.execute("ALTER POLICY up SET (min_queries = 1)")
    has_rows(console, r"^Availabilitymissed99\.9%0%1")
    console.page.get_by_role("listitem").get_by_role("button").click()
    expect(console.page.get_by_role("dialog")).to_contain_text("CREATE CACHE")
    caches = "FROM system.producers WHERE kind = 'cache' AND copy_of = 'lake'"
    assert not len(db.static(caches))
    console.confirm("Run")
    console.shows("has been run")
    assert len(db.static(caches)) == 1
    db.execute("DROP POLICY up")
