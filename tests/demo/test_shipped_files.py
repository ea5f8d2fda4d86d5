"""What can be checked of the Prometheus and Grafana files with nothing running."""

import re
import shutil
import subprocess
from collections import Counter

import pytest
import yaml

from tests.demo import grafana
from tests.demo.prometheus import SHIPPED, configure
from tests.manual import PAGES
from tests.support import require


def promtool(*arguments):
    require(shutil.which("promtool"), "promtool")
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_accepts_the_configuration_and_its_rules(tmp_path):
    (tmp_path / "token").write_text("token")
    promtool("check", "config", "--lint=all", "--lint-fatal", configure(tmp_path, tmp_path / "token"))


def test_each_alert_is_tested_firing_and_quiet_and_is_in_the_manual():
    promtool("test", "rules", SHIPPED / "alerts.test.yml")
    [group] = yaml.safe_load((SHIPPED / "alerts.yml").read_text())["groups"]
    tests = yaml.safe_load((SHIPPED / "alerts.test.yml").read_text())["tests"]
    cases = {(case["alertname"], "exp_alerts" in case) for test in tests for case in test["alert_rule_test"]}
    assert cases == {(rule["alert"], fires) for rule in group["rules"] for fires in (True, False)}
    manual = PAGES["monitoring"].read_text()
    assert set(re.findall(r"`(Rowtide[A-Z]\w+)`", manual)) == {rule["alert"] for rule in group["rules"]}


@pytest.mark.parametrize("dashboard", grafana.DASHBOARDS.values(), ids=list(grafana.DASHBOARDS))
def test_a_dashboard_holds_together(dashboard):
    provisioned = grafana.DEPLOY / "grafana/provisioning/datasources/prometheus.yml"
    [source] = yaml.safe_load(provisioned.read_text())["datasources"]
    declared = {each["name"]: each for each in dashboard["templating"]["list"]}
    assert declared.pop("datasource")["current"]["value"] == source["uid"]
    used = {
        name for _, target in grafana.queries(dashboard) for name in re.findall(r"\$(\w+)", target["expr"])
    }
    assert used - {"__rate_interval", "__range"} == set(declared)

    panels = dashboard["panels"]
    assert len({panel["id"] for panel in panels}) == len(panels)
    assert [panel["title"] for panel in panels if panel["type"] != "row" and not panel["description"]] == []
    cells = Counter(
        (box["x"] + across, box["y"] + down)
        for box in (panel["gridPos"] for panel in panels)
        for across in range(box["w"])
        for down in range(box["h"])
    )
    assert cells == Counter((x, y) for x in range(24) for y in range(len(cells) // 24))
