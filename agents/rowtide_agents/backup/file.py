"""A backup is a ZIP file: its contents as JSON, pieces of partitions as Arrow, and what is outside."""

import fcntl
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import pyarrow as pa

from rowtide.errors import AlreadyExists, FormatTooNew, InputError
from rowtide.formats import require_format
from rowtide.local.disk import sync
from rowtide.log import Batch
from rowtide.log.restored import OriginalRecords
from rowtide_agents.backup.contents import FORMAT, Contents

_CONTENTS = "contents.json"
_DRAFT = ".rowtide-backup-"
_HEADER = "header:"
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd")


class BackupWriter:
    """Calls block. On a thread, one could outlast a Ctrl-C that closes the file."""

    def __init__(self, members: ZipFile) -> None:
        self._members = members

    def add_piece(self, batch: Batch) -> str:
        columns = {
            "offset": batch.offsets(),
            "time": batch.append_times,
            "key": batch.keys(),
            "value": batch.values,
        }
        piece = pa.record_batch(
            columns | {_HEADER + name: batch.header(name) for name in batch.header_names()}
        )
        content = pa.BufferOutputStream()
        with pa.ipc.new_stream(content, piece.schema, options=_COMPRESSED) as stream:
            stream.write_batch(piece)
        return self._add("arrows", content.getvalue().to_pybytes())

    def add_file(self, content: bytes) -> str:
        return self._add("parquet", content)

    def add_dump(self, content: bytes) -> str:
        return self._add("dump", content, ZIP_DEFLATED)

    def add_contents(self, contents: Contents) -> None:
        self._members.writestr(_CONTENTS, contents.model_dump_json(), ZIP_DEFLATED)

    def _add(self, suffix: str, content: bytes, compression: int | None = None) -> str:
        self._members.writestr(name := f"{len(self._members.filelist)}.{suffix}", content, compression, 1)
        return name


class BackupReader:
    """Calls block. Each member is checked against its checksum as it is read."""

    def __init__(self, path: Path, members: ZipFile) -> None:
        self._path = path
        self._members = members

    def contents(self) -> Contents:
        with _as_damage(self._path):
            stored = json.loads(self._members.read(_CONTENTS))
            require_format(str(self._path), stored["format"], FORMAT)
            return Contents.model_validate(stored)

    def piece(self, name: str) -> OriginalRecords:
        with _as_damage(self._path):
            piece = pa.ipc.open_stream(self._members.read(name)).read_next_batch()
            piece.validate(full=True)
            headers = {each.removeprefix(_HEADER): piece[each] for each in piece.schema.names[4:]}
            return OriginalRecords(
                piece["offset"].to_numpy(), piece["time"].to_numpy(), piece["key"], piece["value"], headers
            )

    def file(self, name: str) -> bytes:
        with _as_damage(self._path):
            return self._members.read(name)


@contextmanager
def writing(path: Path) -> Iterator[BackupWriter]:
    """The file appears only when it is whole and durable, and only its owner can read it."""
    try:
        _require_free(path)
        if not path.parent.is_dir():
            raise InputError(f"There is no folder {path.parent} for the backup.")
        _remove_dead_drafts(path.parent)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=_DRAFT)
        try:
            with os.fdopen(descriptor, "w+b") as content:
                fcntl.flock(content, fcntl.LOCK_EX)
                with ZipFile(content, "w") as members:
                    yield BackupWriter(members)
                content.flush()
                os.fsync(content)
                _give_name(Path(draft), path)
        finally:
            Path(draft).unlink(missing_ok=True)
        sync(path.parent)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None


def _require_free(path: Path) -> None:
    if os.path.lexists(path):
        raise AlreadyExists(f"{path} exists. Give the backup a new name.")


def _remove_dead_drafts(folder: Path) -> None:
    """Those of backups that were killed. A live one is locked before anything is written to it."""
    for draft in folder.glob(f"{_DRAFT}*"):
        with suppress(OSError), draft.open("r+b") as content:
            if draft.stat().st_size:
                fcntl.flock(content, fcntl.LOCK_EX | fcntl.LOCK_NB)
                draft.unlink()


def _give_name(draft: Path, path: Path) -> None:
    try:
        path.hardlink_to(draft)
    except OSError:
        # The name has been taken meanwhile, or else this disk has no links.
        _require_free(path)
        draft.rename(path)


@contextmanager
def reading(path: Path) -> Iterator[BackupReader]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    with _as_damage(path):
        members = ZipFile(path)
    with members:
        yield BackupReader(path, members)


@contextmanager
def _as_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise InputError(f"Cannot read {path}: permission denied.") from None
    except FormatTooNew:
        raise
    except Exception as error:  # zipfile, each of its codecs and Arrow all raise their own.
        raise InputError(f"{path} is not a Rowtide backup, or is damaged.") from error
