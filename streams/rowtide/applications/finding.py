"""Finds applications through the `rowtide.applications` entry points."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from rowtide.errors import NotFound

if TYPE_CHECKING:
    from rowtide.applications.databases import OwnDatabase, Site


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    """Tables are named without their database, which has the application's name."""

    format: int
    """Of its tables and its state. A newer one is refused."""
    statements: Sequence[str]
    """They make its tables, each of one partition, and its grants. Each may be run again."""
    streams: Sequence[str] = ()
    """Its agent is given each of their tuples, once and in order."""
    references: Sequence[str] = ()
    """Small keyed tables. Each step sees their latest rows, which are no older than its tuples."""
    outputs: Sequence[str]
    """Only its agent writes these. A query of one waits for the agent, as it would for a view."""
    answers: Mapping[str, str] = field(default_factory=dict)
    """The outputs that answer one stream, so that a query waits only for that."""
    database: "Callable[[Site], OwnDatabase] | None" = None
    """If it has one of its own, its agent publishes that one's changes, and takes no steps."""
    duties: Collection[str] = ()
    """The agents that work on that database."""


@cache
def find(name: str) -> Blueprint:
    installed = entry_points(group="rowtide.applications")
    for entry in installed.select(name=name):
        blueprint: Blueprint = entry.load()
        return blueprint
    raise NotFound(f"There is no application {name[:40]}. There are: {', '.join(sorted(installed.names))}.")
