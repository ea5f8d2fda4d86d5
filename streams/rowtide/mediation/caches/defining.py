"""Refuses a cache that could never answer."""

from rowtide.catalog.producers import ON_DEMAND
from rowtide.connectors.finding import find
from rowtide.connectors.foreign import Foreign
from rowtide.errors import QueryError
from rowtide.mediation.caches.changes import ChangeTable
from rowtide.mediation.caches.charge import Charge
from rowtide.mediation.offers import Unsuitable


async def require_workable(charge: Charge) -> None:
    options, cache, producer = charge.options, charge.cache.entry, charge.producer.entry
    if options.load == "on demand":
        if not (by := options.group_columns(charge.table, producer)):
            raise QueryError(f"The {producer} has no key to load rows by. Name a column: by = '...'.")
        for name in (name for name in by if name not in cache.columns):
            raise QueryError(f"The {cache} is loaded by {name}, so list that among its columns.")
    if options.changes:
        changes = ChangeTable(charge)
        try:
            await changes.is_of_the_producer(changes.feed())
        except Unsuitable as reason:
            raise QueryError(
                f"The {cache} {reason}. As changes, name a table that one CREATE SOURCE fills "
                f"with all the rows of the {producer}."
            ) from None
    elif options.keep == "invalidation" and not _has_versions(str(producer.connector)):
        raise QueryError(
            f"The {producer} cannot tell when it has changed. "
            "Give changes = '...', a table that a CREATE SOURCE fills from it, or keep the cache by ttl."
        )


def _has_versions(connector: str) -> bool:
    return connector != ON_DEMAND and find(connector, "foreign").version is not Foreign.version
