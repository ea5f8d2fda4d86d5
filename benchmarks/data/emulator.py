"""Users who come at fixed rates however the system is doing, while one worker does the agents' work."""

import random
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import psutil

import rowtide
from benchmarks.data.population import FILE_BYTES, FILES, RUNS, SCOPE, SUBSCRIPTIONS, Dataset
from rowtide_agents.data import DataManager

NOMINAL = {"transfers": 20, "deletions": 25, "downloads": 7, "uploads": 0.04}
"""A second: the load that the ATLAS experiment measured in 2013."""
SECONDS = 60
WARM_UP_SECONDS = 10
LIFETIME = timedelta(seconds=5)

_MISHAPS = """
SELECT type, count(*) AS n, any_value(detail) AS example FROM data.events
WHERE type IN ('transfer-failed', 'bad-copy', 'deletion-not-found') GROUP BY type"""
_ENDED = """
SELECT count(*) FILTER (type = 'transfer-done') AS transfers,
    count(*) FILTER (type = 'deletion-done') AS deletions
FROM data.events WHERE time >= ? AND time < ?"""


class Mix(NamedTuple):
    transfers: float
    deletions: float
    downloads: float
    backlogs: list[int]
    """The most transfers and deletions that were owed at once, in each quarter.

    A worker that falls more than `LIFETIME` behind has transfers called off. Those stay owed, so this grows.
    """
    first_transfer: list[float]
    """The seconds from asking for each rule to the start of its first transfer."""
    cores: float
    megabytes: float


def datasets_for(times: int) -> tuple[int, int]:
    """How many the mix copies, and how many more it only deletes a copy of."""
    files = times * (WARM_UP_SECONDS + SECONDS) / FILES
    return int(files * NOMINAL["transfers"]), int(files * (NOMINAL["deletions"] - NOMINAL["transfers"]))


@contextmanager
def working(log: str) -> Iterator[tuple[rowtide.Connection, DataManager, psutil.Process]]:
    words = [sys.executable, "-m", "rowtide_app", "--url", log, "worker"]
    with subprocess.Popen(words) as worker, rowtide.connect(log) as db:
        try:
            _until(lambda: {row["state"] for row in db.execute("SHOW LINEAGE")} == {"running"})
            yield db, DataManager(db), psutil.Process(worker.pid)
        finally:
            worker.terminate()


def _until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 600
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def mix(log: str, folder: Path, times: int, copied: Sequence[Dataset], thinned: Sequence[Dataset]) -> Mix:
    """Each rule copies a dataset to scratch space, and purges it when it expires."""

    def at_rate(rate: float, act: Callable[[int], object]) -> None:
        for number in range(int(rate * (WARM_UP_SECONDS + SECONDS))):
            time.sleep(max(0, start + number / rate - time.monotonic()))
            calls.append(threads.submit(act, number))

    def add_rule(number: int) -> None:
        dataset, called = copied[number], datetime.now(UTC)
        rule = data.add_rule(dataset.did, copies=1, rses="role=SCRATCH", lifetime=LIFETIME, purge=True)
        asked[rule.id] = called

    def download(number: int) -> None:
        dataset, out = copied[-1 - number], folder / f"out-{number}"
        downloaded.append((len(data.download(dataset.did, out)), time.monotonic()))
        shutil.rmtree(out)

    def upload(number: int) -> None:
        (path := folder / f"new-{began:%H%M%S}-{number}").write_bytes(random.randbytes(FILE_BYTES))
        data.upload(path, rse="DISK0", scope=SCOPE, metadata={"project": f"project{number % SUBSCRIPTIONS}"})

    def search(number: int) -> None:
        assert list(data.search(f"{SCOPE}:*", where=["type=dataset", f"run={number % RUNS}"]))

    asked, downloaded = dict[str, datetime](), list[tuple[int, float]]()
    calls: list[Future[object]] = []
    rates = {name: times * rate for name, rate in NOMINAL.items()}
    users = [
        (rates["transfers"] / FILES, add_rule),
        (
            (rates["deletions"] - rates["transfers"]) / FILES,
            lambda number: data.remove_rule(thinned[number].cache_rule, now=True, purge=True),
        ),
        (rates["downloads"] / FILES, download),
        (rates["uploads"], upload),
        (1, search),
    ]
    with working(log) as (db, data, worker), ThreadPoolExecutor(64) as threads:
        start, began = time.monotonic(), datetime.now(UTC)
        worker.cpu_percent()
        for each in [threads.submit(at_rate, *user) for user in users]:
            each.result()
        for call in calls:
            call.result()
        cores, megabytes = worker.cpu_percent() / 100, worker.memory_info().rss / 1e6
        _until(lambda: _is_scratch_empty(data))
        assert not (mishaps := list(db.history(_MISHAPS))), mishaps
        window = [began + timedelta(seconds=WARM_UP_SECONDS + each) for each in (0, SECONDS)]
        [ended] = db.history(_ENDED, window)
        starts = db.history("SELECT rule_id, min(started_at) AS at FROM data.transfers GROUP BY rule_id")
        waits = [
            (row["at"] - asked[row["rule_id"]]).total_seconds()
            for row in starts
            if row["rule_id"] in asked and row["at"]
        ]
        backlogs = _backlogs(db, asked, window)
    in_time = sum(count for count, at in downloaded if 0 <= at - start - WARM_UP_SECONDS < SECONDS)
    done = (each / SECONDS for each in (ended["transfers"], ended["deletions"], in_time))
    return Mix(*done, backlogs, waits, cores, megabytes)


def _is_scratch_empty(data: DataManager) -> bool:
    return not any(rse.files for rse in data.list_rses("role=SCRATCH"))


def _backlogs(db: rowtide.Connection, asked: dict[str, datetime], window: list[datetime]) -> list[int]:
    changes = [(at, FILES) for at in asked.values()]
    ends = "SELECT min(expires_at) AS at FROM data.rules WHERE expires_at IS NOT NULL GROUP BY id"
    changes += [(row["at"], FILES) for row in db.history(ends)]
    done = "FROM data.events WHERE type = 'deletion-done' OR (type = 'transfer-done' AND rse LIKE 'S%')"
    changes += [(row["time"], -1) for row in db.history(done)]
    most, owed = [0] * 4, 0
    for at, change in sorted(changes):
        owed += change
        if window[0] <= at < window[1]:
            quarter = int(4 * (at - window[0]) / (window[1] - window[0]))
            most[quarter] = max(most[quarter], owed)
    return most


def drain(log: str, datasets: Sequence[Dataset]) -> tuple[float, float]:
    """Transfers a second out of one long queue, and then deletions a second of those copies."""

    def rate(type: str) -> float:
        started = datetime.now(UTC)
        data.resume()
        ended = "SELECT count(*) AS n, max(time) AS last FROM data.events WHERE type = ? AND time >= ?"
        _until(is_done[type])
        _until(lambda: next(iter(db.history(ended, [type, started])))["n"] >= FILES * len(datasets))
        [row] = db.history(ended, [type, started])
        assert row["n"] == FILES * len(datasets)
        return float(row["n"] / (row["last"] - started).total_seconds())

    with working(log) as (db, data, _):
        is_done = {
            "transfer-done": lambda: not data.status().transfers,
            "deletion-done": lambda: _is_scratch_empty(data),
        }
        data.pause()
        rules = [data.add_rule(each.did, copies=1, rses="role=SCRATCH") for each in datasets]
        transfers = rate("transfer-done")
        for rse in data.list_rses("role=SCRATCH"):
            assert not data.check(rse.rse).findings
        data.pause()
        for rule in rules:
            data.remove_rule(rule.id, now=True, purge=True)
        return transfers, rate("deletion-done")


def searches(log: str) -> dict[str, tuple[int, float]]:
    """For each kind, its results and the median of its milliseconds for each."""
    kinds: dict[str, Callable[[int], tuple[str, list[str]]]] = {
        "One dataset's files, by wildcard": lambda n: (f"{Dataset(n * 97).did}.*", []),
        "A hundred datasets' files, by wildcard": lambda n: (f"{Dataset(n * 100).did[:-2]}??.*.root", []),
        "Datasets, by metadata": lambda n: (f"{SCOPE}:*", ["type=dataset", f"run={n}"]),
        "Files, by metadata": lambda n: (f"{SCOPE}:*", ["type=file", f"run={n}"]),
    }
    found = {}
    with rowtide.connect(log) as db:
        data = DataManager(db)
        for name, asking in kinds.items():
            costs = []
            for pattern, where in map(asking, range(10)):
                started = time.perf_counter()
                count = len(list(data.search(pattern, where=where)))
                costs.append(1000 * (time.perf_counter() - started) / count)
            found[name] = count, statistics.median(costs[1:])
    return found
