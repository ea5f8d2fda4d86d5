"""Slurm's `sacct --parsable` and `--parsable2`. A row shows a run of a job, or with --truncate a part."""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from zlib import crc32

from rowtide_connectors.schedulers import hosts, sacct_layout
from rowtide_connectors.schedulers.fields import BadRecord, Fields
from rowtide_connectors.schedulers.jobs import MAY_RUN_AGAIN, RUNNING
from rowtide_connectors.schedulers.lines import UNENDED, RecordReader, decoded
from rowtide_connectors.schedulers.machine import Machine
from rowtide_connectors.schedulers.record import HOLD, Record, first
from rowtide_connectors.schedulers.sacct_layout import Layout
from rowtide_connectors.schedulers.values import NUMBER, ZONE_STEP, Misspelt, count, duration, signed, size

_ENDED = {
    "COMPLETED": "completed",
    "FAILED": "failed",
    "CANCELLED": "cancelled",
    "REVOKED": "cancelled",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "NODE_FAIL": "node_fail",
    "BOOT_FAIL": "node_fail",
    "PREEMPTED": "preempted",
    "REQUEUED": "requeued",
    "RESIZING": "resized",
    "OUT_OF_MEMORY": "out_of_memory",
}
_UNDER_WAY = {
    "PENDING",
    "RUNNING",
    "SUSPENDED",
    "COMPLETING",
    "CONFIGURING",
    "STOPPED",
    "SIGNALING",
    "STAGE_OUT",
}
_UNDER_WAY |= {"REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
_TIMES = ("submit", "start", "end")
_NO_TIME = ("unknown", "none")
_BEAR_ON_THE_CHARGE = {
    *("jobid", "jobidraw", "user", "group", "account", "partition", "qos", *_TIMES, "suspended"),
    *("elapsed", "elapsedraw", "cputime", "cputimeraw", "ncpus", "alloccpus", "nnodes", "allocnodes"),
    *("alloctres", "reqtres", "reqmem", "maxrss", "admincomment"),
}
_WHOLE_CLOCK = re.compile(r"\d:\d\d:\d\d\Z")
_JOB_ID = re.compile(r"[0-9]+(_[0-9]+|_\[[^\]]+\]?|\+[0-9]+)?")
_STEP_ID = re.compile(r"[0-9][0-9_+]*\.\S+")
_MB = 2**20
_FOR_EACH_CPU = 2**31 * _MB
"""A flag that some versions leave in the figure."""
_HOUR = 3600
_SLACK_SECONDS = 5
_MOST_REMEMBERED = 100_000

_Ends = dict[tuple[str, int], int]
"""Of the runs in an export that another may follow, by job and by what all time zones agree on."""


class SacctReader(RecordReader):
    def __init__(self, machine: Machine, file: str, layout: Layout, titles: Sequence[str] = ()) -> None:
        """`titles` are the lines above its header."""
        super().__init__(machine, file)
        self._titles = {line for line in titles if not any(cell[:1].isdigit() for cell in layout.cells(line))}
        self._take(layout)

    def skim(self, content: bytes) -> None:
        for line in content.splitlines() if b"job" in content.lower() else ():
            self._is_header(decoded(line))

    def record(self, line: str, is_whole: bool) -> Record | None:
        if line in self._titles or self._is_header(line, is_whole):
            return None
        layout = self._layout
        if not any(cells := layout.cells(line)):
            return None
        fields = layout.fields(cells)
        job_id = fields.get("jobid") or fields.get("jobidraw", "")
        # A spreadsheet that writes 8 as 8.0 would make every job look like a step.
        if _STEP_ID.fullmatch(job_id) and not fields.get("ncpus", fields.get("alloccpus", "")).endswith(".0"):
            return None
        if not _JOB_ID.fullmatch(job_id):
            raise BadRecord(f"{job_id[:60]!r} is not the id of a Slurm job")
        if not (is_whole or self._has_whole_ending(line, cells)):
            raise BadRecord(UNENDED)
        for name in _TIMES:
            if fields.get(name, "").lower() in _NO_TIME:
                del fields[name]
        state = fields.get("state", "").upper().partition(" ")[0].rstrip("+")
        if "state" in fields and state not in _ENDED and state not in _UNDER_WAY:
            raise BadRecord(f"its state is {state[:60]!r}, which is not one of Slurm's")
        # With no end it is still being cleared up, and a later export has it.
        if "end" not in fields:
            return None
        if len(self._ends) > _MOST_REMEMBERED:
            self._ends.clear()
        row = _Row(fields, self.machine, RUNNING if state in _UNDER_WAY else _ENDED.get(state), self._ends)
        return row if state not in _UNDER_WAY or row.is_truncated() else None

    def _is_header(self, line: str, is_whole: bool = True) -> bool:
        """Exports may be appended to one file, each with its own."""
        layout, delimiter = sacct_layout.of_header(line, self.file), self._layout.delimiter
        # A job's name can hold lines that look like any others, unless its owner does not know the delimiter.
        if layout and len(delimiter) > 1 and layout.delimiter != delimiter:
            return False
        if layout and is_whole:
            self._take(layout)
        return layout is not None

    def _take(self, layout: Layout) -> None:
        if not {"processors", "wall_seconds"} & self.machine.mapping.keys():
            layout.require_enough(self.file)
        for formula in self.machine.mapping.values():
            formula.require_among(layout.names, self.file)
        self._layout, self._ends = layout, _Ends()

    def _has_whole_ending(self, line: str, cells: list[str]) -> bool:
        """Or one that can be cut without harm."""
        layout, last = self._layout, self._layout.names[-1]
        if len(cells) != len(layout.names) or not layout.fits(cells):
            return False
        if layout.is_closed and line.endswith(layout.delimiter):
            return True
        if last in (*_TIMES, "elapsed"):
            return bool(_WHOLE_CLOCK.search(line))
        return last not in _BEAR_ON_THE_CHARGE.union(*(each.names for each in self.machine.mapping.values()))


class _Row(Record):
    def __init__(self, fields: dict[str, str], machine: Machine, state: str | None, ends: _Ends) -> None:
        super().__init__(fields, machine)
        self._state, self._ends = state, ends
        self._allocated = _resources(fields.get("alloctres", ""))

    def is_truncated(self) -> bool:
        """Only --truncate gives an End to a job that is under way, and the next window lacks this part."""
        with suppress(BadRecord):
            started, ended = self.time("start"), self.time("end")
            elapsed = self.fields.read(duration, "elapsedraw", "elapsed")
            if started and ended:
                return started < ended and (elapsed is None or 0 < elapsed <= ended - started + _HOUR)
            return bool(elapsed)
        return False

    def run(self) -> str:
        """Of what every export has, as it is written, so that no mapping or time zone changes it."""
        wall = self.job["wall_seconds"]
        if "wall_seconds" in self.machine.mapping:
            wall = self.fields.text("elapsed", "elapsedraw")
        mark = crc32(f"{self.fields.get('user', '')} {wall}".encode())
        return f"{self.job['job_id']}/{self.written('end')}-{mark:08x}"

    def job_id(self) -> str | None:
        return self.fields.text("jobid", "jobidraw")

    def listed_id(self) -> str | None:
        return self.fields.text("jobid")

    def raw_id(self) -> str | None:
        """The two differ only in an array or a heterogeneous job."""
        listed = self.fields.get("jobid", "")
        return listed if listed.isdecimal() else self.fields.text("jobidraw")

    def previous_ended_at(self) -> int | None:
        ended, wall = self.job["ended_at"], self.job["wall_seconds"]
        previous = self._ends.get(key := (self.job["job_id"], ended % ZONE_STEP))
        if self._state in MAY_RUN_AGAIN:
            self._ends[key] = ended
        return previous if previous and previous < ended and previous <= ended - wall else None

    def user_name(self) -> str | None:
        return self.fields.text("user")

    def group_name(self) -> str | None:
        return self.fields.text("group")

    def project(self) -> str | None:
        return self.fields.text("account", "group")

    def queue(self) -> str | None:
        return self.fields.text("partition")

    def qos(self) -> str | None:
        return self.fields.text("qos")

    def job_name(self) -> str | None:
        return self.fields.text("jobname")

    def hold_id(self) -> str | None:
        found = HOLD.search(f"{self.fields.get('admincomment', '')} {self.fields.get('comment', '')}")
        return found[1] if found else None

    def state(self) -> str | None:
        return self._state

    def exit_code(self) -> int | None:
        return self.fields.read(_exit_code, "exitcode")

    def submitted_at(self) -> int | None:
        return self.time("submit")

    def started_at(self) -> int | None:
        return self.time("start")

    def ended_at(self) -> int | None:
        started, ended = self.job["started_at"], self.time("end")
        # An hour comes twice when the clocks go back, and only Elapsed shows that this is the second.
        if started and ended and abs(ended + _HOUR - started - self.job["wall_seconds"]) <= _SLACK_SECONDS:
            return ended + _HOUR
        return ended

    def wall_seconds(self) -> int | None:
        if (elapsed := self.fields.read(duration, "elapsedraw", "elapsed")) is not None:
            return elapsed
        if (allocated := self.fields.read(duration, "cputimeraw", "cputime")) is not None:
            return allocated // (self.processors() or 1)
        if "elapsed" in self.fields or "elapsedraw" in self.fields:
            return None
        started, ended = self.job["started_at"], self.time("end")
        return ended - started - (self.fields.read(duration, "suspended") or 0) if started and ended else 0

    def cpu_seconds(self) -> int | None:
        return self.fields.read(duration, "totalcpu")

    def processors(self) -> int | None:
        if (own := self.fields.read(_abridged, "ncpus", "alloccpus")) is not None:
            return own
        return first(self._allocated.read(count, "cpu"), None if self.job.get("wall_seconds") else 0)

    def nodes(self) -> int | None:
        return first(self.fields.read(_abridged, "nnodes", "allocnodes"), self._allocated.read(count, "node"))

    def hosts(self) -> list[str] | None:
        return (
            None
            if self.fields.get("nodelist") == "None assigned"
            else self.fields.read(hosts.expanded, "nodelist")
        )

    def gpus(self) -> int | None:
        """The figures for each type repeat the total."""
        allocated = self._allocated
        names = (
            ["gres/gpu"]
            if "gres/gpu" in allocated
            else [each for each in allocated if each.startswith("gres/gpu:")]
        )
        return sum(allocated.read(_abridged, name) or 0 for name in names) if allocated else None

    def memory_bytes(self) -> int | None:
        return (
            self._allocated.read(_megabytes, "mem")
            or self.fields.read(self._requested_memory, "reqmem")
            or _resources(self.fields.get("reqtres", "")).read(_megabytes, "mem")
            or self.fields.read(size, "maxrss")
        )

    def _requested_memory(self, text: str) -> int:
        amount = _megabytes(text.rstrip("cn?"))
        if amount >= _FOR_EACH_CPU or text.endswith("c"):
            return int(amount % _FOR_EACH_CPU * self.job["processors"])
        return int(amount * (self.job["nodes"] or 1)) if text.endswith("n") else amount


def _resources(text: str) -> Fields:
    pairs = (each.partition("=") for each in text.split(",") if each)
    return Fields({name.lower(): value for name, _, value in pairs})


def _megabytes(text: str) -> int:
    return size(text, _MB)


def _abridged(text: str) -> int:
    """Without --noconvert, 2048 may be written as 2K."""
    if not re.fullmatch(f"{NUMBER}[Kk]", text):
        return count(text)
    if (exact := Decimal(text[:-1]) * 1024) % 1:
        raise Misspelt("exact. Export with --noconvert")
    return int(exact)


def _exit_code(text: str) -> int:
    """As a shell would give it."""
    code, _, signal = text.partition(":")
    return signed(code) or (128 + signed(signal) if signal.strip("0") else 0)
