"""Proposes a cache or a replica for a producer that is slow or fails."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta
from statistics import median, median_low

from rowtide.catalog import Table
from rowtide.catalog.policies import Goal, Policy
from rowtide.catalog.producers import Producer
from rowtide.placement.entries import Asked
from rowtide.sql.dialect import literal, quote
from rowtide.tolerance import shown_seconds
from rowtide_agents.placement.proposals import Proposal, name_for, quoted, using
from rowtide_schemas.durations import format_duration

_SHORTEST_TTL_SECONDS = 1
_MOST_VALUES = 16
_NEARLY_ALL = 0.9
_DATABASES = ("postgres", "mysql", "sqlite")


def staleness_goals(
    policy: Policy, goal: Goal, table: str, policies: Sequence[Policy], *, firm: bool
) -> Iterator[float]:
    """Those on the table. One is `firm` if it matters more than this goal, and so may not be traded."""
    for each in policies:
        if "staleness" in each.goals and each.covers([table]):
            is_ahead = goal not in each.goals[: each.goals.index("staleness")]
            if not firm or (is_ahead if each.id == policy.id else each.rank < policy.rank):
                yield each.target("staleness")


class Caching:
    """`asked` has how the producer did in each query that missed the goal, with its max_staleness."""

    def __init__(
        self, policy: Policy, table: Table, producer: Producer, asked: Sequence[tuple[Asked, float]]
    ) -> None:
        self._policy = policy
        self._table = table
        self._producer = producer
        self._asked = [each for each, _ in asked]
        self._tolerances = [tolerance for _, tolerance in asked if tolerance]
        used, names = {name for each in self._asked for name in each.used}, table.definition.schema.names
        self._columns = [name for name in names if name in used] or names[:1]
        self._where = self._predicate()

    def proposal(self, goal: Goal, policies: Sequence[Policy]) -> Proposal:
        if len(self._tolerances) < self._policy.options.min_queries:
            return self._none("They allow no staleness, so no copy may answer them. Give them max_staleness.")
        tolerance, topic = median_low(self._tolerances), self._table.name.topic
        wanted, firm = (
            min([tolerance, *staleness_goals(self._policy, goal, topic, policies, firm=firm)])
            for firm in (False, True)
        )
        # A cache is behind by the time that it takes to load, as well as by its age.
        shortest = max(_SHORTEST_TTL_SECONDS, 2 * median(each.seconds for each in self._asked))
        if wanted / 2 >= shortest:
            return self._cache(wanted / 2, "")
        if firm / 2 >= shortest:
            return self._cache(
                firm / 2, f" It gives up the staleness goal of {shown_seconds(wanted)}, which ranks lower."
            )
        if not firm:
            return self._none("A goal that ranks higher allows no staleness, so no copy may answer them.")
        return self._replica(f"They may be only {shown_seconds(firm)} behind, which is too little for a ttl.")

    def _cache(self, seconds: float, remark: str) -> Proposal:
        ttl = math.floor(seconds)
        keeping = f"ttl = {literal(format_duration(timedelta(seconds=ttl)))}"
        return Proposal(
            self._name(self._columns, self._where, ttl),
            "cache",
            self._finding + remark,
            lambda name, size: self._create(name, f"{keeping}, max_size = '{size // 1024} KiB'"),
            ttl=ttl,
        )

    def _replica(self, why: str) -> Proposal:
        connector, options = self._producer.connector, self._producer.options
        if connector not in _DATABASES or options.keys() - {"url", "table", "schema"}:
            return self._none(f"{why} Only a database's table can be replicated. Allow more staleness.")

        def statement(name: str, _: int) -> str:
            theirs = ".".join(options[each] for each in ("schema", "table") if each in options)
            changes = f"{name}_changes"
            return (
                f"{using(self._table)}CREATE SOURCE {quote(name)} WITH (connector = {literal(connector)}, "
                f"url = {literal(options['url'])}, tables = {literal(theirs)}, "
                f"{quote(theirs)}.name = {literal(changes)});\n"
            ) + self._create(name, f"keep = 'replication', changes = {literal(changes)}")

        reason = (
            f"{self._finding} {why} A replica alters that database, and copies all of its table to where "
            "grants on this database reach, so it is for an admin to make."
        )
        return Proposal(
            self._name(self._columns, self._where), "replica", reason, statement, is_for_admin=True
        )

    def _none(self, why: str) -> Proposal:
        return Proposal(self._name(), "none", f"{self._finding} {why}")

    def _create(self, name: str, keeping: str) -> str:
        return (
            f"CREATE CACHE {quote(name)} FOR {quoted(self._table)} ({', '.join(map(quote, self._columns))}) "
            f"WITH (producer = {literal(self._producer.name)}, {keeping})"
            + (f" WHERE {self._where}" if self._where else "")
        )

    def _name(self, *holding: object) -> str:
        words = self._table.name.table, self._producer.name
        return name_for(self._policy, *words, holding=(self._table.name.database, holding))

    @property
    def _finding(self) -> str:
        times = [each.seconds for each in self._asked if not each.failed]
        how = f"took about {shown_seconds(median(times))}" if 2 * len(times) > len(self._asked) else "failed"
        return f"The {self._producer} of {self._table.name} {how} in {len(self._asked):,} queries."

    def _predicate(self) -> str | None:
        """Of the columns that nearly every query pins, that with the fewest values."""
        counts = Counter(
            name for each in self._asked for name in each.pinned if name in self._producer.columns
        )
        choices = {
            name: sorted({value for each in self._asked for value in each.pinned.get(name, ())})
            for name, count in sorted(counts.items())
            if count >= _NEARLY_ALL * len(self._asked)
        }
        name = min(choices, key=lambda name: len(choices[name]), default=None)
        if name is None or len(choices[name]) > _MOST_VALUES:
            return None
        return f"{quote(name)} IN ({', '.join(map(literal, choices[name]))})"
