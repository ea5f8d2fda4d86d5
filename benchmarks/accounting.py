"""From a scheduler's log to balances, and a report over the result, by the commands that a user types."""

import asyncio
import csv
import gzip
import os
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import duckdb

import rowtide
import rowtide.aio
from rowtide_agents.accounting import reports
from rowtide_agents.accounting.centre import Centre

TRACE = Path(__file__).parents[2] / "shared" / "data" / "swf" / "LCG-2005.swf.gz"
JOBS, PROCESSOR_SECONDS = 188_041, 1_502_530_759

_TRACE_SECONDS = 11 * 86_400


class Ran(NamedTuple):
    seconds: float
    peak_megabytes: float
    output: str


def repeated(folder: Path, times: int) -> Path:
    """The trace so many times over, one after the other, under new job numbers."""
    if times == 1:
        return TRACE
    lines = gzip.decompress(TRACE.read_bytes()).decode().splitlines()
    jobs = [line.split(None, 2) for line in lines if line.strip() and not line.startswith(";")]
    with gzip.open(path := folder / f"trace-{times}.swf.gz", "wt", compresslevel=1) as file:
        file.writelines(f"{line}\n" for line in lines if line.startswith(";"))
        for turn in range(times):
            shifted = ((int(n) + turn * 10**6, int(at) + turn * _TRACE_SECONDS, rest) for n, at, rest in jobs)
            file.writelines(f"{number} {at} {rest}\n" for number, at, rest in shifted)
    return path


def command(url: str, *arguments: object) -> Ran:
    started = time.perf_counter()
    words = [sys.executable, "-m", "rowtide_app", "--url", url, "accounting", *map(str, arguments)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, used = os.wait4(process.pid, 0)
    assert status == 0
    return Ran(time.perf_counter() - started, used.ru_maxrss / 1000, output)


def to_balances(url: str, trace: Path, times: int) -> Ran:
    """From nothing at all, with no worker, until the balances have been printed."""
    with rowtide.connect(url) as db:
        if "accounting" in {row["name"] for row in db.execute("SHOW DATABASES")}:
            db.execute("DROP DATABASE accounting CASCADE")
    ingest = command(url, "ingest", "--machine", "lcg", trace)
    shown = command(url, "balances", "--format", "csv")
    spent = sum(Decimal(row["spent"]) for row in csv.DictReader(shown.output.splitlines()))
    assert abs(spent - Decimal(times * PROCESSOR_SECONDS) / 3600) < Decimal(times * JOBS) / 2_000_000
    return Ran(ingest.seconds + shown.seconds, ingest.peak_megabytes, shown.output)


def report(url: str, times: int) -> list[float]:
    """The seconds of a process's first report, and of its next."""

    async def timed(centre: Centre) -> float:
        started = time.perf_counter()
        answer = await reports.usage(centre, ["project", "user"])
        assert sum(row["jobs"] for row in answer) == times * JOBS
        assert not answer.warnings
        return time.perf_counter() - started

    async def twice() -> list[float]:
        async with rowtide.aio.connect(url) as db:
            return [await timed(Centre(db)) for _ in range(2)]

    return asyncio.run(twice())


def peer(trace: Path, times: int) -> float:
    """The same totals from the same file, with no checks, repeats or ledger, and nothing kept."""
    duckdb.execute("SET enable_progress_bar = false")
    started = time.perf_counter()
    totals = duckdb.execute(
        r"""SELECT f[13], f[12], sum(f[4]::BIGINT * f[5]::BIGINT) FROM (
            SELECT regexp_split_to_array(trim(line), '\s+') AS f
            FROM read_csv(?, columns = {line: 'TEXT'}, delim = '\x01', quote = '', auto_detect = false)
            WHERE trim(line) <> '' AND line NOT LIKE ';%') GROUP BY ALL""",
        [str(trace)],
    ).fetchall()
    assert sum(row[2] for row in totals) == times * PROCESSOR_SECONDS
    return time.perf_counter() - started
