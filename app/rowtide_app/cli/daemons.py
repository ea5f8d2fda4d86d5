"""What the commands that run until they are stopped share."""

import asyncio
import ctypes
import gc
import logging
import os
import platform
import signal
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_GLIBC_OPTIONS = {_M_TRIM_THRESHOLD: 64 * 2**20, _M_MMAP_THRESHOLD: 16 * 2**20, _M_ARENA_MAX: 1}


def log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    # It tells of every retry of every task. Whatever does not pass is raised, and is logged once.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)


def cancel_on_sigterm() -> None:
    if (task := asyncio.current_task()) is not None:
        with suppress(RuntimeError):  # Windows has no such handlers.
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)


def allow_many_files() -> None:
    """Each caller holds one, and each table's tasks a dozen, so the usual limit of 1,024 is soon reached."""
    import resource

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS gives a hard limit that it does not allow.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def choose_allocator() -> None:
    """One heap, which reuses what a batch has freed. Call this before importing Arrow.

    As they come, the allocators keep a hoard for each thread, and yet have the kernel fault in every large
    buffer afresh.
    """
    if platform.libc_ver()[0] == "glibc":
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        for option, value in _GLIBC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def calm_the_collector() -> None:
    """Batches make many short-lived objects, and each collection would walk all the libraries' too."""
    gc.freeze()
    gc.set_threshold(50_000)
