"""What a writer holds: it takes rows at once, and its threads save and send them."""

import shlex
import threading
import time
from contextlib import suppress

import rowtide
from rowtide_connectors.messages import say
from rowtide_connectors.spool.channel import Channel
from rowtide_connectors.spool.courier import Courier
from rowtide_connectors.spool.deputy import Deputy
from rowtide_connectors.spool.pieces import Address
from rowtide_connectors.spool.spool import Spool

_SAVE_SECONDS = 0.2
_SAVE_SECONDS_WHEN_BEHIND = 5
"""A long outage must not make hundreds of thousands of small files."""
_BEHIND_PIECES = 100


class Outbox:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._channels: list[Channel] = []
        self._courier: Courier | Deputy | None = None
        self._saving = threading.RLock()
        self._unsaved = threading.Event()
        self._closed = False
        self._told_of_loss = False
        self._gave_up = False

    @property
    def lost(self) -> int:
        return sum(channel.lost for channel in self._channels)

    @property
    def has_full_piece(self) -> bool:
        return any(channel.has_full_piece for channel in self._channels)

    def channel(self, table: str, *, job_id: str | None = None, vital: bool = False) -> Channel:
        """A row arrives after those that were added before it to the channels made before its own."""
        address = Address(self._spool.url, self._spool.settings.origin, table, job_id)
        self._channels.append(channel := Channel(self._spool, address, self._note_rows, vital=vital))
        return channel

    def start(self) -> None:
        spool = self._spool
        self._courier = Deputy(spool) if spool.is_inherited else Courier(spool, self._channels)
        threading.Thread(target=self._keep_saving, name="rowtide-spool", daemon=True).start()

    def expect_children(self) -> None:
        """The process has forked, and must send what its children save."""
        if isinstance(self._courier, Courier):
            self._courier.expect_children()

    def save(self) -> None:
        """Put every row added so far on disk, if the disk will take it."""
        with self._saving:
            taken = {channel: channel.take() for channel in reversed(self._channels)}
            for channel in self._channels:
                channel.save(taken[channel])
            if self.lost and not self._told_of_loss:
                self._told_of_loss = True
                say(f"Rows are being lost, since {self._cause_of_loss()}.")
        if self._courier:
            self._courier.wake()

    def stop_sending(self) -> None:
        """After a last, short attempt. What is only in memory then is lost."""
        self.save()
        courier, self._courier = self._courier, None
        if courier:
            self._gave_up = courier.finish() is False
        for channel in self._channels:
            channel.abandon_memory()

    def close(self) -> None:
        """Say what has not arrived."""
        self._closed = self._told_of_loss = True
        self._unsaved.set()
        self.stop_sending()
        if self.lost:
            say(f"Rows lost: {self.lost:,}, since {self._cause_of_loss()}.")
        with suppress(OSError, rowtide.Error):
            waiting = sum(piece.rows for channel in self._channels for piece in channel.disk.pieces())
            if waiting and not self._spool.is_inherited:
                say(f"Rows waiting: {waiting:,}{self._how_to_send()}")
        for channel in self._channels:
            channel.disk.tidy()

    def _how_to_send(self) -> str:
        if self._gave_up:
            return (
                f", since {self._spool.url} could not be reached in time. "
                "The next job sends them, and so does: rowtide spool send"
            )
        folder = shlex.quote(str(self._channels[0].disk.folder.parent))
        return f". To send them, if need be with another URL or token: rowtide spool send {folder}"

    def _note_rows(self) -> None:
        if not self._unsaved.is_set():
            self._unsaved.set()

    def _keep_saving(self) -> None:
        due = 0.0
        while self._unsaved.wait() and not self._closed:
            if self.has_full_piece or time.monotonic() >= due:
                self._unsaved.clear()
                self.save()
                due = time.monotonic() + (_SAVE_SECONDS_WHEN_BEHIND if self._is_behind() else 0)
            time.sleep(_SAVE_SECONDS)

    def _is_behind(self) -> bool:
        return any(channel.disk.holds(channel.last - _BEHIND_PIECES) for channel in self._channels)

    def _cause_of_loss(self) -> str:
        failure = next((channel.disk_failure for channel in self._channels if channel.disk_failure), None)
        if failure:
            return f"the spool {self._spool.root} cannot take them: {failure.strerror or failure}"
        return "they come faster than they can be saved"
