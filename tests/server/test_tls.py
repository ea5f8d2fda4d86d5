"""TLS, and client certificates."""

import ssl
from datetime import UTC, datetime, timedelta

import httpx
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

import rowtide
from rowtide_app.http.endpoint import Endpoint
from tests.server.helpers import refusal, whoami
from tests.serving import Served

AUTHORITY = trustme.CA()
SUBJECT = r"CN=Ruiz\, Ana,OU=Physics,O=Grid"


def certificate(authority=AUTHORITY, name="Ruiz, Ana", **options):
    return authority.issue_cert(
        "ana@example.org",
        common_name=name,
        organization_name="Grid",
        organization_unit_name="Physics",
        **options,
    )


def showing(certificate=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    AUTHORITY.configure_trust(context)
    if certificate:
        certificate.configure_cert(context)
    return context


@pytest.fixture
def server(tmp_path, db):
    db.execute(f"CREATE USER ana; ALTER USER ana ADD IDENTITY (certificate = '{SUBJECT}')")
    AUTHORITY.cert_pem.write_to_path(tmp_path / "ca.pem")
    AUTHORITY.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    endpoint = Endpoint(port=0, tls_cert=tmp_path / "server.pem", client_ca=tmp_path / "ca.pem")
    with Served(tmp_path / "log", endpoint=endpoint) as served:
        yield served


def test_a_certificate_logs_in_unless_a_token_is_sent(server):
    ana = showing(certificate())
    assert whoami(server, verify=ana).json()["account"] == "ana"
    assert whoami(server, server.token, verify=ana).json()["account"] == "admin"
    assert whoami(server, "wrong", verify=ana).status_code == 401
    assert whoami(server, verify=showing()).status_code == 401
    assert whoami(server, server.token, verify=showing()).status_code == 200
    stranger = showing(certificate(name="Bo"))
    assert "(certificate = 'CN=Bo,OU=Physics,O=Grid')" in refusal(whoami(server, verify=stranger), 401)


def test_the_sdk_chooses_among_a_certificates_accounts(server, db, tmp_path):
    db.execute(f"CREATE SERVICE robot; ALTER SERVICE robot ADD IDENTITY (certificate = '{SUBJECT}')")
    certificate().private_key_and_cert_chain_pem.write_to_path(tmp_path / "ana.pem")
    files = {"ca_file": tmp_path / "ca.pem", "cert_file": tmp_path / "ana.pem"}
    with pytest.raises(rowtide.Unauthenticated, match="ana, robot"):
        rowtide.connect(server.url, **files)
    with rowtide.connect(server.url, account="robot", **files) as robot:
        assert list(robot.execute("SELECT current_user AS me")) == [{"me": "robot"}]


def test_a_certificate_from_another_authority_or_out_of_date_gets_no_connection(server):
    yesterday = datetime.now(UTC) - timedelta(days=1)
    for bad in (certificate(trustme.CA()), certificate(not_after=yesterday)):
        with pytest.raises(httpx.TransportError):
            whoami(server, verify=showing(bad))


def test_a_revocation_list_beside_the_authority_is_heeded(server, tmp_path):
    kept, lost, now = certificate(), certificate(), datetime.now(UTC)
    serial = x509.load_pem_x509_certificate(lost.cert_chain_pems[0].bytes()).serial_number
    revocations = x509.CertificateRevocationListBuilder(
        x509.load_pem_x509_certificate(AUTHORITY.cert_pem.bytes()).subject,
        now - timedelta(hours=1),
        now + timedelta(hours=1),
        revoked_certificates=[x509.RevokedCertificateBuilder(serial, now - timedelta(hours=1)).build()],
    ).sign(serialization.load_pem_private_key(AUTHORITY.private_key_pem.bytes(), None), hashes.SHA256())
    with (tmp_path / "ca.pem").open("ab") as file:
        file.write(revocations.public_bytes(serialization.Encoding.PEM))
    endpoint = Endpoint(port=0, tls_cert=tmp_path / "server.pem", client_ca=tmp_path / "ca.pem")
    with Served(server.log_url, endpoint=endpoint) as restarted:
        assert whoami(restarted, verify=showing(kept)).json()["account"] == "ana"
        with pytest.raises(httpx.TransportError):
            whoami(restarted, verify=showing(lost))


def test_an_open_connection_does_not_outlive_its_certificate(server, move_clock):
    shown = showing(certificate(not_after=datetime.now(UTC) + timedelta(hours=1)))
    with httpx.Client(base_url=server.url, verify=shown) as client:
        assert client.get("/v1/whoami").status_code == 200
        move_clock(minutes=61)
        assert "expired" in refusal(client.get("/v1/whoami"), 401)


def test_another_sites_page_cannot_use_a_browsers_certificate(server):
    ana = showing(certificate())
    assert "another site" in refusal(whoami(server, verify=ana, Sec_Fetch_Site="cross-site"), 403)
    assert whoami(server, verify=ana, Sec_Fetch_Site="none").status_code == 200
