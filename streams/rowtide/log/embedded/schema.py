"""The tables of the log's file, and the marks by which it is recognised."""

import sqlite3
from pathlib import Path

from rowtide.errors import LogError
from rowtide.formats import require_format

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"Rtde")

_CREATE = f"""
PRAGMA page_size = 8192;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS topics (
    serial INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    id TEXT NOT NULL UNIQUE,
    partition_count INTEGER NOT NULL
);
CREATE TABLE IF NOT EXISTS partitions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    topic_id TEXT NOT NULL,
    number INTEGER NOT NULL,
    compacted INTEGER NOT NULL,               -- 2 if it keeps its tombstones too
    start_offset INTEGER NOT NULL DEFAULT 0,
    end_offset INTEGER NOT NULL DEFAULT 0,
    peak_time INTEGER NOT NULL DEFAULT 0,     -- the greatest append time so far
    clean_offset INTEGER NOT NULL DEFAULT 0,  -- no key occurs twice below it
    clean_bytes INTEGER NOT NULL DEFAULT 0,
    dirty_bytes INTEGER NOT NULL DEFAULT 0,
    expiry_offset INTEGER,                    -- tombstones below it may go at expiry_time
    expiry_time INTEGER,
    UNIQUE (topic_id, number)
);
CREATE TABLE IF NOT EXISTS chunks (
    partition_id INTEGER NOT NULL,
    first_offset INTEGER NOT NULL,
    end_offset INTEGER NOT NULL,
    append_time INTEGER NOT NULL,
    peak_time INTEGER NOT NULL,               -- never falls within a partition, so it can be bisected
    stamps BLOB,                              -- each record's offset and time, once compacted
    record_count INTEGER NOT NULL,
    total_bytes INTEGER NOT NULL,
    key_bytes INTEGER NOT NULL,
    key_column BLOB NOT NULL,
    header_columns BLOB NOT NULL,
    value_column BLOB NOT NULL,
    UNIQUE (partition_id, end_offset)
);
CREATE TABLE IF NOT EXISTS garbage (          -- chunks that nobody can read, and that are not yet deleted
    partition_id INTEGER PRIMARY KEY,
    end_offset INTEGER NOT NULL
);
CREATE TABLE IF NOT EXISTS writers (name TEXT PRIMARY KEY, epoch INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS positions (
    partition_id INTEGER NOT NULL,
    group_name TEXT NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (partition_id, group_name)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS members (
    serial INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    group_name TEXT NOT NULL,
    topic_ids TEXT NOT NULL                   -- separated by spaces
);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


def prepare(connection: sqlite3.Connection, path: Path) -> None:
    """Make an empty file a log, and refuse any other file that this release cannot use. Safe to race."""
    application, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not application and not tables:
        connection.executescript(_CREATE)
    elif application != APPLICATION_ID:
        raise LogError(f"{path} is not a Rowtide log. Give another folder.")
    else:
        require_format(str(path), version, FORMAT_VERSION)
