"""What every kind of store does, against real servers."""

import json
import os
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from itertools import repeat
from shutil import rmtree
from subprocess import PIPE
from uuid import uuid4

import pytest

from rowtide.errors import InputError
from rowtide_connectors.storage import Missing, StorageError
from tests.forking import Forked
from tests.stores import KINDS, PASSWORD
from tests.support import eventually

MIB = 2**20
LARGE = random.Random(1).randbytes(17 * MIB + 5)
remote = pytest.mark.parametrize("place", ["s3", "webdav"], indirect=True)


@pytest.fixture(params=KINDS)
def place(request, places):
    return places(request.param)


@pytest.fixture
def store(place):
    with closing(place.open()) as opened:
        opened.prepare()
        yield opened


def pieces(content, size=MIB - 7):
    return (content[start : start + size] for start in range(0, len(content), size))


def put(store, path, content):
    store.write(path, pieces(content), size=len(content), draft=uuid4().hex)


def get(store, path):
    return b"".join(store.read(path))


def failures(store):
    """Every call fails, and none as if a file were lost."""
    calls = [
        lambda: get(store, "a/file"),
        lambda: store.size("a/file"),
        lambda: store.delete("a/file"),
        lambda: list(store.listing()),
        lambda: store.discard("a/file", "draft"),
        lambda: store.discard_older(datetime.now(UTC)),
        lambda: put(store, "a/file", b"new"),
    ]
    messages = []
    for call in calls:
        with pytest.raises(StorageError) as caught:
            call()
        assert (isinstance(caught.value, Missing), caught.value.store) == (False, "STORE")
        messages.append(str(caught.value))
    return messages


@pytest.mark.parametrize("size", [0, 1, MIB, 8 * MIB, 16 * MIB, len(LARGE)])
def test_a_file_is_written_read_and_deleted(place, store, size):
    put(store, "scope/aa/bb/file", LARGE[:size])
    assert place.files() == {"scope/aa/bb/file": LARGE[:size]}
    assert get(store, "scope/aa/bb/file") == LARGE[:size]
    assert store.size("scope/aa/bb/file") == size
    assert list(store.listing()) == [("scope/aa/bb/file", size)]
    store.delete("scope/aa/bb/file")
    assert (place.files(), place.drafts()) == ({}, [])


def test_names_are_kept_as_they_are(place, store):
    names = [
        "a b",
        " a ",
        "a+b",
        "%41",
        "%2e%2e/x",
        "100%",
        "a?versionId=1",
        "a#b",
        "é雪",
        "a&<b>",
        "*[x]",
        "a:b;c",
        "..a",
    ]
    for name in names:
        put(store, f"s/{name}", name.encode())
    expected = {f"s/{name}": name.encode() for name in names}
    assert place.files() == expected
    assert {path: get(store, path) for path, _ in store.listing()} == expected


def test_a_write_replaces_a_file_only_when_it_ends(store):
    def watched():
        for piece in pieces(LARGE, 9 * MIB):
            yield piece
            assert (get(store, "file"), list(store.listing())) == (b"old", [("file", 3)])

    put(store, "file", b"old")
    store.write("file", watched(), size=len(LARGE), draft="draft")
    assert get(store, "file") == LARGE


def test_nothing_is_cached(place, store):
    assert (store.size("a/file"), list(store.listing())) == (None, [])
    put(store, "a/file", b"one")
    (place.folder / "a/file").write_bytes(b"longer")
    place.settle()
    assert (store.size("a/file"), get(store, "a/file"), list(store.listing())) == (
        6,
        b"longer",
        [("a/file", 6)],
    )
    rmtree(place.folder / "a")
    place.settle()
    assert (store.size("a/file"), list(store.listing())) == (None, [])
    put(store, "a/file", b"again")
    assert place.files() == {"a/file": b"again"}


def test_its_own_files_are_not_listed(store):
    put(store, ".rowtide/label.json", b"{}")
    put(store, ".rowtide2/file", b"")
    store.prepare()
    store.close()
    assert (get(store, ".rowtide/label.json"), list(store.listing())) == (b"{}", [(".rowtide2/file", 0)])


def test_a_new_root_is_made(place):
    place.url += "/new/deeper"
    with closing(place.open()) as store:
        store.prepare()
        put(store, "file", b"x")
    assert place.files() == {"new/deeper/file": b"x"}


@pytest.mark.parametrize("path", ["none", "no/such/file", "a/none"])
def test_a_file_that_is_not_there_is_missing(store, path):
    put(store, "a/file", b"x")
    with pytest.raises(Missing) as caught:
        get(store, path)
    assert (caught.value.store, store.size(path)) == ("STORE", None)
    with suppress(Missing):
        store.delete(path)


@pytest.mark.parametrize("place", ["folder", "webdav"], indirect=True)
def test_a_folder_is_never_deleted_or_replaced(place, store):
    put(store, "a/b/file", b"x")
    assert store.size("a/b") is None
    with suppress(StorageError):
        store.delete("a/b")
    with suppress(StorageError):
        put(store, "a/b", b"y")
    assert (get(store, "a/b/file"), place.drafts()) == (b"x", [])


def test_no_path_leaves_the_root(place, store):
    outside = place.folder.parent / "outside"
    outside.write_bytes(b"kept")
    for path in [
        "../outside",
        "a/../../outside",
        str(outside),
        "..\\outside",
        "",
        ".",
        "..",
        "a//b",
        "a/",
        "./a",
        "a\0",
    ]:
        for call in (
            store.size,
            store.delete,
            lambda path: get(store, path),
            lambda path: put(store, path, b"x"),
        ):
            with pytest.raises(InputError, match="not a path within STORE"):
                call(path)
    for draft in ["../../../outside", "..", ""]:
        with pytest.raises(InputError, match="cannot name a draft"):
            store.discard("file", draft)
        with pytest.raises(InputError, match="cannot name a draft"):
            store.write("file", [b"x"], size=1, draft=draft)
    assert (outside.read_bytes(), place.files()) == (b"kept", {})


@pytest.mark.parametrize(
    ("size", "given"), [(0, 0), (5, 5), (len(LARGE), 9 * MIB), (len(LARGE), len(LARGE)), (5, 9)]
)
def test_an_error_of_the_source_passes_through(place, store, size, given):
    def failing(error):
        yield from pieces(LARGE[:given])
        raise error

    put(store, "file", b"old")
    for error in (FileNotFoundError(2, "gone"), Missing("lost", "SOURCE")):
        with pytest.raises(type(error)) as caught:
            store.write("file", failing(error), size=size, draft=uuid4().hex)
        assert caught.value is error
        assert (error.__cause__, error.__context__) == (None, None)
        assert (place.files(), place.drafts()) == ({"file": b"old"}, [])


@pytest.mark.parametrize(("size", "given"), [(0, 1), (5, 4), (5, 6), (9 * MIB, 8 * MIB)])
def test_content_of_another_size_is_refused(place, store, size, given):
    with pytest.raises(InputError, match=f"is {given:,} bytes, and {size:,} were expected"):
        store.write("file", pieces(LARGE[:given]), size=size, draft="draft")
    assert place.files() == {}


def test_memory_does_not_grow_with_the_file(store):
    tracemalloc.start()
    try:
        store.write("file", (bytes(size) for size in repeat(MIB, 80)), size=80 * MIB, draft="draft")
        assert sum(map(len, store.read("file"))) == 80 * MIB
        assert tracemalloc.get_traced_memory()[1] < 50 * MIB
    finally:
        tracemalloc.stop()


def test_threads_share_a_store(place):
    def copy(path):
        put(store, path, path.encode())
        return get(store, path)

    place.open().prepare()
    paths = [f"scope/{number // 16}/{number // 4}/{number}" for number in range(48)]
    with closing(place.open()) as store, ThreadPoolExecutor(8) as threads:
        assert list(threads.map(copy, paths)) == [path.encode() for path in paths]
        assert sorted(path for path, _ in store.listing()) == sorted(paths)
        list(threads.map(store.delete, paths))
    assert place.files() == {}


HALF_A_WRITE = """
import json, sys
from rowtide_connectors.storage import open_store

def chunks():
    yield bytes(9 * 2**20)
    print("half", flush=True)
    sys.stdin.read()

open_store("STORE", sys.argv[1], json.loads(sys.argv[2])).write("a/file", chunks(), size=2**25, draft=sys.argv[3])
"""


async def test_what_a_killed_write_leaves_is_discarded(place, store):
    for draft in ("first", "second"):
        with Forked(
            HALF_A_WRITE, place.url, json.dumps(place.options), draft, stdin=PIPE, stdout=PIPE
        ) as writer:
            assert writer.stdout.readline() == b"half\n"
            writer.kill()
    await eventually(lambda: place.drafts() == ["first", "second"])
    assert (place.files(), list(store.listing()), store.size("a/file")) == ({}, [], None)
    store.discard("a/file", "first")
    store.discard("a/file", "first")
    assert store.discard_older(datetime.now(UTC) - timedelta(hours=1)) == 0
    assert place.drafts() == ["second"]
    assert store.discard_older(datetime.now(UTC) + timedelta(minutes=1)) == 1
    assert place.drafts() == []


def test_a_lost_root_is_not_a_lost_file(place, store):
    put(store, "a/file", b"x")
    rmtree(place.folder.parent if place.kind == "s3" else place.folder)
    place.settle()
    failures(store)
    assert not place.folder.exists()


@remote
def test_a_stopped_server_is_not_a_lost_file(place, store, monkeypatch):
    monkeypatch.setattr("rowtide_connectors.storage.s3._ATTEMPTS", 1)
    put(store, "a/file", b"x")
    store.close()
    place.gate.stop()
    assert all("Connection refused" in message for message in failures(store))
    place.gate.start()
    assert get(store, "a/file") == b"x"


@remote
def test_a_silent_server_is_given_up(place, store, monkeypatch):
    monkeypatch.setattr("rowtide_connectors.storage.remote.TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr("rowtide_connectors.storage.s3._ATTEMPTS", 1)
    place.gate.stall()
    with closing(place.open()) as impatient:
        assert all("did not answer in time" in message for message in failures(impatient))


@remote
async def test_a_read_that_is_cut_does_not_end_as_if_whole(place, store):
    put(store, "file", LARGE)
    place.gate.stall(after=MIB)
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(get, store, "file")
        await eventually(lambda: place.gate.stalled)
        place.gate.resume()
        assert type(reading.exception()) is StorageError
    assert get(store, "file") == LARGE


@remote
def test_wrong_credentials_are_not_a_lost_file_and_are_not_shown(place, store, monkeypatch):
    put(store, "a/file", b"x")
    monkeypatch.setenv("STORE_PASSWORD", "wrong-word")
    with closing(place.open()) as stranger:
        for message in failures(stranger):
            assert message.endswith(("401 Unauthorized.", "403 Forbidden.", "SignatureDoesNotMatch."))
    assert place.files() == {"a/file": b"x"}


@remote
def test_a_secret_is_looked_up_when_it_is_needed(place, store, tmp_path):
    secret = tmp_path / "secret"
    with closing(
        place.open(**{"secret_key" if place.kind == "s3" else "password": f"file:{secret}"})
    ) as late:
        assert all(f"file:{secret}, which cannot be read" in message for message in failures(late))
        secret.write_text(PASSWORD + os.linesep)
        assert late.size("file") is None
