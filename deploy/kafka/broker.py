"""Runs one Apache Kafka broker on loopback, without Docker. It needs Java 17 and, the first time, Maven."""

import argparse
import base64
import fcntl
import hashlib
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

HERE = Path(__file__).resolve().parent
HOST = "127.0.0.1"
START_SECONDS = 90
STOP_SECONDS = 30

ONE_NODE = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "group.initial.rebalance.delay.ms": 0,
}
SYNCING = {"log.flush.interval.messages": 1}
"""Kafka acknowledges before it syncs, and here no other broker has a copy."""


class BrokerError(Exception):
    """Kafka could not be fetched or started."""


class Broker:
    """A KRaft broker whose data, settings and log are in `folder`. It may be stopped and started again."""

    def __init__(
        self,
        folder: Path,
        *,
        port: int | None = None,
        settings: Mapping[str, object] | None = None,
        java_options: Sequence[str] = ("-Xmx1g",),
        format_options: Sequence[str] = (),
        cluster_id: str | None = None,
    ) -> None:
        self.folder = folder.resolve()
        self.port = port or free_port()
        self.address = f"{HOST}:{self.port}"
        self.log_file = self.folder / "broker.log"
        controller = f"{HOST}:{free_port()}"
        self.settings: dict[str, object] = {
            **ONE_NODE,
            "log.dirs": self.folder / "topics",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "controller.quorum.voters": f"1@{controller}",
            **(settings or {}),
        }
        self._java_options = java_options
        self._format_options = [f"--cluster-id={cluster_id or new_cluster_id()}", *format_options]
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def process(self) -> subprocess.Popen[bytes] | None:
        return self._process

    def start(self) -> None:
        """Return once the broker is ready for clients."""
        self.launch()
        try:
            deadline = time.monotonic() + START_SECONDS
            while not self.is_ready():
                if time.monotonic() > deadline:
                    raise self._did_not_start()
                time.sleep(0.05)
        except BaseException:
            self.kill()
            raise

    def launch(self) -> None:
        require_program("java")
        if not is_free(self.port):
            raise BrokerError(f"Port {self.port} is in use. Is Kafka running already?")
        java = ["java", *self._java_options, "-cp", str(fetch_kafka() / "*")]
        self.folder.mkdir(parents=True, exist_ok=True)
        properties = self.folder / "server.properties"
        properties.write_text("".join(f"{name}={value}\n" for name, value in self.settings.items()))
        if not (self.folder / "topics" / "meta.properties").exists():
            tool = [*java, "kafka.tools.StorageTool", "format", f"--config={properties}"]
            run([*tool, *self._format_options], f"Kafka could not format {self.folder}")
        with self.log_file.open("wb") as log:
            self._process = subprocess.Popen(
                [*java, "kafka.Kafka", str(properties)], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def is_ready(self) -> bool:
        if self._process is None or self._process.poll() is not None:
            raise self._did_not_start()
        return "Kafka Server started" in self.log_file.read_text(errors="replace")

    def wait(self) -> None:
        """Block while the broker runs."""
        if self._process and self._process.wait():
            raise BrokerError(f"Kafka stopped. See {self.log_file}.")

    def stop(self) -> None:
        """Shut down cleanly, so that the next start needs no recovery."""
        if self._process:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_SECONDS)
        self.kill()

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def _did_not_start(self) -> BrokerError:
        log = self.log_file.read_text(errors="replace")
        return BrokerError(f"Kafka did not start. {self.log_file} ends:\n{last_lines(log)}")


def fetch_kafka() -> Path:
    """Return the folder of Kafka's jars, which Maven fills once for each version of pom.xml."""
    pom = HERE / "pom.xml"
    jars = HERE / "libs" / hashlib.sha256(pom.read_bytes()).hexdigest()[:12]
    with pom.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jars.exists():
            require_program("mvn")
            print("Fetching Apache Kafka with Maven. This happens once.", file=sys.stderr)
            # The folder takes its name last, so an interrupted download is never taken for a whole one.
            partial = jars.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            copy = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={partial}"]
            run(["mvn", "--batch-mode", "--quiet", f"--file={pom}", *copy], "Maven could not fetch Kafka")
            partial.rename(jars)
    return jars


def require_program(name: str) -> None:
    if not shutil.which(name):
        raise BrokerError(f"{name} is not on the PATH. Running Kafka needs Java 17 or later, and Maven.")


def run(command: Sequence[str], failure: str) -> None:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        raise BrokerError(f"{failure}:\n{last_lines(result.stdout)}")


def last_lines(text: str) -> str:
    """The end of a program's output, without Java's stack frames."""
    return "\n".join([line for line in text.splitlines() if not line.startswith("\t")][-10:])


def new_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


def free_port() -> int:
    with socket.create_server((HOST, 0)) as server:
        return int(server.getsockname()[1])


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9092, help="default: %(default)s")
    parser.add_argument("--data", type=Path, default=HERE / "data", help="default: %(default)s")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            suppress(KeyboardInterrupt),
            Broker(arguments.data, port=arguments.port, settings=SYNCING) as broker,
        ):
            print(f"Kafka is ready at kafka://{broker.address}. Ctrl-C stops it.", flush=True)
            broker.wait()
    except BrokerError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
