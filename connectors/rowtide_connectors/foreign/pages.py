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
from rowtide_connectors.foreign.service_options import ServiceOptions
from rowtide_connectors.web import keep_out_of_logs

_MOST_BYTES = 32 * 2**20
_MOST_REDIRECTS = 5
_MORE = re.compile(r"next(page)?(ur[il]|link|cursor|token|offset)?|odatanextlink|has(more|next(page)?)")
_TOTAL = re.compile(r"count|total(count|results|items|elements|records|rows)?")
_ADVICE = dict.fromkeys((401, 403), "Check the option token.")


class Page(NamedTuple):
    rows: bytes
    """A JSON array."""
    next: httpx.URL | None
    more: str | None
    """Where it says that another page follows, if it has no `next`."""
    larger_total: str | None
    """Where it says that there are more rows than it has."""


def unfollowed(pointer: str) -> ConnectorError:
    return ConnectorError(
        f"The service seems to have more pages, by {pointer[:100]}. "
        "Point the option next at their URL, or give next = '' if there are none."
    )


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
        links = (
            link["url"] for link in response.links.values() if "next" in link.get("rel", "").lower().split()
        )
        target = next(links, None) or self._next_in(document)
        totals = (
            at for at, total in self._hints(document, _TOTAL) if type(total) is int and total > len(rows)
        )
        if target:
            return Page(array, self._following(response.url, target), None, None)
        return Page(
            array, None, next((at for at, _ in self._hints(document, _MORE)), None), next(totals, None)
        )

    def _rows(self, document: Any) -> list[Any]:
        if isinstance(rows := _pointed_at(document, self._options.rows), list):
            return rows
        arrays = (pointer for pointer, value in _members(document) if isinstance(value, list))
        raise ConnectorError(
            f"The service's answer has no array of rows at {self._options.rows or 'its top'}. "
            f"Say where it is, as in rows = '{next(arrays, '/data')[:100]}'."
        )

    def _next_in(self, document: Any) -> str | None:
        if self._options.next and (target := _pointed_at(document, self._options.next)):
            if not (isinstance(target, str) and re.match(r"(?i)https?://|[/?]", target)):
                raise ConnectorError(f"What the service gave at {self._options.next} is not a page's URL.")
            return target
        return None

    def _hints(self, document: Any, names: re.Pattern[str]) -> Iterator[tuple[str, Any]]:
        """What is set under keys that commonly tell of paging, unless the options deny that there is any."""
        for pointer, value in _members(document) if self._options.next != "" else ():
            keys = re.sub(r"[^a-z/]", "", pointer.lower()).split("/")
            if value and not isinstance(value, dict | list) and any(map(names.fullmatch, keys)):
                yield pointer, value

    def _following(self, url: httpx.URL, target: str) -> httpx.URL:
        found, own = url.join(target), self._url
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
    """By RFC 6901. None if there is nothing there."""
    for key in pointer.split("/")[1:]:
        members = {str(at): item for at, item in enumerate(value)} if isinstance(value, list) else value
        value = members.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(members, dict) else None
    return value


def _members(value: Any, pointer: str = "") -> Iterator[tuple[str, Any]]:
    """Those of objects within objects, each with its pointer."""
    for key, member in value.items() if isinstance(value, dict) else ():
        inner = f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}"
        yield inner, member
        yield from _members(member, inner)
