"""What is particular to one kind of store, and answers that a sound server does not give."""

import os
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from shutil import rmtree

import pytest
import trustme

from rowtide_connectors.storage import Missing, StorageError, s3
from tests.stores import HOST, PASSWORD, USER, Place

SHORT = b"""<multistatus xmlns="DAV:"><response><href>/root/x</href><propstat><prop><resourcetype/>
<getcontentlength>2</getcontentlength></prop></propstat></response></multistatus>"""


class Scripted(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.heard.append((self.command, self.headers.get("Authorization")))
        status, body = self.server.answers.get(self.command, self.server.otherwise)
        self.send_response(status, PASSWORD)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = do_PROPFIND = do_MKCOL = do_MOVE = answer
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass


@pytest.fixture
def scripted(places, monkeypatch):
    monkeypatch.setattr(s3, "_ATTEMPTS", 1)
    with ThreadingHTTPServer((HOST, 0), Scripted) as server:
        server.heard, server.answers, server.otherwise = [], {}, (200, b"")
        address = f"{HOST}:{server.server_port}"
        keys = {"access_key": "env:STORE_USER", "secret_key": "env:STORE_PASSWORD"}
        server.places = {
            "s3": Place("s3", "s3://bucket/root", {"endpoint": f"http://{address}", **keys}, Path()),
            "webdav": Place("webdav", f"webdav://{address}/root", {"token": "env:STORE_PASSWORD"}, Path()),
        }
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("kind", ["s3", "webdav"])
@pytest.mark.parametrize("status", [403, 404, 500, 503])
def test_an_error_page_is_not_a_lost_file_and_is_not_repeated(scripted, kind, status):
    scripted.otherwise = status, f"<html>{PASSWORD}</html>".encode()
    with closing(scripted.places[kind].open()) as store:
        for call in (store.size, store.delete, lambda path: list(store.read(path))):
            with pytest.raises(StorageError, match=f"answered {status}|root is not there") as caught:
                call("file")
            assert not isinstance(caught.value, Missing)
            assert PASSWORD not in str(caught.value)


@pytest.mark.parametrize(("kind", "asking"), [("s3", "HEAD"), ("webdav", "PROPFIND")])
def test_a_file_that_is_kept_short_is_taken_away(scripted, kind, asking):
    scripted.answers = {"HEAD": (200, b"ab"), "PROPFIND": (207, SHORT)}
    with (
        closing(scripted.places[kind].open()) as store,
        pytest.raises(StorageError, match="kept 2 of 3 bytes"),
    ):
        store.write("file", [b"abc"], size=3, draft="draft")
    assert list(dict(scripted.heard)) == ["PUT", asking, "DELETE"]


def test_a_token_is_sent_as_it_is_now(scripted, monkeypatch):
    with closing(scripted.places["webdav"].open()) as store:
        for token in ("first", "renewed"):
            monkeypatch.setenv("STORE_PASSWORD", token)
            list(store.read("file"))
    assert scripted.heard == [("GET", "Bearer first"), ("GET", "Bearer renewed")]


def test_a_certificate_is_checked(scripted, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(HOST).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    accept = scripted.get_request
    scripted.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), (HOST, 0))
    scripted.otherwise, place = (200, b"content"), scripted.places["webdav"]
    place.url = place.url.replace("webdav:", "webdavs:")
    with closing(place.open()) as store, pytest.raises(StorageError, match="certificate is not trusted"):
        list(store.read("file"))
    assert scripted.heard == []
    with closing(place.open(ca_file=str(tmp_path / "ca.pem"))) as store:
        assert list(store.read("file")) == [b"content"]


def test_s3_asks_for_an_instance_role_only_when_told_to(scripted, monkeypatch):
    place = scripted.places["s3"]
    place.options = {"endpoint": place.options["endpoint"]}
    scripted.otherwise = 404, b""
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", place.options["endpoint"])
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    for is_told in (False, True):
        with closing(place.open()) as store, pytest.raises(StorageError, match="no AWS credentials"):
            store.size("file")
        assert bool(scripted.heard) == is_told
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")


def test_s3_takes_keys_from_the_environment_and_lists_every_page(places, monkeypatch):
    place = places("s3")
    place.options = {"endpoint": place.options["endpoint"]}
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", USER)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", PASSWORD)
    monkeypatch.setattr(s3, "_PAGE_KEYS", 2)
    for name in "abcde":
        (place.folder / name).touch()
    (place.folder.parent / "root2").touch()
    place.settle()
    with closing(place.open()) as store:
        assert sorted(store.listing()) == [(name, 0) for name in "abcde"]


def test_s3_aborts_its_own_upload_and_no_other(places):
    def failing():
        yield bytes(9 * 2**20)
        assert len(uploads()) == 2
        raise EOFError

    def uploads():
        found = store._client.call_s3("list_multipart_uploads", Bucket=store._bucket)
        return [upload["UploadId"] for upload in found["Uploads"]]

    with closing(places("s3").open()) as store:
        other = store._call("create_multipart_upload", "file")["UploadId"]
        with pytest.raises(EOFError):
            store.write("file", failing(), size=2**25, draft="draft")
        assert uploads() == [other]


@pytest.mark.parametrize("size", [5 * 2**30 + 1, 10_000 * 2**23 + 1, 5 * 2**40])
def test_s3_parts_stay_within_its_limits(size):
    assert 5 * 2**20 <= s3.part_bytes(size) <= 5 * 2**30
    assert s3.part_bytes(size) * 10_000 >= size


def test_a_folder_syncs_each_new_name_once(places, monkeypatch):
    place, synced = places("folder"), []
    store = place.open()
    store.prepare()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    # Another process made this one, and may not have synced it.
    (place.folder / "s").mkdir()
    for path, size, expected in [
        ("s/a/b/1", 1, ["", "s", "s/a", "s/a/b"]),
        ("s/a/c/2", 1, ["s/a", "s/a/c"]),
        ("s/a/c/3", 2**21, ["s/a/c/3", "s/a/c"]),
    ]:
        synced.clear()
        store.write(path, [bytes(size)], size=size, draft="draft")
        assert synced == [(place.folder / each).stat().st_ino for each in expected]


def test_a_disk_that_is_not_mounted_is_not_written(places):
    place = places("folder")
    store = place.open()
    store.prepare()
    rmtree(place.folder / ".rowtide")
    with pytest.raises(StorageError, match="may not be mounted"):
        store.write("a/file", [b"x"], size=1, draft="draft")
    assert list(place.folder.iterdir()) == []


@pytest.mark.parametrize(
    ("kind", "status", "body"),
    [
        ("webdav", 207, b'<multistatus xmlns="DAV:"><response/></multistatus>'),
        ("s3", 200, b"<ListBucketResult><Contents/></ListBucketResult>"),
    ],
)
def test_an_answer_that_makes_no_sense_is_the_stores_fault(scripted, kind, status, body):
    scripted.otherwise = status, body
    with closing(scripted.places[kind].open()) as store, pytest.raises(StorageError):
        list(store.listing())


def test_a_folder_keeps_no_empty_folders_though_others_write_into_them(places):
    def churn(name):
        store = place.open()
        for _ in range(50):
            store.write(f"s/aa/bb/{name}", [b"x"], size=1, draft=name)
            store.delete(f"s/aa/bb/{name}")

    (place := places("folder")).open().prepare()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(churn, "abcd"))
    left = sorted(str(each.relative_to(place.folder)) for each in place.folder.rglob("*"))
    assert left == [".rowtide", ".rowtide/drafts", "s"]


def test_s3_refuses_a_file_past_its_limit_before_reading_it(scripted):
    with (
        closing(scripted.places["s3"].open()) as store,
        pytest.raises(StorageError, match="takes no file of"),
    ):
        store.write("file", [], size=10_000 * 5 * 2**30 + 1, draft="draft")
    assert scripted.heard == []


def test_s3_aborts_an_upload_whose_note_is_refused(scripted):
    begun = b"<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>"
    scripted.answers = {"POST": (200, begun), "PUT": (403, b"")}
    with closing(scripted.places["s3"].open()) as store, pytest.raises(StorageError, match="answered 403"):
        store.write("file", [], size=2**24, draft="draft")
    assert list(dict(scripted.heard)) == ["POST", "PUT", "DELETE"]
