"""Settles, at CREATE, where a view begins to read each of its tables."""

import asyncio
import operator
from collections.abc import Sequence

from rowtide.access.access import Access
from rowtide.archives.needs import usable_archives
from rowtide.catalog import Table
from rowtide.catalog.archives import Archive
from rowtide.catalog.views import Reading, View
from rowtide.clock import micros, now_micros
from rowtide.engine import Engine
from rowtide.errors import QueryError
from rowtide.queries.sources import history_starts
from rowtide.queries.visibility import Horizon
from rowtide.sql.dialect import parse_one
from rowtide.sql.needs import need_of
from rowtide.sql.plan import plan_query
from rowtide.views.plan import Source
from rowtide.views.sights import fingerprint


async def reading_of(
    engine: Engine, access: Access, query: str, database: str, source: Source, table: Table
) -> Reading:
    archive, starts = None, list[int]()
    if not source.keyed:
        retention = table.definition.options.history_retention
        horizon = Horizon(arrival=now_micros() - micros(retention) if retention else None)
        visible = await history_starts(engine, table, horizon)
        starts = [visible[partition] for partition in table.tuples.partitions]
        archive = await asyncio.to_thread(_archive_read, engine, access, query, database, table, starts)
    backfill = {}
    for topic in (table.tuples, table.latest) if source.keyed else (table.tuples,):
        ends = await engine.log.ends(topic.partitions)
        backfill[topic.id] = tuple(ends[partition] for partition in topic.partitions)
    columns = tuple(name for name in source.columns if table.definition.schema.find(name))
    return Reading(
        table=table.name,
        table_id=table.id,
        latest=source.keyed,
        columns=columns,
        sight=fingerprint(access.sight(table), columns),
        starts=tuple(archive.starts if archive else starts),
        archive_id=archive.id if archive else None,
        backfill=backfill,
    )


def require_readable(view: View, readings: Sequence[Reading]) -> None:
    """Refuse a replacement that would lose what expired tuples have added to the view."""
    held = {each.table_id: each.starts for each in view.current.recipe.readings if not each.latest}
    for reading in readings:
        if any(map(operator.gt, reading.starts, held.get(reading.table_id, ()))):
            raise QueryError(
                f"{view.table.name} holds tuples that have since expired from {reading.table}, and a "
                "replacement would lose them. Only an archive made before they expired would keep them. "
                "Drop the view and create it again, or create another beside it. "
                "ALTER VIEW ... SET (history_retention = ...) keeps what it holds."
            )


def omissions(engine: Engine, readings: Sequence[Reading], tables: Sequence[Table]) -> list[str]:
    """Warnings of the history that a new view begins without."""
    warnings = []
    for reading, table in zip(readings, tables, strict=True):
        if any(reading.starts):
            warning = f"The oldest tuples of {table.name} have expired, so the view leaves them out."
            for archive in engine.catalog.archives.of(table):
                if any(map(operator.lt, archive.starts, reading.starts)):
                    warning += f" It would read {archive.name} if its WHERE implied that archive's predicate."
            warnings.append(warning)
    return list(dict.fromkeys(warnings))


def _archive_read(
    engine: Engine, access: Access, query: str, database: str, table: Table, visible: list[int]
) -> Archive | None:
    """The one in which the query would find expired tuples of the table, if it were run once."""
    archives = engine.catalog.archives
    whole = archives.whole(table)
    otherwise = list(whole.starts) if whole else visible
    if all(list(each.starts) == otherwise for each in archives.of(table)):
        return whole
    once = plan_query(parse_one(query).tree, "latest", access, database)
    duck = engine.batch_duck
    chosen = [
        next(usable_archives(engine.catalog, scan, need_of(once, scan, {}, duck).where, duck), None)
        for scan in once.scans
        if scan.table.id == table.id and not scan.reads_store
    ]
    if not (further := next((each for each in chosen if each and list(each.starts) != otherwise), None)):
        return whole
    if any(each != further for each in chosen):
        raise QueryError(
            f"Only part of this query finds expired tuples of {table.name} in the archive {further.name}. "
            "Make a view of each part, and build this one on those."
        )
    return further
