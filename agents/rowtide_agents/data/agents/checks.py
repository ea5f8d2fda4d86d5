"""A check of some of a storage element's copies: look at each, and act on what is found."""

import time
from dataclasses import dataclass
from datetime import timedelta
from itertools import takewhile
from typing import Literal

from rowtide_agents.data.agents.crews import Crew, Leash
from rowtide_agents.data.catalog.database import Catalog
from rowtide_agents.data.catalog.rows import Audit, File, Replica, Rse
from rowtide_agents.data.catalog.work import PAGE, Work
from rowtide_agents.data.depots import Depot, Fault, depot_of
from rowtide_agents.data.keeping.holding import Holding, digest_in
from rowtide_agents.data.keeping.holdings import holdings
from rowtide_connectors.storage import StorageError

ABANDONED = timedelta(days=1)
"""A draft that has been still for this long is discarded."""

_REST = timedelta(hours=1)
_PART_SECONDS = 5
_IS_CHECKED = (
    Replica.c.state.in_(["AVAILABLE", "BAD"])
    | (Replica.c.kept_as == "last copy")
    # It is wanted, and is being healed or has failed to come.
    | (Replica.c.error.is_not(None) & ((Replica.c.locks > 0) | Replica.c.uploader.is_not(None)))
)

Outcome = Literal["healing", "dropped", "lost", "registered", "left"]


@dataclass
class Finding:
    rse: str
    problem: Literal["missing", "corrupt", "unreadable", "unregistered", "recovered"]
    did: str | None
    path: str
    outcome: Outcome
    detail: str


@dataclass
class Checked:
    copies: int
    bytes: int
    findings: list[Finding]
    after: list[str] | None = None
    """There are more, which the same call checks when it is also given this."""


def check_some(
    catalog: Catalog, rse: Rse, after: str, *, quick: bool, heal: bool, crew: Crew, leash: Leash
) -> Checked:
    """Those that come after this DID, for a few seconds. It raises if the store cannot be reached."""

    def look(replica: Replica) -> None:
        if time.monotonic() < deadline or replica is replicas[0]:
            digest, reading = digest_in(files[replica.did]), replica.state != "AVAILABLE" or not quick
            try:
                leash.heed()
                faults[replica.did] = depot.fault_of(
                    replica.did, digest, reading=reading, on_chunk=leash.heed
                )
            except StorageError as error:
                faults[replica.did] = error

    with catalog.reading() as work:
        depot, own = depot_of(work.catalog_id, rse), (Replica.c.rse == rse.rse, Replica.c.did > after)
        replicas = work.find(Replica, *own, _IS_CHECKED, order=[Replica.c.did], limit=PAGE)
        files = {each.did: each for each in work.among(File, "did", (each.did for each in replicas))}
    _reach(catalog, depot, rse)
    deadline, faults = time.monotonic() + _PART_SECONDS, dict[str, Fault | StorageError | None]()
    list(crew.map(look, replicas))
    seen = list(takewhile(lambda each: each.did in faults, replicas))
    if any(isinstance(each, StorageError) for each in faults.values()):
        # A file is called unreadable only where its store still answers.
        _reach(catalog, depot, rse)
    findings = []
    if odd := [each for each in seen if faults[each.did] or each.state != "AVAILABLE"]:
        with catalog.writing() as work, holdings(work, (each.did for each in odd)) as held:
            for each in (each for each in odd if each.did in held):
                findings.append(_settle(work, held[each.did], depot, each, faults[each.did], heal))
    is_last = len(seen) == len(replicas) < PAGE
    size = sum(each.bytes for each in seen)
    return Checked(len(seen), size, list(filter(None, findings)), None if is_last else [seen[-1].did])


def _reach(catalog: Catalog, depot: Depot, rse: Rse) -> None:
    try:
        depot.require_label(afresh=True)
    except StorageError as error:
        note_failure(catalog, rse.rse, str(error))
        raise
    if rse.error:
        with catalog.writing() as work:
            for each in work.among(Rse, "rse", [rse.rse]):
                each.error = None


def note_failure(catalog: Catalog, name: str, reason: str) -> None:
    """It is shown until a check gets through, and the Auditor tries again after a rest."""
    with catalog.writing() as work:
        if rse := work.get(Rse, name):
            rse.error = reason
            (work.get(Audit, name) or work.add(Audit(name, "", False, work.now))).due_at = work.now + _REST
            work.tell("check-failed", rse=name, detail=reason)


def _settle(
    work: Work, holding: Holding, depot: Depot, seen: Replica, fault: Fault | StorageError | None, heal: bool
) -> Finding | None:
    """Nothing is made of a copy that has changed since it was looked at."""
    replica, rse, path = holding.replicas.get(seen.rse), seen.rse, depot.path(seen.did)
    if (
        not replica
        or (replica.state, replica.created_at) != (seen.state, seen.created_at)
        or holding.file.state == "ERASED"
    ):
        return None
    if isinstance(fault, StorageError):
        return Finding(rse, "unreadable", seen.did, path, "left", str(fault))
    if not fault:
        if replica.state == "COPYING" or (replica.busy_until and replica.busy_until > work.now):
            return None
        if heal:
            holding.arrive(rse, uploader=holding.file.account if holding.file.state == "LOST" else None)
        outcome: Outcome = "registered" if heal else "left"
        return Finding(rse, "recovered", seen.did, path, outcome, "The copy is good again.")
    if fault.problem == "missing" and replica.state == "UNAVAILABLE" and not holding.is_wanted(rse):
        return None
    # An upload whose healing has failed has no rule to try again.
    if heal and not holding.spoil(rse, fault.detail, seen.created_at) and replica.uploader:
        holding.fetch(rse, None)
    return Finding(rse, fault.problem, seen.did, path, _outcome(holding, rse, heal), fault.detail)


def _outcome(holding: Holding, rse: str, heal: bool) -> Outcome:
    if rse in holding.transfers:
        return "healing"
    if heal and holding.file.state == "LOST":
        return "lost"
    return "dropped" if heal and not holding.is_wanted(rse) else "left"
