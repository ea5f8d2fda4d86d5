"""How a connector is doing, in the words of SHOW."""

from typing import NamedTuple

from rowtide.catalog.connectors import Connector
from rowtide.connectors.protocol import Backlog
from rowtide.coordination.heartbeats import Heard

PATIENCE_SECONDS = 3


class Status(NamedTuple):
    connector: Connector
    state: str
    backlog: Backlog
    error: str | None


def state_of(connector: Connector, heard: Heard | None) -> str:
    if connector.state != "ready" or connector.paused:
        return "paused" if connector.state == "ready" else connector.state
    if not (heard and heard.attended):
        return "no worker"
    if heard.heartbeat.status == "failing":
        return "retrying" if heard.heartbeat.transient else "failed"
    return heard.heartbeat.status


def staleness(source: Connector) -> str | None:
    """A table that only a pattern chose may go without stopping the others, but not without a word."""
    if not source.missing:
        return None
    more = f" and {len(source.missing) - 5:,} more" if source.missing[5:] else ""
    return (
        f"Out of date, as the database has dropped or renamed them: {', '.join(source.missing[:5])}{more}. "
        f"Bring them back, or let go of them with ALTER SOURCE {source.name} RESET."
    )
