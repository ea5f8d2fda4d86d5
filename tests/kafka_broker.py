"""Real Kafka for tests, administered through a client that shares no code with Rowtide's."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from deploy.kafka.broker import HOST, Broker, free_port, new_cluster_id

TIMEOUT = 30
KAFKAS_OWN_TOPICS = {"__consumer_offsets", "__transaction_state", "__share_group_state"}

# Tests make thousands of tiny, short-lived topics, and wait for each.
QUICK_SETTINGS = {
    "controller.quorum.append.linger.ms": 0,
    "group.coordinator.append.linger.ms": 0,
    "log.cleaner.backoff.ms": 300,
    "log.cleaner.dedupe.buffer.size": 16 * 1024 * 1024,
    "log.index.size.max.bytes": 64 * 1024,
    "log.initial.task.delay.ms": 0,
    "log.segment.delete.delay.ms": 1000,
    "num.io.threads": 4,
    "num.network.threads": 2,
    # Deleting a topic under a transaction can leave the broker waiting this long for its own markers.
    "request.timeout.ms": 5000,
}
QUICK_JAVA = (
    *("-Xms256m", "-Xmx1g", "-XX:-UsePerfData"),
    # The optimising compiler and a concurrent collector would take a core from the tests.
    *("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"),
    # Checking Kafka's classes is a third of its start.
    *("-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"),
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",  # It says when it has started.
)

QUICK_FAILOVER = {"broker.heartbeat.interval.ms": 300, "broker.session.timeout.ms": 4000}
EAGER_COMPACTION = {"segment.ms": "50", "max.compaction.lag.ms": "50", "min.cleanable.dirty.ratio": "0"}


def quick_broker(folder: Path, settings: Mapping[str, object] | None = None, **options: Any) -> Broker:
    """A broker tuned for tests, on free ports and not yet started."""
    return Broker(folder, settings={**QUICK_SETTINGS, **(settings or {})}, java_options=QUICK_JAVA, **options)


def quick_cluster(folder: Path, settings: Mapping[str, object], size: int = 3) -> list[Broker]:
    """Brokers that are controllers too, so that any one of three may fail. They must be started together."""
    controllers, cluster_id = {node + 1: f"{HOST}:{free_port()}" for node in range(size)}, new_cluster_id()
    shared = {
        "controller.quorum.voters": ",".join(f"{node}@{address}" for node, address in controllers.items()),
        "offsets.topic.replication.factor": size,
        "transaction.state.log.replication.factor": size,
        "transaction.state.log.min.isr": size // 2 + 1,
        **settings,
    }
    brokers = [quick_broker(folder / f"broker-{node}", shared, cluster_id=cluster_id) for node in controllers]
    for broker, (node, controller) in zip(brokers, controllers.items(), strict=True):
        broker.settings |= {
            "node.id": node,
            "listeners": f"PLAINTEXT://{broker.address},CONTROLLER://{controller}",
        }
    return brokers


def listen_behind(broker: Broker, proxy_port: int) -> int:
    """Give a broker a second port, which it returns, whose clients are told to come through the proxy."""
    port = free_port()
    broker.settings |= {
        "listeners": f"{broker.settings['listeners']},PROXIED://{HOST}:{port}",
        "advertised.listeners": f"PLAINTEXT://{broker.address},PROXIED://{HOST}:{proxy_port}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT,CONTROLLER:PLAINTEXT",
    }
    return port


class Admin:
    def __init__(self, address: str) -> None:
        self.client = AdminClient({"bootstrap.servers": address, "log_level": 0})

    def topics(self) -> set[str]:
        return set(self.client.list_topics(timeout=TIMEOUT).topics) - KAFKAS_OWN_TOPICS

    def delete_all_topics(self) -> None:
        deadline = time.monotonic() + TIMEOUT
        while names := self.topics():
            assert time.monotonic() < deadline, f"Kafka did not delete {sorted(names)}"
            for deletion in self.client.delete_topics(list(names)).values():
                # A topic is listed for a moment after it is deleted, so the listing is the judge.
                deletion.exception(TIMEOUT)

    def topic_config(self, topic: str) -> dict[str, str]:
        (described,) = self.client.describe_configs([ConfigResource("topic", topic)]).values()
        return {name: entry.value for name, entry in described.result(TIMEOUT).items()}

    def configure_topic(self, topic: str, config: Mapping[str, str]) -> None:
        entries = [
            ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
            for name, value in config.items()
        ]
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        self.client.incremental_alter_configs([resource])[resource].result(TIMEOUT)


@contextmanager
def eager_compaction(address: str, topic: str) -> Iterator[None]:
    admin = Admin(address)
    before = admin.topic_config(topic)
    admin.configure_topic(topic, EAGER_COMPACTION)
    try:
        yield
    finally:
        admin.configure_topic(topic, {name: before[name] for name in EAGER_COMPACTION})
