"""A file, or a folder or a pattern of like files."""

import glob
import hashlib
import stat
import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from pydantic import field_validator

from rowtide.connectors import Column, ConnectorError, Foreign, Found, Outage, Request, Shape
from rowtide.connectors.foreign import Given
from rowtide.errors import Error, InputError
from rowtide_connectors.files import FileOptions, InputFile, infer_columns
from rowtide_connectors.files.formats import format_named
from rowtide_connectors.following.listing import is_one_file, is_under_way
from rowtide_connectors.foreign.wanted import ReadingOptions, Wanted, in_terms_of_options

_SAMPLED_FILES = 100
_TICK_SECONDS = 0.02
"""A file system's clock is coarse, so two writes this close may leave the same times."""


class FileTableOptions(ReadingOptions, frozen=True):
    path: Path
    format: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    element: str | None = None

    @field_validator("path")
    @classmethod
    def _is_whole(cls, path: Path) -> Path:
        if not path.is_absolute():
            raise ValueError("give the whole path, since a query may run in any folder")
        return path

    def of_files(self) -> FileOptions:
        return FileOptions(
            self.format, self.delimiter, self.encoding, self.date_order, self.decimal, self.element
        )


class _Status(NamedTuple):
    inode: int
    size: int
    modified_ns: int
    changed_ns: int


class FileTable(Foreign):
    Options = FileTableOptions
    options: FileTableOptions
    _reading: InputFile | None = None

    def describe(self, expected: Sequence[Column]) -> Shape:
        sample = list(_listed(self.options.path))[:_SAMPLED_FILES]
        with ExitStack() as stack:
            files = [stack.enter_context(self._opened(path)) for path in sample]
            columns = Wanted(expected, self.options).held_by(files) if expected else infer_columns(files)
            for file in files:
                Wanted(columns, self.options).require_in(file)
        return Shape(_stem(self.options.path), columns)

    def scan(self, request: Request) -> Generator[Given]:
        wanted, listed = Wanted(request.columns, self.options), _listed(self.options.path)
        for path in listed:
            with self._opened(path) as file:
                for batch in wanted.batches(file, request.where):
                    _require_unchanged(file)
                    yield batch
                _require_unchanged(file)
        # An open file outlives being replaced, but rows may move from one file to another.
        if not is_one_file(self.options.path) and _listed(self.options.path) != listed:
            raise Outage(f"The files of {self.options.path} changed while they were being read. Ask again.")

    def explain(self, request: Request) -> str:
        count, path = len(_listed(self.options.path)), self.options.path
        files = path if is_one_file(path) else f"{count:,} file{'s' * (count > 1)} of {path}"
        return f"reads {', '.join(column.name for column in request.columns)} from {files}"

    def version(self) -> str:
        listed = _listed(self.options.path)
        age = time.time() - max(status.changed_ns for status in listed.values()) / 1e9
        if 0 <= age < _TICK_SECONDS:
            time.sleep(_TICK_SECONDS - age)
        return hashlib.sha256(ascii(listed).encode()).hexdigest()

    def interrupt(self) -> None:
        if self._reading:
            self._reading.close()

    @classmethod
    def discover(cls, location: str) -> Iterator[Found]:
        """In a folder, each file of a known format is a table, and so is each folder that has some."""
        place = Path(location)
        if not place.is_dir():
            _listed(place)
        paths = sorted(filter(_holds_rows, place.iterdir())) if place.is_dir() else [place]
        stems = Counter(_stem(path).lower() for path in paths)
        for path in paths:
            name = _stem(path) if stems[_stem(path).lower()] == 1 else path.name
            try:
                columns, problem = cls(FileTableOptions(path=path)).describe(()).columns, None
            except (Error, OSError) as error:
                columns, problem = [], str(error)
            yield Found(Shape(name, columns), {"path": str(path)}, problem)

    @contextmanager
    def _opened(self, path: Path) -> Iterator[InputFile]:
        with in_terms_of_options(), InputFile(str(path), self.options.of_files()) as file:
            self._reading = file
            try:
                yield file
            except (InputError, ConnectorError):
                _require_unchanged(file)
                raise


def _require_unchanged(file: InputFile) -> None:
    if file.has_changed():
        raise Outage(f"{file.name} changed while it was being read. Ask again.")


def _listed(path: Path) -> dict[Path, _Status]:
    """In the order of their names. A file that is missing may be on a disk that is not mounted."""
    listed = {}
    try:
        for each in _named(path):
            if stat.S_ISREG((now := each.stat()).st_mode):
                listed[each] = _Status(now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns)
    except OSError as error:
        raise Outage(f"Cannot read {error.filename}: {error.strerror}.") from None
    if not listed:
        raise Outage(f"There is no file {'in' if path.is_dir() else 'at'} {path}.")
    return listed


def _named(path: Path) -> list[Path]:
    if is_one_file(path):
        return [path]
    found = path.iterdir() if path.is_dir() else _matching(Path(path.anchor), path.parts[1:])
    return sorted({each for each in found if _may_be_data(each)})


def _matching(folder: Path, parts: Sequence[str]) -> Iterator[Path]:
    """The standard library's patterns pass over a folder that cannot be read, and so over its rows."""
    if not parts:
        yield folder
    elif not folder.is_dir():
        return
    elif not glob.has_magic(parts[0]):
        if (folder / parts[0]).exists():
            yield from _matching(folder / parts[0], parts[1:])
    else:
        is_deep = parts[0] == "**"
        if is_deep:
            yield from _matching(folder, parts[1:] or ["*"])
        for each in folder.iterdir():
            if each.match(parts[0]) and _may_be_data(each) and not (is_deep and each.is_symlink()):
                yield from _matching(each, parts if is_deep else parts[1:])


def _may_be_data(path: Path) -> bool:
    """Spark and its like keep their own notes under names that start with an underscore."""
    return not (path.name.startswith("_") or is_under_way(path.name))


def _holds_rows(path: Path) -> bool:
    files = path.glob("*") if path.is_dir() else [path]
    return _may_be_data(path) and any(format_named(each.name) for each in files)


def _stem(path: Path) -> str:
    named = next(each for each in (path, *path.parents) if each.exists() or not glob.has_magic(str(each)))
    return named.name if named.is_dir() else Path(named.name.removesuffix(".gz")).stem
