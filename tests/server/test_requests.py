"""What holds for every request: authentication first, limits and errors."""

import json
import re
import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
import pytest

import rowtide
from rowtide import errors
from rowtide.remote.transport import error_from
from rowtide_app.http.bodies import SMALL_BODY_BYTES
from rowtide_app.http.connections import MAX_HEAD_BYTES, MAX_URL_BYTES, Connection
from rowtide_app.http.endpoint import Endpoint
from rowtide_app.http.errors import error_body, status_of
from tests.server.helpers import refusal, whoami
from tests.serving import Served

JSON = {"Content-Type": "application/json"}
KINDS = [kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, errors.Error)]


@contextmanager
def raw(server, sent):
    """What comes back for these bytes, as a file."""
    address = urlsplit(server.url)
    with socket.create_connection((address.hostname, address.port), timeout=30) as connection:
        connection.sendall(sent)
        with connection.makefile("rwb") as answer:
            yield answer


def head(path, token, length):
    """A POST that says how long its body is, and sends none."""
    return (
        f"POST {path} HTTP/1.1\r\nAuthorization: Bearer {token}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n"
    ).encode()


def test_a_caller_with_no_token_learns_nothing_else(server):
    for path in (
        "/v1/statements",
        "/v1/tables/missing/tuples",
        "/nowhere",
        "/health/",
        "/health/%2e%2e/metrics",
    ):
        response = httpx.post(server.url + path, content=b"{broken", headers=JSON)
        assert "needs a token" in refusal(response, 401)
        assert response.headers["WWW-Authenticate"].startswith("Bearer")
    with raw(server, head("/v1/statements", "wrong", 10**12)) as answer:
        assert b" 401 " in answer.readline()


def test_odd_headers_are_the_callers_mistake(server):
    for value in (
        b"Bearer",
        b"Bearer a b",
        b"Bearer \xff",
        b"Basic !",
        b"Basic YQ==",
        b"Basic /zr/",
        b"Digest x",
    ):
        assert "must be Bearer TOKEN" in refusal(whoami(server, Authorization=value), 401)
    for header in ("Rowtide-Origin", "Rowtide-Database", "Rowtide-Account"):
        for value in (b"\xff", b"%00", b"%ED%A0%80", b"x" * 256):
            assert header in refusal(whoami(server, server.token, **{header: value}), 400)


def test_a_malformed_body_is_named(server):
    with server.client() as client:
        for body, message in [
            (b'{"sql": ', "not valid JSON"),
            (b"", "The body: Field required"),
            (b"{}", "Field sql"),
            (b'{"sql": "SELECT 1", "limit": -1}', "Field limit"),
            (b'{"sql": "SELECT 1", "\\ud800": 1}', "unicode"),
            (b'{"sql": "SELECT \'\\ud800\'"}', "(?i)unicode"),
            (b'{"sql": "CREATE USER \'a\\u0000\'"}', "cannot name an account"),
            (b'{"sql": "\xff"}', "body"),
            (b"[" * 100_000, "body"),
            (b'{"sql": "SELECT 1", "limit": ' + b"9" * 5000 + b"}", "body"),
        ]:
            assert re.search(message, refusal(client.post("/v1/statements", content=body, headers=JSON), 400))
        assert "Content-Type" in refusal(client.post("/v1/statements", data={"sql": "SELECT 1"}), 400)
        assert "/docs" in refusal(client.get("/v1/nowhere"), 404)
        assert "does not take PUT" in refusal(client.put("/v1/whoami"), 405)


def test_a_body_that_is_declared_too_large_is_refused_unread(server, db):
    db.execute("CREATE TABLE t (n INT)")
    for path, length in [
        ("/v1/statements", SMALL_BODY_BYTES + 1),
        ("/v1/tables/t/tuples", 256 * 1024**2 + 1),
    ]:
        with raw(server, head(path, server.token, length)) as answer:
            assert b" 413 " in answer.readline()
    with server.client() as client:
        padded = b'[{"n": 1}' + b" " * SMALL_BODY_BYTES + b"]"
        assert client.post("/v1/tables/t/tuples", content=padded, headers=JSON).json()["published"] == 1


def test_a_body_that_proves_too_large_publishes_nothing(db, tmp_path):
    db.execute("CREATE TABLE t (n INT)")
    with Served(tmp_path / "log", max_body_size=1000) as server, server.client() as client:

        def publish(lines):
            pieces = (b'{"n": 10}\n' for _ in range(lines))
            return client.post(
                "/v1/tables/t/tuples", content=pieces, headers={"Content-Type": "application/jsonl"}
            )

        refused = publish(101)
        assert "1,000 bytes, the server's max_body_size" in refusal(refused, 413)
        assert refused.json()["error"] == "LimitExceeded"
        assert publish(100).status_code == 200
    assert len(db.history("SELECT * FROM t")) == 100


def test_headers_are_bounded_in_size_and_in_time(server, monkeypatch):
    with raw(server, b"GET /health HTTP/1.1\r\nX: ".ljust(MAX_HEAD_BYTES + 1, b"x")) as answer:
        assert b"headers are longer than" in answer.read()
    chunked = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    with raw(server, chunked) as answer:
        assert b" 401 " in answer.readline()
        answer.write(b"0\r\nTrailer: ".ljust(MAX_HEAD_BYTES + 1, b"x"))
        answer.flush()
        assert b"headers are longer than" in answer.read()
    monkeypatch.setattr("rowtide_app.http.connections.HEAD_SECONDS", 0.05)
    for sent in (b"", b"GET /health HTTP/1.1\r\nX: "):
        with raw(server, sent) as answer:
            assert answer.read() == b""
    with raw(server, head("/v1/statements", "wrong", 10**12)) as answer:
        assert b" 401 " in answer.readline()
        answer.write(b"The body begins, and never ends.")
        answer.flush()
        assert answer.read().endswith(b"}")


def test_a_url_may_be_as_long_as_the_limit(server):
    for length, answer in ((MAX_URL_BYTES, b'"ok"'), (MAX_URL_BYTES + 1, b"URL is longer than 65,535")):
        url = b"/health?".ljust(length, b"x")
        with raw(server, b"GET " + url + b" HTTP/1.1\r\nConnection: close\r\n\r\n") as response:
            assert answer in response.read()


@pytest.mark.parametrize("connection", ["Upgrade, HTTP2-Settings", "Upgrade, close"])
def test_a_request_that_offers_http2_keeps_its_body(server, db, connection):
    """As Java's client does by default, and `curl --http2`."""
    db.execute("CREATE TABLE t (n INT)")
    offer = {"Connection": connection, "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}
    with server.client() as client:
        for content in (b'{"n": 1}', iter([b'{"n"', b": 2}"]), b" " * 10**6 + b'{"n": 3}'):
            client.post("/v1/tables/t/tuples", content=content, headers=JSON | offer).raise_for_status()
    offering = f"\r\nConnection: {connection}\r\nUpgrade: h2c\r\n".encode()
    together = head("/v1/tables/t/tuples", server.token, 8).replace(b"\r\n", offering, 1) + b'{"n": 4}'
    with raw(server, together) as answer:
        assert b" 200 " in answer.readline()
    assert sorted(row["n"] for row in db.history("FROM t")) == [1, 2, 3, 4]
    with raw(server, b"CONNECT 127.0.0.1:1 HTTP/1.1\r\n\r\n") as answer:
        assert b" 400 " in answer.readline()


def test_a_client_of_another_protocol_is_refused_before_anything_is_done(server, db):
    with server.client() as client:
        refused = client.post(
            "/v1/statements", json={"sql": "CREATE USER a"}, headers={"Rowtide-Protocol": "2"}
        )
    assert "client speaks version 2 of Rowtide's protocol, and the server version 1" in refusal(refused, 400)
    assert refused.headers["Rowtide-Protocol"] == "1"
    assert [row["name"] for row in db.execute("SHOW ACCOUNTS")] == ["admin"]


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"proxies": ["10.0.0.0/24", "::1"]}, 403),
        ({"proxies": ["10.0.0.0/24", "127.0.0.1"]}, 200),
        ({"proxies": ["10.0.0.0/24"], "is_private": True}, 200),
    ],
)
def test_behind_a_proxy_no_token_is_taken_from_elsewhere(tmp_path, monkeypatch, options, status):
    monkeypatch.setattr("rowtide_app.http.endpoint.is_loopback", lambda _: False)
    with Served(tmp_path / "log", endpoint=Endpoint(port=0, **options)) as server:
        assert whoami(server, server.token, X_Forwarded_For="10.0.0.1").status_code == status
        assert httpx.get(f"{server.url}/ready").status_code == 200


def test_a_client_that_goes_round_the_proxy_keeps_its_token(tmp_path, monkeypatch):
    for module in ("rowtide_app.http.endpoint", "rowtide.remote.protocol"):
        monkeypatch.setattr(f"{module}.is_loopback", lambda _: False)
    with Served(tmp_path / "log", endpoint=Endpoint(port=0, proxies=["10.0.0.0/24"])) as server:
        received, receive = [], Connection.data_received
        monkeypatch.setattr(
            Connection, "data_received", lambda self, data: (received.append(data), receive(self, data))
        )
        with pytest.raises(rowtide.Forbidden, match="only through its proxy"):
            rowtide.connect(server.url, token=server.token)
    assert received
    assert server.token.encode() not in b"".join(received)


def test_every_error_is_the_same_error_to_a_client():
    arguments = {
        errors.PublishRefused: ([errors.Refusal("row", 1, "n", "bad", b"")], "None."),
        errors.PublishIncomplete: ("Cut off.", 7),
    }
    arguments[errors.RowsForbidden] = arguments[errors.PublishRefused]
    for kind in KINDS:
        error = kind(*arguments.get(kind, ["Why."]))
        again = error_from(json.loads(json.dumps(error_body(error))))
        assert (type(again), str(again)) == (kind, str(error))


def test_every_error_has_a_status_that_is_not_500():
    statuses = {kind: status_of(kind.__new__(kind)) for kind in KINDS}
    assert {status for status in statuses.values() if status >= 500} == {503}
    assert {kind for kind in KINDS if kind.transient and statuses[kind] != 503} == {errors.TableChanged}
    assert [statuses[kind] for kind in (errors.BadToken, errors.TokenExpired)] == [400, 410]
    assert statuses[errors.PositionLost] == 410
    assert [statuses[kind] for kind in (errors.LimitExceeded, errors.TooManySubscriptions)] == [422, 429]
    assert error_body(errors.PublishIncomplete("Cut off.", 7)) == {
        "error": "PublishIncomplete",
        "message": "Cut off.",
        "published": 7,
    }


def test_a_refused_publish_says_where(server, db):
    db.execute("CREATE TABLE t (n INT)")
    with server.client() as client:
        response = client.post("/v1/tables/t/tuples", json=[{"n": 1}, {"n": "x"}])
    assert (response.status_code, response.json()["outcome"]) == (422, "Nothing was published.")
    assert [(each["row"], each["column"]) for each in response.json()["refusals"]] == [(2, "n")]


def test_a_fault_is_logged_and_not_shown(server, monkeypatch, caplog):
    monkeypatch.setattr("rowtide_app.http.auth.Accounts", lambda _: {}["private detail"])
    assert "private detail" not in refusal(whoami(server, server.token), 500)
    assert "private detail" in caplog.text


def test_it_is_healthy_but_not_ready_while_the_log_is_away(server, monkeypatch):
    async def away(_):
        raise errors.LogUnavailable("broker-7 does not answer.")

    assert httpx.get(f"{server.url}/ready").status_code == 200
    monkeypatch.setattr(server.host.engine.catalog._log, "ends", away)
    assert httpx.get(f"{server.url}/health").status_code == 200
    assert "broker-7" not in refusal(httpx.get(f"{server.url}/ready"), 503)
    assert whoami(server, server.token).status_code == 503


def test_the_documents_need_no_token_and_no_other_site(server):
    document, page = httpx.get(f"{server.url}/openapi.json").json(), httpx.get(f"{server.url}/docs").text
    for name in re.findall(r"#/components/schemas/([^\"]+)", json.dumps(document)):
        assert name in document["components"]["schemas"]
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            assert f"{method.upper()} {path}" in page
            assert " ".join(operation["description"].split()).startswith(operation["summary"][:-1])
            assert len(operation["summary"]) > 5
            is_open = path in ("/health", "/ready")
            assert (operation["security"] == []) == ("401" not in operation["responses"]) == is_open
    assert not re.search(r"<script|<link|src=|href=\"(?!openapi.json)", page)
