"""Reads many files' holdings at once, and sees to what follows from changing them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rowtide_agents.data.catalog.rows import File, Lock, Replica, Rule, Transfer
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.keeping.elements import Elements
from rowtide_agents.data.keeping.forgetting import forget
from rowtide_agents.data.keeping.hierarchy import reinstate, withdraw
from rowtide_agents.data.keeping.holding import Holding
from rowtide_agents.data.keeping.rule_states import reconsider


@contextmanager
def holdings(work: Work, dids: Iterable[str]) -> Iterator[dict[str, Holding]]:
    """By DID, for those that are files. Rows that are first read within the block are let go of after it."""
    with work.paging():
        elements = Elements(work)
        held = {
            file.did: Holding(work, elements, file) for file in work.among(File, "did", sorted(set(dids)))
        }
        for replica in work.among(Replica, "did", held):
            held[replica.did].replicas[replica.rse] = replica
        for lock in work.among(Lock, "did", held):
            held[lock.did].locks.append(lock)
        for transfer in work.among(Transfer, "did", held):
            held[transfer.did].transfers[transfer.rse] = transfer
        states = [(each.file, each.file.state) for each in held.values()]
        yield held
        if changed := [file for file, before in states if file.state != before]:
            _follow(work, changed)
        for holding in held.values():
            holding.settle()


def _follow(work: Work, changed: list[File]) -> None:
    withdraw(work, [file for file in changed if file.state == "LOST"])
    reinstate(work, [file for file in changed if file.state == "AVAILABLE"])
    forget(work, [file for file in changed if file.state == "ERASED"])
    for rule in work.among(Rule, "did", (file.did for file in changed)):
        if rule.state != "REMOVING":
            reconsider(work, rule, [rule.did])
