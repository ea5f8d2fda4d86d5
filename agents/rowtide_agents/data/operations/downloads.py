"""Downloads. Each is a use of its copy, which is then among the last to be deleted."""

from collections.abc import Iterator

from rowtide.errors import InputError, NotFound
from rowtide_agents.data.catalog.mapping import EPOCH
from rowtide_agents.data.catalog.rows import File, Replica, Rse
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.checksums import Mismatch
from rowtide_agents.data.depots import depot_of
from rowtide_agents.data.keeping.holding import digest_in
from rowtide_agents.data.keeping.holdings import holdings
from rowtide_agents.data.operations.actor import Actor
from rowtide_agents.data.operations.elements import find_rse
from rowtide_agents.data.operations.operation import Office, reads
from rowtide_agents.data.values import Did
from rowtide_connectors.storage import Missing


@reads
def locate(work: Work, actor: Actor, did: Did) -> list[str]:
    """The storage elements from which a file can be read, the best first."""
    return _readable(work, actor.file(work, did))


def _readable(work: Work, file: File) -> list[str]:
    good = [each for each in work.among(Replica, "did", [file.did]) if each.state == "AVAILABLE"]
    rses = [rse for rse in work.among(Rse, "rse", (each.rse for each in good)) if rse.can_read]
    if not rses:
        raise NotFound(f"{file.did} has no copy that can be read." if good else f"{file.did} is lost.")
    return [each.rse for each in sorted(rses, key=lambda each: (each.type == "TAPE", work.random.random()))]


def get(office: Office, did: str, rse: str | None) -> tuple[File, Iterator[bytes]]:
    """By default from the best copy. A bad one raises before its last chunk, and is then healed."""

    def chunks(replica: Replica) -> Iterator[bytes]:
        try:
            yield from depot.read(did, digest_in(file))
        except (Mismatch, Missing):
            if fault := depot.fault_of(did, digest_in(file)):
                with office.catalog.writing() as work, holdings(work, [did]) as held:
                    for holding in held.values():
                        holding.spoil(replica.rse, fault.detail, replica.created_at)
            raise

    with office.catalog.reading() as work:
        file = office.actor.file(work, did)
        element = find_rse(work, rse or _readable(work, file)[0])
        if not (replica := work.get(Replica, did, element.rse)) or replica.state != "AVAILABLE":
            raise NotFound(f"{did} has no good copy at {rse}.")
        if not element.can_read:
            raise InputError(f"{rse} is closed to reading.")
    depot = depot_of(work.catalog_id, element)
    office.catalog.uses.append((did, element.rse, work.now))
    return file, chunks(replica)


def record_uses(office: Office) -> None:
    """Many at once, since readers must not queue to write."""
    if office.catalog.uses:
        with office.catalog.writing() as work:
            taken = (office.catalog.uses.popleft() for _ in range(len(office.catalog.uses)))
            times = {(did, rse): at for did, rse, at in taken}
            for replica in work.among(Replica, "did", {did for did, _ in times}):
                if at := times.get((replica.did, replica.rse)):
                    replica.accessed_at = at
                    replica.tombstone = (
                        at if replica.tombstone and replica.tombstone != EPOCH else replica.tombstone
                    )
