"""Verifies the bearer tokens of one OpenID Connect issuer."""

import asyncio
import logging
import math
from time import monotonic
from typing import Any

import httpx
import jwt

from rowtide.access.identities import Identity
from rowtide.access.logins import Proof
from rowtide.errors import ServerUnavailable, SettingsError, Unauthenticated
from rowtide.remote.protocol import is_loopback

# With a symmetric algorithm, the issuer's public key would be enough to sign.
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_CLOCK_SKEW_SECONDS = 60
_FETCH_TIMEOUT_SECONDS = 5
_BETWEEN_FETCHES_SECONDS = 10
_FRESH_SECONDS = 10 * 60
_USABLE_SECONDS = 24 * 60 * 60

logger = logging.getLogger("rowtide.server")


class Issuer:
    def __init__(self, url: str, audience: str, groups_claim: str = "groups") -> None:
        if not _is_protected(url):
            raise SettingsError(f"The OIDC issuer must be an https:// URL, and {url!r} is not.")
        self._url = url
        self._audience = audience
        self._groups_claim = groups_claim
        self._keys = _Keys(url)

    async def verify(self, token: str) -> Proof:
        try:
            claims = await self._verified_claims(token)
        except jwt.ExpiredSignatureError:
            raise Unauthenticated("The credential has expired.") from None
        except (jwt.PyJWTError, OverflowError, RecursionError, TypeError, ValueError) as error:
            raise Unauthenticated(
                f"The token is neither Rowtide's nor a valid OIDC token: {error}."
            ) from None
        claimed = claims.get(self._groups_claim)
        groups = claimed if isinstance(claimed, list) else [claimed]
        identities = [Identity("subject", claims["sub"], self._url)]
        identities += [Identity("group", group, self._url) for group in groups if isinstance(group, str)]
        return Proof(identities, int(claims["exp"]) * 1_000_000)

    async def _verified_claims(self, token: str) -> dict[str, Any]:
        unverified = jwt.decode_complete(token, options={"verify_signature": False})
        header = unverified["header"]
        if header.get("alg") not in _ALGORITHMS:
            raise jwt.InvalidAlgorithmError("it is not signed with a public-key algorithm")
        if unverified["payload"].get("iss") != self._url:
            raise jwt.InvalidIssuerError(f"its issuer is not {self._url}")
        key = await self._keys.find(header.get("kid"))
        if key is None:
            raise jwt.InvalidKeyError("the issuer has no such key")
        claims: dict[str, Any] = jwt.decode(
            token,
            jwt.PyJWK(key, key.get("alg", header["alg"])),
            _ALGORITHMS,
            audience=self._audience,
            leeway=_CLOCK_SKEW_SECONDS,
            options={"require": ["exp", "sub"]},
        )
        return claims


class _Keys:
    """The issuer's signing keys. However many tokens name unknown ones, it is asked only now and then."""

    def __init__(self, issuer: str) -> None:
        self._issuer = issuer
        self._keys: dict[str | None, dict[str, Any]] = {}
        self._fetched = self._tried = -math.inf
        self._fetching: asyncio.Task[None] | None = None
        self._is_down = False

    async def find(self, id: str | None) -> dict[str, Any] | None:
        now = monotonic()
        if now - self._fetched > _USABLE_SECONDS:
            self._keys = {}
        is_wanted = id not in self._keys or now - self._fetched > _FRESH_SECONDS
        if is_wanted and now - self._tried > _BETWEEN_FETCHES_SECONDS:
            self._tried, self._fetching = now, asyncio.create_task(self._fetch())
        # An old key may have been withdrawn. It serves at once only while the issuer is known to be down.
        if self._fetching and (id not in self._keys or (is_wanted and not self._is_down)):
            await asyncio.shield(self._fetching)
        if id not in self._keys and self._is_down:
            raise ServerUnavailable(f"The OIDC issuer {self._issuer} is not giving its keys. Try again.")
        return self._keys.get(id)

    async def _fetch(self) -> None:
        try:
            async with asyncio.timeout(_FETCH_TIMEOUT_SECONDS):
                published = await self._download()
            keys = [key for key in published if key.get("use", "sig") == "sig"]
            # A token need not name the key of an issuer that has only one.
            self._keys = {key.get("kid"): key for key in keys} | ({None: keys[0]} if len(keys) == 1 else {})
            self._fetched, self._is_down = monotonic(), False
        except (httpx.HTTPError, AttributeError, LookupError, OSError, TypeError, ValueError) as error:
            self._is_down = True
            logger.warning("Cannot fetch the keys of the OIDC issuer %s: %r", self._issuer, error)

    async def _download(self) -> Any:
        # Making a client reads the system's certificates from disk. With no TLS, a proxy could forge keys.
        async with await asyncio.to_thread(httpx.AsyncClient, mounts={"http://": None}) as client:

            async def get(url: str) -> Any:
                return (await client.get(url)).raise_for_status().json()

            discovered = await get(f"{self._issuer.rstrip('/')}/.well-known/openid-configuration")
            if discovered["issuer"] != self._issuer:
                raise ValueError(f"it calls itself {discovered['issuer']}")
            if not _is_protected(discovered["jwks_uri"]):
                raise ValueError("its jwks_uri is not an https:// URL")
            return (await get(discovered["jwks_uri"]))["keys"]


def _is_protected(url: str) -> bool:
    """Whether nobody on the network could answer in its place."""
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        return False
    return bool(parsed.host) and (
        parsed.scheme == "https" or (parsed.scheme == "http" and is_loopback(parsed.host))
    )
