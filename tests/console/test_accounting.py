"""The accounting page, as an admin and as a PI."""

import re

import pytest
from playwright.sync_api import expect

from tests.accounting.desk.desk import day, morning
from tests.accounting.samples import allocation, job

MARKUP = "<b>=art</b>"


@pytest.fixture(scope="module")
def books(db):
    members = [("physics", "ana", "pi"), ("physics", "bo", "member"), (MARKUP, "cy", "pi")]
    dates = {"starts_on": day(-500), "ends_on": day(100)}
    tables = {
        "projects": [{"name": "lasers", "parent": "physics"}],
        "members": [dict(zip(("project", "user_name", "role"), each, strict=True)) for each in members],
        "allocations": [
            allocation("beam", 1500, **dates),
            allocation("paint", 9000, project=MARKUP, **dates),
        ],
        "jobs": [
            job(1, processors=1000, started_at=morning(-200)),
            job(2, processors=300, started_at=morning(-2), user_name="bo", project="lasers", machine="m2"),
            job(3, processors=60, started_at=morning(-1), user_name="cy", project=MARKUP),
        ],
    }
    db.execute("CREATE APPLICATION accounting; CREATE USER ana")
    for table, rows in tables.items():
        db.publish(f"accounting.{table}", rows)
    hold = {"machine": "m1", "user_name": "bo", "project": "physics", "processors": 25, "wall_seconds": 3600}
    db.publish("accounting.requests", [{"request_id": "h", "kind": "hold", **hold}])
    yield
    db.execute("DROP DATABASE accounting CASCADE; DROP USER ana")


def ranks(console, group, *lines):
    items = console.page.get_by_role("region", name=f"By {group}").get_by_role("listitem")
    expect(items).to_have_text([f"{name}{figure}" for name, figure in lines])


@pytest.mark.usefixtures("books")
def test_an_admin_sees_usage_over_time_and_narrows_it(console):
    page = console.page
    console.follow_link("Accounting")
    ranks(console, "project", ("physics", "1,000"), ("lasers", 300), (MARKUP, 60))
    expect(page.get_by_role("img", name=f"{day(-200):%Y-%m}: 1,000")).to_be_visible()

    console.press("30 days")
    console.press("Machine")
    legend = page.get_by_role("list", name="Legend").get_by_role("listitem")
    expect(legend).to_have_text(["m2300", "m160"])
    page.get_by_role("img", name=f"{day(-1)}: 60").hover()
    expect(legend).to_have_text(["m20", "m160"])

    page.get_by_role("combobox", name="Month").select_option(f"{day(-200):%Y-%m}")
    ranks(console, "project", ("physics", "1,000"))

    console.press("All time")
    console.press("physics")
    page.get_by_role("combobox", name="Show").select_option("jobs")
    ranks(console, "machine", ("m1", 1), ("m2", 1))
    assert [line.split(",")[:3] for line in console.export("CSV").splitlines()[1:]] == [
        ["lasers", "bo", "m2"],
        ["physics", "ana", "m1"],
    ]
    console.press("Show every project")
    ranks(console, "machine", ("m1", 2), ("m2", 1))


@pytest.mark.usefixtures("books")
def test_a_pi_sees_only_their_own_projects_even_on_a_phone(visitor, db):
    [made] = db.execute("CREATE TOKEN FOR ana")
    visitor.log_in(made["token"])
    page = visitor.page
    page.set_viewport_size({"width": 390, "height": 844})
    visitor.open("accounting")
    ranks(visitor, "project", ("physics", "1,000"), ("lasers", 300))
    ranks(visitor, "user", ("ana", "1,000"), ("bo", 300))
    assert page.locator(".page-body").evaluate("(body) => body.scrollWidth") <= 390
    visitor.open("accounting", project=MARKUP)
    visitor.shows("No jobs match")

    visitor.open("accounting", tab="allocations")
    cells = page.get_by_role("table", name="Balances").locator("td")
    expect(cells).to_have_text(
        [re.compile("^beam"), "87% of 1,500", "1,300", "25", "200", "10", str(day(20))]
    )
    assert "paint" not in visitor.export("CSV")


@pytest.mark.usefixtures("books")
def test_the_lineage_draws_the_application(console):
    console.open("lineage", filter="accounting.ledger")
    node = console.page.get_by_title("application accounting")
    expect(node.locator("path")).to_have_attribute("d", re.compile("^M"))
    node.click()
    expect(console.page.get_by_role("region", name="Details")).to_contain_text("accounting.jobs")
