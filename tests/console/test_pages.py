"""The pages other than SQL, as an admin and as others."""

import re

from playwright.sync_api import expect

PAGES = [
    "Overview",
    "Tables",
    "Producers",
    "SQL",
    "Plans",
    "Jobs",
    "Job logs",
    "Lineage",
    "Policies",
    "Data",
    "Accounting",
    "Suspense",
    "Access",
]
NOTHING = "\N{EN DASH}"


def test_the_overview_has_rates_and_examples_and_leads_to_what_needs_attention(console, db):
    db.execute("""
        CREATE DATABASE grid;
        CREATE TABLE grid.simulation (description TEXT);
        INSERT INTO grid.simulation VALUES ('All of this is <i>simulated</i>.');
        CREATE MATERIALIZED VIEW grid.told AS SELECT count(*) AS n FROM grid.simulation;
        ALTER MATERIALIZED VIEW grid.told PAUSE""")
    console.follow_link("Overview")
    console.shows("All of this is <i>simulated</i>.")
    db.execute("INSERT INTO grid.simulation SELECT 'more' FROM range(999)")
    row = console.page.get_by_role("row").filter(has_text="grid.simulation")
    expect(row.get_by_role("cell").nth(2)).to_have_text(re.compile(r"^(100|99\.9)$"))

    console.page.get_by_role("link", name="View grid.told: paused").click()
    expect(console.page.get_by_role("region", name="Details")).to_contain_text("Readsgrid.simulation")
    expect(console.page.get_by_role("button", name="grid.told")).to_contain_text(
        re.compile(r"paused\s*lag \d")
    )
    console.page.go_back()
    console.page.get_by_role("link", name="What happened?").click()
    expect(console.page.get_by_role("region", name="Result")).to_contain_text(re.compile(r"\d rows? in"))


def test_the_lineage_filter_keeps_what_leads_to_a_match_and_from_it(console, db):
    db.execute("""
        CREATE TABLE spring (n INT) WITH (partitions = 1);
        CREATE TABLE rain (n INT) WITH (partitions = 1);
        CREATE MATERIALIZED VIEW brook AS SELECT n FROM spring;
        CREATE METRIC sea AS SELECT count(*) AS n FROM brook, rain;
        CREATE METRIC well AS SELECT count(*) AS n FROM spring""")
    console.open("lineage", filter="BROOK")
    names = console.page.locator(".node-name")
    expect(names).to_have_count(3)
    assert sorted(names.all_text_contents()) == ["main.brook", "main.spring", "sea"]
    console.page.get_by_label("Filter by name").fill("desert")
    console.shows("No name has that in it")
    db.execute("DROP TABLE spring, rain CASCADE")


def test_a_table_shows_its_rows_columns_versions_and_producers(console, db):
    db.execute("""
        CREATE TABLE "order" (id INT PRIMARY KEY, size INT, old TEXT, gone TEXT) WITH (partitions = 2);
        INSERT INTO "order" VALUES (10, 1, 'a', 'b'), (9, 2, 'c', 'd');
        ALTER TABLE "order" RENAME COLUMN old TO name;
        ALTER TABLE "order" ALTER size TYPE BIGINT;
        ALTER TABLE "order" DROP COLUMN gone""")
    console.open("tables", name="main.order")
    console.has_cells([9, 2, "c"], [10, 1, "a"])
    db.publish("order", [{"id": 10, "size": 1, "name": "z"}])
    console.press("Refresh")
    console.has_cells([9, 2, "c"], [10, 1, "z"])
    console.page.get_by_label("Follow changes").check()
    console.is_in_state("live")
    db.publish("order", [{"id": 9, "size": 3, "name": "e"}])
    console.has_cells([9, 3, "e"], [10, 1, "z"])

    console.follow_link("Columns")
    console.shows("partitions = 2")
    console.follow_link("Versions")
    expect(console.page.get_by_role("listitem")).to_have_text(
        ["droppedgonestring or null", "changedsizefrom int or null to long or null", "renamednamefrom old"]
    )
    console.open_tab("Producers")
    expect(console.page.get_by_role("row").last).to_have_text(re.compile(r"^loader4.*(now|ago)$"))
    console.open("tables", name='main.order"; DROP TABLE "order')
    console.shows("There is no table")


def test_logs_follow_filter_and_pause(console, db):
    def log(level, message, job="train"):
        db.publish("monitor.logs", [{"level": level, "message": message, "job_id": job}])

    def has_lines(*texts):
        expect(console.page.get_by_role("listbox").get_by_role("option")).to_have_text(
            [re.compile(f"{re.escape(text)}$") for text in texts]
        )

    log("INFO", "began")
    db.publish("monitor.job_output", [{"job_id": "train", "stream": "stdout", "text": "\x1b[1m<b>50%</b>"}])
    console.follow_link("Job logs")
    has_lines("began", "<b>50%</b>")
    console.press("Pause")
    log("ERROR", "it's broken")
    log("CRITICAL", "on fire", job="other")
    console.shows("2 more")
    has_lines("began", "<b>50%</b>")
    console.press("Follow")
    has_lines("began", "<b>50%</b>", "it's broken", "on fire")

    console.page.get_by_label("Level").select_option("ERROR")
    has_lines("it's broken", "on fire")
    console.page.get_by_label("Job id").fill("other")
    has_lines("on fire")
    with console.page.expect_request("**/subscribe") as sent:
        console.open("logs", text="IT'S")
    assert sent.value.post_data_json["parameters"] == ["IT'S"]
    has_lines("it's broken")

    db.execute("INSERT INTO monitor.logs (message, logged_at) VALUES ('long ago', '2020-03-04 05:06:07')")
    console.open("logs", text="long ago", level="nonsense")
    console.shows("03-04 05:06:07")
    expect(console.page.get_by_label("Level")).to_have_value("")
    console.open("logs", text="IT'S")

    db.execute("INSERT INTO monitor.logs (message) SELECT 'it''s ' || range FROM range(200)")
    console.shows("201 lines")
    console.page.get_by_role("listbox").press("Home")
    console.is_in_state("paused")
    console.shows("it's broken")


def test_jobs_of_one_id_are_told_apart_and_one_that_is_cut_off_is_silent(console, db):
    db.execute("""
        INSERT INTO monitor.jobs (owner, job_id, run_id, state, exit_code)
        VALUES ('ral', '4711', 'a', 'failed', 3), ('pic', '4711', 'b', 'running', NULL),
            ('cern', '4711', 'c', 'running', NULL);
        INSERT INTO monitor.job_samples (owner, job_id, run_id) VALUES ('pic', '4711', 'b');
        INSERT INTO monitor.job_output (owner, job_id, text)
        VALUES ('ral', '4711', 'no such file'), ('pic', '4711', 'all fine')""")
    rows = console.page.get_by_role("row")
    console.open("jobs", filter="4711", state="running")
    expect(rows.filter(has_text="running")).to_have_count(2)

    def as_if_old(route):
        route.continue_(post_data=route.request.post_data.replace("now() -", "now() +"))

    with console.page.route("**/statements", as_if_old):
        console.open("jobs", filter="4711")
        expect(rows.filter(has_text="cern")).to_contain_text("silent")
        expect(rows.filter(has_text="pic")).to_contain_text("running")
    rows.filter(has_text="ralfailed3").get_by_role("link").click()
    expect(console.page.get_by_role("listbox").get_by_role("option")).to_have_text(["ral/4711no such file"])
    db.execute("DELETE FROM monitor.jobs")


def test_suspended_tuples_are_retried_and_discarded(console, db):
    db.execute("CREATE TABLE sizes (n INT CONSTRAINT small CHECK (n < 10), name TEXT)")
    db.publish("sizes", [{"n": 11, "name": "Zoë"}, {"n": "many"}], on_error="suspend")
    console.follow_link("Overview")
    console.page.get_by_role("link", name="main.sizes could not use them").click()
    console.shows('"name": "Zoë"')
    console.press("Retry all")
    console.shows("2 failed again")
    console.press("Dismiss")

    db.execute("ALTER TABLE sizes DROP CONSTRAINT small")
    console.page.get_by_role("row").filter(has_text="Zoë").get_by_role("checkbox").check()
    console.press("Retry 1")
    console.shows("Published 1.")
    assert list(db.history("FROM sizes")) == [{"n": 11, "name": "Zoë"}]
    expect(console.page.get_by_role("checkbox")).to_have_count(1)
    console.press("Discard all")
    console.confirm("Discard")
    console.shows("Nothing is in its suspense")
    assert not list(db.history("FROM suspense(sizes)"))


def test_an_admin_makes_and_removes_accounts_members_tokens_and_grants(console, db, server):
    def granted():
        return [
            (row["columns"], row["condition"]) for row in db.execute("SHOW GRANTS") if row["account"] == "ops"
        ]

    page = console.page
    db.execute("CREATE TABLE costs (owner TEXT, cost INT); CREATE GROUP ops")
    db.execute("GRANT SELECT ON costs TO ops WHERE cost < 0")
    console.follow_link("Access")
    console.press("New account")
    console.press("Service")
    page.get_by_label("Name").fill("ci-bot")
    console.confirm("Create")
    expect(console.button("Drop ci-bot")).to_be_visible()
    console.press("Members of ops")
    page.get_by_role("combobox", name="Account").select_option("ci-bot")
    console.confirm("Add")
    expect(page.get_by_role("row").filter(has_text="ci-bot")).to_contain_text("ops")

    console.follow_link("Tokens")
    console.press("New token")
    page.get_by_role("combobox", name="Account").select_option("ci-bot")
    console.confirm("Create")
    with server.client(page.get_by_text(re.compile("^rowtide_")).inner_text()) as bot:
        assert bot.get("/v1/whoami").json()["groups"] == ["ops"]
        console.press("Close")
        page.get_by_role("row").filter(has_text="ci-bot").get_by_role("button").click()
        console.confirm("Revoke")
        expect(page.get_by_role("row").filter(has_text="ci-bot")).to_have_count(0)
        assert bot.get("/v1/whoami").status_code == 401

    console.follow_link("Grants")
    console.press("New grant")
    page.get_by_role("combobox", name="Account").select_option("ops")
    page.get_by_label("Object").select_option("main.costs")
    page.get_by_label("Only these columns").fill("owner, cost")
    page.get_by_label("Only rows where").fill("owner = current_user")
    console.confirm("Grant")
    added = page.get_by_role("row").filter(has_text="owner, cost")
    expect(added).to_contain_text("owner = current_user")
    added.get_by_role("button").click()
    console.confirm("Revoke")
    expect(added).to_have_count(0)
    assert granted() == [(None, "cost < 0")]

    console.press("New grant")
    page.get_by_role("combobox", name="Account").select_option("ops")
    page.get_by_label("Object").select_option("ALL METRICS")
    console.confirm("Grant")
    console.press("Revoke SELECT on ALL METRICS from ops")
    console.confirm("Revoke")
    expect(console.button("Revoke SELECT on ALL METRICS from ops")).to_have_count(0)
    assert granted() == [(None, "cost < 0")]

    console.follow_link("Accounts")
    console.press("Drop ops")
    console.confirm("Drop")
    expect(console.button("Drop ops")).to_have_count(0)
    assert granted() == []


def test_every_page_suits_an_account_with_no_grants_and_then_one_with_few(visitor, db):
    db.execute("""
        CREATE TABLE pay (owner TEXT PRIMARY KEY, grade INT, salary INT);
        INSERT INTO pay VALUES ('pat', 1, 100), ('sam', 2, 200);
        CREATE USER pat""")
    [made] = db.execute("CREATE TOKEN FOR pat")
    visitor.log_in(made["token"])
    nothing = "pat has not been granted any"
    texts = [
        nothing,
        nothing,
        "No producers to see",
        "What is true now?",
        "Write a query to see its plan",
        "No jobs to see",
        "No logs to see",
        nothing,
        "Only an admin sees policies",
        "An admin must first add a storage element",
        "No accounts are kept here yet",
        "Nothing is in suspense",
        "Your account",
    ]
    for title, text in zip(PAGES, texts, strict=True):
        visitor.follow_link(title)
        expect(visitor.page.get_by_role("heading", level=1)).to_have_text(title)
        visitor.shows(text)
    expect(visitor.page.get_by_role("row")).to_have_count(2)
    expect(visitor.page.get_by_role("main").get_by_role("button")).to_have_count(0)

    assert visitor.unexpected_errors() == []
    visitor.expect_failed_requests("403", "404")
    db.execute("GRANT SELECT (owner, grade) ON pay TO pat WHERE owner = current_user")
    db.execute("CREATE TABLE idle (n INT); GRANT SELECT ON idle TO pat")
    visitor.follow_link("Overview")
    visitor.shows("as far as your grants show")
    expect(visitor.page.locator(".rate .figure-value")).to_have_text(NOTHING)
    db.execute("DROP TABLE idle")
    visitor.follow_link("SQL")
    visitor.shows("SELECT * FROM main.pay")
    visitor.page.get_by_role("link", name="What is true now?").click()
    visitor.has_cells(["pat", 1])
    visitor.follow_link("Tables")
    visitor.has_cells(["pat", 1])
    visitor.follow_link("Columns")
    visitor.shows("INTEGER")
    visitor.follow_link("Versions")
    visitor.shows("needs SELECT on all of main.pay")
    visitor.open_tab("Producers")
    visitor.shows("_origin")
    expect(visitor.page.get_by_role("alert")).to_have_count(0)


def test_keys_reach_every_page_which_fits_a_phone_and_the_theme_is_kept(visitor, server):
    visitor.log_in(server.token)
    page = visitor.page
    page.set_viewport_size({"width": 390, "height": 844})
    for key, title in zip("otpserjlcdbua", PAGES, strict=True):
        page.get_by_role("main").press("g")
        page.keyboard.press(key)
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        expect(page.get_by_text("Loading…")).to_have_count(0)
        assert page.get_by_role("main").evaluate("(main) => main.scrollWidth") <= 390, title
    page.keyboard.press("?")
    visitor.shows("Go to Lineage")
    page.keyboard.press("Escape")

    expect(page.locator("html")).to_have_css("color-scheme", "light")
    visitor.press("Menu")
    visitor.press("Switch theme")
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
