"""The simulated grid's storage: small datasets arrive, are copied to two sites, expire and are deleted."""

import asyncio
import itertools
import logging
import random
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import rowtide
from rowtide_agents.data import DataManager
from rowtide_agents.data.application import DATA
from rowtide_app import data_metrics

logger = logging.getLogger(__name__)

OWNER = "genomics"
"""The account, its scope, and the project that pays."""
STORES = {"ALPINE_DISK": 1, "BALTIC_DISK": 1, "COASTAL_DISK": 1, "HARBOUR_BUFFER": 0, "ISLAND_DISK": 2}
"""Each one's tier. Its name begins with its site's."""

_BUFFER, _SMALL = "HARBOUR_BUFFER", "ISLAND_DISK"
_KIB = 1024
_SECONDS_A_DATASET = 10
_LONGEST_LIFE = timedelta(minutes=5)
_DATASETS_A_CHARGE = 30
_FILES = 3
_RULE: Any = {"copies": 2, "rses": "tier=1", "lifetime": "4m", "purge": True, "activity": "Distribution"}
_FILTER: Any = {"scope": OWNER, "did_type": "DATASET", "kind": "reads"}
_RETENTIONS = ";".join(f"ALTER TABLE data.{each} SET (history_retention = '1 hour')" for each in DATA.outputs)


@asynccontextmanager
async def playing(folder: Path, url: str, token: str) -> AsyncIterator[None]:
    """It sets itself up while the demo is already being served, so as not to delay that."""

    def run() -> None:
        try:
            with rowtide.connect(url, token=token, origin="simulator") as db:
                for seconds in Stores(folder, db).steps():
                    if stop.wait(seconds):
                        return
        except (rowtide.Error, OSError) as error:
            logger.warning("The demo cannot set up its stores: %s", error)

    stop = threading.Event()
    running = asyncio.ensure_future(asyncio.to_thread(run))
    try:
        yield
    finally:
        # Its last step needs the server and the folder.
        stop.set()
        await running


class Stores:
    def __init__(self, folder: Path, db: rowtide.Connection) -> None:
        self._folder = folder
        self._db = db
        self._data = DataManager(db)
        self._chance = random.Random(1)

    def steps(self) -> Iterator[float]:
        """Gives the seconds to wait after each. Visitors may break anything, which is said once."""
        for _ in self._set_up():
            yield 0
        is_failing = False
        for number in itertools.count(1):
            began = time.monotonic()
            try:
                self._deliver(number)
                if number % _DATASETS_A_CHARGE == 2:
                    self._data.charge_now()
            except (rowtide.Error, OSError) as error:
                if not is_failing:
                    logger.warning("The demo cannot add a dataset: %s", error)
                is_failing = True
            else:
                is_failing = False
            yield _SECONDS_A_DATASET - (time.monotonic() - began)

    def _set_up(self) -> Iterator[None]:
        data = self._data
        data.install()
        yield
        self._db.execute(_RETENTIONS)
        yield
        for name, tier in STORES.items():
            # Hashed paths would leave an empty folder for nearly every file that has come and gone.
            naming = {"lfn2pfn_algorithm": "identity"}
            attributes: dict[str, Any] = {"tier": tier, "site": site_of(name), **naming}
            data.add_rse(name, str(self._folder / name), attributes=attributes, capacity=64 * _KIB**2)
            yield
        data.add_scope(OWNER, owner=OWNER)
        data.set_quota(OWNER, "tier=1", 48 * _KIB**2)
        data.charge_to(OWNER, OWNER)
        data.add_subscription("two-copies", filter=_FILTER, rules=[_RULE], account=OWNER)
        yield
        self._outgrow_a_quota()
        yield
        self._db.execute(data_metrics.SQL)
        yield

    def _outgrow_a_quota(self) -> None:
        """A rule that cannot be met is refused, so this one is made while its dataset is empty."""
        dataset = self._data.add_dataset(f"{OWNER}:reference", metadata={"kind": "reference"}).did
        self._data.set_quota(OWNER, _SMALL, 500 * _KIB)
        self._data.add_rule(dataset, copies=1, rses=_SMALL, account=OWNER)
        self._upload(dataset, [200 * _KIB] * 4, None)

    def _deliver(self, number: int) -> None:
        """The first ones are short-lived, so that there are soon deletions to see."""
        dataset = f"{OWNER}:reads.{number:06}"
        life = min(timedelta(seconds=_SECONDS_A_DATASET * number), _LONGEST_LIFE)
        self._upload(dataset, [self._chance.randint(50, 250) * _KIB for _ in range(_FILES)], life)
        self._data.set_metadata(dataset, {"kind": "reads", "run": number})
        self._data.close_collection(dataset)
        self._data.set_lifetime(dataset, life)

    def _upload(self, dataset: str, sizes: list[int], life: timedelta | None) -> None:
        with tempfile.TemporaryDirectory(dir=self._folder) as new:
            for part, size in enumerate(sizes, 1):
                Path(new, f"{dataset.partition(':')[2]}.part{part}").write_bytes(self._chance.randbytes(size))
            self._data.upload(new, rse=_BUFFER, scope=OWNER, dataset=dataset, lifetime=life)


def site_of(store: str) -> str:
    return store.partition("_")[0].lower()
