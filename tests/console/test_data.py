"""The data page, as an admin and as a user."""

import shutil
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

import rowtide
from rowtide_agents.data import DataManager

MARKUP = "<b>grim</b>"


@pytest.fixture(scope="module")
def data(db, tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("stores"), DataManager(db)
    db.execute("CREATE USER dee")
    data.add_rse("DISK", str(folder / "disk"), capacity="4KiB", attributes={"tier": 1})
    for rse in ("SHUT", "GONE", "SPARE"):
        data.add_rse(rse, str(folder / rse))
    data.add_scope("lab")
    data.add_scope("dee", owner="dee", readers=[])
    data.set_quota("dee", "SPARE", "2KiB")
    (file := folder / "hits").write_bytes(b"x" * 1024)
    metadata = {"mood": MARKUP, "seed": 2**60 + 1, "taken": datetime(2026, 3, 1, tzinfo=UTC)}
    data.upload(file, rse="DISK", scope="lab", dataset="raw", metadata=metadata)
    data.upload(file, rse="DISK", scope="dee", name="notes")
    for number in range(101):
        data.add_dataset(f"lab:run{number:03}")
    data.add_rule("lab:run000", copies=1, rses="SHUT")
    data.update_rse("SHUT", can_write=False)
    data.attach("lab:run000", ["lab:hits"])
    shutil.rmtree(folder / "GONE")
    data.add_rule("lab:raw", copies=1, rses="GONE")
    yield data
    db.execute("DROP DATABASE data CASCADE; DROP USER dee")


def rows(console, title):
    return console.page.get_by_role("table", name=title, exact=True).locator("tbody tr")


def test_with_no_catalog_it_says_how_to_begin(console):
    console.follow_link("Data")
    console.shows("rowtide data rse add")
    expect(console.button("New rule")).to_have_count(0)


@pytest.mark.usefixtures("data")
def test_an_admin_sees_fill_stuck_rules_and_transfers(console):
    console.follow_link("Data")
    console.page.get_by_label("Filter", exact=True).fill("tier=1")
    expect(rows(console, "Storage elements")).to_contain_text(["2 KiB of 4 KiB"])
    console.open_tab("Transfers")
    expect(rows(console, "Queue")).to_contain_text(["GONE cannot be used: its root is not there"])
    console.open_tab("Rules")
    console.press("Stuck 1")
    expect(rows(console, "Rules")).to_have_count(1)
    expect(rows(console, "Rules")).to_contain_text(["SHUT is closed to writing"])
    console.press("Explain")
    expect(console.page.get_by_role("dialog")).to_contain_text("1 file is not placed, such as lab:hits")


@pytest.mark.usefixtures("data")
def test_a_search_gives_its_first_page_and_leads_to_files_metadata_and_replicas(console):
    console.open("data", tab="browse")
    console.shows("Only the first 100 are shown.")
    expect(rows(console, "Files and collections")).to_have_count(100)
    console.page.get_by_role("searchbox", name="Name").fill("ra")
    expect(rows(console, "Files and collections")).to_have_count(1)
    console.follow_link("lab:raw")
    rows(console, "Files").get_by_role("link", name="lab:hits").click()
    values = [f"mood{MARKUP}", f"seed{2**60 + 1}", "taken2026-03-01T00:00:00+00:00"]
    expect(rows(console, "Metadata")).to_have_text(values)
    expect(rows(console, "Replicas").first).to_contain_text("DISKavailableas an upload of admin")
    console.open("data", tab="browse", where="taken>2026-01-01, mood=*grim*")
    expect(rows(console, "Files and collections").get_by_role("link")).to_have_text(["lab:hits"])


def test_a_user_sees_only_their_own_and_adds_a_rule(visitor, db, data):
    page = visitor.page
    visitor.expect_failed_requests("400", "403", "422")
    visitor.log_in(next(iter(db.execute("CREATE TOKEN FOR dee")))["token"])
    visitor.open("data", tab="rules")
    visitor.shows("No rules yet")
    visitor.open("data", tab="browse", did="lab:hits")
    visitor.shows("dee may not read the scope lab.")
    visitor.follow_link("All files and collections")
    expect(rows(visitor, "Files and collections").get_by_role("link")).to_have_text(["dee:notes"])
    visitor.follow_link("dee:notes")
    visitor.shows("It has no rule of its own.")
    visitor.press("New rule")
    page.get_by_label("Copies").fill("1")
    page.get_by_label("Storage elements").fill("tier=1")
    visitor.shows("Matches DISK.")
    visitor.confirm("Add")
    expect(page.get_by_role("alert")).to_contain_text("dee has no quota at DISK")
    page.get_by_label("Storage elements").fill("SPARE")
    visitor.confirm("Add")
    expect(rows(visitor, "Rules")).to_contain_text(["1 of 1 copy"])
    assert [(rule.account, rule.rses) for rule in data.list_rules("dee:notes")] == [("dee", "SPARE")]
    visitor.open_tab("Storage")
    expect(rows(visitor, "Quotas")).to_contain_text(["1 KiB of 2 KiB"])


def test_lost_files_and_a_store_that_a_check_cannot_reach_are_shown(console, data, tmp_path):
    data.add_rse("FRAIL", str(tmp_path / "frail"))
    (file := tmp_path / "only").write_text("the only copy")
    data.upload(file, rse="FRAIL", scope="lab")
    [copy] = (tmp_path / "frail").rglob("only")
    copy.write_text("rotten")
    with pytest.raises(rowtide.Error):
        data.download("lab:only", tmp_path / "fetched")
    console.open("data", filter="FRAIL")
    console.shows("No good copy is left of 1 file.")
    shutil.rmtree(tmp_path / "frail")
    with suppress(rowtide.Error):
        data.check("FRAIL")
    expect(rows(console, "Storage elements").filter(has_text="FRAIL")).to_contain_text("unreachable")
