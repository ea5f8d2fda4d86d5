"""Checks written in Python, from the folder that ROWTIDE_PLUGINS names.

A rule names only a module in it, so whoever may write rules cannot choose what else a worker runs.
"""

import atexit
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from rowtide.errors import InputError

NAME = re.compile(r"([A-Za-z_]\w*):([A-Za-z_]\w*)", re.ASCII)

_LOADING_SECONDS = 30
_JOB_SECONDS = 5.0
_MOST_FAILURES = 3
_REST_SECONDS = 300.0
"""After so many failures it is left alone for so long, since all else in accounting waits for it."""
_PROGRAM = Path(__file__).with_name("plugin_process.py")


class Plugin:
    """One version of one. It has a process to itself, since nothing can stop a thread that hangs."""

    def __init__(self, name: str, path: Path, source: bytes) -> None:
        self.file = path, source
        self._name = name
        self._turn = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._failures: dict[str, str] = {}
        """By job, so that no job holds up the others twice."""
        self._strikes, self._rests_until, self._excuse = 0, 0.0, ""

    @property
    def is_resting(self) -> bool:
        return time.monotonic() < self._rests_until

    def start(self) -> Connection:
        """Unless it is running. Raises InputError."""
        if self._running and self._running[0].poll() is None:
            return self._running[1]
        self.stop()
        ours, theirs = Pipe()
        with theirs:
            command = sys.executable, "-uP", _PROGRAM, str(theirs.fileno())
            # What it prints must not get into a report, and Ctrl-C is for the agent.
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._running, (path, source) = (process, ours), self.file
        if fault := self._ask(ours, (self._name, str(path), source, 2 * _LOADING_SECONDS), _LOADING_SECONDS):
            self.stop()
            raise InputError(fault)
        return ours

    def objections(self, jobs: list[Mapping[str, Any]]) -> list[str | bool | None]:
        """For each, None if it passes. False is an objection with no words."""
        found: list[str | bool | None] = []
        with self._turn:
            try:
                for job in jobs:
                    found.append(self._objection(job))
            except InputError as error:
                found += [str(error)] * (len(jobs) - len(found))
        return found

    def stop(self) -> None:
        if self._running:
            (process, pipe), self._running = self._running, None
            process.kill()
            process.wait()
            pipe.close()

    def _objection(self, job: Mapping[str, Any]) -> Any:
        if self._failures and (failure := self._failures.get(repr(job))):
            return failure
        if self.is_resting:
            raise InputError(self._excuse)
        pipe = self.start()
        try:
            return self._ask(pipe, job, _JOB_SECONDS)
        except InputError as error:
            return self._failures.setdefault(repr(job), str(error))

    def _ask(self, pipe: Connection, question: object, seconds: float) -> Any:
        try:
            pipe.send(question)
            if pipe.poll(seconds):
                return pipe.recv()
            failure = f"{self._name} did not answer within {seconds:g} s"
        except (EOFError, OSError):
            failure = f"{self._name} ended its process"
        self.stop()
        self._strikes += 1
        if not self._strikes % _MOST_FAILURES:
            self._rests_until = time.monotonic() + _REST_SECONDS
            self._excuse = f"{failure} for other jobs, so this one is tried in a few minutes"
        raise InputError(failure)


_loaded: dict[str, Plugin] = {}


def load(name: str) -> Plugin:
    """As its file is now."""
    path, source = _source_of(name)
    if (before := _loaded.get(name)) and before.file == (path, source):
        return before
    if before:
        before.stop()
    plugin = _loaded[name] = Plugin(name, path, source)
    return plugin


@atexit.register
def stop_all() -> None:
    while _loaded:
        _loaded.popitem()[1].stop()


def _source_of(name: str) -> tuple[Path, bytes]:
    if not (parts := NAME.fullmatch(name)):
        raise InputError("a plug-in is named as module:function")
    if not (folder := os.environ.get("ROWTIDE_PLUGINS")):
        raise InputError("ROWTIDE_PLUGINS must name the folder of plug-ins")
    path = Path(folder, f"{parts[1]}.py")
    try:
        return path, path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
