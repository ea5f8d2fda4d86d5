"""What has been granted to whom. The catalog holds a list for each account and object."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, Literal, NamedTuple

from rowtide.catalog import Catalog, Table
from rowtide.catalog.journal import Draft

Privilege = Literal["SELECT", "INSERT", "DELETE", "ALTER", "DROP", "CREATE"]

PUBLIC = "public"
"""Stands for every account, as a name and as an id."""

_PREFIX = "grants/"


class Facility(Enum):
    """What can be granted outside any database. The values are stored."""

    REGISTRY = "registry"
    METRICS = "metrics"


REGISTRY = Facility.REGISTRY
"""The schema registry's subjects that are no table's."""

METRICS = Facility.METRICS
"""All that a server tells Prometheus."""

FACILITIES = {"REGISTRY": REGISTRY, "ALL METRICS": METRICS}
"""By their names in SQL, where METRICS alone would be a table."""

Securable = Table | str | Facility
"""A database goes by its name."""


class Grant(NamedTuple):
    privilege: Privilege
    on: str
    """See `identity`."""
    columns: tuple[str, ...] | None = None
    """None is every column, those added later included."""
    where: str | None = None
    where_columns: tuple[str, ...] = ()
    version: int = 0
    """The version of the table in which those names were looked up."""

    @property
    def is_whole(self) -> bool:
        return self.columns is None and self.where is None

    def as_it_stands(self, table: Table) -> "Grant | None":
        """Less the columns since dropped or renamed, whose names may now mean something else."""
        if self.is_whole:
            return self
        lasting = set.intersection(*(set(v.definition.schema.names) for v in table.versions[self.version :]))
        if not lasting.issuperset(self.where_columns):
            return None
        if self.columns is None:
            return self
        kept = tuple(name for name in self.columns if name in lasting or name == "_origin")
        return self._replace(columns=kept) if lasting.intersection(kept) else None


def identity(catalog: Catalog, target: Securable) -> str:
    """Never the same for what is dropped and created again, so that no grant carries over."""
    if isinstance(target, Table):
        return f"table/{target.id}"
    if isinstance(target, Facility):
        return target.value
    key = f"database/{target.lower()}"
    revisions = catalog.journal.revisions(key)
    return f"{key}/{revisions[0].time if revisions else 0}"


def bearing_on(catalog: Catalog, target: Securable) -> list[str]:
    """The identities of everything whose grants cover the target."""
    wider = [target.name.database] if isinstance(target, Table) else []
    return [identity(catalog, each) for each in (target, *wider)]


def securables(catalog: Catalog) -> dict[str, Securable]:
    """Everything that exists to be granted, by identity."""
    targets: list[Securable] = [*Facility, *catalog.databases(), *catalog.tables(foreign=True)]
    return {identity(catalog, target): target for target in targets}


def describe(target: Securable) -> str:
    if isinstance(target, Table):
        return str(target.name)
    return f"the {target.value}" if isinstance(target, Facility) else f"the database {target}"


def grants_on(catalog: Catalog, account_id: str, on: str) -> list[Grant]:
    return list(map(_loaded, catalog.journal.get(f"{grants_prefix(account_id)}{on}") or ()))


def every_grant(catalog: Catalog) -> Iterator[tuple[str, Grant]]:
    """Each with its holder's id. Some may be on what has been dropped."""
    for key, stored in catalog.journal.items(_PREFIX):
        yield from ((key.split("/")[1], _loaded(each)) for each in stored)


def last_grant(catalog: Catalog) -> int:
    """Rises with every GRANT and REVOKE."""
    return catalog.journal.last_change(_PREFIX.rstrip("/"))


async def change_grants(
    catalog: Catalog,
    account_ids: Iterable[str],
    target: Securable,
    change: Callable[[str, list[Grant]], Sequence[Grant]],
) -> None:
    """Replace each account's grants on the target, all at once, with what `change` makes of them."""
    on = identity(catalog, target)

    def write(draft: Draft) -> None:
        living = securables(catalog)
        for account_id in account_ids:
            prefix = grants_prefix(account_id)
            for key, _ in catalog.journal.items(prefix):
                if key.removeprefix(prefix) not in living:
                    draft.set(key, None)
            changed = change(account_id, grants_on(catalog, account_id, on))
            draft.set(prefix + on, [grant._asdict() for grant in changed] or None)

    await catalog.journal.change(write)


def grants_prefix(account_id: str) -> str:
    return f"{_PREFIX}{account_id}/"


def _loaded(stored: Mapping[str, Any]) -> Grant:
    columns = stored["columns"] and tuple(stored["columns"])
    return Grant(**{**stored, "columns": columns, "where_columns": tuple(stored["where_columns"])})
