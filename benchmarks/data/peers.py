"""The same work with no catalog to keep, and the same searches with no API."""

import os
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import sqlalchemy as sa

from benchmarks.data.population import Dataset
from rowtide.local.disk import sync
from rowtide_agents.data.checksums import digest_of
from rowtide_agents.data.paths import HASH, stored_path


def copy_and_delete(folder: Path, datasets: Sequence[Dataset]) -> tuple[float, float]:
    """Files a second: read, summed, written aside, synced and renamed by 32 threads, and then unlinked."""

    def copy(source: Path, target: Path) -> None:
        digest_of([content := source.read_bytes()])
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.with_suffix(".part").open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file)
        target.with_suffix(".part").rename(target)
        sync(target.parent)

    paths = [(each, stored_path(did, HASH)) for each in datasets for did in each.files]
    sources = [folder / each.rse("DISK") / path for each, path in paths]
    targets = [folder / each.rse("PEER") / path for each, path in paths]
    started = time.perf_counter()
    with ThreadPoolExecutor(32) as threads:
        list(threads.map(copy, sources, targets))
    copied = time.perf_counter()
    for target in targets:
        target.unlink()
    return len(paths) / (copied - started), len(paths) / (time.perf_counter() - copied)


def search(url: str) -> tuple[int, float]:
    """A hundred datasets' files, from the database's own driver."""
    connection = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:")).raw_connection()
    cursor, costs = connection.cursor(), []
    for start in (Dataset(n * 100).did[:-2] for n in range(10)):
        started = time.perf_counter()
        cursor.execute(
            f"SELECT did, state, bytes, created_at FROM files WHERE did > '{start}' AND did < '{start}~'"
        )
        count = len(cursor.fetchall())
        costs.append(1000 * (time.perf_counter() - started) / count)
    return count, statistics.median(costs[1:])
