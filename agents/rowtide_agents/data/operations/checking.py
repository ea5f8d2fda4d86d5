"""Compares a storage element with the catalog, both ways."""

import os
from itertools import islice

from rowtide_agents.data.agents.checks import ABANDONED, Checked, Finding, check_some
from rowtide_agents.data.agents.crews import Crew, Leash
from rowtide_agents.data.catalog.rows import Replica, Reservation
from rowtide_agents.data.catalog.work import pages
from rowtide_agents.data.depots import depot_of
from rowtide_agents.data.operations.elements import find_rse
from rowtide_agents.data.operations.operation import Office, inspects
from rowtide_agents.data.paths import dids_at
from rowtide_agents.data.values import After, RseName

MOST_UNREGISTERED = 10_000


@inspects
def check_copies(
    office: Office, rse: RseName, *, quick: bool = False, heal: bool = True, after: After = None
) -> Checked:
    """For admins. Read some of its copies or, if `quick`, only compare their sizes. Bad ones are healed."""
    office.actor.require_admin("check a storage element")
    with office.catalog.reading() as work:
        element = find_rse(work, rse)
    start, crew = after[0] if after else "", Crew(f"check {rse}")
    return check_some(office.catalog, element, start, quick=quick, heal=heal, crew=crew, leash=Leash())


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
    depot.store.discard_older(work.now - ABANDONED)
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
