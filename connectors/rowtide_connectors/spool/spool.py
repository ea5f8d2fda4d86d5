"""The spool has a folder for each destination and credential, and in that, one for each queue."""

import hashlib
import os
import re
import socket
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

import platformdirs
import psutil
from pydantic import ByteSize, Field

from rowtide.errors import InputError, SettingsError
from rowtide.settings import FromEnvironment, Seconds, Settings, Size, shown_size
from rowtide_connectors.spool.disk import DiskQueue, storage_time

_QUEUE_NAME = re.compile(r"[0-9]+-[0-9a-f]+-[0-9]{1,9}-[0-9a-f]+")
_BUSY_SECONDS = 60
_MEASURE_SECONDS = 5
_BLOCK_BYTES = 4096


class SpoolSettings(FromEnvironment):
    """Of the job wrapper and the logging handler."""

    spool_dir: Path = Field(
        default_factory=lambda: platformdirs.user_state_path("rowtide") / "spool",
        description="Where rows wait to be sent. The default is `~/.local/state/rowtide/spool` on Linux.",
    )
    spool_size: Size = Field(
        default=ByteSize(1024**3), description="The most that the spool holds, compressed."
    )
    spool_wait: Seconds = Field(
        default=5,
        ge=0,
        le=86_400,
        description="How long an exit waits for an answer. While answers keep coming, four times as long.",
    )


class Spool:
    """The spool as one credential sees it."""

    def __init__(self, settings: Settings) -> None:
        is_folder = "://" not in settings.url and ":" not in settings.url.partition("/")[0]
        if is_folder and not settings.lacks_url:
            # The process may change its directory before it connects.
            settings = settings.model_copy(update={"url": os.path.realpath(settings.url)})
        self.settings = settings
        self.options = SpoolSettings.load()
        self.url = re.sub(r"(?<=://).*@|\?.*", "", settings.url).rstrip("/")
        """Without any password."""
        self.is_served = self.url.lower().startswith(("http://", "https://"))
        self.root = self.options.spool_dir.expanduser().absolute()
        self._folder = self.root / f"{_digest(self.url)}-{_digest(self._credential())}"
        self.sending_process = os.getpid()
        """A fork does not change it."""
        self.has_children = False
        """Whether forks of the sending process may be saving rows here."""
        self._used, self._measure_at = 0, 0.0

    @property
    def is_inherited(self) -> bool:
        return self.sending_process != os.getpid()

    def new_queue(self) -> DiskQueue:
        """Names sort by age."""
        name = f"{time.time_ns():020}-{_this_host()}-{self.sending_process}-{uuid.uuid4().hex[:16]}"
        return DiskQueue(self._folder / name)

    def prepare(self) -> None:
        for folder in (self.root, self._folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(self._folder):
            raise PermissionError(f"{self._folder} is open to other users")

    def reserve(self, size: int) -> None:
        """Raise if the spool has no room. Other processes' writes and sends are seen a little late."""
        if time.monotonic() >= self._measure_at:
            self._used = sum(_occupied(path) for path in self.root.glob("*/*/*"))
            self._measure_at = time.monotonic() + _MEASURE_SECONDS
        if self._used + size > self.options.spool_size:
            raise OSError(f"it has reached ROWTIDE_SPOOL_SIZE, {shown_size(self.options.spool_size)}")
        self._used += max(size, _BLOCK_BYTES)

    def note_account(self, account: str) -> None:
        """What waits here can then be sent with that account's next token."""
        with suppress(OSError):
            self.prepare()
            (self._folder / "account").symlink_to(quote(account, safe=""))

    def has_other_credentials(self) -> bool:
        return any(_queues_in(folder) for folder in self._same_url() if folder != self._folder)

    def queues(self) -> list[DiskQueue]:
        """Those that this credential may send, oldest first."""
        account = account_of(self._folder)
        folders = [
            folder
            for folder in self._same_url()
            if folder == self._folder or (account and account_of(folder) == account)
        ]
        return sorted(
            (queue for folder in folders for queue in _queues_in(folder)), key=lambda each: each.key
        )

    def all_queues(self) -> list[DiskQueue]:
        return [queue for folder in sorted(self.root.glob("*-*")) for queue in _queues_in(folder)]

    def queues_under(self, folders: Sequence[Path]) -> list[DiskQueue]:
        """Whatever URL or credential they were written for, oldest first."""
        found: dict[str, DiskQueue] = {}
        for folder in folders:
            inside = [each for each in self.all_queues() if folder.resolve() in _places(each)]
            if not inside:
                raise InputError(f"No rows of yours wait in {folder}. See: rowtide spool list")
            found |= {queue.key: queue for queue in inside}
        return [found[key] for key in sorted(found)]

    def unattended_queues(self) -> list[DiskQueue]:
        """Keeps jobs that share a home from all sending each other's rows. A wrong guess is safe."""
        queues, unattended = self.queues(), []
        now = storage_time(queues[0].folder.parent) if queues else 0
        for queue in queues:
            with suppress(FileNotFoundError):
                if now - queue.folder.stat().st_mtime > _BUSY_SECONDS or not _may_have_other_sender(queue):
                    unattended.append(queue)
        return unattended

    def _same_url(self) -> list[Path]:
        return list(self.root.glob(f"{_digest(self.url)}-*"))

    def _credential(self) -> str:
        settings = self.settings
        if not self.is_served:
            return ""
        try:
            certificate = settings.cert_file and settings.cert_file.expanduser().read_bytes()
        except OSError as error:
            raise SettingsError(f"Setting cert_file: {error}.") from None
        token = settings.token and settings.token.get_secret_value()
        return repr((settings.url.rstrip("/"), token, settings.account, certificate))


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:20]


def _this_host() -> str:
    return _digest(socket.gethostname())[:8]


def _is_private(folder: Path) -> bool:
    status = folder.lstat()
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def _queues_in(folder: Path) -> list[DiskQueue]:
    """Rows that another user could have put there are never sent in this one's name."""
    paths = sorted(folder.glob("*-*")) if _is_private(folder) else []
    return [DiskQueue(path) for path in paths if _QUEUE_NAME.fullmatch(path.name)]


def _places(queue: DiskQueue) -> tuple[Path, Path]:
    """Its own folder, and that of its URL and credential."""
    return queue.folder.resolve(), queue.folder.parent.resolve()


def account_of(folder: Path) -> str | None:
    """Whose a credential is, once it has reached the server."""
    link = folder / "account"
    return unquote(link.readlink().name) if link.is_symlink() else None


def _occupied(path: Path) -> int:
    try:
        return max(path.lstat().st_size, _BLOCK_BYTES)
    except OSError:
        return 0


def _may_have_other_sender(queue: DiskQueue) -> bool:
    _, host, process, _ = queue.key.split("-")
    return host != _this_host() or (int(process) != os.getpid() and is_running(int(process)))


def is_running(process: int) -> bool:
    try:
        return psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
