"""Runs the statements about accounts and tokens."""

from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, cast

import pyarrow as pa

from rowtide.access import tokens
from rowtide.access.accounts import Account, Accounts, Kind
from rowtide.access.identities import Identities, Identity
from rowtide.access.legacies import legacy_of, require_no_legacy
from rowtide.errors import NotFound, QueryError
from rowtide.results import Result
from rowtide.sql.account_syntax import AccountStatement
from rowtide.statements.existence import conditionally

if TYPE_CHECKING:
    from rowtide.session import Session

Options = Mapping[str, object]

_TIME = pa.timestamp("us", "UTC")
_TOKENS = pa.schema({"id": pa.string(), "account": pa.string(), "created": _TIME, "expires": _TIME})
_ACCOUNTS = pa.schema(
    {"name": pa.string(), "kind": pa.string(), "admin": pa.bool_(), "groups": pa.list_(pa.string())}
)


class AccountStatements:
    """An admin may run them all. Others may see themselves, and revoke their own tokens."""

    def __init__(self, session: "Session") -> None:
        journal = session.engine.catalog.journal
        self._catalog = session.engine.catalog
        self._access = session.access
        self._accounts = Accounts(journal, session.access.account)
        self._identities = Identities(journal)
        self._tokens = tokens.Tokens(journal)

    async def run(self, statement: AccountStatement, options: Options) -> Result:
        name, result = statement.name, Result.of_rows()
        if statement.kind == "token":
            if statement.action == "CREATE":
                return await self._create_token(name, options)
            with conditionally(statement, lambda: False):
                await self._drop_token(name)
            return result
        self._access.require_admin("change accounts")
        with conditionally(
            statement, lambda: (now := self._accounts.find(name)) and now.kind == statement.kind
        ):
            await self._change(statement, options)
        return result

    async def _change(self, statement: AccountStatement, options: Options) -> None:
        accounts, name, kind = self._accounts, statement.name, cast(Kind, statement.kind)
        match statement.action:
            case "CREATE":
                options = dict(options)
                reuses_name, admin = options.pop("reuse_name", False), _admin_option(options)
                # An admin reaches every row anyway.
                if reuses_name is not True and not admin:
                    require_no_legacy(self._catalog, name)
                await accounts.create(name, kind, admin=admin)
            case "DROP":
                account = self._named(name, kind)
                await accounts.drop(account, legacy_of(self._catalog, account))
            case "SET":
                await accounts.set_admin(self._named(name, kind), _admin_option(options))
            case "ADD MEMBER":
                await accounts.add_member(self._named(name, kind), accounts.get(statement.text("account")))
            case "DROP MEMBER":
                await accounts.drop_member(self._named(name, kind), accounts.get(statement.text("account")))
            case "ADD IDENTITY":
                await self._identities.add(_identity(options), self._named(name, kind))
            case "DROP IDENTITY":
                await self._identities.drop(_identity(options), self._named(name, kind))

    def _named(self, name: str, kind: str) -> Account:
        account = self._accounts.get(name)
        if account.kind != kind:
            raise QueryError(f"{account.name} is a {account.kind}, not a {kind}.")
        return account

    async def _create_token(self, name: str, options: Options) -> Result:
        # Whoever could make their own would never lose access by its expiry.
        self._access.require_admin("create tokens")
        secret = await self._tokens.create(self._accounts.get(name), _lifetime_option(options))
        return Result.of_rows([{"id": tokens.id_of(secret), "token": secret}], id="string", token="string")

    async def _drop_token(self, id: str) -> None:
        token = self._tokens.by_id(tokens.id_of(id))
        if not token or not self._visible(token.account_id):
            self._access.require_admin("revoke a token that is not their own")
            raise NotFound("There is no token with that id. SHOW TOKENS lists them.")
        await self._tokens.revoke(token)

    def _visible(self, account_id: str) -> Account | None:
        caller = self._access.account
        return (
            self._accounts.by_id(account_id)
            if not caller or caller.admin or caller.id == account_id
            else None
        )

    def show_accounts(self) -> Result:
        rows = [
            {
                "name": account.name,
                "kind": account.kind,
                "admin": account.admin,
                "groups": self._accounts.group_names(account),
            }
            for account in self._accounts.all()
            if self._visible(account.id)
        ]
        return Result(_ACCOUNTS, [pa.RecordBatch.from_pylist(rows, _ACCOUNTS)])

    def show_identities(self) -> Result:
        rows = [
            {"account": account.name, **identity._asdict()}
            for identity, id in self._identities.all()
            if (account := self._visible(id))
        ]
        return Result.of_rows(rows, account="string", kind="string", name="string", issuer="string")

    def show_tokens(self) -> Result:
        rows = [
            {"account": account.name, **token._asdict()}
            for token in self._tokens.all()
            if (account := self._visible(token.account_id))
        ]
        return Result(_TOKENS, [pa.RecordBatch.from_pylist(rows, _TOKENS)])


def _admin_option(options: Options) -> bool:
    admin = options.get("admin", False)
    if options.keys() - {"admin"} or not isinstance(admin, bool):
        raise QueryError("An account has one option: admin = true, or admin = false.")
    return admin


def _lifetime_option(options: Options) -> timedelta:
    if not options:
        return tokens.DEFAULT_LIFETIME
    expires = options.get("expires")
    if len(options) > 1 or not isinstance(expires, str):
        raise QueryError("A token has one option, as in expires = '30 days'.")
    return tokens.parse_lifetime(expires)


def _identity(options: Options) -> Identity:
    match options if all(options.values()) else None:
        case {"issuer": str(issuer), "subject": str(subject), **others} if not others:
            return Identity("subject", subject, issuer)
        case {"issuer": str(issuer), "group": str(group), **others} if not others:
            return Identity("group", group, issuer)
        case {"certificate": str(subject), **others} if not others:
            try:
                return Identity.of_certificate(subject)
            except ValueError:
                raise QueryError(
                    f"{subject!r} is not a subject in RFC 4514 form, such as 'CN=Ana Ruiz,O=Grid,C=UK'."
                ) from None
    raise QueryError(
        "An identity is (issuer = '...', subject = '...'), (issuer = '...', group = '...') "
        "or (certificate = '...')."
    )
