"""How many processes run users' SQL, and how much memory the machine has for each."""

import os
from contextlib import suppress
from pathlib import Path

QUERY_PROCESSES = min(max(os.cpu_count() or 1, 4), 8)
BATCH_PROCESSES = 3
"""For checks and filters, and as many again for views."""
LEAST_QUERY_MEMORY = 256 * 1024**2

_MOST_QUERY_MEMORY = 4 * 1024**3
_SHARES_OF_THE_SERVER = 2


def query_memory(root: Path = Path("/")) -> int:
    memory = min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_cgroup_limits(root)])
    share = memory // (QUERY_PROCESSES + 2 * BATCH_PROCESSES + _SHARES_OF_THE_SERVER)
    return min(max(share, LEAST_QUERY_MEMORY), _MOST_QUERY_MEMORY)


def _cgroup_limits(root: Path) -> list[int]:
    """Of this process's group and of those above it. In a container, only the top one may be there."""
    files = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # In versions 2 and 1.
    limits = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, name = line.split(":", 2)
            own = Path(name.lstrip("/"))
            for group in (own, *own.parents) if controller in files else ():
                with suppress(OSError, ValueError):
                    path = root / "sys/fs/cgroup" / controller / group / files[controller]
                    limits.append(int(path.read_text()))
    return limits
