"""The Standard Workload Format. A trace is long and regular, so a block of it is read as arrays."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rowtide_connectors.following.follower import Lines
from rowtide_connectors.schedulers import jobs
from rowtide_connectors.schedulers.formulas import TEXTS, Formula
from rowtide_connectors.schedulers.lines import LineReader, decoded
from rowtide_connectors.schedulers.machine import Machine
from rowtide_connectors.schedulers.readings import Reading
from rowtide_connectors.schedulers.values import LAST_TIME, Misspelt
from rowtide_schemas.arrays import flags

FIELDS = (
    *("job", "submit", "wait", "run_time", "processors", "cpu_time", "memory", "requested_processors"),
    *("requested_time", "requested_memory", "status", "user", "group", "executable", "queue", "partition"),
    *("preceding_job", "think_time"),
)
_NUMBER = r"-?[0-9]{1,15}(?:\.[0-9]*)?"
JOB = rf"^[ \t]*{_NUMBER}(?:[ \t]+{_NUMBER}){{{len(FIELDS) - 1}}}[ \t]*$"
HEADER = re.compile(r";\s*(Version|Computer|Installation|UnixStartTime|MaxJobs|MaxProcs)\s*:", re.IGNORECASE)

_ORIGIN = re.compile(r";\s*UnixStartTime\s*:\s*([0-9]{1,11})(?![0-9])", re.IGNORECASE)
_BOM = b"\xef\xbb\xbf"
_PIECES = (2, 3, 4)
"""The statuses of the parts of a job that has a line of its own as well."""
_STATES = pa.array(["failed", "completed", None, None, None, "cancelled"])
_MOST = {"processors": jobs.MOST_PROCESSORS, "gpus": jobs.MOST_PROCESSORS, "ended_at": LAST_TIME}
_MOST |= {"wall_seconds": jobs.MOST_WALL_SECONDS}
_NAMES = {"job_id": "job", "user_name": "user", "project": "group", "group_name": "group", "queue": "queue"}

Floats = NDArray[np.float64]
"""NaN is a value that is not known."""


class SwfReader(LineReader):
    def __init__(self, machine: Machine, file: str) -> None:
        super().__init__(machine, file)
        self._origin = 0
        for formula in machine.mapping.values():
            formula.require_among(FIELDS, file)

    def skim(self, content: bytes) -> None:
        for line in content.splitlines() if b";" in content else ():
            if found := _ORIGIN.match(decoded(line)):
                self._origin = int(found[1])

    def parse(self, lines: Lines) -> Reading:
        contents = lines.content.removeprefix(_BOM).splitlines() or [b""]
        texts = pa.array(contents, pa.binary())
        is_job = flags(pc.match_substring_regex(texts, JOB))
        origins = self._take_others(lines.first, contents, np.flatnonzero(~is_job).tolist())
        cells = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(texts.filter(is_job).cast(pa.string())))
        values = cells.flatten().cast(pa.float64()).to_numpy().reshape(-1, len(FIELDS))
        fields = dict(zip(FIELDS, np.where(values < 0, np.nan, values).T, strict=True))
        places, flaws = np.flatnonzero(is_job), dict[int, str]()

        amounts, names = (
            _amounts(fields, origins[places]),
            {column: _named(fields[name]) for column, name in _NAMES.items()},
        )
        for column, formula in self.machine.mapping.items():
            mapped = _mapped(formula, fields, flaws)
            if column in TEXTS:
                names[column] = pc.coalesce(
                    pa.array(mapped, pa.string()), names.get(column, pa.nulls(len(places), pa.string()))
                )
            else:
                own = np.array(mapped, np.float64)
                amounts[column] = np.where(np.isnan(own), amounts.get(column, np.nan), own)
        has_run = (
            (amounts["wall_seconds"] >= 0) & (amounts["processors"] > 0) & ~np.isin(fields["status"], _PIECES)
        )
        amounts["ended_at"] = amounts["started_at"] + np.floor(np.nan_to_num(fields["run_time"]) + 0.5)
        for column, amount in amounts.items():
            too_large = np.flatnonzero(has_run & (amount > (most := _MOST.get(column, 2**62)))).tolist()
            flaws |= dict.fromkeys(too_large, f"its {column} is not between 0 and {most:,}")
        flaws |= dict.fromkeys(
            np.flatnonzero(has_run & np.isnan(fields["job"])).tolist(), "it has no job number"
        )

        for row, reason in flaws.items():
            self.gatherer.refuse(lines.first + int(places[row]), contents[places[row]], reason)
        has_run[list(flaws)] = False
        self.gatherer.others += len(places) - int(has_run.sum()) - len(flaws)
        columns = {column: _whole(amount[has_run]) for column, amount in amounts.items()}
        columns |= {column: name.filter(has_run) for column, name in names.items()}
        columns["run"] = pc.binary_join_element_wise(
            columns["job_id"], columns["started_at"].cast(pa.string()), "/"
        )
        status = fields["status"][has_run]
        columns["state"] = _STATES.take(_whole(np.where(status < len(_STATES), status, np.nan)))
        columns["source_line"] = pa.array(lines.first + places[has_run])
        return self.gatherer.taken(columns)

    def _take_others(self, first: int, contents: list[bytes], places: list[int]) -> Floats:
        """Returns the time from which each line counts."""
        origins = np.full(len(contents), self._origin, np.float64)
        for place in places:
            line = decoded(contents[place]).strip()
            if found := _ORIGIN.match(line):
                origins[place:] = self._origin = int(found[1])
            if not line or line.startswith((";", "#")):
                self.gatherer.others += 1
            else:
                cells = line.split()
                flaw = next(
                    (f"{each[:60]!r} is not a number" for each in cells if not re.fullmatch(_NUMBER, each)),
                    None,
                )
                reason = (
                    flaw
                    or f"it has {len(cells):,} fields, and a job has {len(FIELDS)} with blanks between them"
                )
                self.gatherer.refuse(first + place, contents[place], reason)
        return origins


def _amounts(fields: dict[str, Floats], origins: Floats) -> dict[str, Floats]:
    submitted, processors = origins + np.floor(fields["submit"]), np.ceil(fields["processors"])
    kilobytes = np.where(fields["requested_memory"] > 0, fields["requested_memory"], fields["memory"])
    return {
        "submitted_at": submitted,
        "started_at": np.fmax(submitted, origins) + np.floor(np.nan_to_num(fields["wait"])),
        "wall_seconds": np.floor(fields["run_time"] + 0.5),
        "processors": processors,
        "cpu_seconds": np.floor(fields["cpu_time"] * processors + 0.5),
        "memory_bytes": np.floor(kilobytes * 1024 * processors),
    }


def _whole(values: Floats) -> pa.Array:
    return pa.array(np.nan_to_num(values).astype(np.int64), mask=np.isnan(values))


def _named(values: Floats) -> pa.Array:
    return _whole(values).cast(pa.string())


def _mapped(formula: Formula, fields: dict[str, Floats], flaws: dict[int, str]) -> list[Any]:
    used = {name: fields[name].tolist() for name in formula.names & fields.keys()}
    values: list[Any] = []
    for row in range(len(fields["job"])):
        known = {
            name: f"{each[row]:f}".rstrip("0").rstrip(".") for name, each in used.items() if each[row] >= 0
        }
        try:
            value = formula.value(known)
            values.append(min(value, 2**63) if isinstance(value, int) else value)
        except Misspelt as reason:
            flaws[row] = str(reason)
            values.append(None)
    return values
