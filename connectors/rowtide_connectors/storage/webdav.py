"""A folder on a WebDAV server.

It uses webdav4's client and not its file system, which spools each write to a local file, and deletes a whole
folder when it is asked to delete a file of that name.
"""

import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from http import HTTPStatus
from itertools import chain
from typing import Any, NoReturn
from urllib.parse import quote, unquote, urlsplit

import httpx

from rowtide.errors import SettingsError
from rowtide_connectors.storage.remote import MOST_CONNECTIONS, RemoteStore, answered, require_size
from rowtide_connectors.storage.store import CHUNK_BYTES, DRAFTS, OWN_FOLDER, Absent, NoRoot, Refusal

try:
    from webdav4.client import Client
    from webdav4.multistatus import DAVProperties, MultiStatusResponse
except ModuleNotFoundError:
    raise SettingsError("A store on WebDAV needs webdav4: pip install 'rowtide[webdav]'") from None

_PROPERTIES = (
    b'<?xml version="1.0" encoding="utf-8"?><propfind xmlns="DAV:">'
    b"<prop><resourcetype/><getcontentlength/><getlastmodified/></prop></propfind>"
)
_WAITS_FOR_A_LOCK = (0.02, 0.1, 0.5, 2)


class WebDavStore(RemoteStore[Client]):
    def __init__(self, name: str, url: str, options: Mapping[str, str]) -> None:
        super().__init__(name, options)
        parts = urlsplit(url)
        self._origin = f"{'https' if parts.scheme == 'webdavs' else 'http'}://{parts.netloc}"
        self._root = f"{unquote(parts.path)}/"

    def close(self) -> None:
        client, self._connected = self._connected, None
        if client:
            client.http.close()

    def _connect(self) -> Client:
        ca_file = self._options.get("ca_file")
        try:
            verify = ssl.create_default_context(cafile=ca_file)
        except OSError:
            raise Refusal(f"no certificate can be read from {ca_file}") from None
        return Client(
            self._origin,
            verify=verify,
            timeout=self._timeout,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=MOST_CONNECTIONS),
            headers={"Accept-Encoding": "identity"},
            event_hooks={"request": [self._sign]},
        )

    def _sign(self, request: httpx.Request) -> None:
        """A secret is looked up each time, since tokens are short-lived and their files are renewed."""
        if token := self._option("token"):
            request.headers["Authorization"] = f"Bearer {token}"
        elif user := self._option("user"):
            next(httpx.BasicAuth(user, self._option("password") or "").auth_flow(request))

    def _url(self, path: str) -> str:
        """A path that starts with a slash is the server's, and any other is the store's."""
        return self._origin + quote(path if path.startswith("/") else self._root + path)

    def _ask(self, method: str, path: str, **arguments: Any) -> httpx.Response:
        # A server locks a folder for the moment in which another write makes it.
        for wait in _WAITS_FOR_A_LOCK:
            answer: httpx.Response = self._client.http.request(method, self._url(path), **arguments)
            if answer.status_code != HTTPStatus.LOCKED:
                break
            time.sleep(wait)
        return answer

    def _prepare(self) -> None:
        if self._find("", depth=0) is None:
            self._make(self._root, within="/")
        self._make(f"{self._root}{DRAFTS}/", within=self._root)

    def _make(self, folder: str, *, within: str) -> None:
        """Also the folders between the two."""
        if folder == within:
            raise Refusal(f"the server has no folder {folder}")
        answer = self._ask("MKCOL", folder)
        if answer.status_code in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
            self._make(folder[: folder.rindex("/", 0, -1) + 1], within=within)
            answer = self._ask("MKCOL", folder)
        # That is the answer when it is there already.
        if answer.status_code != HTTPStatus.METHOD_NOT_ALLOWED:
            _require_success(answer)

    def _write(self, path: str, chunks: Iterator[bytes], size: int, draft: str) -> None:
        # A small source that fails does so here, before the server has heard of it.
        content = chain([next(chunks, b"")], chunks)
        with self._tidying(draft):
            headers = {"Content-Length": str(size)}
            answer = self._client.http.put(self._url(draft), content=content, headers=headers)
            if answer.status_code in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                # For the next attempt. It makes no root, which may be a disk that is not mounted.
                self._make(f"{self._root}{DRAFTS}/", within=f"{self._root}{OWN_FOLDER}/")
            _require_success(answer)
            # A server may answer before it has heard everything.
            for _ in content:
                raise Refusal("it did not take the whole file")
            stored = self._properties(draft)
            require_size(stored.content_length or 0 if stored else None, size)
            if "/" in path:
                self._make(f"{self._root}{path.rpartition('/')[0]}/", within=self._root)
            self._move(draft, path)

    def _move(self, draft: str, path: str) -> None:
        headers = {"Destination": self._url(path), "Overwrite": "F"}
        answer = self._ask("MOVE", draft, headers=headers)
        if answer.status_code == HTTPStatus.PRECONDITION_FAILED:
            if (found := self._properties(path)) and found.collection:
                raise Refusal("a folder has that name")
            answer = self._ask("MOVE", draft, headers=headers | {"Overwrite": "T"})
        _require_success(answer)

    def _drafts(self) -> Iterator[tuple[str, datetime]]:
        return ((path, found.modified) for path, found in self._walk(f"{DRAFTS}/") if found.modified)

    def _read(self, path: str) -> Iterator[bytes]:
        with self._client.http.stream("GET", self._url(path)) as answer:
            if answer.status_code == HTTPStatus.OK:
                # Raw, since some servers call a .gz file an encoding of what is in it.
                yield from answer.iter_raw(CHUNK_BYTES)
                return
        if answer.status_code == HTTPStatus.NOT_FOUND:
            # Some say so of a file that they cannot open, so this asks in another way.
            self._size(path)
        raise Refusal(answered(answer.status_code))

    def _size(self, path: str) -> int:
        found = self._properties(path)
        if not found or found.collection:
            self._absent()
        return _length(found)

    def _delete(self, path: str) -> None:
        # DELETE would take a folder with all that is in it.
        self._size(path)
        answer = self._ask("DELETE", path)
        if answer.status_code == HTTPStatus.NOT_FOUND:
            self._absent()
        _require_success(answer)

    def _listing(self) -> Iterator[tuple[str, int]]:
        return ((path, _length(found)) for path, found in self._walk(""))

    def _walk(self, start: str) -> Iterator[tuple[str, DAVProperties]]:
        folders = [start]
        while folders:
            folder = folders.pop()
            members = self._find(folder, depth=1)
            if members is None:
                with suppress(Absent):
                    self._absent()
            for whole, found in (members or {}).items():
                if not f"{whole}/".startswith(self._root + folder):
                    raise Refusal("it lists files under another path than its URL's")
                if name := whole[len(self._root + folder) :]:
                    if not found.collection:
                        yield folder + name, found
                    # A server can be slow to list drafts that are being written.
                    elif folder + name != OWN_FOLDER:
                        folders.append(f"{folder}{name}/")

    def _properties(self, path: str) -> DAVProperties | None:
        found = self._find(path, depth=0)
        return next(iter(found.values())) if found else None

    def _find(self, path: str, *, depth: int) -> dict[str, DAVProperties] | None:
        headers = {"Depth": str(depth), "Content-Type": "application/xml"}
        answer = self._ask("PROPFIND", path, headers=headers, content=_PROPERTIES)
        if answer.status_code == HTTPStatus.NOT_FOUND:
            return None
        if answer.status_code != HTTPStatus.MULTI_STATUS:
            raise Refusal(answered(answer.status_code))
        entries = MultiStatusResponse(answer.text).responses.values()
        if not entries:
            raise Refusal("its answer is empty")
        found = {}
        for entry in entries:
            if entry.status_code in (None, HTTPStatus.OK):
                found[entry.path.rstrip("/")] = entry.properties
            elif entry.status_code != HTTPStatus.NOT_FOUND:
                raise Refusal(answered(entry.status_code or 0))
        return found or None

    def _absent(self) -> NoReturn:
        """A proxy with nothing behind it says 404 too, but of the root as well."""
        if self._find("", depth=0) is None:
            raise NoRoot
        raise Absent


def _length(found: DAVProperties) -> int:
    if found.content_length is None:
        raise Refusal("it gives no size")
    return int(found.content_length)


def _require_success(answer: httpx.Response) -> None:
    """To a change, 207 reports a failure, and 202 that it is yet to be made."""
    if answer.status_code not in (HTTPStatus.OK, HTTPStatus.CREATED, HTTPStatus.NO_CONTENT):
        raise Refusal(answered(answer.status_code))
