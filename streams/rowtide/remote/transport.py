"""Requests to a server, which are repeated for as long as that is safe and the timeout allows."""

import asyncio
import json
import random
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from typing import Any, NoReturn, TypeVar
from urllib.parse import quote

import httpx

from rowtide import errors
from rowtide.errors import Error, PublishIncomplete, PublishRefused, Refusal, ServerUnavailable, SettingsError
from rowtide.remote import protocol
from rowtide.settings import Settings

T = TypeVar("T")

_LONGEST_PAUSE_SECONDS = 2
_SLOWEST_BYTES_A_SECOND = 2**20
_TRY_AGAIN = (502, 503, 504)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)


class Interrupted(Exception):
    """An attempt failed in a way that another may not."""

    def __init__(self, error: Error, *, sent: bool = True) -> None:
        self.error = error
        self.sent = sent


class Transport:
    def __init__(self, settings: Settings) -> None:
        self.timeout = settings.timeout
        self._url = _server_url(settings.url)
        self._hint = ""
        """Why a server that is running might hang up with no answer."""
        if self._url.scheme == "http":
            self._hint = " If it serves TLS, use https://."
        elif settings.cert_file:
            self._hint = " It may not accept this client certificate."
        headers = {
            protocol.HEADER: protocol.VERSION,
            "Rowtide-Origin": quote(settings.origin, errors="replace"),
        }
        is_exposed = self._url.scheme == "http" and not protocol.is_loopback(self._url.host)
        self._withheld: dict[str, str] = {}
        """The credential, until a server shows that it is meant to be reached with no TLS."""
        if settings.account:
            headers["Rowtide-Account"] = quote(settings.account, safe="@", errors="replace")
        if settings.token:
            token = settings.token.get_secret_value().strip()
            if not (token.isascii() and token.isprintable()):
                raise SettingsError("The token has a character that no token has. Copy it again.")
            (self._withheld if is_exposed else headers)["Authorization"] = f"Bearer {token}"
        self._client = httpx.AsyncClient(
            base_url=self._url,
            headers=headers,
            verify=_tls(settings, self._url),
            # The proxy that the environment names could read whatever has no TLS.
            trust_env=self._url.scheme == "https",
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=16, keepalive_expiry=30),
        )
        # Parsing a URL is a good part of what a small request costs.
        self._url_of = lru_cache(256)(lambda path: self._client.build_request("GET", path).url)

    async def call(self, method: str, path: str, *, repeatable: bool = True, **request: Any) -> Any:
        """The JSON answer to a request."""
        if repeatable:
            # A connection may have died without a word, so time is left for trying another.
            size = len(request.get("content", b""))
            request["silence"] = self.timeout / 2 + size / _SLOWEST_BYTES_A_SECOND

        async def attempt() -> Any:
            async with self.stream(method, path, **request) as response:
                return json.loads(await response.aread())

        return await self.persist(attempt, repeatable=repeatable)

    async def persist(self, attempt: Callable[[], Awaitable[T]], *, repeatable: bool = True) -> T:
        """Unless it is `repeatable`, an attempt is made again only if the last cannot have arrived."""
        loop, pause = asyncio.get_running_loop(), 0.02
        deadline = None
        while True:
            try:
                return await attempt()
            except Interrupted as interruption:
                deadline = deadline or loop.time() + self.timeout
                if interruption.sent and not repeatable:
                    error = interruption.error
                    error.args = f"{error} The request may or may not have taken effect.", *error.args[1:]
                    raise error from None
                if loop.time() >= deadline:
                    raise interruption.error from None
            # Thousands of clients may have lost the same server at the same moment.
            await asyncio.sleep(min(random.uniform(pause / 2, pause), deadline - loop.time()))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    @asynccontextmanager
    async def stream(
        self,
        method: str,
        path: str,
        *,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
        silence: float | None = None,
        kinds: Mapping[str, type[Error]] = {},
        **request: Any,
    ) -> AsyncIterator[httpx.Response]:
        """One attempt, for `persist`. `body` goes as JSON, and `silence` is the longest wait for bytes.

        `kinds` are the route's own errors, by name.
        """
        if body is not None:
            request["content"] = json.dumps(body).encode()
            headers = {"Content-Type": "application/json", **(headers or {})}
        timeout = httpx.Timeout(self.timeout, read=silence or self.timeout)
        try:
            if self._withheld:
                await self._require_success(await self._client.get("/health", timeout=timeout), kinds)
                self._client.headers.update(self._withheld)
                self._withheld = {}
            async with self._client.stream(
                method, self._url_of(path), headers=headers, timeout=timeout, **request
            ) as response:
                await self._require_success(response, kinds)
                yield response
        except httpx.RequestError as failure:
            if refusal := _tls_refusal(failure):
                raise SettingsError(f"Cannot make a TLS connection to {self._url}: {refusal}") from None
            cause = str(failure).rstrip(".") or type(failure).__name__
            hung_up = isinstance(failure, httpx.RemoteProtocolError | httpx.ReadError)
            error = ServerUnavailable(f"No answer from {self._url}: {cause}.{self._hint if hung_up else ''}")
            raise Interrupted(error, sent=not isinstance(failure, _NEVER_SENT)) from failure

    async def close(self) -> None:
        await self._client.aclose()

    async def _require_success(self, response: httpx.Response, kinds: Mapping[str, type[Error]]) -> None:
        if version := response.headers.get(protocol.HEADER):
            protocol.require_same_version(server=version)
        if not (version and response.is_success):
            error = await self._error_of(response, kinds)
            raise Interrupted(error) if response.status_code in _TRY_AGAIN else error

    async def _error_of(self, response: httpx.Response, kinds: Mapping[str, type[Error]]) -> Error:
        if protocol.HEADER in response.headers:
            with suppress(ValueError, LookupError, TypeError):
                return error_from(json.loads(await response.aread()), kinds)
        status = f"{self._url} answered {response.status_code} {response.reason_phrase}"
        if response.status_code in _TRY_AGAIN:
            return ServerUnavailable(f"{status}.")
        return SettingsError(
            f"{status}, which is not a Rowtide server's answer. Check the URL and any proxy."
        )


def error_from(described: Mapping[str, Any], kinds: Mapping[str, type[Error]] = {}) -> Error:
    """The error that a server described. One that only a later release has is a plain `Error`."""
    kind: Any = kinds.get(described["error"]) or getattr(errors, described["error"], Error)
    message = str(described["message"])
    if kind in (PublishRefused, errors.RowsForbidden):
        refusals = [
            Refusal(r["place"], r["row"], r["column"], r["reason"], b"") for r in described["refusals"]
        ]
        refused: Error = kind(refusals, described["outcome"])
        return refused
    if kind is PublishIncomplete:
        return PublishIncomplete(message, described["published"])
    return kind(message) if isinstance(kind, type) and issubclass(kind, Error) else Error(message)


def _server_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.userinfo or url.query:
        raise SettingsError("A server's URL holds no credential or option. Give the token in ROWTIDE_TOKEN.")
    if not url.host or not 0 < (url.port or 1) < 65536:
        raise SettingsError("A server's URL has the form https://host:8470.")
    return url


def _tls(settings: Settings, url: httpx.URL) -> ssl.SSLContext:
    if url.scheme == "http":
        # Loading the system's certificates takes longer than a request does.
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def refuse_passphrase() -> NoReturn:
        key = settings.key_file or settings.cert_file
        raise SettingsError(f"The key in {key} has a passphrase. Give one that has none.")

    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            context.load_cert_chain(settings.cert_file, settings.key_file, refuse_passphrase)
    except OSError as error:
        raise SettingsError(f"Cannot use ca_file, cert_file or key_file: {error.strerror}.") from None
    return context


def _tls_refusal(failure: BaseException | None) -> str | None:
    """Why the two ends will not agree, however often they try."""
    while failure and not isinstance(failure, ssl.SSLError):
        failure = failure.__cause__ or failure.__context__
    if isinstance(failure, ssl.SSLCertVerificationError):
        if "mismatch" in failure.verify_message:
            return f"{failure.verify_message.rstrip('.')}. Use the name that is in the server's certificate."
        return f"{failure.verify_message}. For a private authority, set ROWTIDE_CA_FILE."
    reason = getattr(failure, "reason", None) or ""
    if reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return "it does not answer in TLS. If it has none, use http://."
    return f"{reason.lower().replace('_', ' ')}." if "ALERT" in reason or "VERSION" in reason else None
