"""Where a server listens, and what protects the tokens that are sent there."""

import ipaddress
import os
import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rowtide.errors import SettingsError
from rowtide.remote.protocol import is_loopback
from rowtide_app.http.certificates import tls_context

BACKLOG = 16_384


@dataclass(frozen=True)
class Endpoint:
    host: str = "127.0.0.1"
    port: int = 8470
    """0 takes any that is free."""
    tls_cert: Path | None = None
    tls_key: Path | None = None
    client_ca: Path | None = None
    proxies: Sequence[str] = ()
    """The addresses or networks of proxies that terminate TLS, whose X-Forwarded-For is believed."""
    is_private: bool = False
    """Nobody else can reach the network, as with a container's that is published on loopback."""

    def __post_init__(self) -> None:
        if (self.tls_key or self.client_ca) and not self.tls_cert:
            raise SettingsError("--tls-key and --client-ca need --tls-cert.")
        for proxy in self.proxies:
            try:
                ipaddress.ip_network(proxy)
            except ValueError:
                raise SettingsError(
                    f"--behind-proxy takes an address, or a network such as 10.0.0.0/8, not {proxy!r}."
                ) from None

    def tls(self) -> ssl.SSLContext | None:
        return tls_context(self.tls_cert, self.tls_key, self.client_ca) if self.tls_cert else None

    def protects(self, peer: str) -> bool:
        """Whether a token that comes from this address has been hidden on its way."""
        if self.tls_cert or self.is_private or is_loopback(peer):
            return True
        return any(ipaddress.ip_address(peer) in ipaddress.ip_network(proxy) for proxy in self.proxies)

    def listen(self) -> socket.socket:
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise SettingsError(
                f"Cannot listen on {self.host!r}: it is not a known host or address."
            ) from None
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        if not (self.proxies or self.protects(str(address[0]))):
            raise SettingsError(
                f"On {self.host}, tokens would cross the network in the clear. "
                "Give --tls-cert and --tls-key, or --behind-proxy if a proxy terminates TLS, "
                "or --private-network if nobody else can reach it."
            )
        try:
            listener = socket.create_server(address, family=family, backlog=BACKLOG)
        except OSError as error:
            reason = os.strerror(error.errno or 0)
            raise SettingsError(f"Cannot listen on {self.host}, port {self.port}: {reason}.") from None
        # Connections inherit these. Without this one a response's body waits 40 ms behind its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        # A client that vanishes in the midst of a body would otherwise hold its spool for ever.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        return listener

    def url(self, listener: socket.socket) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls_cert else 'http'}://{host}:{listener.getsockname()[1]}"
