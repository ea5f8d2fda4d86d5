"""Fills a catalog by SQL, and writes the files that the workload will touch.

Every dataset has 100 files and two rules, each with its own copy: one on a disk, and one on a cache.
"""

import os
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import sqlalchemy as sa

import rowtide
from rowtide_agents.applications import Site
from rowtide_agents.data import DataManager
from rowtide_agents.data.application import open_catalog
from rowtide_agents.data.catalog.database import Catalog
from rowtide_agents.data.catalog.mapping import EPOCH
from rowtide_agents.data.catalog.rows import File
from rowtide_agents.data.checksums import digest_of
from rowtide_agents.data.operations import elements, scopes, subscriptions
from rowtide_agents.data.operations.actor import Actor
from rowtide_agents.data.operations.operation import Office
from rowtide_agents.data.paths import HASH, stored_path

SCOPE = "data13"
FILES, FILE_BYTES = 100, 4096
"""In a dataset, and in a file."""
SITES = 4
SUBSCRIPTIONS = 100
RUNS = 500
"""The values of the metadata `run`, which datasets and files both have."""

_FIRST = 1_000_000


class Dataset(NamedTuple):
    number: int

    @property
    def did(self) -> str:
        return f"{SCOPE}:ds{_FIRST + self.number}"

    @property
    def files(self) -> list[str]:
        return [f"{self.did}.{each}.root" for each in range(FILES, 2 * FILES)]

    def rse(self, role: str) -> str:
        return f"{role}{self.number % SITES}"

    @property
    def cache_rule(self) -> str:
        return f"CACHE-{_FIRST + self.number}"


class Population:
    def __init__(self, url: str, folder: Path, files: int) -> None:
        self.url, self.folder, self.datasets = url, folder, files // FILES
        self._taken = 0
        with closing(open_catalog(Site("population", url))) as catalog:
            catalog.create()
            self._set_up(Office(catalog, Actor()))
            for statement in self._statements():
                with catalog.writing() as work:
                    work.execute(sa.text(statement))
            with catalog.writing() as work:
                if work.dialect == "postgresql":
                    work.execute(sa.text("ANALYZE"))

    def _set_up(self, office: Office) -> None:
        scopes.add_scope(office, SCOPE)
        for role in ("DISK", "CACHE", "SCRATCH"):
            for name in (f"{role}{site}" for site in range(SITES)):
                elements.add_rse(office, name, str(self.folder / name), attributes={"role": role})
        for number in range(SUBSCRIPTIONS):
            wanted = {"scope": SCOPE, "project": f"project{number}$"}
            rules = [{"copies": 1, "rses": "role=CACHE"}]
            subscriptions.add_subscription(office, f"project{number}", filter=wanted, rules=rules)

    def _statements(self) -> Iterator[str]:
        now, size = (datetime.now(UTC) - EPOCH) // timedelta(microseconds=1), FILES * FILE_BYTES
        numbers = f"""WITH RECURSIVE numbers(n) AS (
            SELECT {_FIRST} UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {_FIRST + self.datasets}),
            parts(p) AS (SELECT {FILES} UNION ALL SELECT p + 1 FROM parts WHERE p + 1 < {2 * FILES}),
            roles(role) AS (VALUES ('CACHE'), ('DISK'))"""
        name, part = "'ds' || n", "'.' || p || '.root'"
        dataset, rse, rule = f"'{SCOPE}\\:' || {name}", f"role || (n % {SITES})", "role || '-' || n"
        file, files = f"{dataset} || {part}", "numbers CROSS JOIN parts"
        copies, rules = f"{files} CROSS JOIN roles", "numbers CROSS JOIN roles"
        run = f"'run', 'number', '' || (n % {RUNS}), n % {RUNS}"
        for table, select in [
            (
                "collections (did, scope, name, type, account, created_at, files, bytes, events, "
                "is_monotonic, is_incomplete)",
                f"{dataset}, '{SCOPE}', {name}, 'DATASET', 'admin', {now}, {FILES}, {size}, 0, false, false "
                "FROM numbers",
            ),
            (
                "files (did, scope, name, state, bytes, adler32, md5, account, created_at, events)",
                f"{file}, '{SCOPE}', {name} || {part}, 'AVAILABLE', {FILE_BYTES}, '{'0' * 8}', '{'0' * 32}', "
                f"'admin', {now}, 0 FROM {files}",
            ),
            ("contents", f"{dataset}, {file}, true FROM {files}"),
            ("metadata", f"{dataset}, {run}, false FROM numbers"),
            ("metadata", f"{file}, {run}, true FROM {files}"),
            (
                "replicas (did, rse, state, bytes, created_at, locks)",
                f"{file}, {rse}, 'AVAILABLE', {FILE_BYTES}, {now}, 1 FROM {copies}",
            ),
            (
                'rules (id, did, account, copies, rses, "grouping", created_at, state, locks_ok, '
                "locks_replicating, locks_stuck, files_pending, files_unplaced, is_locked, purge, "
                "ignore_quota, activity, priority)",
                f"{rule}, {dataset}, 'admin', 1, {rse}, 'NONE', {now}, 'OK', {FILES}, 0, 0, 0, 0, false, "
                f"false, false, 'Production', 3 FROM {rules}",
            ),
            ("locks", f"{file}, {rule}, {rse}, 'OK', 'admin', {FILE_BYTES}, 0 FROM {copies}"),
            (
                "usage",
                f"'admin', {rse}, {now}, {now}, 0, count(*) * {FILES}, count(*) * {size}, 0 "
                f"FROM {rules} GROUP BY 2",
            ),
        ]:
            yield f"INSERT INTO {table} {numbers} SELECT {select}"
        yield f"INSERT INTO metadata_keys VALUES ('{SCOPE}', 'run', 'number')"
        yield "UPDATE rses SET files = usage.files, bytes = usage.bytes FROM usage WHERE usage.rse = rses.rse"

    def realise(self, count: int) -> list[Dataset]:
        """So many datasets that nothing has used, from all over the catalog, with both their copies real."""
        assert self._taken + count <= self.datasets, "The catalog is too small for this workload."
        datasets = [Dataset(n * 7919 % self.datasets) for n in range(self._taken, self._taken + count)]
        self._taken += count
        sums = []
        for dataset in datasets:
            for did in dataset.files:
                digest = digest_of([content := os.urandom(FILE_BYTES)])
                sums.append({"name_": did, "adler32": digest.adler32, "md5": digest.md5})
                for role in ("DISK", "CACHE"):
                    path = self.folder / dataset.rse(role) / stored_path(did, HASH)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
        with sa.create_engine(self.url.replace("postgresql:", "postgresql+psycopg:")).begin() as connection:
            connection.execute(File.layout.table.update().where(File.c.did == sa.bindparam("name_")), sums)
        os.sync()
        return datasets

    def attach(self, log: str) -> None:
        """Only what changes from here on is published to the log."""
        os.environ["CATALOG_URL"] = self.url
        with rowtide.connect(log) as db, mock.patch.object(Catalog, "_publish_all"):
            if "data" in {row["name"] for row in db.execute("SHOW DATABASES")}:
                db.execute("DROP DATABASE data CASCADE")
            DataManager(db).install("env:CATALOG_URL")
