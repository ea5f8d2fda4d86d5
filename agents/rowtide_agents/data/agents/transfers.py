"""A transfer's three parts: claim it in the catalog, copy the file, and record how that went."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

from rowtide.errors import Error
from rowtide_agents.data.agents.crews import STOPPED, Leash
from rowtide_agents.data.agents.rounds import earliest, now_if_any
from rowtide_agents.data.catalog.rows import Rse, Transfer
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.checksums import Digest, Mismatch
from rowtide_agents.data.depots import Depot, depot_of
from rowtide_agents.data.keeping.holding import Holding, digest_in
from rowtide_agents.data.keeping.holdings import holdings
from rowtide_connectors.storage import Missing, StorageError

LEASE = timedelta(seconds=60)
BACK_OFFS = timedelta(seconds=2), timedelta(seconds=10), timedelta(seconds=60)
"""Before each retry."""

_IS_QUEUED, _IS_RUNNING = Transfer.c.state == "QUEUED", Transfer.c.state == "RUNNING"


class Room(NamedTuple):
    """What may be claimed for one destination: so many files of any size, and then more if they are small."""

    any_files: int
    files: int
    bytes: int


@dataclass(eq=False)
class Job:
    did: str
    digest: Digest
    source: Depot
    source_written_at: datetime
    target: Depot
    claim: str
    claimed_at: datetime
    copied_bytes: int = 0
    leash: Leash = field(default_factory=Leash)
    is_reading: bool = False
    seconds: float = 0
    error: str | None = None
    is_source_to_blame: bool = False
    is_source_bad: bool = False

    def needs_renewing(self, now: datetime) -> bool:
        """Most are over before anyone could ask how they are doing."""
        return 0 < self.copied_bytes < self.digest.bytes or now - self.claimed_at > LEASE / 4

    def run(self) -> None:
        began = time.monotonic()
        try:
            self._copy()
        except Exception as error:
            self.error = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            self.is_source_to_blame = isinstance(error, StorageError) and error.store == self.source.name
        self.seconds = time.monotonic() - began

    def abandon(self) -> "Job":
        """It has stalled. Gives its outcome as a copy, which its thread cannot change if it ever goes on."""
        self.leash.is_stopped = True
        (silent := self.source if self.is_reading else self.target).shun()
        return replace(self, error=silent.silence, is_source_to_blame=silent is self.source)

    def _copy(self) -> None:
        self.leash.heed()
        try:
            self.target.write(self.did, self._chunks(), self.digest.bytes, self.claim)
        except (Mismatch, Missing) as error:
            if isinstance(error, Missing) and error.store != self.source.name:
                raise
            # The bytes may have gone wrong on their way, and a copy is not condemned for that.
            fault = self.source.fault_of(self.did, self.digest, on_chunk=self.leash.heed)
            self.error = fault.detail if fault else str(error)
            self.is_source_to_blame, self.is_source_bad = True, bool(fault)

    def _chunks(self) -> Iterator[bytes]:
        self.is_reading = True
        for chunk in self.source.read(self.did, self.digest):
            self.leash.heed()
            self.is_reading = False
            yield chunk
            self.is_reading = True
            self.copied_bytes += len(chunk)
        self.is_reading = False


def due(work: Work) -> datetime | None:
    """A running one counts, since it has yet to end."""
    return now_if_any(work, _IS_RUNNING) or next_start(work)


def next_start(work: Work) -> datetime | None:
    return earliest(work, Transfer.c.due_at)


def destinations(work: Work) -> list[str]:
    waiting = sa.exists().where(Transfer.c.rse == Rse.c.rse, _IS_QUEUED, Transfer.c.due_at <= work.now)
    return list(work.execute(sa.select(Rse.c.rse).where(waiting)).scalars())


def claim(work: Work, rooms: Mapping[str, Room]) -> list[Job]:
    """Each destination has its own share, so one that is dead or slow starves no other."""
    wanted, jobs = [], []
    for rse, room in rooms.items():
        queue = sa.select(Transfer.c.did, Transfer.c.bytes).order_by(
            Transfer.c.priority.desc(), Transfer.c.due_at
        )
        waiting, size = queue.where(Transfer.c.rse == rse, _IS_QUEUED, Transfer.c.due_at <= work.now), 0
        for number, (did, bytes) in enumerate(work.execute(waiting.limit(room.files)).all()):
            if (size := size + bytes) > room.bytes and number >= room.any_files:
                break
            wanted.append((did, rse))
    with holdings(work, (did for did, _ in wanted)) as held:
        for did, rse in wanted:
            if obstacle := held[did].obstacle(rse, held[did].transfers[rse].sources):
                held[did].give_up(rse, obstacle)
            else:
                jobs.append(_start(work, held[did], held[did].transfers[rse]))
    return jobs


def _start(work: Work, holding: Holding, transfer: Transfer) -> Job:
    def rank(rse: str) -> tuple[int, bool, float]:
        return transfer.failed_sources.count(rse), work.one(Rse, rse).type == "TAPE", work.random.random()

    source = min(holding.sources(transfer.sources), key=rank)
    transfer.state, transfer.source, transfer.claim = "RUNNING", source, (token := work.new_id())
    transfer.started_at, transfer.due_at = work.now, work.now + LEASE
    origin, target = (depot_of(work.catalog_id, work.one(Rse, each)) for each in (source, transfer.rse))
    return Job(
        transfer.did,
        digest_in(holding.file),
        origin,
        holding.replicas[source].created_at,
        target,
        token,
        work.now,
    )


def record(work: Work, jobs: Sequence[Job]) -> None:
    """One whose claim has passed to another is ignored. It can only have written the right bytes."""
    with holdings(work, (job.did for job in jobs)) as held:
        for job in jobs:
            if not (transfer := _claimed_by(job, held)):
                continue
            holding, rse = held[job.did], transfer.rse
            if job.error == STOPPED:
                _queue_again(work, holding, transfer, timedelta())
                continue
            work.tell(
                "transfer-failed" if job.error else "transfer-done",
                did=job.did,
                rse=rse,
                source=job.source.name,
                rule_id=transfer.rule_id,
                bytes=transfer.bytes,
                seconds=job.seconds,
                detail=job.error or transfer.activity,
            )
            if job.error:
                _fail(work, holding, transfer, job)
            else:
                holding.arrive(rse)


def _claimed_by(job: Job, held: Mapping[str, Holding]) -> Transfer | None:
    transfer = held[job.did].transfers.get(job.target.name) if job.did in held else None
    return transfer if transfer and transfer.claim == job.claim else None


def _fail(work: Work, holding: Holding, transfer: Transfer, job: Job) -> None:
    transfer.error = job.error
    if job.is_source_to_blame:
        transfer.failed_sources = [*transfer.failed_sources, job.source.name]
    is_spoilt = job.is_source_bad and holding.spoil(job.source.name, job.error or "", job.source_written_at)
    untried = set(holding.sources(transfer.sources)) - set(transfer.failed_sources)
    if is_spoilt or (job.is_source_to_blame and untried):
        _queue_again(work, holding, transfer, timedelta())
    elif transfer.attempts < len(BACK_OFFS):
        transfer.attempts += 1
        _queue_again(work, holding, transfer, BACK_OFFS[transfer.attempts - 1])
    else:
        holding.give_up(transfer.rse, job.error)


def _queue_again(work: Work, holding: Holding, transfer: Transfer, after: timedelta) -> None:
    transfer.state, transfer.due_at = "QUEUED", work.now + after
    transfer.claim, transfer.copied_bytes = None, 0
    if not holding.is_wanted(transfer.rse):
        holding.give_up(transfer.rse, None)


def renew(work: Work, jobs: Sequence[Job]) -> None:
    """Show their progress and keep their claims. Those that are no longer wanted, or no longer ours, stop."""
    with holdings(work, (job.did for job in jobs)) as held:
        for job in jobs:
            if not (transfer := _claimed_by(job, held)) or not held[job.did].is_wanted(transfer.rse):
                job.leash.is_stopped = True
            elif transfer.copied_bytes != job.copied_bytes or transfer.due_at < work.now + LEASE / 2:
                transfer.copied_bytes, transfer.due_at = job.copied_bytes, work.now + LEASE


class Draft(NamedTuple):
    depot: Depot
    did: str
    claim: str

    def discard(self) -> None:
        self.depot.store.discard(self.depot.path(self.did), self.claim)


def take_back(work: Work, *, every: bool) -> list[Draft]:
    """Queue again those whose Conveyor has fallen silent, or else all. Returns what they may have left."""
    lapsed = () if every else (Transfer.c.due_at <= work.now,)
    running, drafts = work.find(Transfer, _IS_RUNNING, *lapsed), []
    with holdings(work, (each.did for each in running)) as held:
        for transfer in running:
            depot = depot_of(work.catalog_id, work.one(Rse, transfer.rse))
            drafts.append(Draft(depot, transfer.did, transfer.claim or ""))
            _queue_again(work, held[transfer.did], transfer, timedelta())
    return drafts
