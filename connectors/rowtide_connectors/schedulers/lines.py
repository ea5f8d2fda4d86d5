"""The formats that have a job on each line, and so can be read as they grow."""

from abc import ABC, abstractmethod
from functools import partial

from rowtide_connectors.following.follower import Lines
from rowtide_connectors.schedulers.machine import Machine
from rowtide_connectors.schedulers.readings import Gatherer, Reading
from rowtide_connectors.schedulers.record import Record

UNENDED = "it has no line end, so it may be cut off. Ingest it again once it is whole and ended"
TOO_LONG = "it is longer than 1 MB"


def decoded(line: bytes) -> str:
    """A job's name in another encoding must not keep it from its charge. A crash leaves zeros in a file."""
    return line.decode(errors="backslashreplace").lstrip("\ufeff\0").strip(" ")


def is_ended(lines: Lines) -> bool:
    return lines.content.endswith((b"\n", b"\r"))


def supersedes(reading: Reading, number: int, cut: bytes) -> bool:
    """Whether it has the line that was once cut off like this, and does not refuse just that again."""
    if not (lines := reading.lines) or number < lines.first:
        return False
    found = lines.content.splitlines()[number - lines.first :]
    return bool(found) and found[0].startswith(cut) and all(each.content != cut for each in reading.bad)


class LineReader(ABC):
    def __init__(self, machine: Machine, file: str) -> None:
        self.machine, self.file = machine, file
        self.gatherer = Gatherer(machine, file, "line")

    def skim(self, content: bytes) -> None:  # noqa: B027
        """Learn what later lines depend on from whole lines that were read some other time."""

    def read(self, lines: Lines) -> Reading:
        if lines.excess:
            self.gatherer.refuse(lines.first, lines.content, TOO_LONG)
            return self.gatherer.taken()
        reading = self.parse(lines)._replace(lines=lines)
        if reading.bad and not is_ended(lines):
            last = reading.bad[-1]
            if last.number == lines.first + len(lines.content.splitlines()) - 1 and last.reason != UNENDED:
                reading.bad[-1] = last._replace(reason=f"{last.reason}; {UNENDED}")
        return reading

    @abstractmethod
    def parse(self, lines: Lines) -> Reading: ...


class RecordReader(LineReader):
    """Reads one line at a time."""

    @abstractmethod
    def record(self, line: str, is_whole: bool) -> Record | None:
        """None for a line that is not a finished job. One that is not known to be whole has no line end."""

    def parse(self, lines: Lines) -> Reading:
        contents = lines.content.splitlines()
        unended = 0 if is_ended(lines) else lines.first + len(contents) - 1
        for number, content in enumerate(contents, lines.first):
            if (line := decoded(content)).strip() and not line.startswith("#"):
                self.gatherer.add(number, content, partial(self.record, line, number != unended))
            else:
                self.gatherer.others += 1
        return self.gatherer.taken()
