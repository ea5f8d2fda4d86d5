"""OpenLDAP on loopback, with TLS, and a limit on searches that are not paged."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from typing import NamedTuple

import ldap3
import trustme

from deploy.kafka.broker import free_port
from tests.support import require

SUFFIX = "dc=example,dc=org"
ADMIN, PASSWORD = f"cn=admin,{SUFFIX}", "open sesame"

_CONFIGURATION = """
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/nis.schema
include /etc/ldap/schema/inetorgperson.schema
modulepath /usr/lib/ldap
moduleload back_mdb
TLSCertificateFile {folder}/server.pem
TLSCertificateKeyFile {folder}/server.key
database mdb
suffix "{suffix}"
rootdn "{admin}"
rootpw "{password}"
directory {folder}
dbnosync
limits anonymous size.soft=10 size.hard=10 size.prtotal=450
"""


class Slapd(NamedTuple):
    url: str
    tls_url: str
    ca_file: str
    admin: ldap3.Connection


@contextmanager
def running(folder):
    require(program := shutil.which("slapd", path=f"{os.environ['PATH']}:/usr/sbin"), "slapd")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(folder / "server.pem")
    certificate.private_key_pem.write_to_path(folder / "server.key")
    configuration = folder / "slapd.conf"
    configuration.write_text(
        _CONFIGURATION.format(folder=folder, suffix=SUFFIX, admin=ADMIN, password=PASSWORD)
    )
    ports = free_port(), free_port()
    urls = [f"{scheme}://127.0.0.1:{port}" for scheme, port in zip(("ldap", "ldaps"), ports, strict=True)]
    with subprocess.Popen([program, "-d", "0", "-f", configuration, "-h", " ".join(urls)]) as process:
        try:
            _wait_for(process, ports[0])
            with ldap3.Connection(
                urls[0], ADMIN, PASSWORD, raise_exceptions=True, auto_referrals=False
            ) as admin:
                admin.add(SUFFIX, ["dcObject", "organization"], {"o": "example"})
                yield Slapd(*urls, str(folder / "ca.pem"), admin)
        finally:
            process.kill()


def _wait_for(process, port):
    while True:
        assert process.poll() is None, "slapd has stopped"
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.02)
