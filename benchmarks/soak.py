"""Runs the demo for an hour, with a visitor, and says whether its memory and file handles stay flat."""

import argparse
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import httpx
import psutil

import rowtide

SECONDS_BETWEEN_VISITS = 10
PARTS = 6
# The last part, over the highest of the first half. Caches fill at first, and query processes come and go.
ALLOWED_GROWTH = 0.05


class Sample(NamedTuple):
    megabytes: float
    file_handles: int
    threads: int
    processes: int


@contextmanager
def demo() -> Iterator[tuple[psutil.Process, str, str]]:
    command = [sys.executable, "-m", "rowtide_app", "demo", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            [(url, token)] = next(
                filter(
                    None, (re.findall(r"(http://[\d.:]+)/\S*token=(\S+)", line) for line in process.stdout)
                )
            )
            yield psutil.Process(process.pid), url, token
        finally:
            process.terminate()


def visit(url: str, token: str) -> None:
    """What a Prometheus and a passing user ask, each on a new connection."""
    for path in ("metrics", "metrics/sql"):
        httpx.get(
            f"{url}/{path}", headers={"Authorization": f"Bearer {token}"}, timeout=60
        ).raise_for_status()
    with rowtide.connect(url, token=token) as db:
        db.execute("SHOW ACTIVITY")
        db.latest("SELECT * FROM grid.site_load").to_arrow()
        db.history("SELECT site, count(*) FROM grid.jobs GROUP BY site", since="5 minutes").to_arrow()
        with db.continuous("SELECT * FROM grid.jobs") as changes:
            next(changes)


def sample(root: psutil.Process) -> Sample:
    """Resident memory less what is mapped from files, which the kernel takes back when it needs to."""
    measured = []
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            measured.append(((memory.rss - memory.shared) / 1e6, process.num_fds(), process.num_threads(), 1))
    return Sample(*map(sum, zip(*measured, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    minutes = parser.parse_args().minutes

    print("| Minutes | Memory, MB | File handles | Threads | Processes |\n|---|---|---|---|---|")
    medians = []
    with demo() as (process, url, token):
        began = time.monotonic()
        for part in range(1, PARTS + 1):
            samples = []
            while time.monotonic() < began + 60 * minutes * part / PARTS:
                visit(url, token)
                time.sleep(SECONDS_BETWEEN_VISITS)
                samples.append(sample(process))
            medians.append(Sample(*map(statistics.median, zip(*samples, strict=True))))
            figures = " | ".join(f"{each:.0f}" for each in medians[-1])
            print(f"| to {minutes * part / PARTS:g} | {figures} |", flush=True)

    first_half, last = map(max, zip(*medians[: PARTS // 2], strict=True)), medians[-1]
    grown = [
        name
        for name, before, after in zip(Sample._fields, first_half, last, strict=True)
        if after > before * (1 + ALLOWED_GROWTH)
    ]
    if grown:
        sys.exit(f"These grew by over {ALLOWED_GROWTH:.0%} in the second half: {', '.join(grown)}.")


if __name__ == "__main__":
    main()
