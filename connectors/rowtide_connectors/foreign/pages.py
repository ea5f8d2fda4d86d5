"""The answers of an HTTP service, a page of rows at a time. Nothing is ever sent to another origin."""

import json
import re
import ssl
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import httpx

from rowtide.connectors import ConnectorError, Outage
from rowtide_connectors.files.json_rows import to_json
from rowtide_connectors.foreign.paging import Signs, members
from rowtide_connectors.foreign.service_options import ServiceOptions
from rowtide_connectors.web import keep_out_of_logs

_MOST_BYTES = 32 * 2**20
_MOST_REDIRECTS = 5
_ADVICE = dict.fromkeys((401, 403), "Check the option token.")


class Page(NamedTuple):
    rows: bytes
    """A JSON array."""
    size: int
    """How many rows it has."""
    next: httpx.URL | None
    signs: Signs


class Pages:
    def __init__(self, options: ServiceOptions) -> None:
        self._options = options
        self._url = url = httpx.URL(options.url.get_secret_value())
        is_plain = url.scheme == "http"  # Loading the authorities takes longer than a request does.
        self._client = httpx.AsyncClient(
            headers={"Accept": "application/json", "Accept-Encoding": "gzip", **options.credentials},
            auth=(url.username, url.password) if url.userinfo else None,
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else _trusting(options),
            timeout=None,
        )

    async def get(self, url: httpx.URL) -> Page:
        keep_out_of_logs()
        for _ in range(_MOST_REDIRECTS + 1):
            try:
                async with self._client.stream("GET", url) as response:
                    if not response.has_redirect_location:
                        return self._page(response, await _content(response))
            except httpx.HTTPError as error:
                raise Outage(f"The service cannot be reached. {type(error).__name__}: {error}") from None
            url = self._following(url, response.headers["Location"])
        raise ConnectorError(f"The service redirected more than {_MOST_REDIRECTS} times. Give the final URL.")

    async def close(self) -> None:
        await self._client.aclose()

    def _page(self, response: httpx.Response, content: bytes) -> Page:
        try:
            document = json.loads(content, parse_float=Decimal)
            array = to_json(rows := self._rows(document)).encode(errors="backslashreplace")
        except (ValueError, ArithmeticError, RecursionError):
            raise ConnectorError("The service's answer is not valid JSON. Check the option url.") from None
        options, is_denied = self._options, self._options.next == ""
        signs = Signs() if is_denied else Signs.of(document, options.rows, response.headers)
        return Page(array, len(rows), self._next(response, document, len(rows)), signs)

    def _next(self, response: httpx.Response, document: Any, size: int) -> httpx.URL | None:
        options, url = self._options, response.url
        if counter := options.page_parameter or options.offset_parameter:
            if not (place := url.params.get(counter, "0" if options.offset_parameter else "")).isdecimal():
                raise ConnectorError(f"The service redirected to a URL with no number as {counter}.")
            return (
                url.copy_set_param(counter, int(place) + (1 if options.page_parameter else size))
                if size
                else None
            )
        given = _pointed_at(document, options.next) if options.next else None
        if options.cursor_parameter and given:
            if type(given) not in (str, int):
                raise ConnectorError(f"What the service gave at {options.next} is not a cursor.")
            # Some give their last cursor back for ever.
            is_over = not size and url.params.get(options.cursor_parameter) == str(given)
            return None if is_over else url.copy_set_param(options.cursor_parameter, given)
        for link in response.links.values():
            if "next" in link.get("rel", "").lower().split():
                return self._following(url, link["url"])
        if given and not (isinstance(given, str) and re.match(r"(?i)https?://|[/?]", given)):
            raise ConnectorError(
                f"What the service gave at {options.next} is not a page's URL. "
                "If it is a cursor, give the option cursor_parameter."
            )
        return self._following(url, given) if given else None

    def _rows(self, document: Any) -> list[Any]:
        if isinstance(rows := _pointed_at(document, self._options.rows), list):
            return rows
        raise ConnectorError(
            f"The service's answer has no array of rows at {self._options.rows or 'its top'}. "
            f"Say where it is, as in rows = '{next(_arrays(document), '/data')[:100]}'."
        )

    def _following(self, url: httpx.URL, target: str) -> httpx.URL:
        try:
            found, own = url.join(target), self._url
        except httpx.InvalidURL:
            raise ConnectorError("The service led on to something that is not a URL.") from None
        if (found.scheme, found.host, found.port) != (own.scheme, own.host, own.port):
            raise ConnectorError(
                f"The service led on to {found.scheme}://{found.netloc.decode()[:100]}, "
                "which is another origin and is not followed. Check the option url."
            )
        return found.copy_with(fragment=None)


def _trusting(options: ServiceOptions) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=options.ca_file)
    except OSError as error:
        raise ConnectorError(f"Cannot use ca_file: {error.strerror}.") from None


async def _content(response: httpx.Response) -> bytes:
    if (status := response.status_code) != 200:
        said = f"The service answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
        if status in (408, 429) or response.is_server_error:
            raise Outage(f"{said}.")
        raise ConnectorError(f"{said}. {_ADVICE.get(status, 'Check the options url and parameters.')}")
    if response.headers.get("Content-Encoding", "gzip").lower() not in ("gzip", "identity"):
        raise ConnectorError("The service's answer is compressed, but not by gzip.")
    content = bytearray()
    async for piece in response.aiter_bytes():
        content += piece
        if len(content) > _MOST_BYTES:
            raise ConnectorError(
                f"The service's answer is larger than {_MOST_BYTES >> 20} MB. Ask for smaller pages in url."
            )
    return bytes(content)


def _pointed_at(value: Any, pointer: str) -> Any:
    """None if there is nothing there."""
    for key in pointer.split("/")[1:]:
        value = dict(members(value)).get(f"/{key}")
    return value


def _arrays(value: Any, pointer: str = "") -> Iterator[str]:
    if isinstance(value, list):
        yield pointer
    else:
        yield from (found for inner, member in members(value, pointer) for found in _arrays(member, inner))
