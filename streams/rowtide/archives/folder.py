"""An archive's own folder, on a disk or on S3. Calls block."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from rowtide.archives.manifest import FORMAT, File
from rowtide.catalog.archives import PLACE, Archive
from rowtide.errors import ArchiveDamaged, ArchiveError, Error, SettingsError
from rowtide.formats import dump_versioned
from rowtide.local.disk import sync
from rowtide.references import resolved

T = TypeVar("T")
Source = TypeVar("Source")

_LABEL = "_archive.json"
_FETCHED_WHOLE_BYTES = 2**20
_S3_CODE = re.compile(r"AWS Error ([A-Z_]+)")
_S3_ABSENCES = ("NO_SUCH_KEY", "RESOURCE_NOT_FOUND")


class Folder:
    """Paths are relative to it. Errors show its URL only as the catalog has it, and no library's words."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        url = resolved(archive.options.url, "An archive")
        if not re.fullmatch(PLACE, url):
            raise SettingsError(f"{archive.options.url} holds no absolute path, and no s3://bucket/prefix.")
        self.is_local = url.startswith("/")
        self._root = f"{url.removeprefix('s3://').rstrip('/')}/{archive.folder_name}"

    def create(self) -> None:
        archive = self.archive
        label = {"archive": archive.name, "table": str(archive.table_name), "where": archive.where}
        self.write(_LABEL, dump_versioned(label, FORMAT))

    def require_present(self) -> None:
        """A worker that lacks a shared disk must not fill a folder of its own, which no query would find."""
        if not self.is_present():
            raise ArchiveError(self._absence)

    def is_present(self) -> bool:
        with self._translated("find its folder"), suppress(FileNotFoundError):
            self._files.open_input_file(f"{self._root}/{_LABEL}").close()
            return True
        return False

    @property
    def _absence(self) -> str:
        return (
            f"The archive {self.archive.name} has no {self.archive.folder_name}/{_LABEL} under "
            f"{self.archive.options.url}. Every worker must see the same folder, and so must every query. "
            "If it has moved, ALTER ARCHIVE sets its url."
        )

    def write(self, path: str, content: bytes | pa.Buffer) -> None:
        """Whole or not at all, and durable on return."""
        with self._translated(f"write {path}"):
            if self.is_local:
                _write_durably(Path(self._root), path, content)
            else:
                with self._files.open_output_stream(f"{self._root}/{path}") as stream:
                    stream.write(content)

    def open(self, file: File) -> pa.NativeFile:
        """Arrow closes it once nothing refers to it."""
        path = f"{self._root}/{file.path}"
        try:
            source = self._files.open_input_file(path)
            is_small = not self.is_local and file.size <= _FETCHED_WHOLE_BYTES
            return pa.BufferReader(source.read_buffer()) if is_small else source
        except (OSError, ValueError) as error:
            raise self._translation(error, f"read {file.path}", file.path) from None

    def read(self, file: File, decode: Callable[[File, Source], T], source: Source) -> T:
        """Whatever `decode` cannot make sense of is reported as damage."""
        try:
            return decode(file, source)
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, ValueError, LookupError) as error:
            if _S3_CODE.search(str(error)):
                raise self._translation(error, f"read {file.path}", file.path) from None
            raise self._damage(file.path, "is damaged") from error

    def paths(self) -> list[str]:
        return list(self._sizes())

    def lacking(self, files: Iterable[File]) -> list[File]:
        """Those that are not here whole."""
        sizes = self._sizes()
        return [file for file in files if sizes.get(file.path) != file.size]

    def content(self, file: File) -> bytes:
        with self._translated(f"read {file.path}", file.path), self.open(file) as source:
            content: bytes = source.read()
        return content

    def _sizes(self) -> dict[str, int]:
        """On S3 this is one request for each thousand files, however many folders they are in."""
        from pyarrow.fs import FileSelector

        with self._translated("list its files"):
            found = self._files.get_file_info(FileSelector(self._root, allow_not_found=True, recursive=True))
        own = f"{self.archive.folder_name}/"
        return {each.path.rpartition(own)[2]: each.size for each in found if each.is_file}

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            with self._translated(f"delete {path}"), suppress(FileNotFoundError):
                self._files.delete_file(f"{self._root}/{path}")

    def purge(self) -> None:
        # Without the label, a worker that has yet to hear of the drop writes no more.
        self.delete([_LABEL])
        with self._translated("delete its files"), suppress(FileNotFoundError):
            self._files.delete_dir(self._root)

    @cached_property
    def _files(self) -> Any:
        from pyarrow.fs import LocalFileSystem, S3FileSystem

        if self.is_local:
            return LocalFileSystem()
        options = self.archive.options
        given = {
            "endpoint_override": options.endpoint,
            "access_key": options.access_key,
            "secret_key": options.secret_key,
        }
        settings = {name: resolved(value, "An archive") for name, value in given.items() if value}
        return S3FileSystem(
            region=options.region, connect_timeout=10, request_timeout=30, allow_delayed_open=True, **settings
        )

    @contextmanager
    def _translated(self, action: str, needed: str | None = None) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            raise self._translation(error, action, needed) from None

    def _translation(self, error: Exception, action: str, needed: str | None) -> Error:
        code, number = _S3_CODE.search(str(error)), getattr(error, "errno", None)
        reason = code[1] if code else os.strerror(number) if number else type(error).__name__
        if needed and (isinstance(error, FileNotFoundError) or reason in _S3_ABSENCES):
            return self._damage(needed, "is missing") if self.is_present() else ArchiveDamaged(self._absence)
        return ArchiveError(
            f"The archive {self.archive.name} cannot {action} under {self.archive.options.url} ({reason})."
        )

    def _damage(self, path: str, fault: str) -> ArchiveDamaged:
        return ArchiveDamaged(
            f"The file {self.archive.folder_name}/{path} of the archive {self.archive.name} {fault}. "
            "Put it back from a backup."
        )


def _write_durably(root: Path, name: str, content: bytes | pa.Buffer) -> None:
    """Files get round every grant, so `root` is made its owner's alone. What is in it takes its mode."""
    path = root / name
    new_folders = [folder for folder in path.parents if not folder.exists()]
    for folder in reversed(new_folders):
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
            if root in folder.parents:
                folder.chmod(stat.S_IMODE(root.stat().st_mode))
    draft = path.with_name(f".{path.name}.part")
    with open(draft, "wb", opener=partial(os.open, mode=0o600)) as file:
        os.fchmod(file.fileno(), root.stat().st_mode & 0o666)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.rename(path)
    for folder in (path.parent, *(each.parent for each in new_folders)):
        sync(folder)
