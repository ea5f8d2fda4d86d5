"""Tells which kind of log a file is, and reads it."""

import codecs
import re
from collections.abc import Callable, Iterator
from functools import partial

from rowtide.errors import InputError
from rowtide_connectors.files.content import Content
from rowtide_connectors.following.bookmarks import Bookmark
from rowtide_connectors.following.follower import LONGEST_BYTES, Lines, Tail
from rowtide_connectors.following.opened import Opened
from rowtide_connectors.schedulers import loadleveler, pbs, sacct_layout, swf, usage_records
from rowtide_connectors.schedulers.lines import LineReader, decoded
from rowtide_connectors.schedulers.machine import Machine
from rowtide_connectors.schedulers.readings import Reading
from rowtide_connectors.schedulers.sacct import SacctReader

WholeReader = Callable[[Opened], Iterator[Reading]]
"""For a format whose jobs take many lines, which is always read from its start."""

_SAMPLED_LINES = 2000
_SAMPLED_LENGTH = 2**16
_MANY = 100
_CALLED = {
    "pbs": "a PBS accounting log",
    "swf": "an SWF trace",
    "loadleveler": "a LoadLeveler long listing",
    "xml": "XML",
    "sacct": "an export of sacct",
}
"""In the order in which they are tried. The last has the vaguest signs."""
_ARCHIVE = re.compile(rb"PK\x03\x04|\x28\xb5\x2f\xfd|.{257}ustar[\0 ]", re.DOTALL)
_WIDE = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def name_of(file: Opened) -> str:
    return str(file.found.path).encode(errors="replace").decode()


def read_log(file: Opened, machine: Machine) -> Iterator[Reading]:
    reader = reader_for(file, machine, is_finished=True)
    if isinstance(reader, LineReader):
        yield from (read_lines(reader, lines) for lines in blocks(file))
    elif reader:
        yield from reader(file)
    else:
        yield from (pbs.PbsReader(machine, name_of(file)).read(lines) for lines in blocks(file))


def read_lines(reader: LineReader, lines: Lines) -> Reading:
    """A file that begins with little but bad lines is refused, since the fault is then not in the lines."""
    reading = reader.read(lines)
    if lines.first == 1 and len(reading.bad) > _MANY * max(1, len(reading.jobs)):
        number, _, reason, *_ = reading.bad[0]
        raise InputError(
            f"Hardly any of {reading.file} can be read. The first fault is in line {number}: {reason}."
        )
    return reading


def blocks(file: Opened) -> Iterator[Lines]:
    tail = Tail(file, Bookmark("", 0))
    while lines := tail.peek(is_finished=True):
        tail.take(lines)
        yield lines


def reader_for(file: Opened, machine: Machine, *, is_finished: bool) -> LineReader | WholeReader | None:
    """None while it has only blank lines. Until it is finished, a last line with no end tells nothing."""
    name, start = name_of(file), file.read(0, 2 * LONGEST_BYTES)
    if _ARCHIVE.match(start):
        raise InputError(f"{name} is an archive or a workbook. Unpack it, or save it as text.")
    if start.startswith(_WIDE):
        start = start.decode("utf-16", "replace").encode()
        if not usage_records.START.match(decoded(start)):
            raise InputError(f"{name} is UTF-16 text. Save it as UTF-8.")
    contents = start.splitlines(keepends=True)[:_SAMPLED_LINES]
    if not is_finished and not start.lstrip().startswith(b"<"):
        contents = [each for each in contents if each.endswith((b"\n", b"\r"))]
    lines = [line for each in contents if (line := decoded(each[:_SAMPLED_LENGTH].rstrip(b"\r\n"))).strip()]
    if not lines:
        if len(contents) < _SAMPLED_LINES:
            return None
        raise InputError(f"{name} begins with {_SAMPLED_LINES:,} blank lines.")
    for format_ in [machine.format] if machine.format else _CALLED:
        if reader := _reader(format_, lines, machine, name):
            return reader
    raise InputError(_why_not(name, machine, lines))


def _reader(format_: str, lines: list[str], machine: Machine, name: str) -> LineReader | WholeReader | None:
    """None if no line is of this format."""
    if usage_records.START.match(lines[0]):
        return partial(_read_xml, machine) if format_ == "xml" else None
    match format_:
        case "pbs" if any(map(pbs.LINE.match, lines)):
            return pbs.PbsReader(machine, name)
        case "sacct":
            return _sacct_reader(lines, machine, name)
        case "swf" if any(swf.HEADER.match(line) or re.match(swf.JOB, line) for line in lines):
            return swf.SwfReader(machine, name)
        case "loadleveler" if any(loadleveler.LINE.match(line.lstrip()) for line in lines):
            return lambda file: loadleveler.read_listing(blocks(file), machine, name)
    return None


def _read_xml(machine: Machine, file: Opened) -> Iterator[Reading]:
    return usage_records.read_records(Content(file.stream, name_of(file)), machine)


def _sacct_reader(lines: list[str], machine: Machine, name: str) -> SacctReader | None:
    headers = ((at, sacct_layout.of_header(line, name)) for at, line in enumerate(lines))
    at, headed = next(((at, layout) for at, layout in headers if layout), (len(lines), None))
    above = lines[:at]
    layout = (
        sacct_layout.of_columns(machine.columns, above) if machine.columns else sacct_layout.of_known(above)
    )
    if layout:
        return SacctReader(machine, name, layout)
    return SacctReader(machine, name, headed, above) if headed else None


def _why_not(name: str, machine: Machine, lines: list[str]) -> str:
    others = (format_ for format_ in _CALLED if _reader(format_, lines, machine, name))
    if machine.format and (other := next(others, None)):
        return f"{name} is not {_CALLED[machine.format]}. It looks like --format {other}."
    fields = max(line.count("|") + 1 for line in lines[:10])
    if machine.format in (None, "sacct") and fields > 3 and lines[0].isprintable():
        if machine.columns:
            return f"The columns that were given do not fit {name}, whose lines have {fields} fields."
        return f"{name} has no header line. If it is from sacct, give its --format as --columns."
    if machine.format:
        return f"{name} is not {_CALLED[machine.format]}."
    return f"{name} is not a log of PBS, sacct or LoadLeveler, an SWF trace, or XML usage records."
