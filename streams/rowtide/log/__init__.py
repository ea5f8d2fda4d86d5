"""The log: partitioned topics of records, in a folder or on Kafka."""

from rowtide.log.interface import (
    MAX_RECORD_BYTES,
    Batch,
    Log,
    Membership,
    Partition,
    Positions,
    Reader,
    Records,
    Topic,
    TopicSpec,
    Transaction,
    Writer,
)
from rowtide.log.opening import open_log, open_topic
from rowtide.log.spans import read_span

__all__ = [
    "MAX_RECORD_BYTES",
    "Batch",
    "Log",
    "Membership",
    "Partition",
    "Positions",
    "Reader",
    "Records",
    "Topic",
    "TopicSpec",
    "Transaction",
    "Writer",
    "open_log",
    "open_topic",
    "read_span",
]
