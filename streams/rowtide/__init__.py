"""Rowtide makes many publishers look like one live SQL database.

with rowtide.connect("./data") as db:
    db.publish("jobs", rows)
    db.latest("SELECT * FROM jobs WHERE job_id = ?", [7])
"""

from importlib import import_module
from typing import TYPE_CHECKING

from rowtide.errors import (
    AlreadyExists,
    ArchiveDamaged,
    ArchiveError,
    BadToken,
    CacheError,
    ConnectorError,
    Error,
    Fenced,
    Forbidden,
    FormatTooNew,
    IncompatibleSchema,
    InputError,
    LimitExceeded,
    LogError,
    LogUnavailable,
    MissingSource,
    NotFound,
    OpenTransaction,
    Outage,
    PositionLost,
    PublishIncomplete,
    PublishRefused,
    QueryError,
    Refusal,
    RowsForbidden,
    SchemaError,
    ServerUnavailable,
    SettingsError,
    TableChanged,
    TokenExpired,
    TooManySubscriptions,
    TopicGone,
    Unauthenticated,
)

if TYPE_CHECKING:
    from rowtide import aio
    from rowtide.blocking import Connection, OnDemand, Producer, Subscription, connect
    from rowtide.mediation.on_demand.request import Request
    from rowtide.publishing.publication import Published
    from rowtide.results import Result
    from rowtide.subscriptions.changes import Change
    from rowtide.suspense.settling import Retried

__all__ = [
    "AlreadyExists",
    "ArchiveDamaged",
    "ArchiveError",
    "BadToken",
    "CacheError",
    "Change",
    "Connection",
    "ConnectorError",
    "Error",
    "Fenced",
    "Forbidden",
    "FormatTooNew",
    "IncompatibleSchema",
    "InputError",
    "LimitExceeded",
    "LogError",
    "LogUnavailable",
    "MissingSource",
    "NotFound",
    "OnDemand",
    "OpenTransaction",
    "Outage",
    "PositionLost",
    "Producer",
    "PublishIncomplete",
    "PublishRefused",
    "Published",
    "QueryError",
    "Refusal",
    "Request",
    "Result",
    "Retried",
    "RowsForbidden",
    "SchemaError",
    "ServerUnavailable",
    "SettingsError",
    "Subscription",
    "TableChanged",
    "TokenExpired",
    "TooManySubscriptions",
    "TopicGone",
    "Unauthenticated",
    "aio",
    "connect",
]

_LOADED_ON_USE = {
    "Change": "rowtide.subscriptions.changes",
    "Connection": "rowtide.blocking",
    "OnDemand": "rowtide.blocking",
    "Producer": "rowtide.blocking",
    "Published": "rowtide.publishing.publication",
    "Request": "rowtide.mediation.on_demand.request",
    "Result": "rowtide.results",
    "Retried": "rowtide.suspense.settling",
    "Subscription": "rowtide.blocking",
    "connect": "rowtide.blocking",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> object:
    """Arrow, DuckDB and the rest take a while to import, so they wait until they are wanted."""
    if name == "aio":
        return import_module("rowtide.aio")
    if name in _LOADED_ON_USE:
        return getattr(import_module(_LOADED_ON_USE[name]), name)
    raise AttributeError(f"module 'rowtide' has no attribute {name!r}")
