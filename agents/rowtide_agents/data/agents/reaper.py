"""The Reaper deletes copies that nothing keeps."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import TypeAlias

from rowtide_agents.data.agents import deletions
from rowtide_agents.data.agents.crews import STREAMS, Crew, Leash
from rowtide_agents.data.agents.deletions import Deletion
from rowtide_agents.data.agents.patrols import Patrol
from rowtide_agents.data.catalog.database import Catalog
from rowtide_agents.data.catalog.rows import Rse
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.keeping.holdings import holdings
from rowtide_connectors.storage import StorageError

Action: TypeAlias = Callable[[Deletion], None]

_SHARE_SECONDS = 15


class Reaper(Patrol):
    def _due_at(self, work: Work, rse: Rse) -> datetime | None:
        return deletions.due_at(work, rse, counting_leases=False) if rse.can_delete else None

    def _go_round(self, rse: str, crew: Crew, leash: Leash) -> None:
        reap(self._catalog, rse, partial(_among, crew), leash)

    def _give_up(self, rse: str) -> None:
        _rest(self._catalog, rse, f"{rse}, or a store with another copy, does not answer.")


def _among(crew: Crew, action: Action, batch: Sequence[Deletion]) -> None:
    """One of the crew is the caller."""
    parts = filter(None, (batch[start :: STREAMS - 1] for start in range(STREAMS - 1)))
    list(crew.map(partial(_in_turn, action), parts))


def _in_turn(action: Action, batch: Sequence[Deletion]) -> None:
    """What there is no time for is left to the next round."""
    deadline = time.monotonic() + _SHARE_SECONDS
    for deletion in batch:
        if time.monotonic() < deadline:
            action(deletion)


def reap(
    catalog: Catalog,
    name: str,
    share: Callable[[Action, Sequence[Deletion]], None] = _in_turn,
    leash: Leash | None = None,
) -> None:
    """One round. It can be cut off anywhere: what it has marked is finished once the lease has run out."""
    leash = leash or Leash()
    with catalog.reading() as work:
        chosen = deletions.choose(work, rse) if (rse := work.get(Rse, name)) else []
    if not chosen:
        return
    try:
        chosen[0].depot.require_label()
    except StorageError as error:
        _rest(catalog, name, str(error))
        return
    share(partial(Deletion.look, on_chunk=leash.heed), chosen)
    if leash.is_stopped:
        return
    with catalog.writing() as work:
        marked = deletions.mark(work, chosen)
    share(Deletion.run, marked)
    with catalog.writing() as work:
        late = deletions.record(work, marked)
    for deletion, written_at in late:
        _make_good(catalog, deletion, written_at)


def _rest(catalog: Catalog, name: str, reason: str) -> None:
    with catalog.writing() as work:
        if rse := work.get(Rse, name):
            rse.resting_until = work.now + deletions.REST
            work.tell("deletion-failed", rse=name, detail=reason)


def _make_good(catalog: Catalog, deletion: Deletion, written_at: datetime) -> None:
    """If it took the newer copy, that is healed."""
    did, depot = deletion.did, deletion.depot
    with suppress(StorageError):
        if fault := depot.fault_of(did, deletion.digest, reading=False):
            with catalog.writing() as work, holdings(work, [did]) as held:
                for holding in held.values():
                    holding.spoil(depot.name, fault.detail, written_at)
