"""The Reaper deletes copies that nothing keeps. Each storage element has rounds of its own."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial

from rowtide_agents.applications import Shift
from rowtide_agents.data.agents import deletions
from rowtide_agents.data.agents.crews import STREAMS, Crews
from rowtide_agents.data.agents.deletions import Deletion
from rowtide_agents.data.agents.rounds import catalog_of, soonest
from rowtide_agents.data.catalog.database import Catalog
from rowtide_agents.data.catalog.rows import Rse
from rowtide_connectors.storage import StorageError

_SHARE_SECONDS = 15
_CLOSING_SECONDS = 2


class Reaper:
    def __init__(self, shift: Shift) -> None:
        self._catalog = catalog_of(shift)
        self._wake = shift.wake
        self._crews = Crews("reaper")
        self._stop = threading.Event()
        self._rounds: dict[str, Future[None]] = {}

    def step(self) -> float:
        for rse in [name for name, each in self._rounds.items() if each.done()]:
            self._rounds.pop(rse).result()
        with self._catalog.reading() as work:
            idle = [] if work.is_paused else work.find(Rse, Rse.c.can_delete, Rse.c.rse.not_in(self._rounds))
            dues = {rse.rse: deletions.due_at(work, rse, counting_leases=False) for rse in idle}
        for rse, due in dues.items():
            if due and due <= work.now:
                self._rounds[rse] = self._crews.submit(
                    rse, partial(reap, self._catalog, rse, self._share, self._stop)
                )
                self._rounds[rse].add_done_callback(lambda _: self._wake())
        self._crews.dismiss(keeping=self._rounds)
        later = soonest(due for rse, due in dues.items() if rse not in self._rounds)
        return (later - work.now).total_seconds() if later else math.inf

    def _share(self, action: Callable[[Deletion], None], batch: Sequence[Deletion]) -> None:
        parts = filter(None, (batch[start :: STREAMS - 1] for start in range(STREAMS - 1)))
        for each in [
            self._crews.submit(part[0].depot.name, partial(in_turn, action, part)) for part in parts
        ]:
            each.result()

    def close(self) -> None:
        self._stop.set()
        wait(self._rounds.values(), _CLOSING_SECONDS)
        self._crews.dismiss()


def in_turn(action: Callable[[Deletion], None], batch: Sequence[Deletion]) -> None:
    """What there is no time for is left to the next round."""
    deadline = time.monotonic() + _SHARE_SECONDS
    for deletion in batch:
        if time.monotonic() < deadline:
            action(deletion)


def reap(
    catalog: Catalog,
    name: str,
    share: Callable[[Callable[[Deletion], None], Sequence[Deletion]], None] = in_turn,
    stop: threading.Event | None = None,
) -> None:
    """One round. It can be cut off anywhere: what it has marked is finished once the lease has run out."""
    with catalog.reading() as work:
        chosen = deletions.choose(work, rse) if (rse := work.get(Rse, name)) else []
    if not chosen:
        return
    try:
        chosen[0].depot.require_label()
    except StorageError as error:
        with catalog.writing() as work:
            if rse := work.get(Rse, name):
                rse.resting_until = work.now + deletions.REST
                work.tell("deletion-failed", rse=name, detail=str(error))
        return
    share(partial(Deletion.look, stop=stop), chosen)
    if stop and stop.is_set():
        return
    with catalog.writing() as work:
        marked = deletions.mark(work, chosen)
    share(Deletion.run, marked)
    with catalog.writing() as work:
        deletions.record(work, marked)
