"""What one caller may do. Every answer is as of the catalog's last refresh."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

from rowtide.access.accounts import Account
from rowtide.access.grants import (
    PUBLIC,
    Grant,
    Privilege,
    Securable,
    bearing_on,
    describe,
    grants_on,
    last_grant,
)
from rowtide.access.sight import Share, Sight, narrowed
from rowtide.catalog import Table
from rowtide.engine import Engine
from rowtide.errors import Forbidden, NotFound
from rowtide.sql.duck import Duck
from rowtide.system.definitions import SYSTEM_DATABASE, is_system_database
from rowtide.system.tables import SystemTable, system_table, system_tables
from rowtide_schemas.errors import suggestion
from rowtide_schemas.table import TableDefinition, TableName

Login = Callable[[], Account]
"""The caller's account as it is now. Raises `Unauthenticated` once the credential no longer holds."""


class Access:
    """With no login, the caller has opened the log directly, and is trusted with everything."""

    def __init__(self, engine: Engine, login: Login | None, *, party: str | None = None) -> None:
        self._catalog = engine.catalog
        self._duck = engine.batch_duck
        self.login = login
        self._party = party

    @property
    def party(self) -> str:
        """Whose share of a server's processes its queries use."""
        return self._party or (account.id if (account := self.account) else "")

    @property
    def account(self) -> Account | None:
        return self.login() if self.login else None

    @property
    def standing(self) -> object:
        """It differs whenever the account, or any grant, has changed."""
        return self.account, last_grant(self._catalog)

    @property
    def is_admin(self) -> bool:
        return (account := self.account) is None or account.admin

    def require_admin(self, action: str) -> None:
        if not self.is_admin:
            raise Forbidden(f"Only an admin may {action}, and {self._name} is not one.")

    def may(self, privilege: Privilege, target: Securable) -> bool:
        """Whether the privilege is held for every row and column."""
        return any(grant.is_whole for grant in self._grants(target, privilege))

    def holds(self, privilege: Privilege, target: Securable) -> bool:
        return bool(self._grants(target, privilege))

    def require(self, privilege: Privilege, target: Securable, purpose: str = "This") -> None:
        if not self.may(privilege, target):
            if self.holds(privilege, target):
                raise Forbidden(
                    f"{purpose} needs {privilege} on all of {describe(target)}, "
                    f"and {self._name} has it only on some rows or columns."
                )
            raise self._refusal(privilege, target)

    def databases(self) -> list[str]:
        holding_tables = {table.name.database for table in self.tables(foreign=True)}
        return [name for name in self._catalog.databases() if name in holding_tables or self._grants(name)]

    def database(self, name: str) -> str:
        """The name as it was spelt when created."""
        if self.is_admin:
            return self._catalog.database(name)
        known = self.databases()
        if name.lower() in ("main", *map(str.lower, known)):
            return self._catalog.database(name)
        raise Forbidden(
            f"There is no database {name} that {self._name} has been granted.{suggestion(name, known)}"
        )

    def database_to_read(self, name: str) -> str:
        """Anyone may look in `system`, even before a table is stored there."""
        return SYSTEM_DATABASE if is_system_database(name) else self.database(name)

    def tables(self, database: str | None = None, *, foreign: bool = False) -> list[Table]:
        """Those that have a log, and with `foreign` the others too."""
        return [table for table in self._catalog.tables(database, foreign=foreign) if self._grants(table)]

    def table(self, name: TableName) -> Table:
        """What is not granted and what is not there look alike, unless the whole database is granted."""
        if own := system_table(name):
            return own
        if self.is_admin and not is_system_database(name.database):
            return self._catalog.table(name)
        if (table := self._catalog.find(name)) and self._grants(table):
            return table
        known = (table.name for table in (*self.tables(foreign=True), *system_tables()))
        nearby = suggestion(
            name.table, (t.table for t in known if t.database.lower() == name.database.lower())
        )
        if self._grants(name.database):
            raise NotFound(f"There is no table {name}.{nearby}")
        raise Forbidden(f"There is no table {name} that {self._name} has been granted.{nearby}")

    def definition(self, table: Table) -> TableDefinition:
        """The table with only the columns that may be read or written."""
        grants = self._grants(table, "SELECT", "INSERT", "ALTER")
        if not grants:
            raise self._refusal("SELECT", table)
        every = table.definition.schema.names
        return narrowed(table.definition, {name for grant in grants for name in grant.columns or every})

    def sight(self, table: Table, privilege: Privilege = "SELECT") -> Sight | None:
        """The rows and columns that the privilege is held for, or None for all of them."""
        grants = self._grants(table, privilege)
        if not grants:
            raise self._refusal(privilege, table)
        if any(grant.is_whole for grant in grants):
            return None
        return _sight(table, tuple(grants), self._name, self._duck)

    def require_suspense(self, table: Table) -> None:
        # An entry is bytes that may be no row at all, so no grant can say which part of it to show.
        self.require("SELECT", table, "suspense()")
        if table.is_view and not self.is_admin:
            # A view's entries are rows of what it reads, and may hold what it does not show.
            recipe, account = self._catalog.views.of(table).current.recipe, self.account
            sources = (self._catalog.table(reading.table) for reading in recipe.readings)
            if not (account and account.id == recipe.creator) and not all(
                self.may("SELECT", t) for t in sources
            ):
                raise Forbidden(
                    f"The suspense of {table.name} is for its creator, and for those who have SELECT on all "
                    "that it reads."
                )

    def deletable(self, table: Table) -> Sight | None:
        """The rows that may be deleted, as they may be seen. A delete is made of a row's key and time."""
        doomed, seen = self.sight(table, "DELETE"), self.sight(table)
        if seen is None:
            return doomed
        shares = frozenset(share for share in seen.shares if share.columns >= {*table.definition.key, "_ts"})
        if not shares:
            raise Forbidden(f"DELETE also needs SELECT on the key and the event time of {table.name}.")
        return replace(seen, shares=shares, within=doomed)

    @property
    def _name(self) -> str:
        return account.name if (account := self.account) else ""

    def _grants(self, target: Securable, *privileges: Privilege) -> Sequence[Grant]:
        """Those that bear on the target: of these privileges, or else of any."""
        account, catalog = self.account, self._catalog
        database = target.name.database if isinstance(target, Table) else target
        is_worked_out = isinstance(target, SystemTable)
        if is_worked_out or (account and is_system_database(database)):
            if privileges and "SELECT" not in privileges:
                return []
            privileges = ("SELECT",)
        if account is None or account.admin or is_worked_out:
            return [Grant(privileges[0] if privileges else "SELECT", "")]
        bearing = bearing_on(catalog, target)
        found = (
            grant.as_it_stands(target) if isinstance(target, Table) else grant
            for holder in (account.id, *sorted(account.groups), PUBLIC)
            for on in bearing
            for grant in grants_on(catalog, holder, on)
            if not privileges or grant.privilege in privileges
        )
        return list(filter(None, found))

    def _refusal(self, privilege: Privilege, target: Securable) -> Forbidden:
        if privilege != "SELECT" and is_system_database(
            target.name.database if isinstance(target, Table) else target
        ):
            return Forbidden(f"The database {SYSTEM_DATABASE} is Rowtide's own, and can only be read.")
        return Forbidden(f"{self._name} has not been granted {privilege} on {describe(target)}.")


@lru_cache(maxsize=4096)
def _sight(table: Table, grants: tuple[Grant, ...], user: str, duck: Duck) -> Sight:
    return Sight(table, frozenset(Share.of(grant, table.definition, user) for grant in grants), duck)
