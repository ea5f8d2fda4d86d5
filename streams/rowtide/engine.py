"""The parts that one process needs to work with one log."""

from typing import Self

from rowtide.applications.databases import Databases
from rowtide.archives.reading import Archives
from rowtide.catalog import Catalog
from rowtide.coordination.heartbeats import Heartbeats
from rowtide.coordination.log_clock import LogClock
from rowtide.coordination.pauses import heeding_pauses
from rowtide.latest.stores import LatestStores
from rowtide.local.cache import Cache
from rowtide.log import Log, open_log
from rowtide.producers.presence import Presence
from rowtide.settings import Limits, Settings
from rowtide.sql.duck import Duck
from rowtide.sql.opening import open_duck
from rowtide.tuples.decoding import TupleReader


class Engine:
    def __init__(self, log: Log, catalog: Catalog, settings: Settings, limits: Limits | None = None) -> None:
        self.log = heeding_pauses(log, catalog.journal)
        self.catalog = catalog
        self.settings = settings
        self.limits = limits
        self.clock = LogClock(log)
        self.heartbeats = Heartbeats(log, self.clock)
        self.presence = Presence(log, self.clock)
        self.cache = Cache(log, catalog, settings.cache_dir)
        self.query_duck = open_duck(limits)
        self.batch_duck = open_duck(limits, per_batch=True)
        """For checks and filters on one batch, which must not queue behind the queries that wait for them."""
        self.view_duck = open_duck(limits, per_batch=True)
        """For views, so that they and subscriptions never stop each other's calls to make room."""
        self._sandbox: Duck | None = None
        self.tuples = TupleReader(catalog, self.batch_duck)
        self.latest = LatestStores(log, catalog, self.cache, self.tuples)
        self.archives = Archives(log, catalog)
        self.databases = Databases(self.log, catalog)

    @classmethod
    async def open(cls, settings: Settings, limits: Limits | None = None) -> Self:
        log = await open_log(settings.url, timeout=settings.timeout)
        try:
            engine = cls(log, await Catalog.open(log), settings, limits)
            await engine.forget_dropped()
        except BaseException:
            await log.close()
            raise
        return engine

    @property
    def bounded_duck(self) -> Duck:
        """For stored SQL that any command may come to run, which must end even where there are no limits."""
        if self.limits:
            return self.view_duck
        self._sandbox = self._sandbox or open_duck(Limits.load(), per_batch=True)
        return self._sandbox

    async def forget_dropped(self) -> None:
        """Remove what this machine holds of tables that have been dropped."""
        self.latest.close_idle()
        self.databases.close_dropped()
        await self.cache.forget_dropped()

    async def close(self) -> None:
        self.latest.close_idle()
        self.databases.close()
        await self.log.close()
        self.query_duck.close()
        self.batch_duck.close()
        self.view_duck.close()
        if self._sandbox:
            self._sandbox.close()
