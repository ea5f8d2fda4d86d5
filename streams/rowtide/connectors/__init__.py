"""What a connector is written with. The rest of this package runs connectors, and is not for them."""

from rowtide.connectors.context import Context
from rowtide.connectors.events import Changes, Commit, Event, Input, Kept, Op, Present, Shape, Truncate
from rowtide.connectors.foreign import Foreign, Found, Request
from rowtide.connectors.gathering import Gathered
from rowtide.connectors.natives import native_type, with_native_type
from rowtide.connectors.options import Options, Secret, Url
from rowtide.connectors.protocol import Backlog, Copy, RowRefused, Sink, Source
from rowtide.errors import ConnectorError, Outage
from rowtide_schemas.schema import Column

__all__ = [
    "Backlog",
    "Changes",
    "Column",
    "Commit",
    "ConnectorError",
    "Context",
    "Copy",
    "Event",
    "Foreign",
    "Found",
    "Gathered",
    "Input",
    "Kept",
    "Op",
    "Options",
    "Outage",
    "Present",
    "Request",
    "RowRefused",
    "Secret",
    "Shape",
    "Sink",
    "Source",
    "Truncate",
    "Url",
    "native_type",
    "with_native_type",
]
