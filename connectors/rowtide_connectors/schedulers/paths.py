"""Reads the logs that a command names, once."""

import io
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path

from rowtide.errors import InputError
from rowtide_connectors.following.listing import Found, is_under_way
from rowtide_connectors.following.opened import Damaged, Moved, Opened
from rowtide_connectors.schedulers.logs import read_log
from rowtide_connectors.schedulers.machine import Machine
from rowtide_connectors.schedulers.readings import Reading

STANDARD_INPUT = "-"


def files_of(paths: Sequence[str]) -> list[str]:
    """A folder stands for all that is in it and below it, by name."""
    files: list[str] = []
    for path in paths:
        if path != STANDARD_INPUT and not Path(path).exists():
            raise InputError(f"There is no file or folder {path}.")
        files += _inside(Path(path)) if path != STANDARD_INPUT and Path(path).is_dir() else [path]
    if not files:
        raise InputError(f"There are no files in {', '.join(paths)}.")
    return files


def read_files(files: Sequence[str], machine: Machine, refuse: Callable[[str], None]) -> Iterator[Reading]:
    """One that cannot be read does not keep the others from it."""
    for path in files:
        try:
            with ExitStack() as stack:
                yield from read_log(_opened(path, stack), machine)
        except InputError as error:
            refuse(str(error))
        except Damaged as error:
            refuse(f"{path} is cut short or damaged ({error}). Copy it again.")
        except Moved:
            refuse(f"{path} was rewritten while it was read. Ingest it again.")
        except OSError as error:
            refuse(f"Cannot read {path}: {error.strerror or error}.")


def _inside(folder: Path) -> Iterator[str]:
    for each in sorted(each for each in folder.iterdir() if not is_under_way(each.name)):
        if each.is_file():
            yield str(each)
        elif each.is_dir() and not each.is_symlink():
            yield from _inside(each)


def _opened(path: str, stack: ExitStack) -> Opened:
    is_piped = path == STANDARD_INPUT
    if not is_piped and Path(path).is_file():
        stored = stack.enter_context(io.FileIO(path))
    else:
        spool = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with nullcontext(sys.stdin.buffer) if is_piped else Path(path).open("rb") as pipe:
            shutil.copyfileobj(pipe, spool)
        spool.seek(0)
        stored = stack.enter_context(io.FileIO(spool.fileno(), closefd=False))
    name = Path("standard input") if is_piped else Path(path).absolute()
    file = Opened(Found.of(name, os.fstat(stored.fileno())), stored)
    # To find its size, a packed file is checked. A damaged one might otherwise give wrong figures first.
    file.size  # noqa: B018
    return file
