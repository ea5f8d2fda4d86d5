import shutil
import subprocess

from prometheus_client.parser import text_string_to_metric_families

from rowtide.survey.survey import Survey
from rowtide_agents.metrics import of_deployment
from tests.support import require


def samples(text, name):
    return _values(text_string_to_metric_families(text), name)


async def surveyed(engine, name):
    await engine.catalog.refresh()
    return _values(await of_deployment(engine, Survey(engine), 30), name)


def _values(families, name):
    """One metric's, by their labels' values in the order of the labels' names."""
    return {
        " ".join(value for _, value in sorted(each.labels.items())): each.value
        for family in families
        for each in family.samples
        if each.name == name
    }


def scrape(server, path="/metrics/sql", *, timeout=None):
    headers = {"X-Prometheus-Scrape-Timeout-Seconds": str(timeout)} if timeout else {}
    with server.client() as client:
        return client.get(path, headers=headers).raise_for_status().text


def by(result, column):
    return {row.pop(column): row for row in result}


def check_with_promtool(text):
    require(shutil.which("promtool"), "promtool")
    checked = subprocess.run(["promtool", "check", "metrics"], input=text.encode(), capture_output=True)
    assert checked.returncode == 0, checked.stderr.decode()
