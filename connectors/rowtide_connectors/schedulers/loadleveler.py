"""LoadLeveler's long listings, from `llsummary -l` and `llq -l`. Each step that has ended is a run."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from rowtide_connectors.following.follower import Lines
from rowtide_connectors.schedulers import hosts
from rowtide_connectors.schedulers.fields import BadRecord
from rowtide_connectors.schedulers.lines import decoded, is_ended
from rowtide_connectors.schedulers.machine import Machine
from rowtide_connectors.schedulers.readings import Gatherer, Reading
from rowtide_connectors.schedulers.record import HOLD, Record, first
from rowtide_connectors.schedulers.values import LAST_TIME, Misspelt, count, duration, signed, size

LINE = re.compile(r"=+ Job \S|Job Step Id *:", re.IGNORECASE)

_RULE = re.compile(r"(?:=++ job(?P<whole> step)?|-++ (?P<step>step)) \S", re.IGNORECASE)
_SUMMARY = re.compile(r"\d+ job step\(s\) in ")
_SECTIONS = ("node", "task", "master task")
_MOST_LABELS = 1000
_KEPT_BYTES = 2**16

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d):(?P<second>\d\d)(?: (?P<half>[ap])m)?(?: (?P<zone>[a-z]+|[-+]\d+))?"
)
_DATES = [
    re.compile(rf"\w+ (?P<month>\w+) (?P<day>\d\d?) {_CLOCK} (?P<year>\d{{4}})", re.ASCII),
    re.compile(rf"\w+ (?P<day>\d\d?) (?P<month>\w+) (?P<year>\d{{4}}) {_CLOCK}", re.ASCII),
]
_STARTS = ("start time", "dispatch time")
_STATES = {
    "completed": "completed",
    "removed": "cancelled",
    "canceled": "cancelled",
    "not run": "cancelled",
    "terminated": "cancelled",
    "rejected": "failed",
    "submission error": "failed",
    "vacated": "requeued",
}


def read_listing(blocks: Iterable[Lines], machine: Machine, file: str) -> Iterator[Reading]:
    listing, is_whole = _Listing(gatherer := Gatherer(machine, file, "step")), True
    for lines in blocks:
        for number, content in enumerate(lines.content.splitlines(), lines.first):
            listing.take(number, content)
        is_whole = is_ended(lines) or bool(lines.excess)
        yield gatherer.taken()
    listing.end(is_whole)
    yield gatherer.taken()


class _Listing:
    def __init__(self, gatherer: Gatherer) -> None:
        self._gatherer = gatherer
        self._of_job: dict[str, str] = {}
        self._step: _Step | None = None

    def take(self, number: int, content: bytes) -> None:
        line = decoded(content).strip()
        label, colon, value = line.partition(":")
        label, value = " ".join(label.lower().split()), value.strip()
        if (rule := _RULE.match(line)) or _SUMMARY.match(line):
            self._close()
            self._of_job = self._of_job if rule and rule["step"] else {}
            if rule and (rule["whole"] or rule["step"]):
                self._open(number)
        elif label == "job step id" and (not self._step or label in self._step.own):
            self._close()
            self._open(number)
        if self._step:
            self._step.take(content, line, label if colon else None, value)
        elif colon and len(self._of_job) < _MOST_LABELS:
            self._of_job.setdefault(label, value)

    def end(self, is_whole: bool) -> None:
        if step := self._step:
            step.is_cut = not is_whole or not (step.tasks or "account" in step.own)
        self._close()

    def _open(self, number: int) -> None:
        self._step = _Step(number, self._of_job, self._gatherer.machine)

    def _close(self) -> None:
        if step := self._step:
            self._gatherer.add(step.line, bytes(step.content), step.finished)
        self._step = None


class _Date(NamedTuple):
    local: datetime
    """As if it were in UTC."""
    zone: str | None
    """An abbreviation, which several zones may share."""

    def told_in(self, zone: tzinfo) -> datetime | None:
        """None unless the abbreviation is one of this zone's."""
        if self.zone in ("utc", "gmt"):
            return self.local
        readings = (self.local.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
        return next((each for each in readings if str(each.tzname()).lower() == self.zone), None)

    def seconds(self, zone: tzinfo) -> int:
        return int((self.told_in(zone) or self.local.replace(tzinfo=zone)).timestamp())


class _Step(Record):
    def __init__(self, line: int, of_job: dict[str, str], machine: Machine) -> None:
        super().__init__(of_job, machine)
        self.line, self.content, self.is_cut = line, bytearray(), False
        self.own: dict[str, str] = {}
        self.tasks = self._nodes = 0
        self._hosts: dict[str, None] = {}
        self._section = self._label = self._flaw = ""

    def take(self, content: bytes, line: str, label: str | None, value: str) -> None:
        if len(self.content) < _KEPT_BYTES:
            self.content += content[:_KEPT_BYTES] + b"\n"
        if line.startswith("+"):
            label, value = self._label, line[1:].strip()
        if label is None:
            self._section = line.lower() if line.lower() in _SECTIONS else self._section
            return
        self._label = label
        try:
            if label in ("allocated host", "allocated hosts") and len(self._hosts) < hosts.MOST_HOSTS:
                self._hosts[value.partition(":")[0].strip()] = None
            elif label == "num task inst" and self._section == "task":
                self.tasks += count(value)
            elif label == "node actual" and value:
                self._nodes += count(value)
        except Misspelt as wanted:
            self._flaw = f"its {label} is {value[:60]!r}, which is not {wanted}"
        if len(self.own) < _MOST_LABELS:
            self.own.setdefault(label, value)

    def finished(self) -> Record | None:
        self.fields.update((label, value) for label, value in self.own.items() if value)
        status = self.fields.get("status", "").lower()
        if not status or self.is_cut:
            raise BadRecord("it is cut off. Ingest it again once it is whole and its last line is ended")
        if status not in _STATES and "completion date" not in self.fields:
            return None
        if self._flaw:
            raise BadRecord(self._flaw)
        return self

    def run(self) -> str:
        ended = self.fields.read(_date, "completion date")
        return f"{self.job['job_id']}/{int(ended.local.timestamp()) if ended else 0}"

    def job_id(self) -> str | None:
        return self.fields.text("job step id")

    listed_id = raw_id = job_id

    def user_name(self) -> str | None:
        return self.fields.text("owner")

    def group_name(self) -> str | None:
        return self.fields.text("unix group")

    def project(self) -> str | None:
        group = self.fields.text("loadleveler group")
        return (
            self.fields.text("account") or (group != "No_Group" and group) or self.fields.text("unix group")
        )

    def queue(self) -> str | None:
        return self.fields.text("class")

    def job_name(self) -> str | None:
        return self.fields.text("job name")

    def hold_id(self) -> str | None:
        return found[1] if (found := HOLD.search(self.fields.get("comment", ""))) else None

    def submitted_at(self) -> int | None:
        return self._time("queue date")

    def started_at(self) -> int | None:
        return self._time(*_STARTS)

    def ended_at(self) -> int | None:
        return self._time("completion date")

    def wall_seconds(self) -> int | None:
        started, ended, zone = (
            self.fields.read(_date, *_STARTS),
            self.fields.read(_date, "completion date"),
            self.machine.zone,
        )
        if not (started and ended):
            return 0
        if started.zone != ended.zone and not (started.told_in(zone) and ended.told_in(zone)):
            raise BadRecord("the clocks changed while it ran. Give the machine's time zone")
        return ended.seconds(zone) - started.seconds(zone)

    def cpu_seconds(self) -> int | None:
        return self.fields.read(duration, "step total time")

    def processors(self) -> int | None:
        is_serial = self.fields.get("step type", "").lower() == "serial"
        found = self.tasks or self.fields.read(count, "step cpus") or (1 if is_serial else None)
        return first(found, None if self.job["wall_seconds"] else 0)

    def nodes(self) -> int | None:
        return (
            self._nodes
            or self.fields.read(count, "alloc. host count")
            or len(self.job["hosts"] or ())
            or None
        )

    def hosts(self) -> list[str] | None:
        return hosts.distinct(self._hosts)

    def memory_bytes(self) -> int | None:
        return self.fields.read(lambda text: size(text.partition("(")[0].strip()), "step real memory") or None

    def exit_code(self) -> int | None:
        return self.fields.read(signed, "completion code")

    def state(self) -> str | None:
        state = _STATES.get(self.fields["status"].lower())
        return "failed" if state == "completed" and self.job["exit_code"] else state

    def _time(self, *labels: str) -> int | None:
        return date.seconds(self.machine.zone) if (date := self.fields.read(_date, *labels)) else None


def _date(text: str) -> _Date:
    plain = " ".join(text.lower().split())
    for found in filter(None, (pattern.fullmatch(plain) for pattern in _DATES)):
        year, day, hour, minute, second = (
            int(found[each]) for each in ("year", "day", "hour", "minute", "second")
        )
        hour = hour % 12 + 12 * (found["half"] == "p") if found["half"] else hour
        try:
            local = datetime(
                year, _MONTHS.index(found["month"][:3]) + 1, day, hour, minute, second, tzinfo=UTC
            )
        except ValueError:
            break
        if 0 <= local.timestamp() <= LAST_TIME:
            return _Date(local, found["zone"])
    raise Misspelt("a date such as Tue Jul 24 10:19:38 CDT 2007")
