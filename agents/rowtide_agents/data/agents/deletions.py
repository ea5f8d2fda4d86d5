"""A deletion's parts: choose a copy, see that another is there, mark it, delete it, and record that."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from rowtide.errors import Error
from rowtide_agents.data.agents.rounds import earliest, now_if_any, soonest
from rowtide_agents.data.catalog.mapping import EPOCH
from rowtide_agents.data.catalog.rows import File, Replica, Reservation, Rse, Transfer
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.checksums import Digest
from rowtide_agents.data.depots import Depot, depot_of
from rowtide_agents.data.keeping.elements import GREEDY, LAST_COPIES
from rowtide_agents.data.keeping.hierarchy import ruled
from rowtide_agents.data.keeping.holding import Holding, digest_in
from rowtide_agents.data.keeping.holdings import holdings

LEASE = timedelta(seconds=60)
REST = timedelta(minutes=10)
"""After a failure, for the copy or for its whole storage element."""

_BATCH = 400
_DELETING_SECONDS = 15
"""No deletion starts later after its mark, so that it lands within the lease, before any new copy can."""
_MOST_COUNTED = 10_000


@dataclass(eq=False)
class Deletion:
    did: str
    digest: Digest
    depot: Depot
    others: list[tuple[Depot, datetime]]
    """The file's other good copies that are open to reading, and when each was written."""
    witness: tuple[str, datetime] | None = None
    """One of those that has just been seen."""
    has_read: bool = False
    faults: list[tuple[str, str, datetime]] = field(default_factory=list)
    lease: datetime | None = None
    deadline: float = 0
    was_good: bool = False
    """By the catalog. One whose transfer was called off, or that is known to be bad, need not be there."""
    was_there: bool | None = None
    error: str | None = None
    seconds: float = 0

    def look(self, on_chunk: Callable[[], None] = lambda: None) -> None:
        """The catalog may be wrong about the other copies. One that will be left alone is read whole."""
        unseen = 0
        for depot, written_at in self.others:
            try:
                self.has_read = len(self.others) - len(self.faults) - unseen == 1
                fault = depot.fault_of(self.did, self.digest, reading=self.has_read, on_chunk=on_chunk)
                if not fault:
                    self.witness = depot.name, written_at
                    return
                self.faults.append((depot.name, fault.detail, written_at))
            except Error as error:
                self.error, unseen = f"No other copy could be seen. {error}", unseen + 1

    def run(self) -> None:
        if (began := time.monotonic()) < self.deadline:
            try:
                self.was_there = self.depot.delete(self.did)
            except Error as error:
                self.error = str(error)
            self.seconds = time.monotonic() - began


def due(work: Work) -> datetime | None:
    return soonest(due_at(work, rse) for rse in work.find(Rse, Rse.c.can_delete))


def due_at(work: Work, rse: Rse, *, counting_leases: bool = True) -> datetime | None:
    """A copy that is being deleted counts as work now, unless the question is when to start more."""
    if rse.resting_until and rse.resting_until > work.now:
        return rse.resting_until
    moments = []
    for wanted in _kinds(rse, _shortfall(work, rse)):
        is_free = _is_free(work) | (Replica.c.error.is_(None) if counting_leases else sa.false())
        if now_if_any(work, *wanted, is_free):
            return work.now
        moments.append(earliest(work, Replica.c.busy_until, *wanted))
    return soonest(moments)


def _is_free(work: Work) -> Any:
    return Replica.c.busy_until.is_(None) | (Replica.c.busy_until <= work.now)


def _shortfall(work: Work, rse: Rse) -> float:
    """The bytes to free, besides those that go whatever the space."""
    if rse.attributes.get(GREEDY) == "true":
        return float("inf")
    if rse.capacity is None or (needed := rse.min_free - (rse.capacity - rse.bytes)) <= 0:
        return 0
    going = Replica.c.kept_as.is_(None), Replica.c.tombstone == EPOCH, Replica.c.state != "UNAVAILABLE"
    some = sa.select(Replica.c.bytes).where(Replica.c.rse == rse.rse, *going).limit(_MOST_COUNTED).subquery()
    count, doomed = work.execute(sa.select(sa.func.count(), sa.func.sum(some.c.bytes))).one()
    # So many keep the next rounds busy, and each round would otherwise add up millions.
    return 0 if count == _MOST_COUNTED else max(0, needed - int(doomed or 0))


def _kinds(rse: Rse, shortfall: float) -> list[tuple[Any, ...]]:
    """What may be deleted, in the order in which it is."""
    age = Replica.c.tombstone >= EPOCH if shortfall else Replica.c.tombstone == EPOCH
    kept = [Replica.c.kept_as.is_(None), *([Replica.c.kept_as == "last copy"] * _takes_last_copies(rse))]
    return [(Replica.c.rse == rse.rse, each, age) for each in kept]


def _takes_last_copies(rse: Rse) -> bool:
    return rse.attributes.get(LAST_COPIES) == "true"


def choose(work: Work, rse: Rse) -> list[Deletion]:
    """The least recently used first, until enough would be free."""
    shortfall, chosen = _shortfall(work, rse), list[Replica]()
    for wanted in _kinds(rse, shortfall):
        oldest = Replica.layout.table.select().where(*wanted, _is_free(work)).order_by(Replica.c.tombstone)
        for replica in work.read(Replica, oldest.limit(_BATCH - len(chosen))):
            if replica.tombstone == EPOCH or shortfall > 0:
                chosen.append(replica)
                shortfall -= replica.bytes if replica.tombstone != EPOCH or replica.kept_as else 0
    dids, depot = [each.did for each in chosen], depot_of(work.catalog_id, rse)
    files = {file.did: file for file in work.among(File, "did", dids)}
    deletions = {did: Deletion(did, digest_in(files[did]), depot, []) for did in dids}
    needy = [each.did for each in chosen if _needs_witness(files[each.did], each)]
    readable = {each.rse: each for each in work.find(Rse, Rse.c.can_read, Rse.c.rse != rse.rse)}
    others = [each for each in work.among(Replica, "did", needy) if each.rse in readable]
    for other in sorted(others, key=lambda each: readable[each.rse].type == "TAPE"):
        if other.state == "AVAILABLE":
            there = depot_of(work.catalog_id, readable[other.rse])
            deletions[other.did].others.append((there, other.created_at))
    for did in needy:
        if not deletions[did].others:
            deletions[did].error = "No other copy is open to reading."
    return list(deletions.values())


def _needs_witness(file: File, replica: Replica) -> bool:
    """Even one that is called bad, which may yet be the best there is."""
    return file.state == "AVAILABLE" and replica.state != "UNAVAILABLE" and not replica.kept_as


def mark(work: Work, deletions: Sequence[Deletion]) -> list[Deletion]:
    """Those that may still be deleted, which no rule can then count on."""
    dids, marked = [each.did for each in deletions], []
    rses = {each.rse: each for each in work.find(Rse, Rse.c.can_delete) if not work.is_paused}
    uploads = {each.did: each.until for each in work.among(Reservation, "did", dids) if each.until > work.now}
    takers = {name for name, rse in rses.items() if _takes_last_copies(rse)}
    # A rule has no lock yet on a file that the Judge has still to see, or cannot place.
    awaited = ruled(work, [each.did for each in deletions if each.depot.name in takers])
    with holdings(work, dids) as held:
        for deletion in (each for each in deletions if each.did in held):
            holding, rse = held[deletion.did], deletion.depot.name
            for other, fault, written_at in deletion.faults:
                holding.spoil(other, fault, written_at)
                holding.settle()
            if rse not in rses or not (replica := holding.replicas.get(rse)):
                continue
            is_last = replica.kept_as == "last copy" and rse in takers
            is_busy = replica.busy_until and replica.busy_until > work.now
            if not replica.tombstone or is_busy or (replica.kept_as and not is_last):
                continue
            if deletion.did in uploads:
                replica.busy_until, replica.error = uploads[deletion.did], "It is being uploaded."
            elif is_last and deletion.did in awaited:
                replica.busy_until, replica.error = work.now + REST, "A rule waits for a copy of it."
            elif _needs_witness(holding.file, replica) and not _has_witness(holding, deletion):
                if deletion.error and not deletion.witness:
                    replica.busy_until, replica.error = work.now + REST, deletion.error
            else:
                if is_last:
                    holding.erase()
                deletion.lease, deletion.deadline = work.now + LEASE, time.monotonic() + _DELETING_SECONDS
                deletion.error, deletion.was_good = None, replica.state == "AVAILABLE"
                holding.begin_deleting(rse, deletion.lease)
                marked.append(deletion)
    return marked


def _has_witness(holding: Holding, deletion: Deletion) -> bool:
    """Another round may have taken a copy since the look, and left this witness alone and unread."""
    if len(set(holding.good) - {deletion.depot.name}) == 1 and not deletion.has_read:
        return False
    return any((rse, holding.replicas[rse].created_at) == deletion.witness for rse in holding.good)


def record(work: Work, deletions: Sequence[Deletion]) -> list[tuple[Deletion, datetime]]:
    """Returns those that were so late that they may have taken a newer copy, and when that was written."""
    late = []
    with holdings(work, (each.did for each in deletions)) as held:
        for deletion in deletions:
            holding, rse = held.get(deletion.did), deletion.depot.name
            replica = holding and holding.replicas.get(rse)
            if not (holding and replica):
                continue
            if replica.busy_until != deletion.lease:
                if replica.state == "AVAILABLE" and (deletion.was_there or deletion.error):
                    late.append((deletion, replica.created_at))
                continue
            facts: dict[str, Any] = {
                "did": replica.did,
                "rse": rse,
                "bytes": replica.bytes,
                "seconds": deletion.seconds,
            }
            if deletion.error:
                replica.busy_until, replica.error = work.now + REST, deletion.error
                work.tell("deletion-failed", detail=deletion.error, **facts)
            elif deletion.was_there is None:
                replica.busy_until = None
            else:
                holding.end_deleting(rse)
                if rse not in holding.replicas:
                    work.retract(Transfer(replica.did, rse, "DONE", 0, "", 0, work.now, work.now))
                if deletion.was_there or deletion.was_good:
                    work.tell("deletion-done" if deletion.was_there else "deletion-not-found", **facts)
    return late
