"""Who is calling: from a request's headers and its connection's certificate, to a session."""

import base64
from collections.abc import Mapping
from typing import Annotated
from urllib.parse import unquote_to_bytes

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel
from starlette.types import Scope

from rowtide.access import tokens
from rowtide.access.access import Login
from rowtide.access.accounts import Accounts, Kind
from rowtide.access.logins import Logins
from rowtide.errors import Forbidden, InputError, Unauthenticated
from rowtide.host import Host
from rowtide.remote import protocol
from rowtide.session import Session
from rowtide_app.http.certificates import proof_of_peer
from rowtide_app.http.connections import PEER_ADDRESS
from rowtide_app.http.endpoint import Endpoint
from rowtide_app.http.oidc import Issuer

SESSION = "rowtide.session"
"""Where the gate leaves the caller's session in a request's scope."""
REFUSED_TOKEN = "rowtide.refused_token"
"""Where a failed login leaves its token's holder, if known, and id."""

_LONGEST_NAME = 255

router = APIRouter(prefix="/v1", tags=["accounts"])


class Authenticator:
    def __init__(self, host: Host, endpoint: Endpoint, issuer: Issuer | None) -> None:
        self._host = host
        self._endpoint = endpoint
        self._issuer = issuer
        self._logins = Logins(host.engine.catalog.journal)

    async def session(self, scope: Scope) -> Session:
        """Refreshes the catalog, so that whatever any server has revoked or granted by now counts."""
        headers = dict(scope["headers"])
        protocol.require_same_version(client=_name(headers, protocol.HEADER) or protocol.VERSION)
        self.require_protected(scope)
        return self._host.session(
            await self._login(scope, headers),
            database=_name(headers, "Rowtide-Database"),
            origin=_name(headers, "Rowtide-Origin"),
            address=address_of(scope),
        )

    def require_protected(self, scope: Scope) -> None:
        if not self._endpoint.protects(scope["state"][PEER_ADDRESS]):
            raise Forbidden("This server takes tokens only through its proxy, which has TLS. Use that URL.")

    async def _login(self, scope: Scope, headers: Mapping[bytes, bytes]) -> Login:
        user, secret = _credential(headers.get(b"authorization"))
        proof = None if secret else proof_of_peer(scope)
        if not secret and not proof:
            raise Unauthenticated(
                "This needs a token. Set ROWTIDE_TOKEN, or send the header Authorization: Bearer TOKEN."
            )
        # A browser adds a certificate or a remembered password to whatever any page asks it to send.
        if headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site"):
            raise Forbidden("A page of another site may not call this server.")
        if secret and self._issuer and not secret.startswith(tokens.PREFIX):
            proof = await self._issuer.verify(secret)
        wanted = _name(headers, "Rowtide-Account") or user
        await self._host.engine.catalog.refresh()
        try:
            return (
                self._logins.with_proof(proof, wanted) if proof else self._logins.with_token(secret, wanted)
            )
        except Unauthenticated:
            issued = tokens.Tokens(self._host.engine.catalog.journal)
            if tokens.PATTERN.fullmatch(secret) and issued.was_issued(secret):
                scope[REFUSED_TOKEN] = issued.holder(secret), tokens.id_of(secret)
            raise


def _credential(authorization: bytes | None) -> tuple[str | None, str]:
    """The user name, if any, and the token."""
    if not authorization:
        return None, ""
    try:
        match authorization.decode("ascii").split():
            case [scheme, token] if scheme.lower() == "bearer":
                return None, token
            case [scheme, encoded] if scheme.lower() == "basic":
                user, token = base64.b64decode(encoded, validate=True).decode().split(":", 1)
                return user, token
    except ValueError:
        pass
    raise Unauthenticated("The header Authorization must be Bearer TOKEN, or Basic with account:TOKEN.")


def _name(headers: Mapping[bytes, bytes], header: str) -> str | None:
    value = headers.get(header.lower().encode())
    if not value:
        return None
    try:
        name = unquote_to_bytes(value).decode()
    except UnicodeDecodeError:
        raise InputError(f"The header {header} must be UTF-8, which may be percent-encoded.") from None
    if len(name) > _LONGEST_NAME or not name.isprintable():
        raise InputError(f"The header {header} must be at most {_LONGEST_NAME} printable characters.")
    return name


def address_of(scope: Scope) -> str | None:
    return str(scope["client"][0]) if scope.get("client") else None


def caller_of(scope: Scope) -> Session:
    session: Session = scope[SESSION]
    return session


async def _caller(request: Request) -> Session:
    return caller_of(request.scope)


Caller = Annotated[Session, Depends(_caller)]


class Whoami(BaseModel):
    account: str
    kind: Kind
    admin: bool
    groups: list[str]
    limits: dict[str, int | float]


@router.get("/whoami")
async def whoami(caller: Caller) -> Whoami:
    """The account that the credential logs in to, and the server's limits."""
    account, limits = caller.access.account, caller.host.limits
    assert account is not None
    assert limits is not None
    groups = Accounts(caller.engine.catalog.journal).group_names(account)
    return Whoami(
        account=account.name,
        kind=account.kind,
        admin=account.admin,
        groups=groups,
        limits=limits.model_dump(),
    )
