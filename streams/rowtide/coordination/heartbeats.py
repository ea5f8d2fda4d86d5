"""What workers last said of their tasks, in a compacted topic."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

from rowtide.coordination.log_clock import LogClock
from rowtide.coordination.soft_state import SoftState
from rowtide.log import Log

EVERY_SECONDS = 5
"""How often a worker speaks for its tasks when nothing has happened to them."""

_TOPIC = "_rowtide.tasks"
_SILENCE_SECONDS = 6 * EVERY_SECONDS

Status: TypeAlias = Literal["starting", "running", "failing", "stopped"]


class TaskName(NamedTuple):
    agent_id: str
    number: int


WORKERS = "workers"
"""As an agent's id. Each worker speaks for a task of it, so that one which has no other is heard of too."""


class Heartbeat(NamedTuple):
    worker: str
    status: Status = "starting"
    """It is starting until its state is restored and it has made its first commit."""
    state_bytes: int = 0
    error: str | None = None
    transient: bool = False
    """Whether that error may pass by itself."""


class Heard(NamedTuple):
    heartbeat: Heartbeat
    age_seconds: float
    at: int
    """By the log's clock, in milliseconds."""

    @property
    def attended(self) -> bool:
        """Whether a worker still has the task, even if it is failing."""
        return self.heartbeat.status != "stopped" and self.age_seconds < _SILENCE_SECONDS


class Heartbeats(SoftState):
    def __init__(self, log: Log, clock: LogClock) -> None:
        super().__init__(log, clock, _TOPIC)
        self._last: dict[TaskName, tuple[Heartbeat, int, int]] = {}
        """With its time, and the count of gaps when it was heard."""

    async def all(self) -> dict[TaskName, Heard]:
        """A task that no worker has ever had is missing."""
        return await self._heard(lambda task, beat: True)

    async def of(self, agent_id: str) -> dict[int, Heard]:
        heard = await self._heard(lambda task, beat: task.agent_id == agent_id)
        return {task.number: each for task, each in heard.items()}

    async def any_worker(self) -> bool:
        heard = await self._heard(lambda task, beat: beat.status != "stopped")
        return any(each.attended for each in heard.values())

    async def _heard(self, wanted: Callable[[TaskName, Heartbeat], bool]) -> dict[TaskName, Heard]:
        await self._catch_up()
        last = [(task, beat, at) for task, (beat, at, _) in self._last.items() if wanted(task, beat)]
        now = await self.now() if last else 0
        return {task: Heard(beat, max(0, now - at) / 1000, at) for task, beat, at in last}

    async def publish(self, heartbeats: Mapping[TaskName, Heartbeat | None]) -> None:
        """None forgets the task."""
        await self._write(
            {
                f"{task.agent_id}/{task.number}": beat._asdict() if beat else None
                for task, beat in heartbeats.items()
            }
        )

    def _hear(self, key: str, heartbeat: dict[str, Any] | None, at: int) -> None:
        agent_id, _, number = key.rpartition("/")
        task = TaskName(agent_id, int(number))
        if heartbeat is None:
            self._last.pop(task, None)
        elif not self._is_superseded(task, beat := _load(heartbeat)):
            self._last[task] = beat, at, self._gaps

    def _forget_all(self) -> None:
        self._last = {}

    def _is_superseded(self, task: TaskName, heartbeat: Heartbeat) -> bool:
        """A task's last owner may say that it has stopped after the next has started."""
        known, _, gaps = self._last.get(task, (heartbeat, 0, 0))
        if gaps != self._gaps:
            # The known owner's own farewell may have been missed.
            return False
        return (
            heartbeat.status == "stopped" and known.worker != heartbeat.worker and known.status != "stopped"
        )


def _load(stored: dict[str, Any]) -> Heartbeat:
    # An error may name a file whose name is not UTF-8, which no result or scrape could hold.
    stored["error"] = stored["error"] and stored["error"].encode(errors="backslashreplace").decode()
    return Heartbeat(*(stored[field] for field in Heartbeat._fields))
