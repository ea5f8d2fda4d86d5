"""A `logging.Handler` that publishes records to monitor.logs."""

import copy
import logging
import os
import socket
import threading
import time
import weakref
from datetime import UTC, datetime
from importlib import import_module
from typing import Any

from rowtide.settings import Settings
from rowtide_connectors.blanking import without_secrets
from rowtide_connectors.spool import courier
from rowtide_connectors.spool.outbox import Outbox
from rowtide_connectors.spool.pieces import Row
from rowtide_connectors.spool.spool import Spool
from rowtide_connectors.wrapped import with_token, wrappers_settings
from rowtide_schemas import builtin

__all__ = ["Handler"]

_MAX_CHARACTERS = 65_536
"""For each of the message, the exception and the extra fields, so that a record always fits a tuple."""
_LOSS_NOTICE_SECONDS = 60
_SDK_THREADS = {"rowtide", courier.THREAD_NAME}
_STANDARD_FIELDS = {*vars(logging.LogRecord("", 0, "", 0, "", None, None)), "message", "asctime"}

_handlers = weakref.WeakSet["Handler"]()
_closing: list[threading.Thread] = []
_exiting = threading.Event()


class Handler(logging.Handler):
    """Publishes log records to monitor.logs. Logging never waits for the network, and never raises.

    `url` and `settings` are those of `rowtide.connect`. With no `url`, it follows the job's wrapper.
    """

    def __init__(
        self, url: str | os.PathLike[str] | None = None, level: int | str = logging.NOTSET, **settings: Any
    ) -> None:
        if url is None:
            given = {name: value for name, value in settings.items() if value is not None}
            settings = wrappers_settings() | given
            url = settings.pop("url", None)
        self._spool = Spool(Settings.load(url=url and os.fspath(url), **with_token(settings)))
        self._journal: _Journal | None = _Journal(self._spool)
        super().__init__(level)
        _handlers.add(self)

    def handle(self, record: logging.LogRecord) -> Any:
        # To publish what is logged while publishing would never end.
        thread = record.threadName or threading.current_thread().name
        return thread not in _SDK_THREADS and super().handle(record)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            row = self._row(record)
            # dictConfig closes every handler, even those that stay in use.
            self._journal = self._journal or _Journal(self._spool)
            self._journal.add(row)
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        """Put the records so far in the spool."""
        if journal := self._journal:
            journal.outbox.save()

    def close(self) -> None:
        """Send briefly, and leave the rest in the spool."""
        self._finish()
        super().close()

    def _finish(self) -> None:
        self.acquire()
        journal, self._journal = self._journal, None
        self.release()
        if journal and logging._lock._is_owned():  # type: ignore[attr-defined]
            # dictConfig closes handlers under the lock that a sender needs to import a library or to log.
            journal.outbox.save()
            _closing[:] = filter(threading.Thread.is_alive, _closing)
            _closing.append(thread := threading.Thread(target=journal.close, name="rowtide", daemon=True))
            thread.start()
        elif journal:
            journal.close()

    def _row(self, record: logging.LogRecord) -> Row:
        formatter = self.formatter or logging.Formatter()
        exception = formatter.formatException(record.exc_info) if record.exc_info else record.exc_text
        exception = "\n".join(filter(None, [exception, record.stack_info]))
        bare = copy.copy(record)
        bare.exc_info = bare.exc_text = bare.stack_info = None
        extra = {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        return {
            **_row(record.created, record.levelname, record.name, formatter.format(bare)),
            "exception": _text(exception) or None,
            "process": record.process,
            "extra": {
                _text(name): _text(value, _MAX_CHARACTERS // len(extra)) for name, value in extra.items()
            },
        }


class _Journal:
    """One process's records, from the time that a handler opens until it closes."""

    def __init__(self, spool: Spool) -> None:
        self.outbox = Outbox(spool)
        self._records = self.outbox.channel(builtin.LOGS)
        self._notices = self.outbox.channel(builtin.LOGS, vital=True)
        self._noticed, self._notice_at = 0, 0.0
        if not _exiting.is_set():
            self.outbox.start()

    def add(self, row: Row) -> None:
        self._records.add([row])
        if time.monotonic() >= self._notice_at:
            self._notice_loss()
        if _exiting.is_set():
            self.outbox.save()

    def close(self) -> None:
        self.outbox.save()
        self._notice_loss()
        self.outbox.stop_sending()
        self._notice_loss()
        self.outbox.close()

    def _notice_loss(self) -> None:
        if lost := self._records.lost - self._noticed:
            self._noticed, self._notice_at = self._noticed + lost, time.monotonic() + _LOSS_NOTICE_SECONDS
            notice = _row(time.time(), "WARNING", "rowtide", f"Log records lost: {lost:,}.")
            self._notices.add([{**notice, "process": os.getpid(), "extra": {"lost": str(lost)}}])


def _row(created: float, level: str, logger: str, message: str) -> Row:
    return {
        "logged_at": datetime.fromtimestamp(created, UTC).isoformat(),
        "level": _text(level),
        "logger": _text(logger),
        "message": _text(message),
        "host": socket.gethostname(),
        "job_id": os.environ.get("ROWTIDE_JOB_ID"),
    }


def _text(value: object, limit: int = _MAX_CHARACTERS) -> str:
    try:
        text = without_secrets(str(value))
    except Exception:
        text = object.__repr__(value)
    if len(text) > limit:
        kept = limit // 2
        text = f"{text[:kept]}[{len(text) - 2 * kept:,} characters cut]{text[len(text) - kept :]}"
    return text.encode(errors="backslashreplace").decode()


def _finish_all() -> None:
    _exiting.set()
    for thread in list(_closing):
        thread.join()
    for handler in list(_handlers):
        handler._finish()


def _forget_parent() -> None:
    """The parent's threads are gone, and its records are its own to save."""
    for handler in _handlers:
        handler._journal = None


def _expect_children() -> None:
    for handler in list(_handlers):
        handler._spool.has_children = True
        if journal := handler._journal:
            journal.outbox.expect_children()


os.register_at_fork(after_in_child=_forget_parent, after_in_parent=_expect_children)
# Sending needs Python's thread pools, which stop before the atexit module's turn. These hooks run last first,
# and none can be added once they have begun, so whatever has one is imported now.
for _module in ("concurrent.futures.thread", "rowtide.aio"):
    import_module(_module)
threading._register_atexit(_finish_all)  # type: ignore[attr-defined]
