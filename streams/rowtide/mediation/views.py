"""Lets a materialized view answer a query of the tables that it is made from."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from rowtide.catalog import Table
from rowtide.engine import Engine
from rowtide.log import Positions, Topic
from rowtide.log.leaps import offsets_between
from rowtide.mediation.equivalence import Equivalent, equivalent_of
from rowtide.mediation.offers import Unsuitable, require_fresh
from rowtide.sql.dialect import Statement, quote
from rowtide.sql.duck import Input
from rowtide.sql.needs import Need
from rowtide.sql.parameters import Bindings
from rowtide.sql.plan import Plan, Scan
from rowtide.sql.rewriting import SCAN_PREFIX, as_written
from rowtide.views.freshness import Freshness

_FEW_TUPLES = 50_000
_LOG_SPEED_UP = 30
"""How much faster a scan of the log is than the first load of a local store."""


class Standing(NamedTuple):
    """A view that may answer."""

    equivalent: Equivalent
    staleness: float
    ends: Positions
    """Those of its tables, if it must be shown to have been read while they stood still."""

    @property
    def scan(self) -> Scan:
        view = self.equivalent.view
        return Scan(f"{SCAN_PREFIX}0", view, "latest", (), None, None, hides_key=view.definition.hides_key)


class ViewCopies:
    def __init__(self, engine: Engine, freshness: Freshness) -> None:
        self._engine = engine
        self._freshness = freshness
        self._known: dict[str, list[Equivalent]] = {}
        self._version = (0, 0, 0)

    async def of(self, table: Table) -> list[Equivalent]:
        """The views that read it, as of the catalog's last refresh."""
        journal = self._engine.catalog.journal
        version = (
            journal.last_change("table"),
            journal.last_change("generation"),
            journal.last_change("of-table"),
        )
        if version != self._version:
            self._version, self._known = version, {}
        if table.id not in (known := self._known):
            known[table.id] = await self._find(table)
        return known[table.id]

    async def for_part(
        self, equivalent: Equivalent, scan: Scan, need: Need, max_staleness: float
    ) -> Standing:
        """Raises Unsuitable."""
        assert equivalent.part
        where, columns = equivalent.part
        if where.is_everything:
            raise Unsuitable("has every row, and so is no quicker")
        if not need.where.implies(where):
            raise Unsuitable("holds only some rows, and the query may want others")
        if lacking := [name for name in need.columns if name not in columns]:
            raise Unsuitable(f"lacks the column {lacking[0]}")
        own, base = await self._tuples(equivalent.view.tuples), await self._tuples(scan.table.tuples)
        if own > _FEW_TUPLES and own * (2 if scan.reads_store else _LOG_SPEED_UP) > base:
            raise Unsuitable("has too many of the rows to be quicker")
        return await self.standing(equivalent, max_staleness)

    async def standing(self, equivalent: Equivalent, max_staleness: float) -> Standing:
        """Raises Unsuitable. It does not wait for a view that is behind."""
        view = equivalent.view
        staleness, ends = await self._freshness.look(view, keeps_looking=max_staleness > 0)
        if staleness is None:
            raise Unsuitable("is behind")
        require_fresh(staleness, max_staleness)
        if await self._tuples(view.suspense):
            raise Unsuitable("has had rows in suspense")
        return Standing(equivalent, staleness, {} if max_staleness else ends)

    async def holds(self, standing: Standing) -> bool:
        """Call it once the view's rows are fixed. It may have half of a publish that came meanwhile."""
        catalog, (equivalent, _, ends) = self._engine.catalog, standing
        if catalog.find(equivalent.view.name) is not equivalent.view:
            return False
        now = catalog.views.of(equivalent.view)
        is_same = now.current.number == equivalent.generation.number and not now.cutting_over
        return is_same and (not ends or await self._engine.log.ends(list(ends)) == ends)

    def reading_whole(
        self, equivalent: Equivalent, query: Statement, plan: Plan, bindings: Bindings
    ) -> str | None:
        """SQL that gives the query's answer from the view, in its own names and types. This blocks."""
        empty = {
            scan.view: Input(scan.definition.schema.arrow.empty_table(), scan.definition.schema.columns)
            for scan in plan.scans
        }
        with self._engine.batch_duck.run(plan.sql, bindings, empty) as answer:
            names, types = [*map(as_written, answer.names)], answer.sql_types
        ending, own = equivalent.ending_of(query, names), equivalent.view.definition.shown.schema.names
        if ending is None or len(own) != len(names) or len({*map(str.lower, names)}) < len(names):
            return None
        casts = (
            f"CAST({quote(c)} AS {kind}) AS {quote(name)}"
            for c, kind, name in zip(own, types, names, strict=True)
        )
        return f"SELECT * FROM (SELECT {', '.join(casts)} FROM {SCAN_PREFIX}0) {ending}"

    async def _find(self, table: Table) -> list[Equivalent]:
        catalog, found = self._engine.catalog, dict[str, Equivalent | None]()
        for generation in [*catalog.views.reading(table), *catalog.views.reading(table, latest=True)]:
            view = catalog.find(generation.view)
            if view and catalog.views.of(view).current.number == generation.number:
                found[view.id] = await asyncio.to_thread(equivalent_of, self._engine, view, generation)
        return list(filter(None, found.values()))

    async def _tuples(self, topic: Topic) -> int:
        ends = await self._engine.log.ends(topic.partitions)
        return sum(offsets_between(0, end) for end in ends.values())


def is_plain(scans: Sequence[Scan]) -> bool:
    """Whether they want nothing but what a view can have: current rows, in their own columns."""
    return all(
        scan.reading in ("latest", "history") and not (scan.pseudo_columns or scan.deleting or scan.keys)
        for scan in scans
    )
