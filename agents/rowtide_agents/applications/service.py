"""An application that keeps a database of its own, and has agents that act on the world."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from rowtide.applications.databases import OwnDatabase
from rowtide.applications.finding import Blueprint


class Shift(NamedTuple):
    """What a duty is lent."""

    database: OwnDatabase
    wake: Callable[[], None]
    """Asks for a step, from any thread."""
    publish: Callable[[str, Sequence[Mapping[str, Any]]], None]
    """To any table, from a step. Rows that the table refuses go to its suspense."""


class Duty(Protocol):
    """Its methods block, on a thread of its own. Two may be at work at once, as when a worker has stalled."""

    def step(self) -> float:
        """Do some of what is due. Returns the seconds until more will be, unless something happens."""

    def close(self) -> None: ...


class Post(NamedTuple):
    start: Callable[[Shift], Duty]
    wakes_on: Sequence[str]
    """A tuple in any of these outputs brings a step."""
    rest_seconds: float = 0.1
    """After a step that has left nothing due, while work gathers."""


@dataclass(frozen=True, kw_only=True)
class Service(Blueprint):
    duties: Mapping[str, Post]
