"""A sink's position, as its target keeps it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from rowtide.catalog.connectors import Connector
from rowtide.connectors.progress import dump_position, load_position
from rowtide.log import Positions


class Place(NamedTuple):
    offsets: Sequence[int]
    """In each partition of its table's topic, and last in its topic of retries."""
    current_at: int = 0
    """The log's time, in milliseconds, when it last had everything."""
    newest: int = 0
    """The latest time that any tuple has carried. One that arrives before then may lose to it."""
    covered: Sequence[int] = ()
    """In each partition of its table's tuples, the offset below which a snapshot has stood for them."""

    @classmethod
    def parse(cls, position: str | None, connector: Connector) -> Self | None:
        stored = position and load_position(position)
        if not stored or stored["epoch"] != connector.epoch:
            return None
        return cls(*(stored[name] for name in cls._fields))

    def text(self, connector: Connector) -> str:
        return dump_position(epoch=connector.epoch, **self._asdict())

    def positions(self, connector: Connector) -> Positions:
        partitions = (partition for topic in connector.inputs for partition in topic.partitions)
        return dict(zip(partitions, self.offsets, strict=True))
