"""The run's full disk gives EFBIG. A real one gives ENOSPC, which SQLite reports by a code of its own."""

import sqlite3
import sys
from contextlib import closing
from random import randbytes
from unittest import mock

import pyarrow as pa
import pytest

from rowtide.errors import CacheError, LogError
from rowtide.local.cache import CacheFile
from rowtide.log.embedded.database import Database
from rowtide.state.interface import Entries
from rowtide.state.pages import Page
from tests.support import require

TABLE = "CREATE TABLE kept (value BLOB)"


def insert(value):
    return lambda connection: connection.execute("INSERT INTO kept VALUES (?)", [value]).rowcount


def kept(connection):
    return [value for (value,) in connection.execute("SELECT value FROM kept")]


def fill(connection):
    """SQLite then refuses to grow, with the code that it gives for ENOSPC."""
    connection.execute("PRAGMA max_page_count = 1").fetchall()


async def test_the_log_refuses_a_write_whole_and_takes_the_next(tmp_path):
    database = Database(tmp_path, timeout=30)
    try:
        await database.write(lambda connection: connection.execute(TABLE).rowcount)
        await database.write(fill)
        with pytest.raises(LogError, match="the disk is full") as caught:
            await database.write(lambda each: [insert(value)(each) for value in (b"half", randbytes(10**6))])
        assert caught.value.__cause__.sqlite_errorcode == sqlite3.SQLITE_FULL
        await database.write(insert(b"after"))
        assert await database.read(kept) == [b"after"]
    finally:
        await database.close()


def test_a_cache_refuses_a_write_whole_and_takes_the_next(tmp_path):
    with closing(CacheFile(tmp_path / "table" / "cache", TABLE)) as cache:
        with cache.use() as connection:
            fill(connection)
        with pytest.raises(CacheError, match="disk is full"), cache.transaction() as connection:
            [insert(value)(connection) for value in (b"half", randbytes(10**6))]
        with cache.transaction() as connection:
            insert(b"after")(connection)
            assert kept(connection) == [b"after"]


def test_a_page_of_state_that_finds_no_space_is_a_cache_error(tmp_path):
    require(sys.platform == "linux", "Linux, for /dev/full")
    page = Page.of(Entries(pa.array([b"key"]), pa.array([b"value"])))
    (tmp_path / "next.arrow").symlink_to("/dev/full")
    with (
        mock.patch("uuid.uuid4", return_value=mock.Mock(hex="next")),
        pytest.raises(CacheError, match="No space left"),
    ):
        page.written(tmp_path)
