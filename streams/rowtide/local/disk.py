"""What depends on the file system: durability, and whether other machines may share it."""

import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import psutil

_NETWORK_FILE_SYSTEMS = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afs", "afpfs", "webdav", "fuse.sshfs"),
    *("lustre", "gpfs", "beegfs", "panfs", "wekafs", "ceph", "fuse.ceph-fuse", "fuse.glusterfs"),
}


def sync(path: Path) -> None:
    """A file's content, or a folder's list of names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_on_a_network(path: Path) -> bool:
    """SQLite keeps processes apart through shared memory, so two machines would corrupt a file there."""
    path = path.resolve()  # This mounts what is mounted on demand.
    kinds = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    nearest = next((kinds[str(each)] for each in (path, *path.parents) if str(each) in kinds), None)
    return nearest in _NETWORK_FILE_SYSTEMS


def create_sqlite(path: Path, script: str = "") -> None:
    """Unless it exists. It is built aside, since processes that switch one file to WAL at once can fail."""
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            (draft := Path(folder, path.name)).touch(0o600)
            with closing(sqlite3.connect(draft)) as connection:
                connection.executescript(f"{script}; PRAGMA journal_mode = WAL")
            with suppress(FileExistsError):
                path.hardlink_to(draft)
