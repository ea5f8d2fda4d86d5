"""Rows know their owner by name alone, so a dropped account's name is held back while it leads to any."""

from rowtide.access.accounts import Account, Accounts
from rowtide.access.grants import PUBLIC, describe, every_grant, securables
from rowtide.catalog import Catalog
from rowtide.errors import QueryError
from rowtide.sql.dialect import parse_one, uses_user


def legacy_of(catalog: Catalog, account: Account) -> list[str]:
    """The identities of the tables in which a grant gives the account rows by its name, or could."""
    groups = (each.id for each in Accounts(catalog.journal).all() if each.kind == "group")
    holders = {account.id, PUBLIC, *groups}
    return sorted(
        {
            grant.on
            for holder, grant in every_grant(catalog)
            if holder in holders and grant.where and uses_user(parse_one(grant.where))
        }
    )


def require_no_legacy(catalog: Catalog, name: str) -> None:
    living = securables(catalog)
    if tables := [describe(living[on]) for on in Accounts(catalog.journal).legacy(name) if on in living]:
        raise QueryError(
            f"A dropped account was named {name}, and a grant with current_user would give its rows of "
            f"{', '.join(sorted(tables))} to the new one. Choose another name, or create it "
            "WITH (reuse_name = true) if they are for the same owner."
        )
