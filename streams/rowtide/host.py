"""What all the sessions of one process share."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

from rowtide.access.access import Login
from rowtide.access.audit import Audit
from rowtide.engine import Engine
from rowtide.mediation.mediator import Mediator
from rowtide.metrics.evaluation import Evaluations
from rowtide.placement.query_log import QueryLog
from rowtide.publishing.committer import Committer
from rowtide.publishing.pooling import Pool
from rowtide.queries.one_time import OneTimeQueries
from rowtide.session import Session
from rowtide.settings import Limits, Settings
from rowtide.subscriptions.hub import Hub
from rowtide.survey.survey import Survey
from rowtide.system.listings import Listings
from rowtide.views.freshness import Freshness


class Host:
    def __init__(self, engine: Engine, limits: Limits | None) -> None:
        self.engine = engine
        self.limits = limits
        self.freshness = Freshness(engine)
        self.mediator = Mediator(engine)
        self.queries = OneTimeQueries(self.mediator, self.freshness, Listings(self).fill)
        self.pool = Pool()
        self.committer = Committer(engine)
        self.subscriptions = Hub(engine, self.freshness, self.queries)
        self.survey = Survey(engine)
        self.metrics = Evaluations(engine, self.queries)
        self.audit = Audit(self.session())
        self.query_log = QueryLog(engine, self.session())
        self.queries.watchers.append(self.query_log.note)

    @classmethod
    async def open(cls, settings: Settings, limits: Limits | None = None) -> Self:
        """A server gives `limits`, and its callers' SQL then runs in a sandbox."""
        return cls(await Engine.open(settings, limits), limits)

    @classmethod
    @asynccontextmanager
    async def borrowing(cls, engine: Engine) -> AsyncIterator[Self]:
        """For a part of a process that has only an engine, which stays open."""
        host = cls(engine, engine.limits)
        try:
            yield host
        finally:
            await host._close_own()

    def session(
        self,
        login: Login | None = None,
        *,
        database: str | None = None,
        origin: str | None = None,
        address: str | None = None,
    ) -> Session:
        """One request's, or that of a part of this process. It needs no closing."""
        return Session(self, login, database, origin, address)

    async def close(self) -> None:
        await self._close_own()
        await self.engine.close()

    async def _close_own(self) -> None:
        await self.audit.close()
        await self.query_log.close()
        await self.survey.close()
        await self.subscriptions.close()
        await self.queries.close()
        await self.freshness.close()
        await self.mediator.close()
        await self.pool.close()
        await self.committer.close()
