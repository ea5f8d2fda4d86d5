"""Finds what the queries that missed a goal have in common, and what would help them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cache
from statistics import median
from typing import NamedTuple

from rowtide.backend import Options
from rowtide.catalog import Catalog, Table
from rowtide.catalog.placements import Placement, Subject
from rowtide.catalog.policies import Goal, Policy
from rowtide.errors import Error
from rowtide.placement.copies import would_outlast
from rowtide.placement.entries import Entry
from rowtide.session import Session
from rowtide.sql.dialect import literal, parse_one, quote, table_name
from rowtide.tolerance import shown_seconds
from rowtide_agents.placement.caching import Caching
from rowtide_agents.placement.causes import culprits, producer_of
from rowtide_agents.placement.evidence import misses
from rowtide_agents.placement.proposals import Proposal, name_for, quoted, using

_MOST_FINDINGS = 16
_ORDER = ("cache", "view", "archive")


class Finding(NamedTuple):
    proposal: Proposal
    subject: Subject | None = None
    entries: Sequence[Entry] = ()

    @property
    def tables(self) -> tuple[str, ...]:
        """Those whose rows the copy would hold."""
        if self.subject and self.subject.kind == "view":
            return tuple(self.entries[0].tables)
        return (self.subject.table,) if self.subject else ()


def is_outstanding(catalog: Catalog, policy: Policy, name: str) -> bool:
    """Whether the advice with this name has yet to be taken, and the policy still has a table to help."""
    tables = [*filter(None, map(catalog.find, policy.tables))]
    is_taken = catalog.archives.find(name) or any(
        catalog.producers.find(table, name) or catalog.find(table.name._replace(table=name))
        for table in tables
    )
    return bool(tables) and not is_taken


class Adviser:
    """For one goal that is missed."""

    def __init__(self, trusted: Session, policy: Policy, goal: Goal, now: datetime) -> None:
        self._session = trusted
        self._catalog = trusted.engine.catalog
        self._policy = policy
        self._goal = goal
        self._now = now
        self._placements = self._catalog.placements.all()
        self._changed_at = cache(self._last_change)

    async def findings(self, entries: Sequence[Entry]) -> list[Finding]:
        """Those that would help the most queries are first."""
        policy, goal, least = self._policy, self._goal, self._policy.options.min_queries
        missed = {at: each for at, each in enumerate(entries) if misses(each, policy, goal)}
        if goal == "staleness":
            return [self._too_stale([*missed.values()])] if missed else []
        blamed, found, explained = defaultdict[Subject, list[int]](list), list[Finding](), set[int]()
        for at, entry in missed.items():
            for subject in culprits(entry, policy.target(goal) if goal == "response_time" else None):
                if self._is_seen_to(subject, entry):
                    explained.add(at)
                elif subject.table in policy.topics or subject.kind == "view":
                    blamed[subject].append(at)
        for subject in sorted(blamed, key=lambda each: (_ORDER.index(each.kind), -len(blamed[each]))):
            # A query may need a cache of each of its producers, but needs no archive once it has a view.
            own = [at for at in blamed[subject] if subject.kind == "cache" or at not in explained]
            if len(own) >= least and len(found) < _MOST_FINDINGS:
                concerned = [missed[at] for at in own]
                if proposal := await self._proposal(subject, concerned):
                    explained.update(own)
                    if not self._exists(proposal, subject):
                        found.append(Finding(proposal, subject, concerned))
        if not found and (others := len(missed) - len(explained)) >= least:
            reason = (
                f"{others:,} queries missed the {goal.replace('_', ' ')} goal, and no copy would help them: "
                f"no {least} of them share a producer that was slow or failed, a SELECT that a view could "
                "answer, or a scan of history."
            )
            found.append(Finding(Proposal(name_for(policy, goal), "none", reason)))
        return found

    def _is_seen_to(self, subject: Subject, entry: Entry) -> bool:
        """Whether things have changed since the query, or a copy is on trial or was lately given up."""
        if 1000 * entry.time.timestamp() < self._changed_at(subject):
            return True

        def settles(each: Placement) -> bool:
            if each.rests_until:
                return self._now < each.rests_until
            if each.state == "trying" or subject.kind != "cache":
                return True
            # The first queries that a cache answers wait for it to load.
            loading = self._policy.options.window if each.copy_id in entry.copies else timedelta()
            return entry.time < each.began_at + loading

        return any(settles(each) for each in self._placements if each.subject == subject)

    def _last_change(self, subject: Subject) -> float:
        """When its table was made, or its producer or a copy of that, whoever made it. In milliseconds."""
        if not (table := self._table(subject.table)):
            return math.inf
        if subject.kind != "cache":
            return table.versions[0].since
        entries = self._catalog.producers
        if not (producer := entries.find(table, subject.part)):
            return math.inf
        return max(
            map(entries.made_at, [producer, *(each for each in entries.of(table) if each.copies(producer))])
        )

    def _exists(self, proposal: Proposal, subject: Subject) -> bool:
        table = self._table(subject.table)
        is_archived = table and subject.kind == "archive" and self._catalog.archives.whole(table)
        return bool(is_archived) or not is_outstanding(self._catalog, self._policy, proposal.name)

    async def _proposal(self, subject: Subject, entries: Sequence[Entry]) -> Proposal | None:
        if not (table := self._table(subject.table)):
            return None
        if subject.kind == "cache":
            return self._cache(table, subject, entries)
        took = (
            f"{len(entries):,} queries took about {shown_seconds(median(each.seconds for each in entries))}"
        )
        if subject.kind == "view":
            return await self._view(table, subject.part, entries, f"{took} to work out the same SELECT.")
        return self._archive(table, f"{took} to scan the history of {table.name} in the log.")

    def _cache(self, table: Table, subject: Subject, entries: Sequence[Entry]) -> Proposal | None:
        entries_of = self._catalog.producers.of(table)
        producer = next((each for each in entries_of if each.name.lower() == subject.part), None)
        caches = {each.name for each in entries_of if each.role == "cache"}
        every = [
            (each, one.max_staleness) for one in entries for each in one.asked if producer_of(each) == subject
        ]
        asked = [(each, tolerance) for each, tolerance in every if each.copy not in caches]
        if not producer:
            return None
        if len(asked) < self._policy.options.min_queries:
            reason = (
                f"{len(every) - len(asked):,} queries waited for a cache of the {producer} of {table.name}, "
                "as they do while it loads. A longer ttl would make that rarer."
            )
            return Proposal(
                name_for(self._policy, table.name.table, producer.name, "loading"), "none", reason
            )
        return Caching(self._policy, table, producer, asked).proposal(
            self._goal, self._catalog.policies.all()
        )

    async def _view(
        self, first: Table, select: str, entries: Sequence[Entry], reason: str
    ) -> Proposal | None:
        """A grant on a database reaches its views, so a view must hold nothing from another."""
        database, topics = first.name.database, {topic for each in entries for topic in each.tables}
        tables = [each for each in map(self._table, topics) if each and each.name.database == database]
        if len(tables) < len(topics) or any(each.database.lower() != database.lower() for each in entries):
            return None
        if any(would_outlast("view", each) for each in tables) or any(each.copies for each in entries):
            return None

        def create(name: str) -> str:
            return f"CREATE MATERIALIZED VIEW {quote(database)}.{quote(name)} AS {select}"

        name = name_for(self._policy, first.name.table, holding=(database, select))
        try:
            session = self._session.host.session(database=database)
            await session.execute(parse_one(f"EXPLAIN {create(name)}"), {}, Options())
        except Error as error:
            if error.transient:
                raise
            return None
        return Proposal(name, "view", reason, lambda name, _: using(first) + create(name))

    def _archive(self, table: Table, reason: str) -> Proposal | None:
        name = name_for(self._policy, table.name.table, "history", holding=table.name.database)
        if table.adoption:
            return None
        if not (url := self._policy.options.archive_url):
            return Proposal(name, "none", f"{reason} An archive would help. Give the policy an archive_url.")
        if expires := would_outlast("archive", table):
            reason += " An archive would keep tuples past their retention, so it is for an admin to make."

        def create(name: str, _: int) -> str:
            return (
                f"CREATE ARCHIVE {quote(name)} WITH (url = {literal(url)}) AS SELECT * FROM {quoted(table)}"
            )

        return Proposal(name, "archive", reason, create, is_for_admin=expires)

    def _too_stale(self, entries: Sequence[Entry]) -> Finding:
        target = self._policy.target("staleness")
        names = {each.copy for entry in entries for each in entry.asked if each.staleness > target}
        worst, copies = max(each.staleness for each in entries), sorted(filter(None, names))[:5]
        reason = (
            f"{len(entries):,} queries were answered up to {shown_seconds(worst)} behind, "
            f"by {', '.join(copies) or 'views'}. Another copy would not help. "
            "Keep those fresher, or give the queries less max_staleness."
        )
        return Finding(Proposal(name_for(self._policy, "staleness"), "none", reason))

    def _table(self, topic: str) -> Table | None:
        return self._catalog.find(table_name(topic, ""))
