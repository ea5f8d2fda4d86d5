"""The metrics of data management, and the names that its dashboard asks for."""

import asyncio
from contextlib import suppress

import rowtide
from rowtide_agents.data import DataManager
from rowtide_app import data_metrics
from tests.demo import grafana
from tests.serving import Served
from tests.support import eventually

EXPECTED = {
    'data_rse_bytes{rse="A"}': 400,
    'data_rse_capacity_bytes{rse="A"}': 1000,
    'data_rse_unfinished_transfers{rse="A"}': 0,
    'data_rse_unfinished_transfers{rse="GONE"}': 1,
    'data_rules{state="OK"}': 1,
    'data_rules{state="SUSPENDED"}': 0,
    'data_queue_transfers{state="QUEUED"}': 1,
    'data_queue_bytes{state="QUEUED"}': 100,
    'data_work_transfers_total{rse="B"}': 3,
    'data_work_transferred_bytes_total{rse="B"}': 300,
    'data_work_deletions_total{rse="B"}': 3,
    'data_work_transfers_total{rse="GONE"}': 0,
    'data_work_transfer_failures_total{rse="B"}': 0,
    'data_quota_limit_bytes{account="admin",rse="A"}': 900,
    'data_quota_used_bytes{account="admin",rse="A"}': 400,
    "data_damage_lost_files_total": 0,
}


def work(db, folder):
    data = DataManager(db)
    data.add_rse("A", str(folder / "hidden-a"), capacity=1000)
    data.add_rse("B", str(folder / "hidden-b"))
    data.add_rse("GONE", str(folder / "hidden-c"))
    (folder / "hidden-c").rename(folder / "unmounted")
    for _ in range(2):
        db.execute(data_metrics.SQL)
    data.add_scope("s")
    data.set_quota("admin", "A", 900)
    for name in ("hidden1", "hidden2", "hidden3"):
        (folder / name).write_bytes(b"x" * 100)
        data.upload(folder / name, rse="A", scope="s", dataset="d")
    data.add_rule("s:d", copies=1, rses="A")
    rule = data.wait(data.add_rule("s:d", copies=1, rses="B").id, timeout=60)
    data.remove_rule(rule.id, now=True, purge=True)
    data.upload(folder / "hidden1", rse="A", scope="s", name="hidden4")
    data.add_rule("s:hidden4", copies=1, rses="GONE")
    with suppress(rowtide.Error):
        data.check("GONE")


async def test_the_figures_are_right_and_name_no_place_or_file(tmp_path):
    def scraped():
        text = client.get("/metrics/sql").text
        assert "hidden" not in text
        lines = (line.rsplit(" ", 1) for line in text.splitlines() if line.startswith("data_"))
        found.update({name: float(value) for name, value in lines})
        seen.update({name: found.get(name) for name in EXPECTED})
        failures = 'data_work_transfer_failures_total{rse="GONE"}', "data_damage_failed_checks_total"
        return seen == EXPECTED and all(map(found.get, failures))

    found, seen = {}, {}
    with Served(tmp_path / "log", worker=True) as server, server.client() as client:
        with rowtide.connect(server.url, token=server.token) as db:
            await asyncio.to_thread(work, db, tmp_path)
        try:
            await eventually(scraped, every=0.2)
        finally:
            assert seen == EXPECTED
    for title, target in grafana.queries(grafana.DASHBOARDS["data"]):
        assert grafana.metrics_in(target["expr"]) <= {name.partition("{")[0] for name in found}, title
