"""Who may use a log's folder: its owner, on one machine."""

import socket
import stat
from contextlib import suppress
from pathlib import Path

from rowtide.errors import LogError
from rowtide.local.disk import is_on_a_network

_MARK = "machine-"
_GROUPS_OWN = stat.S_ISGID | stat.S_IWGRP


def claim(folder: Path) -> None:
    """Make the folder if it is missing. One on a network is for the first machine to use it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    own = folder / f"{_MARK}{socket.gethostname()}"
    if is_on_a_network(folder) and not own.exists():
        own.touch()
        for other in set(folder.glob(f"{_MARK}*")) - {own}:
            own.unlink(missing_ok=True)
            raise LogError(
                f"{folder} is on a network file system, where a second machine would corrupt the log. "
                f"Use a server on {other.name.removeprefix(_MARK)} or, if nothing runs there, delete {other}."
            )


def make_private(file: Path) -> None:
    """While it is empty, since whoever can read it needs no grant. SQLite gives its other files that mode."""
    if not file.stat().st_size:
        is_shared = file.parent.stat().st_mode & _GROUPS_OWN == _GROUPS_OWN
        with suppress(OSError):  # Some disks have no modes.
            file.chmod(0o660 if is_shared else 0o600)
