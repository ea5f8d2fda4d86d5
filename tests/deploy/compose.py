"""Runs the services of docker-compose.yml as plain processes, changed only in hosts, ports and paths."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import yaml

from deploy.kafka.broker import fetch_kafka, free_port, last_lines
from tests.kafka_broker import QUICK_JAVA
from tests.support import require

PROJECT = Path(__file__).parents[2]
DOCKERFILE = (PROJECT / "deploy/Dockerfile").read_text()


def read_compose(folder, dotenv):
    """`docker-compose config`, on a copy that has none of a developer's own settings beside it."""
    require(shutil.which("docker-compose"), "docker-compose")
    shutil.copy(PROJECT / "docker-compose.yml", folder)
    (folder / "deploy").symlink_to(PROJECT / "deploy")
    (folder / ".env").write_text(dotenv)
    command = ["docker-compose", "config", "--format=json"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


class Container:
    """One replica of a service. Its volumes are folders in `root`, and it may name no other path."""

    def __init__(self, name, service, root, ports):
        self.name, self.service, self.ports = name, service, ports
        self.folder = root / name
        self.folder.mkdir()
        self.mounts = {}
        for volume in service["volumes"]:
            place = root / "volumes" / volume.get("source", name).strip("/")
            if volume["type"] == "bind":
                shutil.copytree(volume["source"], place)
            place.mkdir(parents=True, exist_ok=True)
            self.mounts[volume["target"]] = place

    def moved(self, text):
        text = re.sub(r"\b(?:kafka|server)(?=:\d)", "127.0.0.1", text)
        text = re.sub(rf"\b(?:{'|'.join(self.ports)})\b", lambda found: self.ports[found[0]], text)
        return re.sub(r"(?:^|(?<==))/(?!dev/).*", lambda found: str(self.path(found[0])), text)

    def path(self, inside):
        for target, place in self.mounts.items():
            if Path(inside).is_relative_to(target):
                return place / Path(inside).relative_to(target)
        raise AssertionError(f"{self.name} has no volume for {inside}")

    def on_loopback(self, text):
        return self.moved(text).replace("0.0.0.0", "127.0.0.1")

    def run(self, command, environment):
        with (self.folder / "output").open("w") as output:
            self.process = subprocess.Popen(
                command, env=environment, cwd=self.folder, stdout=output, stderr=output
            )

    @property
    def output(self):
        return (self.folder / "output").read_text()

    def wait_until_healthy(self):
        form, *check = self.service["healthcheck"]["test"]
        assert form == "CMD"
        require(shutil.which(check[0]), check[0])
        deadline = time.monotonic() + 120
        while subprocess.run(list(map(self.moved, check)), capture_output=True).returncode:
            assert self.process.poll() is None, last_lines(self.output)
            assert time.monotonic() < deadline, last_lines(self.output)
            time.sleep(0.1)


class Stack:
    def __init__(self, services, root):
        self.services, self.root = services, root
        self.ports = {port: str(free_port()) for port in ("9092", "9093", "8470", "9090")}
        self.containers = {}

    def url(self, port):
        return f"http://127.0.0.1:{self.ports[str(port)]}"

    def replicas(self, service):
        return [each for each in self.containers.values() if each.service is self.services[service]]

    def up(self):
        """Everything but Grafana. A service waits only for those that it says that it depends on."""
        starts = {
            "kafka": self._start_kafka,
            "server": self._start_rowtide,
            "worker": self._start_rowtide,
            "prometheus": self._start_prometheus,
        }
        for name, start in starts.items():
            service = self.services[name]
            for other in service.get("depends_on", {}):
                self.containers[other].wait_until_healthy()
            replicas = service.get("deploy", {}).get("replicas")
            for replica in [f"{name}-{number}" for number in range(replicas)] if replicas else [name]:
                container = Container(replica, service, self.root, self.ports | {"9470": str(free_port())})
                start(container)
                self.containers[replica] = container
        for container in self.containers.values():
            container.wait_until_healthy()

    def kill(self):
        for container in reversed(self.containers.values()):
            container.process.kill()
            container.process.wait()

    def _start_kafka(self, container):
        """As the image does: its wrapper turns the variables into properties, and formats the storage."""
        settings = dict(container.service["environment"])
        del settings["KAFKA_LOG4J_OPTS"]
        environment = os.environ | {name: container.on_loopback(value) for name, value in settings.items()}
        java = ["java", *QUICK_JAVA, settings["KAFKA_HEAP_OPTS"], "-cp", fetch_kafka() / "*"]
        empty = container.folder / "empty"
        empty.mkdir()
        folders = ["-D", empty, "-M", empty, "-F", container.folder]
        container.run([*java, "kafka.docker.KafkaDockerWrapper", "setup", *folders], environment)
        assert container.process.wait() == 0, container.output
        container.run([*java, "kafka.Kafka", container.folder / "server.properties"], environment)

    def _start_rowtide(self, container):
        service = container.service
        settings = dict(re.findall(r"^ENV ((?:ROWTIDE|XDG)_\w+)=(.*)", DOCKERFILE, re.MULTILINE))
        settings |= service["environment"] | {"TMPDIR": "/tmp"}
        is_server = service["command"][0] == "serve"
        if not is_server:
            del settings["ROWTIDE_ADMIN_TOKEN_FILE"]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("ROWTIDE_")}
        # The server keeps its host, since it refuses that one unless it is told why it is safe.
        arguments = map(container.moved if is_server else container.on_loopback, service["command"])
        container.run(
            [sys.executable, "-m", "rowtide_app", *arguments],
            inherited | {name: container.moved(value) for name, value in settings.items()},
        )

    def _start_prometheus(self, container):
        require(shutil.which("prometheus"), "prometheus")
        file = container.path("/etc/prometheus/prometheus.yml")
        config = yaml.safe_load(file.read_text())
        for job in config["scrape_configs"]:
            job |= {"scrape_interval": "1s", "scrape_timeout": "1s"}
            for static in job.get("static_configs", []):
                static["targets"] = list(map(container.moved, static["targets"]))
            if login := job.get("authorization"):
                login["credentials_file"] = container.moved(login["credentials_file"])
            for lookup in job.pop("dns_sd_configs", []):
                found = [replica for name in lookup["names"] for replica in self.replicas(name)]
                targets = [replica.moved(f"127.0.0.1:{lookup['port']}") for replica in found]
                job.setdefault("static_configs", []).append({"targets": targets})
        file.write_text(json.dumps(config))
        container.run(["prometheus", *map(container.on_loopback, container.service["command"])], os.environ)


def children_of(container):
    return psutil.Process(container.process.pid).children(recursive=True)
