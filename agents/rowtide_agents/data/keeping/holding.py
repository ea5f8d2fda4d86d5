"""One file's replicas, locks and transfers. Nothing else changes them, so their counters cannot drift."""

from datetime import datetime

from rowtide_agents.data.catalog.mapping import EPOCH
from rowtide_agents.data.catalog.rows import (
    Account,
    File,
    Lock,
    LockState,
    Replica,
    ReplicaState,
    Rse,
    Rule,
    Scope,
    Transfer,
    TransferState,
)
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.checksums import Digest
from rowtide_agents.data.keeping.elements import Elements
from rowtide_agents.data.keeping.rule_states import count_lock
from rowtide_agents.data.keeping.usage import usage_of

_RECOVERY, _RECOVERY_PRIORITY = "Recovery", 5


def digest_in(file: File) -> Digest:
    return Digest(file.bytes, file.adler32, file.md5)


class Holding:
    def __init__(self, work: Work, elements: Elements, file: File) -> None:
        self.file = file
        self.replicas: dict[str, Replica] = {}
        self.locks: list[Lock] = []
        self.transfers: dict[str, Transfer] = {}
        self._work = work
        self._elements = elements

    @property
    def good(self) -> list[str]:
        return [rse for rse, replica in self.replicas.items() if replica.state == "AVAILABLE"]

    def sources(self, expression: str | None) -> list[str]:
        allowed = self._elements.matching(expression or "*")
        return [rse for rse in self.good if rse in allowed and allowed[rse].can_read]

    def obstacle(self, rse: str, sources: str | None) -> str | None:
        """Why no transfer to there can start."""
        if not self._elements.all[rse].can_write:
            return f"{rse} is closed to writing."
        if not self.sources(sources):
            return f"No copy can be read{f' at {sources}' if sources else ''}."
        return None

    def lock(self, rule: Rule, rse: str, *, repairs: int = 0) -> None:
        replica, file = self._replica(rse), self.file
        state: LockState = "OK" if replica.state == "AVAILABLE" else "REPLICATING"
        lock = self._work.add(Lock(file.did, rule.id, rse, state, rule.account, file.bytes, repairs))
        self.locks.append(lock)
        self._count(lock, 1)
        if replica.uploader and self._may_take_over(rule, replica.uploader):
            self._hand_to(replica, None)
        replica.tombstone = None
        if replica.state == "BEING_DELETED":
            self._set_state(replica, "UNAVAILABLE")
        self.fetch(rse, rule)

    def unlock(self, lock: Lock, *, purge: bool = False) -> None:
        self.locks.remove(lock)
        self._work.remove(lock)
        self._count(lock, -1)
        if not self.is_wanted(lock.rse):
            self.release(lock.rse, purge=purge)

    def release(self, rse: str, *, purge: bool = False) -> None:
        """No upload keeps this copy any more. A transfer that is running ends first, so it leaves nothing."""
        self._hand_to(replica := self.replicas[rse], None)
        if replica.locks:
            return
        if (transfer := self.transfers.get(rse)) and transfer.state == "QUEUED":
            self.give_up(rse, None)
        if replica.state == "AVAILABLE":
            replica.tombstone = EPOCH if purge else replica.accessed_at or replica.created_at

    def fetch(self, rse: str, rule: Rule | None) -> None:
        """Queue a transfer, unless the copy is there or on its way. It waits out any deletion."""
        replica, work = self.replicas[rse], self._work
        if replica.state not in ("UNAVAILABLE", "BAD"):
            return
        sources = rule.sources if rule else None
        if obstacle := self.obstacle(rse, sources):
            self._set_locks(rse, "STUCK", obstacle)
            return
        activity, priority = (rule.activity, rule.priority) if rule else (_RECOVERY, _RECOVERY_PRIORITY)
        start = max(work.now, replica.busy_until or work.now)
        transfer = Transfer(self.file.did, rse, "QUEUED", replica.bytes, activity, priority, work.now, start)
        transfer.rule_id, transfer.sources = rule.id if rule else None, sources
        self.transfers[rse] = work.add(transfer)
        self._set_state(replica, "COPYING")
        self._set_locks(rse, "REPLICATING")

    def arrive(self, rse: str, *, uploader: str | None = None) -> None:
        """A good copy is there."""
        replica, work = self._replica(rse), self._work
        self._end_transfer(rse, "DONE")
        if replica.state != "AVAILABLE":
            self._set_state(replica, "AVAILABLE")
            replica.created_at, replica.error, replica.busy_until = work.now, None, None
        self._set_locks(rse, "OK")
        if uploader and not replica.uploader:
            rules = (work.one(Rule, lock.rule_id) for lock in self.locks if lock.rse == rse)
            if not any(self._may_take_over(rule, uploader) for rule in rules):
                self._hand_to(replica, uploader)
        if replica.locks or replica.uploader:
            replica.tombstone = None
        if self.file.state == "LOST":
            self.file.state = "AVAILABLE"
        for lock in (each for each in self.locks if each.state == "STUCK"):
            if (rule := work.one(Rule, lock.rule_id)).state == "STUCK" and rule.sources:
                rule.retry_at = work.now

    def give_up(self, rse: str, error: str | None) -> None:
        """On its transfer. With no error, that is no longer wanted."""
        self.transfers[rse].error = error
        self._end_transfer(rse, "FAILED" if error else "CANCELLED")
        self._set_state(replica := self.replicas[rse], "UNAVAILABLE")
        replica.error = error
        self._set_locks(rse, "STUCK", error)

    def spoil(self, rse: str, fault: str, seen: datetime) -> bool:
        """A copy is not good after all, unless it has been written again since `seen`. It is then healed."""
        replica = self.replicas.get(rse)
        if not replica or replica.state != "AVAILABLE" or replica.created_at != seen:
            return False
        self._set_state(replica, "BAD")
        replica.error, replica.tombstone, replica.busy_until = fault, None, None
        self._work.tell("bad-copy", did=replica.did, rse=rse, bytes=replica.bytes, detail=fault)
        if self.file.state == "AVAILABLE" and not self.good:
            self.file.state = "LOST"
            self._work.tell("lost", did=replica.did, account=self.file.account, bytes=replica.bytes)
            self._release_all()
        elif self.is_wanted(rse):
            self.fetch(rse, None)
        return True

    def erase(self) -> None:
        self.file.state = "ERASED"
        self._release_all()

    def begin_deleting(self, rse: str, until: datetime) -> None:
        self._set_state(replica := self.replicas[rse], "BEING_DELETED")
        replica.tombstone, replica.busy_until, replica.error = EPOCH, until, None

    def end_deleting(self, rse: str) -> None:
        """A rule may have come to want it meanwhile."""
        (replica := self.replicas[rse]).busy_until = None
        if replica.state == "BEING_DELETED":
            self._set_state(replica, "UNAVAILABLE")
            self._work.remove(self.replicas.pop(rse))
        elif (transfer := self.transfers.get(rse)) and transfer.state == "QUEUED":
            transfer.due_at = self._work.now

    def is_wanted(self, rse: str) -> bool:
        return bool(self.replicas[rse].locks or self.replicas[rse].uploader)

    def settle(self) -> None:
        """Mark what may be deleted, and what must stay though nothing keeps it."""
        state, good = self.file.state, self.good
        is_awaited = self.transfers or any(lock.state != "OK" for lock in self.locks)
        for rse, replica in self.replicas.items():
            if replica.state == "COPYING":
                replica.tombstone = None
            elif not (replica.tombstone or self.is_wanted(rse)):
                replica.tombstone = EPOCH
            if not replica.tombstone or state == "ERASED":
                replica.kept_as = None
            elif replica.state == "AVAILABLE":
                replica.kept_as = "source" if is_awaited else "last copy" if len(good) == 1 else None
            else:
                # Something may yet be saved from what is left of a lost file, even where healing had begun.
                replica.kept_as = "last copy" if state == "LOST" else None
        if state == "ERASED" and not self.replicas:
            self._work.remove(self.file)

    def _may_take_over(self, rule: Rule, uploader: str) -> bool:
        """A mere reader could otherwise have the owner's copy deleted, by adding a rule and removing it."""
        return (
            rule.account in (uploader, self._work.one(Scope, self.file.scope).owner)
            or bool(rule.subscription)
            or self._work.one(Account, rule.account).is_admin
        )

    def _release_all(self) -> None:
        for lock in list(self.locks):
            self.unlock(lock, purge=True)
        for rse in self.replicas:
            self.release(rse, purge=True)

    def _replica(self, rse: str) -> Replica:
        if rse not in self.replicas:
            replica = Replica(self.file.did, rse, "UNAVAILABLE", self.file.bytes, self._work.now)
            self.replicas[rse] = self._work.add(replica)
        return self.replicas[rse]

    def _set_state(self, replica: Replica, state: ReplicaState) -> None:
        if change := (state != "UNAVAILABLE") - (replica.state != "UNAVAILABLE"):
            rse = self._work.one(Rse, replica.rse)
            rse.files, rse.bytes = rse.files + change, rse.bytes + change * replica.bytes
        replica.state = state

    def _set_locks(self, rse: str, state: LockState, error: str | None = None) -> None:
        for lock in (each for each in self.locks if each.rse == rse):
            rule = self._work.one(Rule, lock.rule_id)
            count_lock(rule, lock.state, -1)
            count_lock(rule, state, 1)
            lock.state, rule.error = state, error or rule.error
        if error:
            self.replicas[rse].error = error

    def _count(self, lock: Lock, change: int) -> None:
        count_lock(self._work.one(Rule, lock.rule_id), lock.state, change)
        usage = usage_of(self._work, lock.account, lock.rse)
        usage.files, usage.bytes = usage.files + change, usage.bytes + change * lock.bytes
        self.replicas[lock.rse].locks += change

    def _hand_to(self, replica: Replica, uploader: str | None) -> None:
        for account, sign in ((replica.uploader, -1), (uploader, 1)):
            if account:
                usage_of(self._work, account, replica.rse).uploaded_bytes += sign * replica.bytes
        replica.uploader = uploader

    def _end_transfer(self, rse: str, state: TransferState) -> None:
        if transfer := self.transfers.pop(rse, None):
            transfer.state, transfer.ended_at, transfer.claim = state, self._work.now, None
            if state == "DONE":
                transfer.copied_bytes, transfer.error = transfer.bytes, None
            self._work.conclude(transfer)
