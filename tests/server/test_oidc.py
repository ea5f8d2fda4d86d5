"""Tokens from an issuer of our own, on loopback."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

import rowtide
from rowtide.access.logins import Logins
from rowtide_app.http.oidc import Issuer
from tests.server.helpers import refusal, whoami
from tests.serving import Served


class Provider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Pages)
        self.url = self.own_name = f"http://127.0.0.1:{self.server_port}"
        self.keys = {"first": ec.generate_private_key(ec.SECP256R1())}
        self.is_up, self.fetches = True, 0

    def token(self, kid="first", key=None, algorithm="ES256", **claims):
        usual = {"iss": self.url, "aud": "rowtide", "sub": "u-1", "exp": int(time.time()) + 3600}
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.encode(claims, self.keys[kid] if key is None else key, algorithm, kid and {"kid": kid})

    def page(self, path):
        if path == "/keys":
            return {"keys": [_published(key) | {"kid": kid} for kid, key in self.keys.items()]}
        self.fetches += 1
        return {"issuer": self.own_name, "jwks_uri": f"{self.url}/keys"}


def _published(key):
    algorithm = jwt.get_algorithm_by_name("RS256" if isinstance(key, rsa.RSAPrivateKey) else "ES256")
    return algorithm.to_jwk(key.public_key(), as_dict=True)


class _Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        page = json.dumps(self.server.page(self.path)).encode()
        self.send_response(200 if self.server.is_up else 502)
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, *_):
        pass


@pytest.fixture
def provider():
    with Provider() as provider:
        threading.Thread(target=provider.serve_forever, args=[0.01]).start()
        yield provider
        provider.shutdown()


@pytest.fixture
def server(provider, db, tmp_path):
    db.execute(f"CREATE USER ana; ALTER USER ana ADD IDENTITY (issuer = '{provider.url}', subject = 'u-1')")
    with Served(tmp_path / "log", issuer=Issuer(provider.url, "rowtide")) as served:
        yield served


@pytest.fixture
def age_keys(monkeypatch):
    def age(seconds):
        monkeypatch.setattr("rowtide_app.http.oidc.monotonic", lambda: time.monotonic() + seconds)

    return age


def test_a_credential_with_several_accounts_must_choose(server, provider, db):
    assert whoami(server, provider.token(groups=["physics"])).json()["account"] == "ana"
    db.execute(
        f"CREATE GROUP hep; ALTER GROUP hep ADD IDENTITY (issuer = '{provider.url}', group = 'physics')"
    )
    token = provider.token(groups=["other", 7, "physics"])

    assert "several accounts: ana, hep" in refusal(whoami(server, token), 401)
    assert whoami(server, token, Rowtide_Account="HEP").json()["account"] == "hep"
    assert httpx.get(f"{server.url}/v1/whoami", auth=("ana", token)).json()["account"] == "ana"
    assert "It is for: ana, hep" in refusal(whoami(server, token, Rowtide_Account="admin"), 401)
    with rowtide.connect(server.url, token=token, account="hep") as hep:
        assert list(hep.execute("SELECT current_user AS me")) == [{"me": "hep"}]
    assert whoami(server, server.token).json()["account"] == "admin"


def test_an_identity_belongs_to_its_issuer_and_its_kind(server, provider, db):
    db.execute("ALTER USER ana ADD IDENTITY (issuer = 'https://other.example', subject = 'u-2')")
    message = refusal(whoami(server, provider.token(sub="u-2", groups=["u-1"])), 401)
    assert f"(issuer = '{provider.url}', subject = 'u-2')" in message


def test_only_a_good_token_passes(server, provider):
    assert whoami(server, provider.token(kid=None, key=provider.keys["first"])).status_code == 200
    now = int(time.time())
    for token, message in [
        (provider.token(exp=now - 1), "expired"),
        (provider.token(exp=now - 3600), "expired"),
        (provider.token(exp=None), "exp"),
        (provider.token(exp=float("inf")), "valid OIDC token"),
        (provider.token(nbf=now + 3600), "not yet valid"),
        (provider.token(sub=None), "sub"),
        (provider.token(sub=["u-1"]), "Subject"),
        (provider.token(aud="another"), "Audience"),
        (provider.token(aud=None), "aud"),
        (provider.token(iss="https://other.example"), "its issuer is not"),
        (provider.token(key=ec.generate_private_key(ec.SECP256R1())), "Signature"),
        (provider.token(key=rsa.generate_private_key(65537, 2048), algorithm="RS256"), "valid OIDC token"),
        (provider.token(key="k" * 32, algorithm="HS256"), "public-key"),
        (provider.token(key="", algorithm="none"), "public-key"),
        ("a.b.c", "valid OIDC token"),
    ]:
        assert message in refusal(whoami(server, token), 401)


def test_unknown_keys_cost_the_issuer_one_request_and_a_new_key_is_found(server, provider, age_keys):
    forged = [provider.token(kid=f"k{n}", key=provider.keys["first"]) for n in range(12)]
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(lambda token: whoami(server, token).status_code, forged)) == {401}
    assert provider.fetches == 1

    provider.keys["second"] = rsa.generate_private_key(65537, 2048)
    age_keys(11)
    assert whoami(server, provider.token("second", algorithm="PS256")).status_code == 200


def test_a_withdrawn_key_stops_working(server, provider, age_keys):
    token = provider.token()
    assert whoami(server, token).status_code == 200
    provider.keys = {"second": ec.generate_private_key(ec.SECP256R1())}
    age_keys(601)
    assert whoami(server, token).status_code == 401


def test_an_outage_is_not_the_callers_fault(server, provider, age_keys):
    token = provider.token()
    provider.is_up = False
    assert provider.url in refusal(whoami(server, token), 503)
    provider.is_up = True
    age_keys(11)
    assert whoami(server, token).status_code == 200

    provider.is_up = False
    age_keys(3600)
    assert whoami(server, provider.token("new", key=provider.keys["first"])).status_code == 503
    assert whoami(server, token).status_code == 200
    age_keys(25 * 3600)
    assert whoami(server, token).status_code == 503


def test_an_issuer_must_be_who_it_says_and_be_reached_safely(server, provider):
    provider.own_name = "https://other.example"
    assert whoami(server, provider.token()).status_code == 503
    with pytest.raises(rowtide.SettingsError, match="https"):
        Issuer("http://id.example", "rowtide")


def test_keys_that_have_no_tls_come_through_no_proxy(server, provider, monkeypatch):
    with Provider() as proxy, monkeypatch.context() as patch:
        patch.setenv("http_proxy", proxy.url)
        patch.setenv("no_proxy", "")
        assert (
            server.call(Issuer(provider.url, "rowtide").verify(provider.token())).identities[0].name == "u-1"
        )


def test_a_login_ends_with_its_token_or_its_identity(server, provider, db, move_clock):
    catalog = server.host.engine.catalog
    proof = server.call(Issuer(provider.url, "rowtide").verify(provider.token()))
    login = Logins(catalog.journal).with_proof(proof, None)
    assert login().name == "ana"
    move_clock(minutes=61)
    with pytest.raises(rowtide.Unauthenticated, match="expired"):
        login()
    move_clock(minutes=0)
    db.execute(f"ALTER USER ana DROP IDENTITY (issuer = '{provider.url}', subject = 'u-1')")
    server.call(catalog.refresh())
    with pytest.raises(rowtide.Unauthenticated, match="no longer an identity"):
        login()
