"""Where a subscription begins."""

from collections.abc import Sequence

from rowtide.catalog import Catalog, Table
from rowtide.catalog.archives import Archive
from rowtide.engine import Engine
from rowtide.errors import BadToken, TokenExpired
from rowtide.log import Log
from rowtide.log.leaps import any_lost
from rowtide.queries.archived import archive_of, archive_warnings
from rowtide.queries.sources import history_starts
from rowtide.queries.visibility import Horizon, expiry_warnings
from rowtide.sql.plan import Scan
from rowtide.subscriptions.durable import Durable
from rowtide.subscriptions.entries import View
from rowtide.subscriptions.subscriber import Services
from rowtide.subscriptions.template import Template
from rowtide.subscriptions.tokens import Layout, Offsets, Place, Token, offsets_of, positions_of


async def starting_token(
    services: Services, template: Template, since: int | None, resume: Token | None, durable: Durable | None
) -> tuple[Token, list[str]]:
    """And any warnings. `resume` comes before what a name remembers, and both before `since`."""
    engine, scan, table = services.engine, template.scan, template.scan.table
    if durable and not durable.token.is_from(table):
        raise BadToken(
            f"The subscription {durable.name} is not from this {table.name}. Drop it to start again."
        )
    if token := resume or (durable.token if durable else None):
        Horizon.of(scan, token.since)
        return await _resumed(engine, template, token, None if resume else durable), []
    archive = _archive_for(engine.catalog, template)
    horizon, warnings = Horizon.of(scan, since), _warnings(engine.catalog, [scan], [archive], since)
    if template.view is View.LATEST:
        return Token.of(table, since, (0,) * table.tuples.partition_count).torn(), warnings
    if since is not None or scan.reading == "history":
        return Token.of(table, since, await _replay_starts(engine, table, archive, horizon)), warnings
    feed = services.feeds.giving(template.view, table)
    offsets = await feed.ends.fresh()
    # What the feed has read beyond the ends was published during this call, so it need not be delivered.
    if place := feed.place:
        offsets = tuple(map(max, offsets, place.offsets))
    return Token.of(table, None, offsets), warnings


async def stateful_starting_token(
    services: Services,
    scans: Sequence[Scan],
    since: int | None,
    resume: Token | None,
    durable: Durable | None,
) -> tuple[Token, list[str]]:
    """The same, for a query that runs again from where its bare tables began."""
    engine, layout = services.engine, Layout([(scan.table, scan.reading) for scan in scans])
    if durable and not layout.fits(durable.token):
        raise BadToken(f"The subscription {durable.name} is not from these tables. Drop it to start again.")
    token = resume or (durable.token if durable else None)
    horizons = [Horizon.of(scan, token.since if token else since) for scan in scans]
    if token:
        layout.require(token)
        await require_beginnings(engine, layout, token)
        return token.torn(), []
    beginnings: list[Offsets | None] = []
    archives = [archive_of(engine.catalog, scan) for scan in scans]
    for scan, archive, horizon in zip(scans, archives, horizons, strict=True):
        table = scan.table
        if scan.reading != "continuous":
            beginnings.append(None)
        elif since is None:
            beginnings.append(offsets_of(table, await engine.log.ends(table.tuples.partitions)))
        else:
            beginnings.append(await _replay_starts(engine, table, archive, horizon))
    return layout.first(since, beginnings), _warnings(engine.catalog, scans, archives, since)


def _archive_for(catalog: Catalog, template: Template) -> Archive | None:
    """An archive does not say which row a delete removed, and a row grant has to judge that."""
    return archive_of(catalog, template.scan) if template.view is View.TUPLES else None


async def _replay_starts(engine: Engine, table: Table, archive: Archive | None, horizon: Horizon) -> Offsets:
    if archive:
        return await engine.archives.replay_starts(archive, table, horizon.time)
    return offsets_of(table, await history_starts(engine, table, horizon))


async def require_beginnings(engine: Engine, layout: Layout, token: Token) -> None:
    for table, beginning in layout.beginnings(token):
        if beginning and not await _is_kept(
            engine.log, table, engine.catalog.archives.whole(table), Place(beginning)
        ):
            raise TokenExpired(
                f"{table.name} no longer holds the tuples that this query began with, so its answer cannot "
                "be worked out again. Start it afresh, or make it a materialized view."
            )


def _warnings(
    catalog: Catalog, scans: Sequence[Scan], archives: Sequence[Archive | None], since: int | None
) -> list[str]:
    """For the scans that look back."""
    warnings = []
    for scan, archive in zip(scans, archives, strict=True):
        if since is not None or scan.reading == "history":
            warnings += expiry_warnings([scan], since, [scan.view] if archive else [])
            warnings += archive_warnings(catalog, [scan], [archive], since)
    return list(dict.fromkeys(warnings))


async def _is_kept(log: Log, table: Table, archive: Archive | None, place: Place) -> bool:
    """Whether the archive and the log have every tuple from there on."""
    partitions = table.tuples.partitions
    kept = offsets_of(table, await log.starts(partitions))
    kept = tuple(map(min, kept, archive.starts)) if archive else kept
    return place.reaches(kept) and await _has_reached(log, table, place)


async def _has_reached(log: Log, table: Table, place: Place) -> bool:
    """A log that was restored from a backup has not been where the original went afterwards."""
    ends = Place(offsets_of(table, await log.ends(table.tuples.partitions)))
    return ends.reaches(place.offsets) and not any_lost(log, positions_of(table, place.offsets))


async def _resumed(engine: Engine, template: Template, token: Token, durable: Durable | None) -> Token:
    table = template.scan.table
    token.require_from(table)
    if template.view is View.LATEST:
        if any_lost(engine.log, positions_of(table, token.place.offsets)):
            return token.at(Place((0,) * table.tuples.partition_count)).torn()
        return token.torn() if token.fingerprint is None else token
    if token.fingerprint is not None:
        raise BadToken(
            f"The resume token is from a query of latest({table.name.table}), and this is not one."
        )
    if not await _is_kept(engine.log, table, _archive_for(engine.catalog, template), token.place):
        raise TokenExpired(
            f"{table.name} no longer holds the tuples that the subscription {durable.name} has yet to "
            "acknowledge. Drop it to start again."
            if durable
            else f"{table.name} no longer holds the tuples after the resume token."
        )
    return token
