"""Jobs that cannot be charged yet: in suspense with a reason, or set aside while charging is paused."""

from collections.abc import Iterable
from typing import NamedTuple

from rowtide_agents.applications import Arrivals, Suspension, Turn

_PLACE = "source_file", "source_line", "job_id"
_LONGEST_PATH = 4096


class Waiter(NamedTuple):
    frozen: bytes | None
    """None for a job that has been deleted."""
    entry_id: str | None = None
    reason: str | None = None


class Waiting:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._store = turn.store("waiting", Waiter)
        self._counters = turn.store("suspense", int)
        self._suspended: list[Suspension] = []
        self._released: list[str] = []
        self.page = self._store.page

    def among(self, run_ids: Iterable[str]) -> set[str]:
        if not self._store.page(limit=1):
            return set()
        self._store.load(wanted := list(run_ids))
        return {each for each in wanted if self._store.get(each)}

    def frozen(self, run_ids: list[str]) -> list[bytes]:
        """The rows of those that wait."""
        self._store.load(run_ids)
        return [waiter.frozen for waiter in map(self._store.get, run_ids) if waiter and waiter.frozen]

    def set_aside(self, run_id: str, frozen: bytes | None) -> None:
        self._store.put(run_id, Waiter(frozen, (self._store.get(run_id) or Waiter(None)).entry_id))

    def suspend(self, run_id: str, arrivals: Arrivals, row: int, reason: str) -> None:
        before, frozen = self._store.get(run_id) or Waiter(None), arrivals.frozen(row)
        if (before.frozen, before.reason) != (frozen, reason):
            entry_id = before.entry_id or f"{run_id}#{self._count('last', 1)}"
            self._store.put(run_id, Waiter(frozen, entry_id, reason))
            if not before.entry_id:
                self._count("open", 1)
            file, line, job_id = (arrivals.rows[each][row].as_py() for each in _PLACE)
            place = (file or "accounting.jobs")[:_LONGEST_PATH], line or 0
            self._suspended.append(Suspension(entry_id, f"job {job_id}: {reason}", *place, frozen))

    def load(self, run_ids: Iterable[str]) -> None:
        self._store.load(run_ids)

    def end(self, run_id: str) -> None:
        if waiter := self._store.get(run_id):
            self._store.put(run_id, None)
            if waiter.entry_id:
                self._released.append(waiter.entry_id)
                self._count("open", -1)

    def forget_discarded(self) -> None:
        runs = {entry_id: entry_id.rpartition("#")[0] for entry_id in self._turn.settled("jobs")}
        self._store.load(runs.values())
        for entry_id, run_id in runs.items():
            if (waiter := self._store.get(run_id)) and waiter.entry_id == entry_id:
                self._store.put(run_id, None)
                self._count("open", -1)

    def has_suspended(self) -> bool:
        return bool(self._counters.get("open"))

    def _count(self, name: str, change: int) -> int:
        self._counters.put(name, number := (self._counters.get(name) or 0) + change)
        return number

    def close(self) -> None:
        self._turn.suspend("jobs", self._suspended)
        self._turn.release("jobs", self._released)
