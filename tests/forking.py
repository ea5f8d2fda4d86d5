"""Real processes that are forked from one which has loaded Rowtide, since loading is most of a short one's cost.

Start a new interpreter instead where the test is about starting, exiting or what gets imported.
"""

import atexit
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path

from rowtide.pandas_hiding import hide_pandas

COMMAND = "from rowtide_app.cli import main; main()"

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "pytest",  # Each child imports the main module again.
        "rowtide.blocking",
        "rowtide.host",
        "rowtide.log.embedded",
        "rowtide.log.kafka",
        "rowtide.remote.session",
        "rowtide.subscriptions.stateful.subscriber",
        "rowtide_agents.accounting.blocking",
        "rowtide_agents.worker",
        "rowtide_app.cli.loading",
        "rowtide_app.cli.running",
        "rowtide_app.http.serving",
        "rowtide_connectors.databases.postgres",
        "rowtide_connectors.storage.s3",
    ]
)
_REAPING = threading.Lock()
"""Starting one child polls the others, and only one thread may read an exit status."""


class Forked:
    """Like `subprocess.Popen([sys.executable, "-c", code, *arguments])`."""

    def __init__(
        self, code, *arguments, stdin=None, stdout=None, stderr=None, env=None, cwd=None, text=False
    ):
        self.args = ["-c", *map(str, arguments)]
        ends = [_ends(number, given, text) for number, given in enumerate((stdin, stdout, stderr))]
        (self.stdin, self.stdout, self.stderr), theirs = zip(*ends, strict=True)
        surroundings = dict(os.environ if env is None else env), cwd or Path.cwd()
        self._process = _CONTEXT.Process(
            target=_run, args=(code, self.args, theirs, *surroundings), daemon=True
        )
        with _REAPING:
            self._process.start()
        self.pid = self._process.pid
        for end in theirs:
            end.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for stream in filter(None, (self.stdout, self.stderr, self.stdin)):
            with suppress(BrokenPipeError):
                stream.close()
        self.wait()

    def poll(self):
        with _REAPING:
            return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        wait([self._process.sentinel], timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def communicate(self, input=None):
        with ThreadPoolExecutor() as threads:
            reads = [stream and threads.submit(stream.read) for stream in (self.stdout, self.stderr)]
            try:
                if self.stdin:
                    with suppress(BrokenPipeError), self.stdin:
                        self.stdin.writelines([input] if input else [])
                self.wait()
            except BaseException:
                self.kill()
                raise
        return tuple(read and read.result() for read in reads)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _ends(number, given, text):
    """Our end of a standard stream, if it is a pipe, and the child's, in a form that can be sent to it."""
    if given == subprocess.PIPE:
        reading, writing = os.pipe()
        ours, theirs, mode = (reading, writing, "r") if number else (writing, reading, "w")
        return os.fdopen(ours, mode if text else f"{mode}b"), Connection(theirs)
    if given == subprocess.DEVNULL:
        return None, Connection(os.open(os.devnull, os.O_RDWR))
    descriptor = number if given is None else given if isinstance(given, int) else given.fileno()
    return None, Connection(os.dup(descriptor))


def _run(code, arguments, streams, environment, folder):
    gc.freeze()
    hide_pandas()
    sys.stdin.close()
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    sys.stdin = os.fdopen(0)
    sys.stdout = os.fdopen(1, "w")
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace")
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.argv = arguments
    try:
        exec(code, {"__name__": "__main__"})
    finally:
        atexit._run_exitfuncs()
