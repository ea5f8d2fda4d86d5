"""Which producers are running now, by their heartbeats."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

from rowtide.concurrency.looks import Looks
from rowtide.coordination.log_clock import LogClock
from rowtide.coordination.soft_state import SoftState
from rowtide.log import Log

Kind: TypeAlias = Literal["primary", "on-demand"]

TOPIC = "_rowtide.producers"
EVERY_SECONDS: dict[Kind, float] = {"primary": 15, "on-demand": 5}
"""Queries wait for an on-demand producer that has died, so it speaks more often."""

_MISSED_BEATS = 3
_WRITTEN_AT_ONCE = 5000


class Present(NamedTuple):
    id: str
    """For an on-demand producer, that of its catalog entry."""
    kind: Kind
    table_id: str
    name: str
    """For a primary, its origin."""
    where: str | None
    account: str | None
    """The name, or None for a direct connection."""
    since: int
    last_heard: int
    """Both are in milliseconds, by the log's clock."""

    def has_lapsed(self, now: int) -> bool:
        return now - self.last_heard > _MISSED_BEATS * EVERY_SECONDS[self.kind] * 1000


class Instance(NamedTuple):
    """Several processes may serve one on-demand producer, and each speaks for itself."""

    producer_id: str
    id: str


_STORED = Present._fields[1:-1]


class Presence(SoftState):
    def __init__(self, log: Log, clock: LogClock) -> None:
        super().__init__(log, clock, TOPIC)
        self._heard: dict[str, dict[str, Present]] = {}
        self._unwritten: dict[Instance, Present | None] = {}
        self._writes = Looks(self._write_all)

    async def all(self) -> list[Present]:
        """One for each producer that has not lapsed, however many processes serve it."""
        await self._catch_up()
        now = await self.now() if self._heard else 0
        return [found for instances in self._heard.values() if (found := _together(instances, now))]

    async def has(self, producer_id: str) -> bool:
        await self._catch_up()
        instances = self._heard.get(producer_id)
        return bool(instances and _together(instances, await self.now()))

    async def knows(self, instance: Instance) -> bool:
        """Even if it has lapsed."""
        await self._catch_up()
        return instance.id in self._heard.get(instance.producer_id, ())

    async def publish(self, heartbeats: Mapping[Instance, Present | None]) -> None:
        """None says that it has left. Callers that wait together share one append."""
        self._unwritten |= heartbeats
        await self._writes.fresh()

    async def clear_lapsed(self) -> None:
        await self._catch_up()
        now = await self.now() if self._heard else 0
        lapsed = [
            Instance(producer_id, id)
            for producer_id, instances in self._heard.items()
            for id, each in instances.items()
            if each.has_lapsed(now)
        ]
        await self.publish(dict.fromkeys(lapsed))

    async def _write_all(self) -> None:
        unwritten = list(self._unwritten.items())
        for start in range(0, len(unwritten), _WRITTEN_AT_ONCE):
            some = unwritten[start : start + _WRITTEN_AT_ONCE]
            await self._write({"/".join(instance): _stored(each) for instance, each in some})
        # Only now, so that what a cancelled caller was writing for others is written by one of them.
        for instance, each in unwritten:
            if self._unwritten[instance] is each:
                del self._unwritten[instance]

    def _hear(self, key: str, heartbeat: dict[str, Any] | None, at: int) -> None:
        producer_id, id = key.split("/")
        instances = self._heard.setdefault(producer_id, {})
        if heartbeat:
            instances[id] = Present(
                id=producer_id, last_heard=at, **{name: heartbeat[name] for name in _STORED}
            )
        else:
            instances.pop(id, None)
        if not instances:
            del self._heard[producer_id]

    def _forget_all(self) -> None:
        self._heard = {}


def _stored(present: Present | None) -> dict[str, Any] | None:
    return {name: getattr(present, name) for name in _STORED} if present else None


def _together(instances: Mapping[str, Present], now: int) -> Present | None:
    if not (living := [each for each in instances.values() if not each.has_lapsed(now)]):
        return None
    oldest = min(living, key=lambda each: each.since)
    return oldest._replace(last_heard=max(each.last_heard for each in living))
