"""Which columns an export of sacct has, and what is between them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement
from math import comb

from rowtide.errors import InputError
from rowtide_connectors.schedulers.fields import BadRecord

KNOWN = {
    "xdmod": "JobID,JobIDRaw,Cluster,Partition,QOS,Account,Group,GID,User,UID,Submit,Eligible,Start,End,"
    "Elapsed,ExitCode,State,NNodes,NCPUS,ReqCPUS,ReqMem,ReqTRES,AllocTRES,Timelimit,NodeList,JobName",
    "apel": "JobID,JobName,User,Group,Start,End,Elapsed,CPUTimeRAW,Partition,NCPUS,NNodes,NodeList,MaxRSS,"
    "MaxVMSize,State",
}
"""What other accounting tools have their sites export, with no header."""

_NEEDED = {
    "JobID": {"jobid", "jobidraw"},
    "End": {"end"},
    "Elapsed": {"elapsed", "elapsedraw", "cputime", "cputimeraw", "start"},
    "AllocCPUS": {"ncpus", "alloccpus", "alloctres"},
}
_FREE = {"jobname", "workdir", "comment", "admincomment", "systemcomment", "submitline", "constraints"}
_FREE |= {"extra", "container", "stdout", "stderr", "stdin"}
"""Their text may hold the delimiter, since sacct escapes nothing."""
_WITH_COMMAS = {"nodelist", "alloctres", "reqtres", "partition"}
_SHAPES = {
    name: re.compile(shape, re.IGNORECASE)
    for names, shape in {
        "jobid jobidraw": r"\d\S*",
        "submit eligible start end": r"unknown|none|\d{9,}|.*\d[-/.:]\d.*|",
        "elapsed": r"[\d:.+-]+|invalid",
        "elapsedraw ncpus alloccpus reqcpus nnodes": r"[\d.]+[km]?|",
        "exitcode": r"\d+:\d+|",
        "state": r"[a-z_]+( by \S+)?\+?",
        "alloctres reqtres": r"([^=,]+=[^=,]*(,[^=,]+=[^=,]*)*)?",
    }.items()
    for name in names.split()
}
_LONGEST_SHAPED = 4096
_MOST_READINGS = 200
_LINES_TRIED = 200
_HEADING = re.compile(r'([^\w"]{0,8})"?job[ _]?id(?:[ _]?raw)?\b"?([^\w"]{0,8})', re.IGNORECASE)
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")


class Layout:
    def __init__(self, names: Sequence[str], delimiter: str, is_closed: bool = False) -> None:
        self.names = [name.lower() for name in names]
        self.delimiter = delimiter
        self.is_closed = is_closed
        """Whether each line ends with the delimiter, as with --parsable."""
        free = _FREE | _WITH_COMMAS if delimiter == "," else _FREE
        self._free = [at for at, name in enumerate(self.names) if name in free]
        self._shapes = [(at, _SHAPES[name]) for at, name in enumerate(self.names) if name in _SHAPES]

    def require_enough(self, file: str) -> None:
        if lacking := [name for name, any_of in _NEEDED.items() if any_of.isdisjoint(self.names)]:
            raise InputError(f"{file} has no column {' or '.join(lacking)}. Add to the --format of sacct.")

    def cells(self, line: str) -> list[str]:
        """They may be too many or too few."""
        cells = line.split(self.delimiter)
        # Only a spreadsheet quotes, and it seldom uses a bar.
        if '"' in line and (self.delimiter in ",;\t" or line.startswith('"')):
            try:
                quoted = next(csv.reader([line], delimiter=self.delimiter[0], strict=True))
                cells = quoted if len(quoted) == len(self.names) + self.is_closed else cells
            except csv.Error:
                pass
        is_closing = not cells[-1] and (self.is_closed or len(cells) > len(self.names))
        return [cell.strip() for cell in (cells[:-1] if is_closing else cells)]

    def fields(self, cells: list[str]) -> dict[str, str]:
        if len(cells) == len(self.names):
            return dict(zip(self.names, cells, strict=True))
        readings = [
            dict(zip(self.names, each, strict=True)) for each in self._readings(cells) if self.fits(each)
        ]
        if not readings:
            raise BadRecord(f"it has {len(cells):,} fields for {len(self.names)} columns")
        if any(each[name] != readings[0][name] for each in readings for name in each.keys() - _FREE):
            raise BadRecord(f"some text in it holds {self.delimiter!r}, and it can be read in two ways")
        return readings[0]

    def fits(self, cells: Sequence[str]) -> bool:
        return len(cells) == len(self.names) and all(
            len(cells[at]) < _LONGEST_SHAPED and shape.fullmatch(cells[at]) for at, shape in self._shapes
        )

    def takes(self, line: str) -> bool:
        try:
            return self.fits(list(self.fields(self.cells(line)).values()))
        except BadRecord:
            return False

    def _readings(self, cells: list[str]) -> Iterator[list[str]]:
        """Each way to give the extra cells to the columns of free text."""
        extra = len(cells) - len(self.names)
        if not 0 < extra < _MOST_READINGS or comb(len(self._free) + extra - 1, extra) > _MOST_READINGS:
            return
        for takers in combinations_with_replacement(self._free, extra):
            joined, is_one_record = list(cells), True
            for at, count in Counter(takers).items():
                # A time among them shows a line that was cut off, and then run on by the next.
                is_one_record &= not any(map(_TIME.fullmatch, joined[at + 1 : at + count + 1]))
                joined[at : at + count + 1] = [self.delimiter.join(joined[at : at + count + 1])]
            if is_one_record:
                yield joined


def of_header(line: str, file: str) -> Layout | None:
    """No cell of a header starts with a digit, so a job's name cannot make its row look like one."""
    found = _HEADING.search(line) if "job" in line.lower() else None
    if not found or not (sign := found[2] or found[1]):
        return None
    delimiter = sign.strip(" ")
    names = [re.sub(r'[ _"]', "", name).lower() for name in line.split(delimiter or None)]
    if any(name[:1].isdigit() for name in names) or len(_SHAPES.keys() & names) < 2:
        return None
    if not delimiter:
        raise InputError(
            f"{file} has sacct's aligned columns, which cut values short. Export it with --parsable2."
        )
    is_closed = not names[-1]
    names = [name or str(at) for at, name in enumerate(names[:-1] if is_closed else names)]
    return Layout(names, delimiter, is_closed)


def of_columns(columns: str, lines: Sequence[str]) -> Layout | None:
    """None if they fit none of the lines. `columns` is as for the --format of sacct."""
    names = re.findall(r"[A-Za-z][\w/]*", KNOWN.get(columns.strip().lower(), columns).rpartition("=")[2])
    for line in lines[:_LINES_TRIED]:
        signs = Counter(re.findall(r'[^\w\s"]+|\t', line[:_LONGEST_SHAPED]))
        for delimiter in dict.fromkeys(["|", "\t", ";", ",", *(sign for sign, _ in signs.most_common(5))]):
            is_closed = line.endswith(delimiter) and line.count(delimiter) == len(names)
            if delimiter in line and (layout := Layout(names, delimiter, is_closed)).takes(line):
                return layout
    return None


def of_known(lines: Sequence[str]) -> Layout | None:
    """It is a guess, so a line must have just as many fields."""
    for columns in KNOWN:
        layout = of_columns(columns, lines)
        if layout and any(layout.fits(layout.cells(line)) for line in lines):
            return layout
    return None
