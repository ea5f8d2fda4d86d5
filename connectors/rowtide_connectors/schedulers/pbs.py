"""The accounting logs of PBS Pro, OpenPBS and Torque. Each E record is a run."""

import re
from functools import cached_property

from rowtide_connectors.schedulers import hosts
from rowtide_connectors.schedulers.fields import BadRecord
from rowtide_connectors.schedulers.lines import UNENDED, RecordReader
from rowtide_connectors.schedulers.machine import Machine
from rowtide_connectors.schedulers.record import HOLD, Record, first
from rowtide_connectors.schedulers.values import Misspelt, count, duration, signed, size

LINE = re.compile(r"(?:[^;|]*:)?\d+/\d+/\d+ \d+:\d+:\d+;[A-Za-z];")
"""The prefix is what grep leaves."""

_ANOTHER_LINE = re.compile(r"\d\d/\d{4} \d\d:\d\d:\d\d;[A-Za-z];")
# A value that is not quoted runs up to the next name. A job's name is never quoted, whatever it starts with.
_ATTRIBUTE = re.compile(
    r"""(?<!\S)([\w.-]++)=(?:(?<!jobname=)(?:"([^"]*+)"|'([^']*+)')(?!\S)|(\S*+(?: ++(?![\w.-]++=)\S++)*+))"""
)
_LAST_IN_PRO = re.compile(r" run_count=\d+\Z")
_LAST_USAGE = re.compile(r" resources_used\.walltime=\d+:\d\d:\d\d\Z")
_UNSET = ("_pbs_project_default", "-default-")
_SLOTS = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})|\*([0-9]{1,9}))?")
_CRAY_WIDTHS = ("resource_list.mppwidth", "resource_list.size")
_SSPS_IN_AN_MSP = 4

_KILLED = (128 + 9, 128 + 15, 256 + 9, 256 + 15)
# The negative codes are the server's own. Torque and PBS Pro agree only as far as -7.
_STATES = {0: "completed", -3: "requeued"} | dict.fromkeys((-4, -5, -6), "node_fail")
_PRO_STATES = (
    _STATES
    | dict.fromkeys((-11, -15, -16, -18), "requeued")
    | dict.fromkeys((-14, -20), "node_fail")
    | dict.fromkeys((-26, -27), "out_of_memory")
    | dict.fromkeys((-28, -29), "timeout")
)


class PbsReader(RecordReader):
    def record(self, line: str, is_whole: bool) -> Record | None:
        parts = line.split(";", 3)
        if len(parts) < 4 or len(parts[1]) != 1 or not parts[1].isalpha():
            raise BadRecord("it is not a PBS record, which is TIME;TYPE;ID;MESSAGE")
        _, kind, job_id, message = parts
        if ";" in message and _ANOTHER_LINE.search(line, len(parts[0])):
            raise BadRecord("it is cut off, and another record follows on the same line")
        if kind != "E" or "[]" in job_id:
            return None
        record = _Ended(job_id.strip(), message.rstrip(), self.machine)
        if not (is_whole or self._has_whole_ending(message, record)):
            raise BadRecord(UNENDED)
        return record

    def _has_whole_ending(self, message: str, record: Record) -> bool:
        """After the wall time, Torque may yet write the account, and a site its own attributes."""
        awaited = {"account"}.union(*(each.names for each in self.machine.mapping.values()))
        return bool(
            _LAST_IN_PRO.search(message) or (_LAST_USAGE.search(message) and awaited <= record.fields.keys())
        )


class _Ended(Record):
    def __init__(self, job_id: str, message: str, machine: Machine) -> None:
        fields: dict[str, str] = {}
        for name, *spellings in _ATTRIBUTE.findall(message):
            # Users choose some values, and could hide another attribute in one.
            if fields.setdefault(name.lower(), value := "".join(spellings)) != value:
                raise BadRecord(f"it has two values of {name[:60]}")
        if account := fields.get("account"):
            fields["account"] = HOLD.sub("", account).strip(" ,")
        for name in ("project", "group"):
            if fields.get(name) in _UNSET:
                del fields[name]
        super().__init__(fields, machine)
        self._id, self._message = job_id, message

    def run(self) -> str:
        return f"{self._id}/{self.written('start') or self.written('ctime') or self.written('end')}"

    def job_id(self) -> str | None:
        return self._id or None

    def user_name(self) -> str | None:
        return self.fields.text("user")

    def group_name(self) -> str | None:
        return self.fields.text("group")

    def project(self) -> str | None:
        return self.fields.text("account", "project", "group")

    def queue(self) -> str | None:
        return self.fields.text("queue")

    def qos(self) -> str | None:
        return self.fields.text("resource_list.qos")

    def job_name(self) -> str | None:
        return self.fields.text("jobname")

    def hold_id(self) -> str | None:
        found = HOLD.search(self._message)
        return self.fields.text("resource_list.rowtide_hold") or (found[1] if found else None)

    def submitted_at(self) -> int | None:
        return self.time("ctime", "qtime")

    def started_at(self) -> int | None:
        return self.time("start")

    def ended_at(self) -> int | None:
        started: int | None = self.job["started_at"]
        return self.time("end") or (started and started + self.job["wall_seconds"])

    def wall_seconds(self) -> int | None:
        return self.fields.read(_hours, "resources_used.walltime")

    def cpu_seconds(self) -> int | None:
        return self.fields.read(_hours, "resources_used.cput")

    def processors(self) -> int | None:
        if self._cray_width is not None:
            return self._cray_width
        return (
            self.fields.read(count, "total_execution_slots")
            or self._in_vnodes("ncpus")
            or self.fields.read(_slots, "exec_host")
            or self._in_nodes("ppn", 1)
            or self.fields.read(count, "resource_list.ncpus")
        )

    def nodes(self) -> int | None:
        if self._cray_width is not None:
            each = self.fields.read(count, "resource_list.mppnppn")
            return -(-self._cray_width // each) if each else None
        return (
            self.fields.read(count, "unique_node_count")
            or len(set(self._host_names))
            or self.fields.read(count, "resource_list.nodect")
        )

    def hosts(self) -> list[str] | None:
        return hosts.distinct(self._host_names) if self._cray_width is None else None

    def gpus(self) -> int | None:
        return first(
            self.fields.read(count, "resource_list.ngpus"),
            self._in_vnodes("ngpus"),
            self._in_nodes("gpus?", 0),
        )

    def memory_bytes(self) -> int | None:
        processors: int = self.job["processors"]
        return (
            self.fields.read(size, "resource_list.mem")
            or (self.fields.read(size, "resource_list.pmem", "resource_list.mppmem") or 0) * processors
            or self.fields.read(size, "resources_used.mem")
        )

    def exit_code(self) -> int | None:
        return self.fields.read(signed, "exit_status")

    def state(self) -> str | None:
        if (code := self.job["exit_code"]) is None:
            return None
        if known := (_PRO_STATES if "exec_vnode" in self.fields else _STATES).get(code):
            return known
        if (code < 0 or code in _KILLED) and self._is_over_its_time():
            return "timeout"
        return "cancelled" if code in _KILLED[2:] else "failed"

    def _is_over_its_time(self) -> bool:
        try:
            limit = self.fields.read(_hours, "resource_list.walltime")
        except BadRecord:
            return False
        return bool(limit and self.job["wall_seconds"] >= limit)

    @cached_property
    def _cray_width(self) -> int | None:
        """On a Cray, the usual attributes describe the login node."""
        if (width := self.fields.read(count, *_CRAY_WIDTHS)) is not None:
            return width
        ssps, msps = (
            self.fields.read(count, "resource_list.mppssp"),
            self.fields.read(count, "resource_list.mppe"),
        )
        return (ssps or 0) + _SSPS_IN_AN_MSP * (msps or 0) or None

    @cached_property
    def _host_names(self) -> list[str]:
        return [each.partition("/")[0] for each in self.fields.get("exec_host", "").split("+") if each]

    def _in_vnodes(self, resource: str) -> int | None:
        found = re.findall(rf":{resource}=([0-9]{{1,18}})", self.fields.get("exec_vnode", ""))
        return sum(map(int, found)) if found else None

    def _in_nodes(self, resource: str, otherwise: int) -> int | None:
        """Over a request such as `2:ppn=8:gpus=1+node7`, whose figures are for each node."""
        request, total = (
            self.fields.text("resource_list.nodes") or self.fields.get("resource_list.nodect", ""),
            0,
        )
        if "resource_list.nodes" not in self.fields and ":" not in request:
            return None
        for part in request.removeprefix("nodes=").split("+"):
            nodes = re.match(r"[0-9]{1,18}(?![^:])", part)
            each = re.search(rf":{resource}=([0-9]{{1,18}})", part)
            total += int(nodes[0] if nodes else 1) * (int(each[1]) if each else otherwise)
        return total


def _hours(text: str) -> int:
    if text.count(":") == 1:
        raise Misspelt("HOURS:MINUTES:SECONDS, or seconds")
    return duration(text)


def _slots(text: str) -> int:
    """In `a/0+a/1`, `a/0*8` or `a/0-1,5,11`."""
    total = 0
    for host in text.split("+"):
        _, slash, slots = host.partition("/")
        for each in slots.split(",") if slash else "0":
            if not (found := _SLOTS.fullmatch(each)) or int(found[2] or found[1]) < int(found[1]):
                raise Misspelt("a list of slots")
            total += int(found[3]) if found[3] else int(found[2] or found[1]) - int(found[1]) + 1
    return total
