"""What the stores across a network share."""

import os
import socket
import ssl
import threading
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from http.client import responses
from typing import Generic, TypeVar

from rowtide.references import resolved
from rowtide_connectors.storage.store import Refusal, Store

Client = TypeVar("Client")

TIMEOUT_SECONDS = 30.0
MOST_CONNECTIONS = 64


class RemoteStore(Store, Generic[Client]):
    def __init__(self, name: str, options: Mapping[str, str]) -> None:
        super().__init__(name)
        self._options = dict(options)
        self._timeout = TIMEOUT_SECONDS
        self._connected: Client | None = None
        self._connecting = threading.Lock()

    @abstractmethod
    def _connect(self) -> Client: ...

    @property
    def _client(self) -> Client:
        with self._connecting:
            if self._connected is None:
                self._connected = self._connect()
            return self._connected

    def _option(self, name: str) -> str | None:
        given = self._options.get(name)
        return given and resolved(given, self.name)

    def _reason(self, error: Exception) -> str:
        for cause in _causes(error):
            if isinstance(cause, ssl.SSLCertVerificationError):
                return f"its certificate is not trusted ({cause.verify_message})"
            if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLWantReadError):
                return f"TLS failed ({cause.reason})"
            if isinstance(cause, socket.gaierror):
                return "its host's name is not known"
            if isinstance(cause, TimeoutError):
                return "it did not answer in time"
            if isinstance(cause, ConnectionError) and cause.errno:
                return os.strerror(cause.errno)
        return f"the exchange with it failed ({type(error).__name__})"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def answered(status: int) -> str:
    return f"it answered {status} {responses.get(status, '')}".strip()


def require_size(stored: int | None, size: int) -> None:
    if stored != size:
        raise Refusal(
            f"it kept {stored or 0:,} of {size:,} bytes" if stored is not None else "it kept nothing"
        )
