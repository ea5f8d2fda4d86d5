"""XML usage records: OGF's, EMI's CAR, and the jobs of SSS, Gold and its successors."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from hashlib import blake2b
from typing import NamedTuple

from rowtide.errors import InputError
from rowtide_connectors.files.content import Content
from rowtide_connectors.files.text import LONGEST
from rowtide_connectors.files.xml_events import Flaw, parse
from rowtide_connectors.schedulers import hosts
from rowtide_connectors.schedulers.fields import BadRecord, Fields
from rowtide_connectors.schedulers.machine import Machine
from rowtide_connectors.schedulers.readings import Gatherer, Reading
from rowtide_connectors.schedulers.record import Record, first
from rowtide_connectors.schedulers.values import Misspelt, count, duration, moment, signed, size

START = re.compile(r"\s*<[?!]?[\w:.-]")

_RECORDS = ("usagerecord", "jobusagerecord", "job")
_WRAPPERS = ("usagerecords", "envelope")
_NOT_ITS_USAGE = ("requested", "taskgroup", "task")
"""In SSS, these repeat the names of a job's own figures."""
_RESOURCES = ("resource", "consumableresource")
_UNDER_WAY = ("queued", "started", "held", "suspended", "running", "idle", "pending")
_STATES = {"aborted": "cancelled", "canceled": "cancelled", "removed": "cancelled", "done": "completed"} | {
    state: state
    for state in (
        *("completed", "failed", "cancelled", "timeout", "node_fail", "preempted", "requeued", "resized"),
        "out_of_memory",
    )
}


def read_records(content: Content, machine: Machine) -> Iterator[Reading]:
    handler = _Handler(gatherer := Gatherer(machine, content.name, "record"))
    given = 0
    try:
        for _ in parse(content, None, handler):
            if handler.size - given >= 8 * LONGEST:
                given = handler.size
                yield gatherer.taken()
    except InputError as error:
        reason = re.sub(r" Name its encoding.*|, or name the right format with --format", "", str(error))
        if not handler.size:
            raise InputError(reason) from None
        # Nothing after the flaw can be read, so the rest counts as one record.
        gatherer.refuse(handler.line, handler.last_read(), f"the rest cannot be read: {reason.rstrip('.')}")
    if not (handler.size or handler.is_wrapped):
        raise InputError(f"{content.name} is XML, but has no UsageRecord, JobUsageRecord or Job.")
    yield gatherer.taken()


class _Element(NamedTuple):
    name: str
    attributes: dict[str, str]
    texts: list[str]

    @property
    def text(self) -> str:
        return "".join(self.texts).strip()


class _Handler:
    def __init__(self, gatherer: Gatherer) -> None:
        self.line = 1
        """Where the latest record begins."""
        self.size = 0
        """Of all the records so far."""
        self.is_wrapped = False
        self._gatherer = gatherer
        self._open: list[_Element] = []
        self._elements: list[_Element] = []
        self._ignored = self._size_before = 0

    def start(self, name: str, attributes: dict[str, str], line: int) -> None:
        name = name.lower()
        if not self._open:
            self.is_wrapped |= name in _WRAPPERS
            if name not in _RECORDS:
                return
            self.line, self._elements, self._size_before = line, [], self.size
        self._open.append(
            element := _Element(name, {key.lower(): each for key, each in attributes.items()}, [])
        )
        self._ignored += name in _NOT_ITS_USAGE
        if not self._ignored:
            self._elements.append(element)
        self._grow(len(name) + sum(map(len, attributes.values())))

    def text(self, text: str) -> None:
        if self._open:
            self._open[-1].texts.append(text)
            self._grow(len(text))

    def end(self) -> None:
        if self._open:
            self._ignored -= self._open.pop().name in _NOT_ITS_USAGE
            if not self._open:
                record = partial(_Usage.of, self._elements, self._gatherer.machine)
                self._gatherer.add(self.line, self._content(), record)

    def last_read(self) -> bytes:
        content = self._content()
        return (
            content if self._open else b"what follows " + blake2b(content, digest_size=8).hexdigest().encode()
        )

    def _content(self) -> bytes:
        parts = ((each.name, *each.attributes.values(), each.text) for each in self._elements)
        return "\n".join(" ".join(each).strip() for each in parts).encode()[: 2 * LONGEST]

    def _grow(self, length: int) -> None:
        self.size += length
        if self.size - self._size_before > LONGEST:
            raise Flaw(f"the record from line {self.line} is longer than 1 MB")


class _Usage(Record):
    """A Resource counts as an attribute, by its description."""

    def __init__(self, elements: list[_Element], machine: Machine) -> None:
        fields: dict[str, str] = {}
        self._all = defaultdict[str, list[_Element]](list)
        for element in elements:
            name, attributes = element.name, element.attributes
            if record_id := attributes.get("recordid", "").strip():
                fields.setdefault("recordid", record_id)
            if name in _RESOURCES:
                name = attributes.get("description", attributes.get("name", name)).lower()
            elif name == "servicelevel":
                name = attributes.get("type", name).lower()
            if text := element.text:
                fields.setdefault(name, text)
                self._all[name].append(element)
        super().__init__(fields, machine)

    @classmethod
    def of(cls, elements: list[_Element], machine: Machine) -> Record | None:
        record = cls(elements, machine)
        return None if record._status in _UNDER_WAY else record

    def run(self) -> str:
        """A record that was exported keeps its run's id."""
        record_id, prefix = self.fields.get("recordid", ""), f"{self.fields.get('machinename')}/"
        if record_id.startswith(prefix):
            return record_id.removeprefix(prefix)
        return f"{self.job['job_id']}/{self.written('starttime') or self.written('endtime')}"

    def job_id(self) -> str | None:
        return self.fields.text("localjobid", "jobid", "instance", "globaljobid", "recordid")

    def user_name(self) -> str | None:
        return self.fields.text("localuserid", "user", "userid", "globalusername")

    def group_name(self) -> str | None:
        return self.fields.text("localgroup", "groupid", "group")

    def project(self) -> str | None:
        return self.fields.text("projectname", "project", "projectid", "account", "group")

    def queue(self) -> str | None:
        return self.fields.text("queue", "class", "partition")

    def qos(self) -> str | None:
        return self.fields.text("qos", "qualityofservice")

    def job_name(self) -> str | None:
        return self.fields.text("jobname")

    def hold_id(self) -> str | None:
        return self.fields.text("rowtide-hold")

    def listed_id(self) -> str | None:
        return self.fields.text("rowtide-listed-id")

    def raw_id(self) -> str | None:
        return self.fields.text("rowtide-raw-id")

    def previous_ended_at(self) -> int | None:
        return self.time("rowtide-previous-end")

    def submitted_at(self) -> int | None:
        for each in self._all["timeinstant"]:
            if each.attributes.get("type", "").lower() in ("submit", "ctime", "qtime"):
                return (
                    Fields({each.name: each.text}).read(partial(moment, zone=self.machine.zone), each.name)
                    or None
                )
        return self.time("submittime", "submissiontime")

    def started_at(self) -> int | None:
        return self.time("starttime")

    def ended_at(self) -> int | None:
        """A reservation has a start and a duration too, but no status."""
        started: int | None = self.job["started_at"]
        return self.time("endtime") or (
            started + self.job["wall_seconds"] if started and self._status else None
        )

    def wall_seconds(self) -> int | None:
        if (stated := self.fields.read(duration, "wallduration", "duration")) is not None:
            return stated
        started, ended = self.job["started_at"], self.time("endtime")
        return ended - started if started and ended else None

    def cpu_seconds(self) -> int | None:
        try:
            kinds = {
                each.attributes.get("usagetype", "all").lower(): duration(each.text)
                for each in self._all["cpuduration"]
            }
        except Misspelt:
            return None
        return kinds.get("all", sum(kinds.values())) if kinds else self.fields.read(duration, "cputime")

    def processors(self) -> int | None:
        return self.fields.read(count, "processors")

    def nodes(self) -> int | None:
        return self.fields.read(count, "nodecount", "nodes")

    def hosts(self) -> list[str] | None:
        return hosts.distinct(each.text for each in self._all["host"])

    def gpus(self) -> int | None:
        return self.fields.read(count, "gpus")

    def memory_bytes(self) -> int | None:
        return self._volume("memory")

    def disk_bytes(self) -> int | None:
        return self._volume("disk")

    def exit_code(self) -> int | None:
        in_status = self.fields.read(signed, "status") if self._status.lstrip("-").isdecimal() else None
        return first(self.fields.read(signed, "exitstatus", "exitcode"), in_status)

    def state(self) -> str | None:
        if self._status in _STATES or self._status == "unknown" or (code := self.job["exit_code"]) is None:
            return _STATES.get(self._status)
        return "failed" if code else "completed"

    @property
    def _status(self) -> str:
        return (self.fields.text("status", "jobstate") or "").lower()

    def _volume(self, name: str) -> int | None:
        """What was set aside, or else the physical kind. A small b is bits."""
        ranks = {"dedicated": 0, "physical": 1}
        found = min(
            self._all[name],
            key=lambda each: ranks.get(each.attributes.get("type", "").lower(), 2),
            default=None,
        )
        if found is None:
            return None
        unit = found.attributes.get("storageunit", found.attributes.get("units", "MB"))
        try:
            return size(found.text + unit) // (8 if re.fullmatch("[KMGTPE]?b", unit) else 1)
        except Misspelt:
            raise BadRecord(f"its {name} is {(found.text + unit)[:60]!r}, which is not a size") from None
