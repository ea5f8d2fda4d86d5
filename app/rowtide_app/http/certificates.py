"""TLS: the server's certificate, and what a client's says of its holder."""

import ssl
from functools import lru_cache
from pathlib import Path
from typing import NoReturn

from cryptography import x509
from starlette.types import Scope

from rowtide.access.identities import Identity
from rowtide.access.logins import Proof
from rowtide.errors import SettingsError, Unauthenticated

PEER_CERTIFICATE = "rowtide.peer_certificate"
"""Where a connection leaves the certificate that it verified, as DER, in its requests' state."""


def tls_context(certificate: Path, key: Path | None, client_ca: Path | None) -> ssl.SSLContext:
    """Trusts no authority but `client_ca`. A client may still show no certificate, and send a token."""

    def refuse_passphrase() -> NoReturn:
        raise SettingsError(f"The key in {key or certificate} has a passphrase. Give one that has none.")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, refuse_passphrase)
    except OSError as error:
        files = f"{certificate} and {key}" if key else certificate
        raise SettingsError(
            f"Cannot read a PEM certificate and its key from {files}: {_why(error)}."
            + ("" if key else " If the key is in another file, give --tls-key.")
        ) from None
    if client_ca:
        try:
            context.load_verify_locations(client_ca)
        except OSError as error:
            raise SettingsError(f"Cannot read PEM certificates from {client_ca}: {_why(error)}.") from None
        context.verify_mode = ssl.CERT_OPTIONAL
        # OpenSSL loads the revocation lists in the file, and by default never looks at them.
        if context.cert_store_stats()["crl"]:
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    return context


def _why(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return (error.reason or "not found there").replace("_", " ").lower()
    return str(error.strerror)


def proof_of_peer(scope: Scope) -> Proof | None:
    certificate = scope.get("state", {}).get(PEER_CERTIFICATE)
    return _proof(certificate) if certificate else None


@lru_cache(maxsize=1024)
def _proof(der: bytes) -> Proof:
    try:
        certificate = x509.load_der_x509_certificate(der)
        subject = certificate.subject.rfc4514_string()
    except (ValueError, x509.InvalidVersion) as error:
        raise Unauthenticated(f"The client certificate cannot be read: {error}.") from None
    expires = int(certificate.not_valid_after_utc.timestamp()) * 1_000_000
    return Proof([Identity("certificate", subject)], expires)
