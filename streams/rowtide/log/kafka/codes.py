"""What Kafka's error codes mean for a caller."""

from enum import IntEnum

from aiokafka.errors import kafka_errors

from rowtide.errors import LogError


class Code(IntEnum):
    UNKNOWN_SERVER_ERROR = -1
    NONE = 0
    OFFSET_OUT_OF_RANGE = 1
    UNKNOWN_TOPIC_OR_PARTITION = 3
    BROKER_NOT_AVAILABLE = 8
    REPLICA_NOT_AVAILABLE = 9
    INVALID_TOPIC = 17
    ILLEGAL_GENERATION = 22
    UNKNOWN_MEMBER_ID = 25
    REBALANCE_IN_PROGRESS = 27
    TOPIC_AUTHORIZATION_FAILED = 29
    TOPIC_ALREADY_EXISTS = 36
    INVALID_REPLICATION_FACTOR = 38
    POLICY_VIOLATION = 44
    CONCURRENT_TRANSACTIONS = 51
    TOPIC_DELETION_DISABLED = 73
    OFFSET_NOT_AVAILABLE = 78
    MEMBER_ID_REQUIRED = 79
    INVALID_RECORD = 87
    THROTTLING_QUOTA_EXCEEDED = 89
    UNKNOWN_TOPIC_ID = 100
    INCONSISTENT_TOPIC_ID = 103


_NAMES = {number: error.message for number, error in kafka_errors.items()} | {
    code.value: code.name for code in Code
}
_TRANSIENT = {number for number, error in kafka_errors.items() if error.retriable} | {
    Code.BROKER_NOT_AVAILABLE,
    Code.REPLICA_NOT_AVAILABLE,
    Code.CONCURRENT_TRANSACTIONS,
    Code.OFFSET_NOT_AVAILABLE,
    Code.THROTTLING_QUOTA_EXCEEDED,
    Code.UNKNOWN_TOPIC_ID,
    Code.INCONSISTENT_TOPIC_ID,
}


class TryAgain(Exception):
    """A broker is down, or the cluster is changing. `Cluster.persist` catches it, so it never escapes."""


def check(code: int, action: str, detail: str | None = None) -> None:
    """Raise what a response's code calls for. `action` completes "Kafka refused to"."""
    if code in _TRANSIENT:
        raise TryAgain(f"it could not {action} ({_NAMES[code]})")
    if code != Code.NONE:
        raise refusal(code, action, detail)


def refusal(code: int, action: str, detail: str | None = None) -> LogError:
    return LogError(f"Kafka refused to {action}: {detail or _NAMES.get(code, f'error code {code}')}")
