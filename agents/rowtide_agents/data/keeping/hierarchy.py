"""What collections hold. Their totals and their rules follow each change."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from rowtide_agents.data.catalog.rows import Collection, Content, File, Gap, Rule
from rowtide_agents.data.catalog.work import Work, pages
from rowtide_agents.data.keeping.rule_states import reconsider

_LINKS_UP = sa.select(Content.c.child, Content.c.parent).where(
    Content.c.child.in_(sa.bindparam("some", expanding=True))
)


class Lineage:
    """The collections above some DIDs, as they were when it was made."""

    def __init__(self, work: Work, dids: Iterable[str]) -> None:
        self._parents: dict[str, list[str]] = {}
        self._above: dict[tuple[str, ...], frozenset[str]] = {}
        wanted = set(dids)
        while wanted:
            self._parents |= {did: [] for did in wanted}
            for page in pages(wanted):
                for child, parent in work.execute(_LINKS_UP, some=page).all():
                    self._parents[child].append(parent)
            wanted = {
                parent for did in wanted for parent in self._parents[did] if parent not in self._parents
            }

    def parents(self, did: str) -> list[str]:
        return sorted(self._parents[did])

    def above(self, did: str) -> frozenset[str]:
        if (parents := tuple(self._parents[did])) not in self._above:
            found, unvisited = set(), list(parents)
            while unvisited:
                if (each := unvisited.pop()) not in found:
                    found.add(each)
                    unvisited += self._parents[each]
            self._above[parents] = frozenset(found)
        return self._above[parents]

    def is_within(self, did: str, other: str) -> bool:
        return did == other or other in self.above(did)


def ruled(work: Work, dids: Sequence[str]) -> set[str]:
    """Those that some rule reaches."""
    lineage = Lineage(work, dids)
    chains = {did: {did, *lineage.above(did)} for did in dids}
    rules = work.among(Rule, "did", set().union(*chains.values()))
    tops = {rule.did for rule in rules if rule.state != "REMOVING"}
    return {did for did, chain in chains.items() if chain & tops}


def collections_within(did: str) -> sa.Select[str]:
    """It, and every one below it."""
    top = sa.select(Collection.c.did).where(Collection.c.did == did).cte("within", recursive=True)
    links = Content.layout.table.alias()
    below = sa.select(links.c.child).join(top, links.c.parent == top.c.did).where(~links.c.is_file)
    return sa.select(top.union(below).c.did)


def files_within(top: File | Collection) -> sa.Select[str]:
    """Their DIDs, each once."""
    if isinstance(top, File):
        return sa.select(File.c.did).where(File.c.did == top.did)
    files = sa.select(Content.c.child.label("did"))
    if top.type == "DATASET":
        return files.where(Content.c.parent == top.did)
    return files.where(Content.c.parent.in_(collections_within(top.did)), Content.c.is_file).distinct()


def link(work: Work, parent: Collection, children: Sequence[File | Collection]) -> None:
    _recount(work, parent, children, 1)
    for child in children:
        work.add(Content(parent.did, child.did, isinstance(child, File)))


def unlink(work: Work, parent: Collection, children: Sequence[File | Collection]) -> None:
    for page in pages(child.did for child in children):
        for content in work.find(Content, Content.c.parent == parent.did, Content.c.child.in_(page)):
            work.remove(content)
    _recount(work, parent, children, -1)


def withdraw(work: Work, gone: Sequence[File | Collection]) -> None:
    """From every collection, even a closed one. Those that they leave against their will are incomplete."""
    lineage, by_parent = Lineage(work, (each.did for each in gone)), defaultdict(list)
    for each in gone:
        for did in lineage.parents(each.did):
            by_parent[did].append(each)
    for did, children in by_parent.items():
        unlink(work, parent := work.one(Collection, did), children)
        missed = [each for each in children if parent.closed_at or parent.is_monotonic or _is_lost(each)]
        for each in missed:
            work.add(Gap(did, each.did))
        if missed and not parent.is_incomplete:
            parent.is_incomplete = True
            work.tell("incomplete", did=did, account=parent.account)


def reinstate(work: Work, found: Sequence[File]) -> None:
    """Files that were lost go back to the datasets that they left, even closed ones."""
    files, by_parent = {file.did: file for file in found}, defaultdict(list)
    for gap in (gaps := work.among(Gap, "child", files)):
        by_parent[gap.parent].append(files[gap.child])
    close_gaps(work, gaps)
    for did, children in by_parent.items():
        link(work, work.one(Collection, did), children)


def close_gaps(work: Work, gaps: Sequence[Gap]) -> None:
    for gap in gaps:
        work.remove(gap)
    for did in sorted({gap.parent for gap in gaps}):
        work.one(Collection, did).is_incomplete = bool(work.find(Gap, Gap.c.parent == did, limit=1))


def incomplete(work: Work) -> set[str]:
    """The collections that lack a member, and all those above them."""
    dids = set(work.execute(sa.select(Gap.c.parent).distinct()).scalars())
    return dids.union(*map(Lineage(work, dids).above, dids))


def _is_lost(child: File | Collection) -> bool:
    return isinstance(child, File) and child.state == "LOST"


def _recount(work: Work, parent: Collection, children: Sequence[File | Collection], sign: int) -> None:
    """With the links absent. A file is gained or lost by each collection that has no other way to it."""
    chain = {parent.did, *Lineage(work, [parent.did]).above(parent.did)}
    rules = [rule for rule in work.among(Rule, "did", chain) if rule.state != "REMOVING"]
    dids = {child.did for child in children if isinstance(child, File)}
    for child in (each for each in children if isinstance(each, Collection)):
        dids.update(work.execute(files_within(child)).scalars())
    for page in pages(sorted(dids)):
        with work.paging():
            lineage, moved = Lineage(work, page), defaultdict[str, list[File]](list)
            for file in work.among(File, "did", page):
                for did in chain - lineage.above(file.did):
                    moved[did].append(file)
            for did, files in moved.items():
                collection = work.one(Collection, did)
                collection.files += sign * len(files)
                collection.bytes += sign * sum(file.bytes for file in files)
                collection.events += sign * sum(file.events for file in files)
            for rule in rules:
                reconsider(work, rule, (file.did for file in moved.get(rule.did, ())))
