"""Where each system table's rows come from: mostly the function behind a SHOW statement."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import pyarrow as pa

from rowtide.access.access import Access
from rowtide.catalog import Table
from rowtide.local.spool import Spool
from rowtide.mediation.inquiry import Inquiry
from rowtide.placement.listing import policies
from rowtide.results import Result
from rowtide.sql.needs import Need
from rowtide.statements import archives, connectors, granting, metrics, showing, watching
from rowtide.statements.accounts import AccountStatements
from rowtide.system.producers import producers
from rowtide.system.tables import SystemTable
from rowtide.views.listing import views

if TYPE_CHECKING:
    from rowtide.host import Host
    from rowtide.session import Session


async def _subscriptions(session: "Session") -> Result:
    hub, access = session.host.subscriptions, session.access
    if access.is_admin:
        return await hub.all_named(access)
    own = (await hub.named(access)).to_arrow()
    own = own.append_column("account", pa.repeat(session.user, len(own)))
    return Result(own.schema, own.to_batches())


def _listings(session: "Session") -> dict[str, Callable[[], Result | Awaitable[Result]]]:
    """Those that are for admins are left out for anyone else, to whom they have no rows."""
    access = session.access
    for_admins = {
        "agents": lambda: watching.agents(session),
        "archives": lambda: archives.show(session),
        "metrics": lambda: metrics.show(session),
        "policies": lambda: policies(session),
        "sinks": lambda: connectors.show(session, "sink"),
        "sources": lambda: connectors.show(session, "source"),
    }
    return {
        "accounts": AccountStatements(session).show_accounts,
        "columns": lambda: showing.all_columns(access),
        "databases": lambda: showing.databases(access),
        "grants": lambda: granting.show(session),
        "producers": lambda: producers(session),
        "subscriptions": lambda: _subscriptions(session),
        "tables": lambda: showing.tables(access, None),
        "views": lambda: views(session.engine.catalog, session.host.survey, access, None),
        "workers": lambda: watching.workers(session),
        **(for_admins if access.is_admin else {}),
    }


class Listings:
    def __init__(self, host: "Host") -> None:
        self._host = host

    async def fill(self, inquiry: Inquiry) -> None:
        """Give their rows to the routes that read system tables. Every mention of one has the same."""
        found: dict[Table, Spool] = {}
        for route in inquiry.routes:
            if isinstance(table := route.scan.table, SystemTable):
                if table not in found:
                    found[table] = await self._rows(table, inquiry.access)
                route.need, route.rows = Need(table.definition.schema.names), found[table]

    async def _rows(self, table: Table, access: Access) -> Spool:
        rows, schema = Spool(), table.definition.schema.arrow
        if listing := _listings(self._host.session(access.login)).get(table.name.table):
            result = listing()
            for batch in (result if isinstance(result, Result) else await result).batches():
                rows.append(batch.select(schema.names).cast(schema))
        return rows
