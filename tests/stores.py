"""Empty places for stores of each kind: a folder, and rclone's S3 and WebDAV servers on loopback.

    place = places("s3")
    store = place.open()
    (place.folder / path).write_bytes(b"")
    place.settle()                         # after a change behind the server's back

To kill a process in mid-transfer, call `place.gate.stall(after=2**20)` on the source or the target, wait for
`place.gate.stalled`, kill it, and call `place.gate.resume()`. A folder has no gate.
"""

import os
import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pytest

from rowtide_connectors.storage import OWN_FOLDER, check_settings, open_store
from tests.support import require

KINDS = ("folder", "s3", "webdav")
HOST = "127.0.0.1"
USER, PASSWORD = "keeper", "open-sesame-7f3a"
_CACHE_SECONDS = 0.01
"""With no directory cache at all, rclone spins during every upload."""


@dataclass
class Server:
    folder: Path
    port: int


@contextmanager
def rclone_serving(kind, folder, *flags):
    program = shutil.which("rclone")
    kinds = program and subprocess.run([program, "serve", "--help"], capture_output=True, text=True).stdout
    require(kinds and f"  {kind} " in kinds, f"an rclone that can serve {kind}, such as conda-forge's")
    served, log = folder / "served", folder / "rclone.log"
    served.mkdir()
    login = (
        ["--auth-key", f"{USER},{PASSWORD}", "--no-cleanup"]
        if kind == "s3"
        else ["--user", USER, "--pass", PASSWORD]
    )
    uncached = [
        "--dir-cache-time",
        f"{_CACHE_SECONDS}s",
        "--poll-interval",
        "0",
        "--cache-dir",
        folder / "cache",
    ]
    command = [
        program,
        "serve",
        kind,
        served,
        "--addr",
        f"{HOST}:0",
        "--config",
        "",
        *login,
        *uncached,
        *flags,
    ]
    with log.open("w") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 60
        while not (started := re.search(rf"://{HOST}:(\d+)/", log.read_text())):
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)
        yield Server(served, int(started[1]))
    finally:
        process.kill()
        process.wait()


class Gate:
    """Stands before a server for one place alone. It runs in threads, so a test may block."""

    def __init__(self, target):
        self.port = 0
        self.stalled = False
        self._target = target
        self._allowance = None
        self._ends = set()
        self._listener = None
        self.start()

    def stall(self, after=0):
        """Once that many more bytes have passed, either way, the rest are lost and nothing answers."""
        self._allowance = after

    def resume(self):
        """Connections that were open are cut."""
        self._cut()
        self._allowance, self.stalled = None, False

    def stop(self):
        """As if the server had stopped."""
        if self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
            self._accepting.join()
            self._listener.close()
            self._listener = None
        self._cut()

    def start(self):
        self._listener = socket.create_server((HOST, self.port), backlog=256)
        self.port = self._listener.getsockname()[1]
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def _cut(self, ends=None):
        for end in ends or self._ends.copy():
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection((HOST, self._target))
                self._ends.update(ends)
                for end in ends:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, client, server):
        with client, server:
            answering = threading.Thread(target=self._carry, args=(server, client), daemon=True)
            answering.start()
            self._carry(client, server)
            answering.join()
            self._ends -= {client, server}

    def _carry(self, source, destination):
        is_lost = False
        with suppress(OSError):
            while data := source.recv(2**16):
                if (allowance := self._allowance) is not None:
                    self._allowance = allowance - len(data)
                    if allowance < len(data):
                        is_lost = self.stalled = True
                if not is_lost:
                    destination.sendall(data)
        self._cut([source, destination])


@dataclass
class Place:
    kind: str
    url: str
    options: dict[str, str]
    """The variables that they refer to are set."""
    folder: Path
    gate: Gate | None = None

    def open(self, name="STORE", **options):
        options = self.options | options
        return open_store(name, check_settings(self.url, options), options)

    def settle(self):
        """Outlast the server's directory cache, so that it sees what was done in `folder`."""
        time.sleep(_CACHE_SECONDS * 1.5)

    def files(self):
        """The content of each file behind it by its path, but for Rowtide's own."""
        found = {
            str(path.relative_to(self.folder)): path for path in self.folder.rglob("*") if path.is_file()
        }
        return {
            name: path.read_bytes() for name, path in found.items() if not name.startswith(f"{OWN_FOLDER}/")
        }

    def drafts(self):
        return sorted(path.name for path in self.folder.glob(f"{OWN_FOLDER}/drafts/*"))


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with rclone_serving("s3", tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def webdav_server(tmp_path_factory):
    with rclone_serving("webdav", tmp_path_factory.mktemp("webdav")) as server:
        yield server


@pytest.fixture
def places(request, tmp_path, monkeypatch):
    """Call it with a kind for a new, empty place. Processes that are started afterwards can use it too."""
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("STORE_USER", USER)
    monkeypatch.setenv("STORE_PASSWORD", PASSWORD)

    def make(kind):
        name = f"place-{uuid4().hex[:12]}"
        if kind == "folder":
            (tmp_path / name).mkdir()
            return Place(kind, str(tmp_path / name), {}, tmp_path / name)
        server = request.getfixturevalue(f"{kind}_server")
        folder, gate = server.folder / name / "root", Gate(server.port)
        folder.mkdir(parents=True)
        time.sleep(_CACHE_SECONDS * 1.5)
        stack.callback(shutil.rmtree, folder.parent, ignore_errors=True)
        stack.callback(gate.stop)
        if kind == "s3":
            keys = {"access_key": "env:STORE_USER", "secret_key": "env:STORE_PASSWORD"}
            return Place(
                kind, f"s3://{name}/root", {"endpoint": f"http://{HOST}:{gate.port}", **keys}, folder, gate
            )
        login = {"user": USER, "password": "env:STORE_PASSWORD"}
        return Place(kind, f"webdav://{HOST}:{gate.port}/{name}/root", login, folder, gate)

    with ExitStack() as stack:
        yield make
