"""Turns what the wrapper sees into rows."""

import os
import shlex
import socket
import time
import uuid
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from multiprocessing.connection import Connection

import psutil

from rowtide.settings import Settings
from rowtide_connectors.blanking import without_secrets
from rowtide_connectors.jobs.job import Exit, Gap, Job, Output
from rowtide_connectors.jobs.lines import MAX_CHARACTERS, Lines
from rowtide_connectors.jobs.resources import measure
from rowtide_connectors.jobs.signals import name_of
from rowtide_connectors.messages import say
from rowtide_connectors.spool.outbox import Outbox
from rowtide_connectors.spool.pieces import Row
from rowtide_connectors.spool.spool import Spool
from rowtide_schemas import builtin

_FIRST_SAMPLE_SECONDS = 0.5
_SAMPLE_SECONDS = 10


def report(job: Job, process: int | None, started_at: float, wrapper: Connection) -> None:
    settings = Settings.load(**job.settings)
    outbox = Outbox(Spool(settings))
    record = _Record(job, started_at, outbox, settings.database)
    outbox.start()
    record.state("running")
    end = _follow(record, process, wrapper)
    record.end(end)
    outbox.save()
    with suppress(OSError):
        wrapper.send("saved")
    outbox.stop_sending()
    record.amend_losses()
    outbox.close()


def _follow(record: "_Record", process: int | None, wrapper: Connection) -> Exit | None:
    """None if the wrapper is killed first."""
    root = None
    with suppress(psutil.Error):
        root = psutil.Process(process) if process else None
    sample_at, interval = 0.0, _FIRST_SAMPLE_SECONDS
    while True:
        if time.monotonic() >= sample_at:
            record.sample(root)
            sample_at, interval = time.monotonic() + interval, min(interval * 2, _SAMPLE_SECONDS)
        try:
            event = wrapper.recv() if wrapper.poll(max(0, sample_at - time.monotonic())) else None
        except (EOFError, OSError):
            return None
        match event:
            case Output():
                record.output(event)
            case Gap():
                record.gap(event)
            case Exit():
                return event


class _Record:
    """The rows of one run."""

    def __init__(self, job: Job, started_at: float, outbox: Outbox, database: str) -> None:
        job_id = _valid(job.id)
        self._outbox = outbox
        self._ids = {"job_id": job_id, "run_id": uuid.uuid4().hex[:16]}
        self._output = outbox.channel(builtin.JOB_OUTPUT)
        self._samples = outbox.channel(builtin.JOB_SAMPLES)
        tables = {
            each.table: each.table if "." in each.table else f"{database}.{each.table}"
            for each in job.patterns
        }
        channels = {given: outbox.channel(table, job_id=job_id) for given, table in tables.items()}
        self._patterns = [(each.regex, channels[each.table]) for each in job.patterns]
        # Last, so that whoever sees that the job has ended can read all of its output.
        self._jobs = outbox.channel(builtin.JOBS, vital=True)
        self._job: Row = {
            **self._ids,
            "host": socket.gethostname(),
            "command": without_secrets(_valid(shlex.join(job.command)))[:MAX_CHARACTERS],
            "started_at": _timestamp(started_at),
        }
        self._lines = defaultdict[str, Lines](Lines)
        self._written_at: dict[str, str] = {}
        self._line_count = self._missed_lines = self._peak_memory_bytes = 0
        self._cpu_seconds = 0.0

    def state(self, state: str, **columns: object) -> None:
        self._job = {**self._job, "state": state, **columns}
        self._jobs.add([self._job])

    def output(self, output: Output) -> None:
        self._written_at[output.stream] = _timestamp(output.time)
        self._add_lines(output.stream, self._lines[output.stream].feed(output.data))
        # The wrapper holds what comes meanwhile, in far less room than its rows would take here.
        if self._outbox.has_full_piece:
            self._outbox.save()

    def gap(self, gap: Gap) -> None:
        self._add_lines(gap.stream, self._lines[gap.stream].flush())
        self._line_count += max(gap.lines, 1)
        self._missed_lines += max(gap.lines, 1)

    def sample(self, root: psutil.Process | None) -> None:
        if root and (usage := measure(root)):
            self._cpu_seconds = max(self._cpu_seconds, usage.cpu_seconds)
            self._peak_memory_bytes = max(self._peak_memory_bytes, usage.memory_bytes)
            self._samples.add([{**self._ids, "sampled_at": _timestamp(time.time()), **usage._asdict()}])
        if self._job["state"] == "running":
            self.amend_losses()

    def end(self, end: Exit | None) -> None:
        for stream, lines in self._lines.items():
            self._add_lines(stream, lines.flush())
        if self._missed_lines:
            say(f"Lines not recorded: {self._missed_lines:,}, since the job wrote them too fast.")
        self._outbox.save()
        totals = {
            "cpu_seconds": max(self._cpu_seconds, end.cpu_seconds if end else 0),
            "peak_memory_bytes": max(self._peak_memory_bytes, end.peak_memory_bytes if end else 0) or None,
            "output_lines": self._line_count,
            "lost_rows": self._lost_rows(),
        }
        if end is None:
            self.state("lost", **totals)
        elif end.status < 0:
            self.state("killed", ended_at=_timestamp(end.time), signal=name_of(-end.status), **totals)
        else:
            state = "failed" if end.status else "succeeded"
            self.state(state, ended_at=_timestamp(end.time), exit_code=end.status, **totals)

    def amend_losses(self) -> None:
        if self._lost_rows() != self._job.get("lost_rows", 0):
            self.state(self._job["state"], lost_rows=self._lost_rows())

    def _lost_rows(self) -> int:
        return self._missed_lines + self._outbox.lost

    def _add_lines(self, stream: str, lines: Sequence[str]) -> None:
        lines = list(map(without_secrets, lines))
        shared = {**self._ids, "stream": stream, "written_at": self._written_at.get(stream)}
        numbered = enumerate(lines, self._line_count + 1)
        self._output.add([{**shared, "line": number, "text": text} for number, text in numbered])
        self._line_count += len(lines)
        for regex, channel in self._patterns:
            # A group that took no part is left out, so that its column's default applies.
            groups = (found.groupdict().items() for found in map(regex.search, lines) if found)
            channel.add([{name: text for name, text in each if text is not None} for each in groups])


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _valid(argument: str) -> str:
    return os.fsencode(argument).decode(errors="backslashreplace")
