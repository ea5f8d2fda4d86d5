"""One demo, as a newcomer uses it, and as a real Prometheus and the dashboards see it."""

import asyncio
import os
import re
import sqlite3
import subprocess
from contextlib import closing

import httpx
import pytest
import yaml

from rowtide_agents.data import DataManager
from tests.accounting.desk.desk import Desk
from tests.demo import grafana, prometheus
from tests.demo.running import ROWTIDE, started
from tests.support import eventually


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with started(tmp_path_factory.mktemp("demo") / "it's $here") as demo:
        yield demo
        demo.process.terminate()
        assert demo.ending() == (0, "")


@pytest.fixture(scope="module")
def db(demo):
    with demo.connect() as db:
        yield db


@pytest.fixture(scope="module")
def scraper(demo, tmp_path_factory):
    """It also scrapes a second worker, and the server under a second name, as if there were two."""
    port, server = prometheus.free_port(), demo.url.removeprefix("http://")
    addresses = {
        "server:8470": [server, server.replace("127.0.0.1", "localhost")],
        "worker:9470": [f"127.0.0.1:{port}"],
    }
    command = [ROWTIDE, "--url", demo.folder / "data", "worker", "--metrics-port", str(port)]
    with (
        prometheus.running(
            tmp_path_factory.mktemp("prometheus"), demo.folder / "prometheus-token", addresses
        ) as scraper,
        subprocess.Popen(command) as worker,
    ):
        try:
            yield scraper
        finally:
            worker.terminate()


def test_the_link_logs_in_as_an_admin(demo):
    answer = httpx.get(f"{demo.url}/v1/whoami", headers={"Authorization": f"Bearer {demo.token}"})
    assert answer.json()["admin"]


async def test_the_commands_work_when_pasted_into_another_terminal(demo, db, tmp_path):
    await eventually(lambda: len(db.latest("FROM site_load")) == 7, every=0.2)
    commands = re.findall(r"^  \S.*\\\n(?:    .*\n)+", demo.welcome, re.MULTILINE)
    environment = os.environ | {"PATH": os.defpath, "ROWTIDE_URL": "elsewhere"}
    now, past, future = (
        subprocess.run(each, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
        for each in commands
    )
    assert [each.stderr for each in (now, past, future) if each.returncode] == []
    assert "percent_busy" in now.stdout
    assert "alpine" in now.stdout
    assert "alpine" in past.stdout
    assert len(re.findall("queued|running|done|failed", future.stdout)) == 30
    assert list(tmp_path.iterdir()) == []


def test_it_says_what_is_simulated_and_has_a_past(db):
    [simulation] = db.latest("SELECT description FROM simulation")
    assert "simulated" in simulation["description"]
    assert len(db.latest("FROM jobs_per_minute WHERE submitted > 0 AND done > 0")) >= 10
    levels = {row["level"] for row in db.history("SELECT DISTINCT level FROM monitor.logs")}
    assert levels >= {"DEBUG", "INFO", "WARNING", "ERROR"}


def test_the_machines_load_is_live(db):
    with db.continuous("SELECT memory_percent FROM machine_load") as loads:
        assert 0 < next(loads).row["memory_percent"] < 100


async def test_a_change_in_the_source_reaches_the_replica_through_a_view(demo):
    with closing(sqlite3.connect(demo.folder / "inventory.db", timeout=30)) as inventory, inventory:
        inventory.execute("UPDATE sites SET region = 'moved' WHERE site = 'fjord'")
    with closing(sqlite3.connect(demo.folder / "replica.db", timeout=30)) as replica:
        moved = await eventually(
            lambda: replica.execute("SELECT site FROM site_load WHERE region = 'moved'").fetchall(), every=0.2
        )
    assert moved == [("fjord",)]


def test_the_projects_account_sees_its_own_rows_alone(demo):
    with demo.connect((demo.folder / "genomics-token").read_text()) as db:
        for table in ("jobs", "monitor.jobs", "monitor.logs"):
            assert list(db.latest(f"SELECT DISTINCT owner FROM {table}")) == [{"owner": "genomics"}]


async def test_jobs_are_charged_live_and_a_pi_sees_their_own_projects(demo, db):
    def charged():
        [row] = db.latest("SELECT coalesce(sum(jobs), 0) AS jobs FROM accounting.usage")
        return row["jobs"]

    so_far = await eventually(charged)
    await eventually(lambda: charged() > so_far, timeout=60, every=0.5)
    genomics = Desk(demo.url, (demo.folder / "genomics-token").read_text())
    assert sorted(await asyncio.to_thread(genomics.rows, "report", "project")) == [
        ("genomics",),
        ("sequencing",),
    ]
    balances = await asyncio.to_thread(Desk(demo.url, demo.token).rows, "balances")
    assert {row["outlook"] for row in balances} == {"lasts", "runs out"}
    assert all(float(row["held"]) for row in balances)


async def test_datasets_are_copied_charged_and_reaped_and_more_quota_frees_the_stuck_rule(demo, db):
    def has_happened(type):
        return len(db.history("FROM data.events WHERE type = ?", [type]))

    await eventually(lambda: has_stores(db), timeout=60, every=0.5)
    await eventually(lambda: has_happened("transfer-done") >= 6, timeout=60, every=0.5)
    await eventually(
        lambda: not list(demo.folder.glob("stores/*/genomics/reads.000001.*")), timeout=60, every=0.5
    )
    assert await eventually(lambda: has_happened("deletion-done") >= 9, timeout=60, every=0.5)
    storage = "FROM accounting.usage WHERE queue = 'storage' AND project = 'genomics' AND charged > 0"
    await eventually(lambda: len(db.latest(storage)), timeout=60, every=0.5)

    data = DataManager(db)
    [stuck] = data.list_rules(state="STUCK")
    assert "of quota left at ISLAND_DISK" in data.explain_rule(stuck.id).sentences[1]
    data.set_quota("genomics", "ISLAND_DISK", "10MB")
    assert (await asyncio.to_thread(data.wait, stuck.id, timeout=60)).locks_ok == 4


def has_stores(db):
    """Their metrics are the last part to be set up."""
    return "data_quota" in [row["name"] for row in db.execute("SHOW METRICS")]


def test_some_of_its_suspense_passes_a_retry(db):
    retried = db.retry_suspense("jobs")
    assert (retried.published, retried.remaining) == (3, 2)


async def test_every_table_that_is_published_to_has_a_retention_but_for_the_books(db):
    await eventually(lambda: has_stores(db), timeout=60, every=0.5)
    tables = [f"{row['database']}.{row['name']}" for row in db.execute("SHOW ALL TABLES")]
    tables = [name for name in tables if not name.startswith("accounting.")]
    definitions = {name: next(iter(db.execute(f"SHOW CREATE TABLE {name}")))["sql"] for name in tables}
    assert {name for name, sql in definitions.items() if "history_retention" not in sql} <= {
        "grid.simulation",
        "system.audit",
    }


@pytest.mark.parametrize("dashboard", grafana.DASHBOARDS.values(), ids=list(grafana.DASHBOARDS))
async def test_every_variable_and_every_panel_has_data(scraper, dashboard):
    def has_data():
        offered = {
            name: scraper.get(f"label/{label}/values", **{"match[]": series})
            for name, series, label in grafana.variables(dashboard)
        }
        empty[:] = [name for name, values in offered.items() if not values] + [
            title
            for title, target in grafana.queries(dashboard)
            for chosen in ({}, offered)
            if not scraper.numbers(grafana.interpolated(target["expr"], chosen), not target.get("instant"))
        ]
        return not empty

    empty = []
    await eventually(scraper.is_scraping, timeout=60, every=0.2)
    try:
        await eventually(has_data, timeout=60, every=1)
    finally:
        assert empty == []


async def test_the_dashboards_count_nothing_twice(scraper, db):
    def shown(dashboard, title):
        return scraper.numbers(grafana.interpolated(grafana.query_of(dashboard, title), {}))

    await eventually(scraper.is_scraping, timeout=60, every=0.2)
    await eventually(lambda: scraper.numbers("up") == [1] * 4, every=0.5)
    await eventually(lambda: shown("platform", "Workers") == [2], every=0.5)
    assert shown("platform", "Servers") == [2]
    assert shown("agents", "Connectors") == [2]
    assert shown("agents", "Agents") == [len(scraper.get("label/agent/values"))]
    suspended = sum(len(db.latest(f"FROM suspense({table})")) for table in ("jobs", "accounting.jobs"))
    await eventually(lambda: shown("platform", "In suspense") == [suspended], timeout=60, every=0.5)


async def test_every_metric_in_a_rule_or_a_panel_exists(scraper):
    [group] = yaml.safe_load((prometheus.SHIPPED / "alerts.yml").read_text())["groups"]
    expressions = [rule["expr"] for rule in group["rules"]]
    panels = [target["expr"] for each in grafana.DASHBOARDS.values() for _, target in grafana.queries(each)]
    named = set().union(*map(grafana.metrics_in, expressions + panels))

    await eventually(scraper.is_scraping, timeout=60, every=0.2)
    await eventually(lambda: scraper.numbers("up") == [1] * 4, every=0.5)
    # These are declared, and have no series until there is a PostgreSQL source or a policy.
    declared_only = {"rowtide_source_retained_bytes", "rowtide_policy_met"}
    assert declared_only <= set(scraper.get("metadata"))
    assert named - set(scraper.get("label/__name__/values")) <= declared_only
