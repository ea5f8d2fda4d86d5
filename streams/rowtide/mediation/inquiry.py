"""One query's way to its rows: who answers for each of its tables, and what its caller must be told."""

import asyncio
from dataclasses import dataclass, field

import pyarrow as pa

from rowtide.access.access import Access
from rowtide.archives.needs import archives_of, usable_archives
from rowtide.arrays import keep
from rowtide.catalog import Table
from rowtide.catalog.archives import Archive
from rowtide.concurrency.tasks import all_of
from rowtide.errors import LimitExceeded, LogError, MissingSource, QueryError
from rowtide.local.spool import Spool
from rowtide.mediation.equivalence import Equivalent
from rowtide.mediation.granted import within_grants
from rowtide.mediation.mediator import Mediator
from rowtide.mediation.offers import Unsuitable
from rowtide.mediation.suppliers import BadRow
from rowtide.mediation.supply import Supply
from rowtide.mediation.views import Standing, ViewCopies, is_plain
from rowtide.sql.dialect import Statement
from rowtide.sql.needs import Need, need_of
from rowtide.sql.parameters import Bindings
from rowtide.sql.plan import Plan, Scan
from rowtide.system.tables import SystemTable
from rowtide.tolerance import Tolerance, shown_seconds

_MOST_NAMED = 10
_LOOK_SECONDS = 2
"""A view whose worker died in a transaction must not hold up a query of its tables."""


@dataclass(eq=False)
class Route:
    """With no choice to make, it has only its scan."""

    scan: Scan
    need: Need | None = None
    archive: Archive | None = None
    supply: Supply | None = None
    rows: Spool | None = None
    """A foreign table's, as the caller may see them."""
    standing: Standing | None = None
    """A view that has the rows which the query needs of an ordinary table."""
    passed_over: list[tuple[Table, str]] = field(default_factory=list)
    """The other views that might have, and why not."""

    @property
    def copy(self) -> Table | None:
        return self.standing.equivalent.view if self.standing else None

    def shown(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A copy's or a producer's rows as the caller may see them, in `schema`. This blocks."""
        if sight := self.scan.sight:
            # Judging rows needs a column to count them by, even if it uses none.
            first = sight.table.definition.schema.arrow.field(0)
            if first.name not in batch.schema.names:
                batch = batch.append_column(first, pa.nulls(len(batch), first.type))
            batch = keep(*sight.apply(batch))
        unused = pa.nulls(len(batch))
        columns = [unused if each.type == unused.type else batch[each.name] for each in self.schema]
        return pa.record_batch(columns, schema=self.schema)

    @property
    def schema(self) -> pa.Schema:
        """Of `rows`. Columns that the query does not use have Arrow's null type."""
        used = self.need.columns if self.need else ()
        fields = self.scan.definition.schema.arrow
        return pa.schema({each.name: each.type if each.name in used else pa.null() for each in fields})


class Inquiry:
    """It is decided each time that a query runs, with its parameters bound."""

    def __init__(
        self, mediator: Mediator, plan: Plan, bindings: Bindings, access: Access, tolerance: Tolerance
    ) -> None:
        self.plan = plan
        self.access = access
        self.tolerance = tolerance
        self.routes = [Route(scan) for scan in plan.scans]
        self.whole: tuple[Standing, Plan] | None = None
        """A view that has the whole answer, and how to read it."""
        self._mediator = mediator
        self._engine = mediator.engine
        self._bindings = bindings

    @property
    def supplies(self) -> list[Supply]:
        return [route.supply for route in self.routes if route.supply]

    @property
    def whole_view(self) -> Table | None:
        return self.whole[0].equivalent.view if self.whole else None

    @property
    def standings(self) -> list[Standing]:
        return [self.whole[0]] if self.whole else [route.standing for route in self.routes if route.standing]

    async def choose_views(self, views: ViewCopies, query: Statement, database: str | None) -> None:
        """`database` is that of the query's bare names, unless they mean other than they do in a view."""
        routes = [route for route in self.routes if is_plain([route.scan]) and not route.archive]
        is_open = routes == self.routes and not any(route.scan.sight for route in routes)
        for route in routes:
            for each in await views.of(route.scan.table):
                try:
                    async with asyncio.timeout(_LOOK_SECONDS):
                        if each.part and (route.scan.reads_store or not route.scan.table.definition.key):
                            await self._offer_part(views, each, route)
                        elif (
                            is_open and database == each.generation.recipe.database and each.may_begin(query)
                        ):
                            await self._offer_whole(views, each, query)
                except Unsuitable as reason:
                    route.passed_over.append((each.view, str(reason)))
                except (LogError, TimeoutError):
                    route.passed_over.append((each.view, "cannot be read just now"))
                if self.whole:
                    return

    async def _offer_part(self, views: ViewCopies, equivalent: Equivalent, route: Route) -> None:
        if route.copy:
            raise Unsuitable("is not needed, since another view answers")
        need = await asyncio.to_thread(self._need_of_copies, route, None)
        route.standing = await views.for_part(equivalent, route.scan, need, self.tolerance.max_staleness)

    async def _offer_whole(self, views: ViewCopies, equivalent: Equivalent, query: Statement) -> None:
        if sql := await asyncio.to_thread(views.reading_whole, equivalent, query, self.plan, self._bindings):
            standing = await views.standing(equivalent, self.tolerance.max_staleness)
            self.whole = standing, Plan(sql, [standing.scan], None, ())

    async def choose(self, limit: int | None) -> None:
        """Asks no source yet. `limit` is how many rows of the answer are wanted."""
        catalog = self._engine.catalog
        for route in self.routes:
            scan = route.scan
            if isinstance(scan.table, SystemTable):
                continue
            if scan.reading == "static":
                need = await asyncio.to_thread(self._need_of_copies, route, limit)
                roster = await self._mediator.roster(scan.table)
                route.supply = Supply(
                    self._mediator,
                    roster,
                    need,
                    self.tolerance.max_staleness,
                    uses_copies=not any(each.deleting for each in self.plan.scans),
                )
            elif archives_of(catalog, scan):
                route.need = need = await asyncio.to_thread(self._need, scan, limit)
                usable = usable_archives(catalog, scan, need.where, self._engine.batch_duck)
                route.archive = await asyncio.to_thread(next, usable, None)

    async def gather(self) -> None:
        """Has the foreign tables' rows in hand, or raises."""
        await self.ask(only_explaining=False)
        if not self.tolerance.allow_partial and (missing := self._missing()):
            raise MissingSource(f"{missing[0]} Allow a partial answer, with allow_partial, to do without.")
        for route in self.routes:
            if supply := route.supply:
                is_light = not (supply.wanted.must_merge or route.scan.sight) and supply.row_count < 1000
                route.rows = (
                    _shown(route, supply) if is_light else await asyncio.to_thread(_shown, route, supply)
                )

    async def ask(self, *, only_explaining: bool) -> None:
        limits = self._engine.limits
        try:
            async with asyncio.timeout(limits.max_query_seconds if limits else None):
                await all_of(each.gather(only_explaining=only_explaining) for each in self.supplies)
        except TimeoutError:
            slow = [
                f"the {entry} of {each.roster.table.name}"
                for each in self.supplies
                for entry in each.waiting_for
            ]
            raise LimitExceeded(
                f"The query passed this server's max_query_seconds, reading {', '.join(slow[:_MOST_NAMED])}."
            ) from None
        except BadRow as error:
            if self.access.is_admin:
                raise
            raise QueryError(f"{error.summary} An admin who runs the query is told more.") from None

    def warnings(self) -> list[str]:
        warnings = [f"The answer is partial. {each}" for each in self._missing()]
        warnings += [
            f"The answer is from a view that may be {shown_seconds(each.staleness)} behind."
            for each in self.standings
            if each.staleness
        ]
        for supply in self.supplies:
            stale: dict[str, float] = {}
            for each in (each for each in supply.decisions if each.chosen and each.staleness):
                stale[each.producer] = max(each.staleness, stale.get(each.producer, 0))
            warnings += [
                f"{supply.roster.table.name} was read from its copy {name}, "
                f"which may be {shown_seconds(seconds)} behind."
                for name, seconds in list(stale.items())[:_MOST_NAMED]
            ]
        return list(dict.fromkeys(warnings))

    def _missing(self) -> list[str]:
        """A few sentences for each table."""
        found = []
        for supply in (each for each in self.supplies if each.missing):
            name = supply.roster.table.name
            failures = sorted(supply.missing, key=lambda failure: failure.entry.name)
            sentences = [
                f"The {each.entry} of {name} {each if self.access.is_admin else each.summary}."
                for each in failures[:_MOST_NAMED]
            ]
            others = len(failures) - len(sentences)
            found.append(" ".join([*sentences, *([f"{others:,} more did not answer."] if others else [])]))
        return found

    def _need(self, scan: Scan, limit: int | None) -> Need:
        return need_of(self.plan, scan, self._bindings, self._engine.batch_duck, limit)

    def _need_of_copies(self, route: Route, limit: int | None) -> Need:
        """The route is left with the query's own."""
        route.need = route.need or self._need(route.scan, limit)
        return within_grants(route.need, route.scan.sight)


def _shown(route: Route, supply: Supply) -> Spool:
    shown = Spool()
    for batch in supply.batches():
        shown.append(route.shown(batch))
    return shown
