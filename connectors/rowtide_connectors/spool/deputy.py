"""Stands in for the courier in a forked process.

SQLite, DuckDB and Arrow may have been forked with their locks held, so such a process never uses them. It
only saves its rows, and its parent sends them. If it outlives the parent, a fresh program does.
"""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

from rowtide_connectors.spool.spool import Spool, is_running

_SEND = "from rowtide_connectors.spool.leftovers import send; send({}, allow_repeats=False)"
_CHECK_SECONDS = 1
_SEND_SECONDS = 10


class Deputy:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._unsent = self._finished = False
        threading.Thread(target=self._run, name="rowtide-deputy", daemon=True).start()

    def wake(self) -> None:
        self._unsent = True

    def finish(self) -> None:
        self._finished = True
        if self._is_orphan():
            self._send(self._spool.options.spool_wait)

    def _run(self) -> None:
        while not self._finished:
            if self._unsent and self._is_orphan():
                self._unsent = False
                if not self._send(None):
                    self._unsent = True
                time.sleep(_SEND_SECONDS)
            time.sleep(_CHECK_SECONDS)

    def _is_orphan(self) -> bool:
        return not is_running(self._spool.sending_process)

    def _send(self, timeout: float | None) -> bool:
        settings = self._spool.settings
        values = dict(settings) | {"spool_dir": self._spool.root, "token_file": None}
        values["token"] = settings.token and settings.token.get_secret_value()
        values["url"] = None if settings.lacks_url else settings.url
        variables = {f"ROWTIDE_{name.upper()}": str(value or "") for name, value in values.items()}
        with suppress(OSError, subprocess.SubprocessError):
            subprocess.run(
                [sys.executable, "-P", "-c", _SEND],
                env=os.environ | variables,
                input=b"",
                capture_output=True,
                timeout=timeout,
                check=True,
            )
            return True
        return False
