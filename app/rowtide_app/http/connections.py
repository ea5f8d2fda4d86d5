"""What uvicorn's HTTP connection lacks for a server that faces the network with endless responses."""

import asyncio
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from rowtide_app.http.certificates import PEER_CERTIFICATE

PEER_ADDRESS = "rowtide.peer_address"
"""Where a connection leaves the address of its other end, which may be a proxy, in its requests' state."""
MAX_HEAD_BYTES = 256 * 1024
MAX_URL_BYTES = 65_535
"""The parser takes no more."""
HEAD_SECONDS = 30
SECONDS_TO_ANSWER_ON_STOP = 5

_SECONDS_TO_FINISH_ON_STOP = 1


class _Parser(httptools.HttpRequestParser):
    unparsed: bytes | None = None
    """What follows the headers of a request that offers another protocol, where the parser stops."""

    def feed_data(self, data: Any) -> None:
        try:
            super().feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            if self.get_method() == b"CONNECT":
                raise httptools.HttpParserError from None
            self.unparsed = data[upgrade.args[0] :]


class Connection(HttpToolsProtocol):
    """Passes on the client's certificate, and bounds what a caller can hold before it says who it is."""

    parser: _Parser
    url = b""
    _head_bytes = 0
    """What the parser holds of a request's line, headers or trailers."""
    _head_timer: asyncio.TimerHandle | None = None
    """Runs while bytes arrive that belong to no request in progress, as a refused request's body does."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.parser = _Parser(self)
        self.app_state = {PEER_ADDRESS: self.client[0] if self.client else "0.0.0.0"}
        if tls := transport.get_extra_info("ssl_object"):
            self.app_state[PEER_CERTIFICATE] = tls.getpeercert(binary_form=True)
        self._start_head_timer()

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        # Java and curl offer HTTP/2, and uvicorn would run their requests without the body.
        while (unparsed := self.parser.unparsed) is not None:
            head, self.parser = self._head_without_upgrade(), _Parser(self)
            super().data_received(head + unparsed)
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The URL and headers are longer than {MAX_HEAD_BYTES:,} bytes.")
        elif self.cycle is None or self.cycle.response_complete:
            self._start_head_timer()

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            self._head_bytes = 0
            self._stop_head_timer()
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        too_long = f"The URL is longer than {MAX_URL_BYTES:,} bytes."
        super().send_400_response(too_long if len(self.url) > MAX_URL_BYTES else msg)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_head_timer()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        """A subscription would never finish. Its client resumes, here or on another server."""
        super().shutdown()
        is_working = self.cycle is not None and not self.cycle.response_started
        seconds = SECONDS_TO_ANSWER_ON_STOP if is_working else _SECONDS_TO_FINISH_ON_STOP
        self.loop.call_later(seconds, self.transport.abort)

    def _head_without_upgrade(self) -> bytes:
        first = b"%s %s HTTP/%s" % (
            self.parser.get_method(),
            self.url,
            self.parser.get_http_version().encode(),
        )
        headers = (b"%s: %s" % header for header in self.headers if header[0] != b"upgrade")
        return b"\r\n".join([first, *headers, b"", b""])

    def _start_head_timer(self) -> None:
        self._head_timer = self._head_timer or self.loop.call_later(HEAD_SECONDS, self.transport.abort)

    def _stop_head_timer(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None
