"""A system's processes, with all that they start."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

_SURVEY_SECONDS = 0.5
_STOP_SECONDS = 10
_WORTH_A_LOOK = 1.01


class Crashed(Exception):
    pass


class Processes:
    def __init__(
        self, commands: Sequence[Sequence[str]], environment: Mapping[str, str], log_file: Path, stop: int
    ) -> None:
        self.launched_at = time.monotonic()
        self.peak_bytes = 0
        """Of resident memory."""
        self._log_file = log_file
        self._stop_signal = stop
        self._cpu: dict[int, float] = {}
        self._surveyed_at = 0.0
        self._greatest_sum = 0
        with log_file.open("ab") as log:
            self._roots = [
                psutil.Popen(
                    command,
                    env={**os.environ, **environment},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
                for command in commands
            ]
        self._all: list[psutil.Process] = [*self._roots]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._signal(self._stop_signal)
        psutil.wait_procs(self._roots, _STOP_SECONDS)
        self._signal(signal.SIGKILL)
        psutil.wait_procs(self._roots)

    def cpu_seconds(self) -> float:
        """A process that has ended counts as it was last seen."""
        for process in self._all:
            with suppress(psutil.Error):
                self._cpu[process.pid] = cpu_seconds_of(process)
        return sum(self._cpu.values())

    def survey(self) -> None:
        """Find new children and note the memory in use, unless that was just done."""
        if time.monotonic() - self._surveyed_at < _SURVEY_SECONDS:
            return
        self._surveyed_at, found = time.monotonic(), []
        for root in self._roots:
            with suppress(psutil.Error):
                found += [root, *root.children(recursive=True)]
        self._all = found
        # Telling which pages are shared takes long enough to slow the processes.
        if (summed := _summed_bytes(found)) > self._greatest_sum * _WORTH_A_LOOK:
            self._greatest_sum, self.peak_bytes = summed, max(self.peak_bytes, _resident_bytes(found))
        self.cpu_seconds()

    def have_ended(self) -> bool:
        """Raises Crashed if any has failed."""
        self.cpu_seconds()
        codes = [root.poll() for root in self._roots]
        if any(codes):
            raise Crashed(self._last_words())
        return None not in codes

    def _last_words(self) -> str:
        lines = [line for line in self._log_file.read_text(errors="replace").splitlines() if line[:1].strip()]
        return lines[-1][:300] if lines else "it said nothing"

    def _signal(self, number: int) -> None:
        for root in self._roots:
            with suppress(ProcessLookupError):
                os.killpg(root.pid, number)


def cpu_seconds_of(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def _summed_bytes(processes: Sequence[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def _resident_bytes(processes: Sequence[psutil.Process]) -> int:
    """The pages that they share are their libraries', which count once."""
    own, shared = 0, 0
    for process in processes:
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            own, shared = own + memory.uss, max(shared, memory.rss - memory.uss)
    return own + shared
