"""Servers for tests. Each gives `url`, and `token`, which is an admin's."""

import re
import signal
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import httpx

import rowtide
from rowtide.access.accounts import Accounts
from rowtide.access.tokens import Tokens
from rowtide.concurrency.loop_thread import LoopThread
from rowtide.settings import Limits, Settings
from rowtide_app.http.endpoint import Endpoint
from rowtide_app.http.serving import serving
from tests.forking import COMMAND, Forked


class _Server:
    url: str
    token: str

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def client(self, token=None, **options):
        """An HTTP client that sends `token`, or else the admin's."""
        headers = {"Authorization": f"Bearer {token or self.token}"}
        options.setdefault("verify", self.url.startswith("https:"))  # Loading the authorities is slow.
        return httpx.Client(base_url=self.url, headers=headers, timeout=60, **options)


class Served(_Server):
    """A server on a thread of this process: `with Served(log_url) as server`.

    To start quickly it has no built-in tables, and no worker unless asked. Other keywords are limits.
    """

    def __init__(self, log_url, *, endpoint=None, issuer=None, worker=False, **limits):
        self.log_url = str(log_url)
        settings, endpoint = Settings.load(url=self.log_url), endpoint or Endpoint(port=0)
        self._serving = serving(settings, Limits.load(**limits), endpoint, issuer=issuer, worker=worker)
        self._stack = AsyncExitStack()

    def start(self):
        self._loop = LoopThread()
        try:
            self.url, self.host = self.call(self._stack.enter_async_context(self._serving))
            self.token = self.token_for("admin", admin=True)
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        if self._loop.usable:
            try:
                self.call(self._stack.aclose())
            finally:
                self._loop.stop()

    def call(self, coroutine):
        """Run a coroutine on the server's loop, where `host` may be used."""
        return self._loop.call(coroutine)

    def token_for(self, name, *, admin=False):
        """A new token for an account, which is made if it is missing."""
        journal = self.host.engine.catalog.journal
        accounts = Accounts(journal)
        self.call(journal.refresh())
        account = accounts.find(name) or self.call(accounts.create(name, admin=admin))
        return self.call(Tokens(journal).create(account))


class ServerProcess(_Server):
    """`rowtide serve` with these arguments, as a child. After `kill` or `stop`, `start` takes the same port."""

    def __init__(self, log_url, *arguments):
        self.log_url, self.port, self.token = str(log_url), 0, None
        self._arguments = [str(argument) for argument in arguments]
        self._folder = tempfile.TemporaryDirectory()
        self._messages = Path(self._folder.name, "messages")

    @property
    def messages(self):
        """What it has written to standard error since it last started."""
        return self._messages.read_text()

    def start(self):
        token_file = Path(self._folder.name, "admin-token")
        arguments = ["--url", self.log_url, "serve", "--port", self.port, "--admin-token-file", token_file]
        with self._messages.open("w") as messages:
            self.process = Forked(COMMAND, *arguments, *self._arguments, stderr=messages)
        try:
            self.url, self.port = self._wait_until_serving()
            self.token = self.token or (
                token_file.read_text().strip() if token_file.exists() else self.token_for("admin", admin=True)
            )
        except BaseException:
            self.kill()
            raise
        return self

    def _wait_until_serving(self):
        deadline = time.monotonic() + 120
        while not (found := re.search(r"Serving on (\S+:(\d+))\.", self.messages)):
            assert self.process.poll() is None, self.messages
            assert time.monotonic() < deadline, self.messages
            time.sleep(0.02)
        return found[1], int(found[2])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.process.send_signal(signal.SIGTERM)
        try:
            return self.process.wait(30)
        finally:
            self.kill()

    def token_for(self, name, *, admin=False):
        """A new token for an account, which is made if it is missing."""
        with rowtide.connect(self.log_url) as db:
            db.execute(f"CREATE USER IF NOT EXISTS {name} WITH (admin = {admin})")
            [created] = db.execute(f"CREATE TOKEN FOR {name}")
        return created["token"]
