"""A connection to a directory, which never lets a password cross a network in the clear."""

import ipaddress
import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

import ldap3
from ldap3.core.exceptions import LDAPException, LDAPInvalidFilterError

from rowtide.errors import ConnectorError, SettingsError

PAGE = 200

_PORTS = {"ldap": 389, "ldaps": 636}
_PAGED_RESULTS = "1.2.840.113556.1.4.319"
_SECONDS = 30

Operation = Literal["MODIFY_ADD", "MODIFY_DELETE", "MODIFY_REPLACE"]
Edits = dict[str, list[tuple[Operation, list[str]]]]


class Entry(NamedTuple):
    dn: str
    attributes: Mapping[str, list[str]]
    """By their names in lower case."""

    def values(self, attribute: str) -> list[str]:
        return self.attributes.get(attribute.lower(), [])

    def is_a(self, kind: str) -> bool:
        return kind.lower() in map(str.lower, self.values("objectClass"))


@dataclass(frozen=True)
class Server:
    url: str
    bind_dn: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: Path | None = None
    plain: bool = False
    """Do without StartTLS."""

    def __post_init__(self) -> None:
        scheme, host, _ = self._address
        if self.plain and (scheme == "ldaps" or self.ca_file):
            raise SettingsError("--no-tls cannot go with ldaps:// or --ca-file.")
        if self.bind_dn and not self.password:
            # A directory takes an empty password as an anonymous bind, and may then show only a part.
            raise SettingsError("--bind-dn needs a password, in --password-file or ROWTIDE_LDAP_PASSWORD.")
        if self.bind_dn and self.plain and not _is_loopback(host):
            raise SettingsError(
                f"With --no-tls, the password would cross the network to {host} in the clear."
            )

    @property
    def _address(self) -> tuple[str, str, int]:
        with suppress(ValueError):
            parts = urlsplit(self.url)
            has_more = parts.username is not None or parts.path.strip("/") or parts.query
            if parts.scheme in _PORTS and parts.hostname and not has_more:
                return parts.scheme, parts.hostname, parts.port or _PORTS[parts.scheme]
        raise SettingsError("The directory's URL must be ldaps://HOST or ldap://HOST, and at most a port.")

    @property
    def starts_tls(self) -> bool:
        scheme, host, _ = self._address
        return scheme == "ldap" and not self.plain and (bool(self.ca_file) or not _is_loopback(host))

    @contextmanager
    def connect(self) -> Iterator["Session"]:
        scheme, host, port = self._address
        tls = _VerifiedTls(self.ca_file)
        # As bytes it is sent as it is, and not normalised.
        password: Any = self.password and self.password.encode(errors="surrogateescape")
        connection = ldap3.Connection(
            ldap3.Server(
                host, port, scheme == "ldaps", get_info="NO_INFO", tls=tls, connect_timeout=_SECONDS
            ),
            self.bind_dn or None,
            password if self.bind_dn else None,
            # A referral would take the password to a server that nobody named.
            auto_referrals=False,
            check_names=False,
            receive_timeout=_SECONDS,
        )
        session = Session(connection)
        try:
            connection.open()
            if self.starts_tls and not connection.start_tls(read_server_info=False):
                raise ConnectorError(f"{self.url} did not start TLS.")
            connection.bind(read_server_info=False)
            session.require_success(f"bind as {self.bind_dn or 'nobody'}")
            yield session
        except LDAPException as error:
            raise ConnectorError(f"Cannot use {self.url}: {connection.last_error or error}") from None
        finally:
            with suppress(LDAPException):
                connection.unbind()


class _VerifiedTls(ldap3.Tls):
    """Leaves the check of the host's name to OpenSSL. ldap3's own knows no addresses after Python 3.11."""

    def __init__(self, ca_file: Path | None) -> None:
        super().__init__(validate=ssl.CERT_REQUIRED)
        try:
            self._context = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise SettingsError(f"Cannot read certificates from {ca_file}: {error.strerror}.") from None

    def wrap_socket(self, connection: Any, do_handshake: bool = False) -> None:
        connection.socket = self._context.wrap_socket(
            connection.socket, server_hostname=connection.server.host
        )


class Session:
    def __init__(self, connection: ldap3.Connection) -> None:
        self._connection: Any = connection
        self.referrals: list[str] = []
        """The other servers that searches were pointed to."""

    def search(self, base: str, filter: str, attributes: Sequence[str]) -> list[Entry]:
        """All of them, or an error. ldap3's own paging passes over a size limit in silence."""
        entries, cookie = [], None
        while True:
            try:
                self._connection.search(
                    base, filter, attributes=attributes, paged_size=PAGE, paged_cookie=cookie
                )
            except LDAPInvalidFilterError:
                raise SettingsError(f"{filter} is not an LDAP filter.") from None
            self.require_success(f"search of {base}")
            for each in self._connection.response or ():
                if each["type"] == "searchResEntry":
                    entries.append(_entry(each))
                else:
                    self.referrals += each["uri"]
            control = self._result.get("controls", {}).get(_PAGED_RESULTS)
            if not (cookie := control and control["value"]["cookie"]):
                return sorted(entries, key=lambda entry: entry.dn)

    def add(self, dn: str, attributes: Mapping[str, list[str]]) -> None:
        self._connection.add(dn, attributes=dict(attributes))
        self.require_success(f"new entry {dn}")

    def modify(self, dn: str, edits: Edits) -> None:
        self._connection.modify(dn, edits)
        self.require_success(f"change to {dn}")

    @property
    def _result(self) -> Mapping[str, Any]:
        return self._connection.result or {}

    def require_success(self, what: str) -> None:
        if self._result["result"]:
            cause = ", ".join(filter(None, (self._result["description"], self._result["message"])))
            raise ConnectorError(f"The directory refused the {what}: {cause}.")


def _entry(found: Mapping[str, Any]) -> Entry:
    attributes = {
        name.lower(): [value.decode(errors="replace") for value in values or ()]
        for name, values in found["raw_attributes"].items()
    }
    return Entry(found["dn"], attributes)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
