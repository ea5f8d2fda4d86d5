"""URLs and options, which are checked with nothing reached."""

import sys

import pytest

from rowtide.errors import InputError, SettingsError
from rowtide_connectors.storage import check_settings, open_store, overlap

KEYS = {"access_key": "env:UNSET_KEY", "secret_key": "file:/no/such/file"}


@pytest.mark.parametrize(
    ("url", "options", "kept"),
    [
        ("/no/such/../a%20b/", {}, "/no/a%20b"),
        ("FILE:///no/a%20b", {}, "/no/a b"),
        ("file://localhost/no/a", {}, "/no/a"),
        ("S3://bucket/", KEYS, "s3://bucket"),
        ("s3://bucket//a/b/", {"endpoint": "http://s3.example:9000/", "region": "x-1"}, "s3://bucket/a/b"),
        ("https://DAV.example:443/a b/", {"token": "env:UNSET"}, "webdavs://dav.example/a%20b"),
        ("davs://dav.example:8443/ana@x.example", {}, "webdavs://dav.example:8443/ana%40x.example"),
        ("http://[::1]:80", {"user": "ana", "password": "env:UNSET"}, "webdav://[::1]"),
        ("dav://dav.example/a%2520", {}, "webdav://dav.example/a%2520"),
    ],
)
def test_a_url_is_kept_in_one_spelling(url, options, kept):
    assert check_settings(url, options) == check_settings(kept, options) == kept


@pytest.mark.parametrize(
    ("url", "options", "complaint"),
    [
        ("data", {}, "is an absolute path"),
        ("ftp://ana:hunter2@host/a", {}, "is an absolute path"),
        ("file://host/a", {}, "holds an absolute path"),
        ("/a\0", {}, "control character"),
        ("/" + "a" * 3000, {}, "2,000 characters"),
        ("/a", {"password": "hunter2"}, "A folder has no option password"),
        ("s3://", {}, "s3://bucket/prefix"),
        ("s3://host:9000/bucket", {}, "option endpoint"),
        ("s3://key:hunter2/x@bucket/a", {}, "cannot hold a key"),
        ("s3://bucket/a/../b", {}, "as a folder"),
        ("s3://bucket", {"endpont": "x"}, "no option endpont.*endpoint"),
        ("s3://bucket", {"endpoint": "host:9000"}, "http:// or https://"),
        ("s3://bucket", {"endpoint": "https://key:hunter2@host"}, "cannot hold a user"),
        ("s3://bucket", KEYS | {"secret_key": "hunter2"}, "env:NAME or file:/PATH"),
        ("s3://bucket", {"access_key": "env:A"}, "both access_key and secret_key"),
        ("https://ana:hunter2@host/a", {}, "cannot hold a user"),
        ("https://ana:hunter2/x@host/a", {}, "cannot hold a user"),
        ("https://host/a?token=hunter2", {}, "token as an option"),
        ("https://host:hunter2/a", {}, "must be a number"),
        ("https:///a", {}, "needs a host"),
        ("https://host/%2e%2e/a", {}, "as a folder"),
        ("https://host", {"user": "ana", "password": "hunter2"}, "env:NAME or file:/PATH"),
        ("https://host", {"token": "hunter2"}, "env:NAME or file:/PATH"),
        ("https://host", {"user": "ana"}, "both user and password"),
        ("http://host", {"ca_file": "/ca.pem"}, "needs a webdavs://"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named_and_no_secret_is_repeated(url, options, complaint):
    with pytest.raises(InputError, match=complaint) as caught:
        check_settings(url, options)
    assert "hunter2" not in str(caught.value)


def at(endpoint, url="s3://b/a"):
    return url, {"endpoint": endpoint}


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (("/a", {}), ("/a/b", {}), True),
        (("/a", {}), ("/ab", {}), False),
        (("/", {}), ("s3://b", {}), False),
        (("s3://b", {}), at("https://s3.eu-west-2.amazonaws.com"), True),
        (("s3://b/a", {}), at("https://host"), False),
        (at("https://HOST:443/"), at("https://host", "s3://b/a/c"), True),
        (at("https://host"), at("https://host", "s3://b/ab"), False),
        (("webdav://host/a", {}), ("webdavs://host/a/b", {}), True),
        (("webdav://host/a", {}), ("webdav://host:81/a", {}), False),
    ],
)
def test_roots_overlap(one, other, expected):
    assert overlap(one, other) == overlap(other, one) == expected


@pytest.mark.parametrize(("kind", "library"), [("s3", "s3fs"), ("webdav", "webdav4.client")])
def test_a_missing_library_is_named_with_its_command(monkeypatch, kind, library):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"rowtide_connectors.storage.{kind}", raising=False)
    with pytest.raises(SettingsError, match=rf"pip install 'rowtide\[{kind}\]'"):
        open_store("STORE", f"{kind}://localhost/a", {})
