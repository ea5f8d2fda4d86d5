"""The processes of a run, as a supervisor has them, and one journal of what they all say."""

import asyncio
import resource
import signal
import subprocess
import time
from contextlib import suppress

import psutil

from rowtide.concurrency.tasks import cancel_all
from tests.forking import Forked
from tests.support import eventually

_LONGEST_LINE = 2**28


class Journal:
    def __init__(self, path):
        self.lines = []
        self._file = path.open("w", buffering=1)
        self._began = time.monotonic()

    def note(self, speaker, text):
        self.lines.append((speaker, text))
        print(f"{time.monotonic() - self._began:8.2f} {speaker}: {text}", file=self._file)

    def close(self):
        self._file.close()


class Process:
    """Its standard streams are pipes, which a full disk leaves alone."""

    def __init__(self, name, journal, code, environment, cache):
        self.name = name
        self.arguments = list
        self.cache = cache
        self.starts = 0
        self.on_line = self.on_message = self.on_death = lambda *_: None
        self._journal = journal
        self._code = code
        self._environment = environment | {"ROWTIDE_CACHE_DIR": str(cache)}
        self._forked = None
        self._listening = []

    @property
    def pid(self):
        return self._forked.pid

    @property
    def is_running(self):
        return self._forked is not None

    @property
    def has_crashed(self):
        return bool(self._forked) and self._forked.poll() is not None

    def start(self):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._forked = Forked(self._code, *self.arguments(), env=self._environment, **pipes)
        self.starts += 1
        self._listening = [
            asyncio.create_task(_each_line(self._forked.stdout, self.on_line)),
            asyncio.create_task(_each_line(self._forked.stderr, self._note)),
        ]

    def tell(self, line):
        with suppress(BrokenPipeError):
            self._forked.stdin.write(f"{line}\n".encode())
            self._forked.stdin.flush()

    async def end(self, how=signal.SIGKILL):
        """Returns its exit status."""
        if not (forked := self._forked):
            return None
        self._forked = None
        forked.send_signal(how)
        try:
            await eventually(lambda: forked.poll() is not None)
            await self._listening[0]
        finally:
            forked.kill()
            await cancel_all(self._listening)
            with suppress(BrokenPipeError):
                forked.stdin.close()
        self.on_death()
        return forked.returncode

    def fill_disk(self):
        """Every write to a file fails from now on. A file system of its own would need privileges."""
        _limit_files(self.pid, 0)

    def free_disk(self):
        for each in (process := psutil.Process(self.pid), *process.children(recursive=True)):
            with suppress(ProcessLookupError):
                _limit_files(each.pid, None)

    def _note(self, line):
        self._journal.note(self.name, line)
        self.on_message(line)


def _limit_files(pid, size):
    _, most = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (most if size is None else size, most))


async def _each_line(pipe, take):
    reader = asyncio.StreamReader(_LONGEST_LINE)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), pipe
    )
    try:
        async for line in reader:
            if line.endswith(b"\n"):  # Or else it was killed as it wrote.
                take(line.decode(errors="replace").rstrip())
    finally:
        transport.close()
