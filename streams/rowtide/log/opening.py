"""Opens the log that a URL names, and Rowtide's own topics in it."""

import os
import re
from pathlib import Path

from rowtide.errors import NotFound, SettingsError
from rowtide.log.interface import Log, Topic, TopicSpec
from rowtide.log.restored import as_restored

_NO_FOLDER = re.compile(r"kafka(:|//)|[^/\\]*:\d+/?(\?|$)|:memory:", re.IGNORECASE)


async def open_log(url: str | os.PathLike[str], *, timeout: float) -> Log:
    """Open a folder or a `kafka://` URL. No call waits more than `timeout` seconds for an answer."""
    log = await open_as_stored(url, timeout=timeout)
    try:
        return await as_restored(log)
    except BaseException:
        await log.close()
        raise


def require_existing(url: str) -> None:
    """For one who must not make a log by opening it."""
    from rowtide.log.embedded.database import FILE_NAME

    if url and "://" not in url and not _NO_FOLDER.match(url) and not Path(url, FILE_NAME).exists():
        raise NotFound(f"There is no log in {url}. Is --url right?")


async def open_as_stored(url: str | os.PathLike[str], *, timeout: float) -> Log:
    """Like `open_log`, but heedless of any restore from a backup."""
    location = os.fspath(url)
    scheme, separator, _ = location.partition("://")
    if not location:
        raise SettingsError("The URL is empty. Give a folder, or kafka://host:9092.")
    if not separator:
        if _NO_FOLDER.match(location):
            # Taken for a folder, it would acknowledge writes that never reach the cluster.
            raise SettingsError("A Kafka URL has the form kafka://host:9092. For a folder, begin with ./")
        from rowtide.log.embedded import EmbeddedLog

        return await EmbeddedLog.open(Path(location), timeout=timeout)
    if scheme.lower() == "kafka":
        from rowtide.log.kafka import KafkaLog

        return await KafkaLog.open(location, timeout=timeout)
    raise SettingsError(
        f"Rowtide cannot open {scheme}:// URLs. Give a folder, kafka://host:9092, or a server's URL."
    )


async def open_topic(log: Log, spec: TopicSpec) -> Topic:
    """Find it or make it. An unused one is checked, since whoever made it may let its records expire."""
    topic = await log.find_topic(spec.name)
    if topic is None or not any((await log.ends(topic.partitions)).values()):
        [topic] = await log.create_topics([spec])
    return topic
