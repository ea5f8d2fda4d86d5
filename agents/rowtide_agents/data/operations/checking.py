"""Compares a storage element with the catalog, both ways."""

import os
import time
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice, takewhile
from typing import Literal

from rowtide_agents.data.agents.crews import Crew
from rowtide_agents.data.catalog.rows import File, Replica, Reservation
from rowtide_agents.data.catalog.work import PAGE, Work, pages
from rowtide_agents.data.depots import Depot, depot_of, is_absence
from rowtide_agents.data.keeping.holding import Holding, digest_in
from rowtide_agents.data.keeping.holdings import holdings
from rowtide_agents.data.operations.elements import find_rse
from rowtide_agents.data.operations.operation import Office, inspects
from rowtide_agents.data.paths import dids_at
from rowtide_agents.data.values import After, RseName

_CALL_SECONDS = 5
_ABANDONED = timedelta(days=1)
MOST_UNREGISTERED = 10_000
_IS_CHECKED = (
    Replica.c.state.in_(["AVAILABLE", "BAD"])
    | (Replica.c.kept_as == "last copy")
    # An upload whose healing has failed has no rule to try again.
    | ((Replica.c.state == "UNAVAILABLE") & Replica.c.uploader.is_not(None))
)


@dataclass
class Finding:
    rse: str
    problem: Literal["missing", "corrupt", "unregistered", "recovered"]
    did: str | None
    path: str
    outcome: Literal["healing", "dropped", "lost", "registered", "left"]
    detail: str


@dataclass
class Checked:
    copies: int
    bytes: int
    findings: list[Finding]
    after: list[str] | None = None
    """There are more, which the same call checks when it is also given this."""


@inspects
def check_copies(
    office: Office, rse: RseName, *, quick: bool = False, heal: bool = True, after: After = None
) -> Checked:
    """For admins. Read some of its copies or, if `quick`, only compare their sizes. Bad ones are healed."""

    def fault_of(replica: Replica) -> str | Literal[False] | None:
        """False if there was no time for it."""
        if time.monotonic() > deadline and replica is not replicas[0]:
            return False
        is_doubted = replica.state != "AVAILABLE"
        return depot.fault_of(replica.did, digest_in(files[replica.did]), reading=is_doubted or not quick)

    office.actor.require_admin("check a storage element")
    with office.catalog.reading() as work:
        depot = depot_of(work.catalog_id, find_rse(work, rse))
        later = Replica.c.did > (after[0] if after else "")
        replicas = work.find(
            Replica, Replica.c.rse == rse, _IS_CHECKED, later, order=[Replica.c.did], limit=PAGE
        )
        files = {each.did: each for each in work.among(File, "did", (each.did for each in replicas))}
    depot.require_label(afresh=True)
    deadline = time.monotonic() + _CALL_SECONDS
    faults = list(takewhile(lambda each: each is not False, Crew(f"check {rse}").map(fault_of, replicas)))
    seen = replicas[: len(faults)]
    odd = [
        (each, fault or None)
        for each, fault in zip(seen, faults, strict=True)
        if fault or each.state != "AVAILABLE"
    ]
    with office.catalog.writing() as work, holdings(work, (each.did for each, _ in odd)) as held:
        found = (
            _settle(work, held[each.did], depot, each, fault, heal) for each, fault in odd if each.did in held
        )
        findings = list(filter(None, found))
    is_last = len(seen) == len(replicas) < PAGE
    return Checked(len(seen), sum(each.bytes for each in seen), findings, None if is_last else [seen[-1].did])


def _settle(
    work: Work, holding: Holding, depot: Depot, seen: Replica, fault: str | None, heal: bool
) -> Finding | None:
    """Nothing is made of a copy that has changed since it was looked at."""
    replica, rse, path = holding.replicas.get(seen.rse), seen.rse, depot.path(seen.did)
    if (
        not replica
        or (replica.state, replica.created_at) != (seen.state, seen.created_at)
        or holding.file.state == "ERASED"
    ):
        return None
    if not fault:
        if replica.busy_until and replica.busy_until > work.now:
            return None
        if heal:
            holding.arrive(rse, uploader=holding.file.account if holding.file.state == "LOST" else None)
        return Finding(
            rse, "recovered", seen.did, path, "registered" if heal else "left", "The copy is good again."
        )
    problem: Literal["missing", "corrupt"] = "missing" if is_absence(fault) else "corrupt"
    if problem == "missing" and replica.state == "UNAVAILABLE" and not replica.uploader:
        return None
    if not heal:
        return Finding(rse, problem, seen.did, path, "left", fault)
    if not holding.spoil(rse, fault, seen.created_at) and replica.uploader:
        holding.fetch(rse, None)
    if holding.file.state == "LOST":
        return Finding(rse, problem, seen.did, path, "lost", fault)
    return Finding(rse, problem, seen.did, path, "healing" if holding.is_wanted(rse) else "dropped", fault)


@inspects
def find_unregistered(office: Office, rse: RseName) -> list[Finding]:
    """For admins. Up to 10,000 files in its store that the catalog does not know. They are never deleted."""

    def unknown(listed: list[tuple[str, int]]) -> list[tuple[str, int]]:
        dids = [did for path, _ in listed if path.isascii() for did in dids_at(path, depot.naming)]
        with office.catalog.reading() as work:
            known = [each.did for each in work.among(Replica, "did", dids) if each.rse == rse]
            known += [each.did for each in work.among(Reservation, "did", dids) if each.until > work.now]
        paths = set(map(depot.path, known))
        return [(path, size) for path, size in listed if path not in paths]

    office.actor.require_admin("check a storage element")
    with office.catalog.reading() as work:
        depot = depot_of(work.catalog_id, find_rse(work, rse))
    depot.require_label(afresh=True)
    depot.store.discard_older(work.now - _ABANDONED)
    # One that has been deleted since it was listed is rightly unknown.
    found = ((path, size) for page in pages(depot.store.listing()) for path, size in unknown(page))
    there = ((path, size) for path, size in found if depot.store.size(path) is not None)
    return [
        Finding(
            rse,
            "unregistered",
            None,
            os.fsencode(path).decode(errors="backslashreplace"),
            "left",
            f"It has {size:,} bytes.",
        )
        for path, size in sorted(islice(there, MOST_UNREGISTERED))
    ]
