"""The files that a path stands for: itself, those of a folder or those of a pattern, and their rotations."""

import glob
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from rowtide.connectors import ConnectorError, Outage

_PACKING = r"(?:\.(?:gz|bz2|xz|zst))?"
_ROTATION = re.compile(rf"(?:[-._](?:\d[-\d_.T:]*?|old))?{_PACKING}\Z")
_ROTATION_INSIDE = rf"(?:\.\d+|[-._]\d{{4}}-?\d\d-?\d\d[-\d_.T:]*){{extension}}{_PACKING}"
_UNDER_WAY = re.compile(r"\A[.~]|(~|\.(tmp|temp|part|partial|filepart|crdownload|swp))\Z", re.IGNORECASE)


class Found(NamedTuple):
    path: Path
    inode: int
    size: int
    modified_ns: int
    changed_ns: int
    is_rotated: bool

    @classmethod
    def of(cls, path: Path, now: os.stat_result, is_rotated: bool = False) -> Self:
        return cls(path, now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns, is_rotated)

    @property
    def stamp(self) -> list[int]:
        """While it stays the same, the file need not be opened."""
        return [self.size, self.modified_ns, self.changed_ns]

    @property
    def quiet_seconds(self) -> float:
        return time.time() - self.modified_ns / 1e9


def unrotated(name: str) -> str:
    return _ROTATION.sub("", name, count=1)


def is_under_way(name: str) -> bool:
    """Whether a file of this name is hidden, or is still being written."""
    return bool(_UNDER_WAY.search(name))


def is_one_file(path: Path) -> bool:
    return path.is_file() or not (path.is_dir() or glob.has_magic(str(path)))


def listed(path: Path) -> list[Found]:
    """Those that are not empty, oldest first."""
    if not path.is_absolute():
        raise ConnectorError("Option path: give the whole path, since a worker may run in any folder.")
    found: dict[tuple[int, int], Found] = {}
    for file, is_rotated in _named(path):
        with suppress(FileNotFoundError):
            now = file.stat()
            # A link to the current log is not another log.
            is_link = (identity := (now.st_dev, now.st_ino)) in found and file.is_symlink()
            if stat.S_ISREG(now.st_mode) and now.st_size and not is_link:
                found[identity] = Found.of(file, now, is_rotated)
    return sorted(found.values(), key=lambda each: (each.modified_ns, not each.is_rotated, each.path))


def _named(path: Path) -> Iterator[tuple[Path, bool]]:
    if is_one_file(path):
        inside = re.escape(path.stem) + _ROTATION_INSIDE.replace("{extension}", re.escape(path.suffix))
        rotations = re.compile(f"{re.escape(path.name)}{_ROTATION.pattern}|{inside}")
        files = (path.parent / name for name in _names_in(path.parent) if rotations.fullmatch(name))
        yield from ((file, file != path) for file in files)
        return
    if path.is_dir():
        paths = {path / name for name in _names_in(path)}
    else:
        _names_in(next(parent for parent in path.parents if not glob.has_magic(str(parent))))
        root, pattern = Path(path.anchor), str(path.relative_to(path.anchor))
        rotated = root.glob(f"{pattern}[-._]*") if not pattern.endswith("*") else ()
        paths = {
            *root.glob(pattern),
            *(each for each in rotated if Path(unrotated(each.name)).match(path.name)),
        }
    for file in sorted(paths):
        if not is_under_way(file.name):
            original = file.parent / unrotated(file.name)
            yield file, original != file and original in paths


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(file.name for file in folder.iterdir())
    except FileNotFoundError:
        raise Outage(f"There is no folder {folder}. Check the path.") from None
