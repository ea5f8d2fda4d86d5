"""docker-compose.yml, as far as it can be run without Docker."""

import json
import re
import signal
import tomllib

import httpx
import psutil
import pytest

import rowtide
from rowtide_agents.data import DataManager
from tests.deploy.compose import DOCKERFILE, PROJECT, Stack, children_of, read_compose
from tests.support import eventually

EXAMPLE = (PROJECT / ".env.example").read_text()


@pytest.fixture(scope="module")
def compose(tmp_path_factory):
    done = read_compose(tmp_path_factory.mktemp("project"), EXAMPLE + "GRAFANA_PASSWORD=chosen\n")
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


@pytest.fixture
def stack(compose, kafka_programs, tmp_path):
    stack = Stack(compose["services"], tmp_path)
    try:
        stack.up()
        yield stack
    finally:
        stack.kill()


def test_nothing_starts_until_a_password_is_chosen(tmp_path):
    done = read_compose(tmp_path, EXAMPLE)
    assert done.returncode
    assert "GRAFANA_PASSWORD" in done.stderr


def test_only_what_has_a_login_is_published_and_only_on_loopback(compose):
    services = compose["services"]
    ports = {(name, port["host_ip"]) for name, each in services.items() for port in each.get("ports", [])}
    assert ports == {("server", "127.0.0.1"), ("grafana", "127.0.0.1")}


@pytest.mark.parametrize(
    ("name", "neighbours"), [("kafka", {"server", "worker"}), ("prometheus", {"server", "worker", "grafana"})]
)
def test_what_has_no_login_is_reached_only_by_those_who_need_it(compose, name, neighbours):
    services = compose["services"]
    [network] = services[name]["networks"]
    assert compose["networks"][network]["internal"]
    assert "isolated" in compose["networks"][network]["driver_opts"].values()
    assert {other for other, each in services.items() if network in each["networks"]} == {name, *neighbours}


def test_every_service_is_pinned_checked_and_restarted_and_its_log_is_bounded(compose):
    for name, service in compose["services"].items():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"]), name
        assert service["healthcheck"]["test"], name
        assert service["restart"] == "unless-stopped", name
        assert service["logging"]["options"]["max-size"], name


def test_the_broker_is_the_one_that_the_tests_run_on(compose):
    [version] = re.findall(r"<kafka.version>(.*?)<", (PROJECT / "deploy/kafka/pom.xml").read_text())
    assert compose["services"]["kafka"]["image"] == f"apache/kafka:{version}"


def test_volumes_belong_to_those_who_need_them(compose):
    services = compose["services"]
    [group] = re.findall(r"^USER [1-9]\d*:(\d+)$", DOCKERFILE, re.MULTILINE)
    assert services["prometheus"]["group_add"] == [group]
    owned = " ".join(re.findall(r"install -d -o rowtide (.*)", DOCKERFILE)).split()
    mounted = {volume["target"] for name in ("server", "worker") for volume in services[name]["volumes"]}
    assert mounted - set(owned) == {"/tmp"}
    users = {
        name
        for name, service in services.items()
        if any(volume.get("source") == "scrape-token" for volume in service["volumes"])
    }
    assert users == {"server", "prometheus"}


def test_the_image_is_given_all_that_the_package_is_built_from():
    settings = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    needed = {
        *settings["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"],
        settings["project"]["readme"],
    }
    allowed = re.findall(r"^!(.*)", (PROJECT / ".dockerignore").read_text(), re.MULTILINE)
    assert set(allowed) == needed | {"LICENSE", "constraints.txt", "pyproject.toml"}


async def test_the_services_keep_a_view_and_files_are_scraped_and_stop_cleanly(stack):
    [server], workers = stack.replicas("server"), stack.replicas("worker")
    assert len(workers) == 2
    token = server.path("/var/lib/rowtide/admin-token").read_text().strip()
    with rowtide.connect(stack.url(8470), token=token) as db:
        db.execute("CREATE TABLE jobs (job_id BIGINT PRIMARY KEY, site TEXT)")
        db.execute("CREATE MATERIALIZED VIEW busy AS SELECT site, count(*) AS jobs FROM jobs GROUP BY site")
        db.publish("jobs", [{"job_id": number, "site": "RAL" if number else "PIC"} for number in range(3)])
        await eventually(lambda: not db.latest("FROM busy").warnings, every=0.2)
        assert {row["site"]: row["jobs"] for row in db.latest("FROM busy")} == {"RAL": 2, "PIC": 1}

        # The server has no worker, so the copy shows that the workers see its catalog and its stores.
        data, file = DataManager(db), stack.root / "hits"
        file.write_text("hits")
        for name in "AB":
            data.add_rse(name, str(server.path(f"/srv/stores/{name}")))
        data.add_scope("run")
        data.upload(file, rse="A", scope="run")
        assert data.wait(data.add_rule("run:hits", copies=2, rses="*").id, timeout=60).state == "OK"
        for worker in workers:
            assert len(list(worker.path("/srv/catalog").rglob("data-*.sqlite"))) == 1
            assert len(list(worker.path("/srv/stores").rglob("hits"))) == 2

    def scraped():
        targets = httpx.get(f"{stack.url(9090)}/api/v1/targets").json()["data"]["activeTargets"]
        return all(target["health"] == "up" for target in targets) and {each["scrapeUrl"] for each in targets}

    assert await eventually(scraped, every=0.2) == {
        f"{stack.url(8470)}/metrics",
        f"{stack.url(8470)}/metrics/sql",
        *(worker.moved("http://127.0.0.1:9470/metrics") for worker in workers),
    }

    def job_metrics():
        query = {"query": 'rowtide_metric_up{metric=~"monitor.*"} == 1'}
        return httpx.get(f"{stack.url(9090)}/api/v1/query", params=query).json()["data"]["result"]

    await eventually(job_metrics, every=0.2)
    from_a_page = httpx.get(f"{stack.url(9090)}/api/v1/targets", headers={"Origin": "https://example.org"})
    assert "Access-Control-Allow-Origin" not in from_a_page.headers

    stopping = [server, *workers]
    sandboxes = [child for container in stopping for child in children_of(container)]
    assert sandboxes
    for container in stopping:
        container.process.send_signal(signal.SIGTERM)
    assert [container.process.wait(30) for container in stopping] == [0, 0, 0]
    assert list(filter(psutil.Process.is_running, sandboxes)) == []
    assert [container.output for container in stopping if "Traceback" in container.output] == []
