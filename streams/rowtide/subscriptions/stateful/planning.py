"""Compiles a subscriber's query as a view's would be, for the tables and the grants as they are now."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import pyarrow as pa

from rowtide.access.access import Access
from rowtide.output.forms import result_schema
from rowtide.sql.dialect import parse_one
from rowtide.sql.duck import Duck
from rowtide.sql.plan import Plan as OneTimePlan
from rowtide.sql.plan import Scan, plan_query
from rowtide.subscriptions.changes import refuse_reserved
from rowtide.subscriptions.planner import Query
from rowtide.subscriptions.tokens import Layout
from rowtide.views.compiling import compile_view
from rowtide.views.plan import Plan
from rowtide.views.types import arrow_types


class Compiled(NamedTuple):
    plan: Plan
    scans: Sequence[Scan]
    """One for each of the plan's sources."""
    schema: pa.Schema
    """Of the results."""
    basis: OneTimePlan
    """It was made first, so the rest is current for as long as this is."""

    @classmethod
    def of(cls, query: Query, access: Access, duck: Duck) -> Self | None:
        """It blocks. None if a table or a grant changed meanwhile."""
        statement = parse_one(query.sql)
        basis = plan_query(statement.tree, "continuous", access, query.database)
        plan = compile_view(
            statement, access, query.database, duck, kind="continuous", bindings=query.bindings
        )
        if not basis.is_current(access):
            return None
        by_table = {scan.table.id: scan for scan in basis.scans}
        scans = [by_table[source.table_id]._replace(reading=source.reading) for source in plan.sources]
        names, sql_types = zip(*plan.result_types.items(), strict=True)
        refuse_reserved(names)
        by_sql = arrow_types(duck, sql_types)
        return cls(plan, scans, result_schema(names, [by_sql[each] for each in sql_types], sql_types), basis)

    @property
    def layout(self) -> Layout:
        return Layout([(scan.table, scan.reading) for scan in self.scans])
