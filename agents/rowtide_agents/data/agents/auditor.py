"""The Auditor checks every copy now and then, so that one which is lost is healed while another is left."""

from contextlib import suppress
from datetime import datetime, timedelta

from rowtide_agents.data.agents.checks import ABANDONED, check_some, note_failure
from rowtide_agents.data.agents.crews import Crew, Leash
from rowtide_agents.data.agents.patrols import Patrol
from rowtide_agents.data.agents.rounds import soonest
from rowtide_agents.data.catalog.database import Catalog
from rowtide_agents.data.catalog.rows import Audit, Rse
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.depots import depot_of
from rowtide_agents.data.keeping.elements import CHECK_DAYS, READ_DAYS
from rowtide_connectors.storage import StorageError


class Auditor(Patrol):
    def _due_at(self, work: Work, rse: Rse) -> datetime | None:
        return due_at(work, rse)

    def _go_round(self, rse: str, crew: Crew, leash: Leash) -> None:
        audit(self._catalog, rse, crew, leash)

    def _give_up(self, rse: str) -> None:
        note_failure(self._catalog, rse, f"{rse} does not answer.")


def due(work: Work) -> datetime | None:
    return soonest(due_at(work, rse) for rse in work.find(Rse))


def due_at(work: Work, rse: Rse) -> datetime | None:
    check, read = _next_check(rse), _next_reading(rse)
    if not (rse.can_read and (check or read)):
        return None
    return begun.due_at if (begun := work.get(Audit, rse.rse)) else soonest([check, read])


def _next_check(rse: Rse) -> datetime | None:
    return _after(rse.checked_at, rse.attributes.get(CHECK_DAYS, "1"))


def _next_reading(rse: Rse) -> datetime | None:
    """To read a tape is slow, and to read a bucket is paid for."""
    is_dear = rse.type == "TAPE" or rse.url.startswith("s3://")
    return _after(rse.read_at, rse.attributes.get(READ_DAYS, "0" if is_dear else "30"))


def _after(last: datetime | None, days: str) -> datetime | None:
    return last + timedelta(days=int(days)) if last and int(days) else None


def audit(catalog: Catalog, name: str, crew: Crew, leash: Leash) -> None:
    """One part of a pass over a storage element. After a crash the pass goes on from its last whole part."""
    with catalog.writing() as work:
        if not (rse := work.get(Rse, name)):
            return
        is_reading = bool((reading := _next_reading(rse)) and reading <= work.now)
        begun = work.get(Audit, name) or work.add(Audit(name, "", is_reading, work.now))
        begun.is_reading &= bool(reading)
    try:
        part = check_some(
            catalog, rse, begun.checked_to, quick=not begun.is_reading, heal=True, crew=crew, leash=leash
        )
    except StorageError:
        return
    if not part.after:
        with suppress(StorageError):
            depot_of(work.catalog_id, rse).store.discard_older(work.now - ABANDONED)
    with catalog.writing() as work:
        for each in (each for each in part.findings if each.problem == "unreadable"):
            work.tell("check-failed", did=each.did, rse=name, detail=each.detail)
        if not (found := work.get(Audit, name)) or found.checked_to != begun.checked_to:
            return
        if part.after:
            [found.checked_to] = part.after
        else:
            work.remove(found)
            (rse := work.one(Rse, name)).checked_at = work.now
            rse.read_at = work.now if begun.is_reading else rse.read_at
