"""Sinks that keep a replica or a history in PostgreSQL, MySQL or SQLite, and what their sources share."""

from importlib import import_module
from typing import Any

_MODULES = {"MySQLSink": "mysql", "PostgresSink": "postgres", "SQLiteSink": "sqlite"}


def __getattr__(name: str) -> Any:
    """Each needs only its own driver."""
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
