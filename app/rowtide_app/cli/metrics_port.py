"""A worker's own port for Prometheus, which takes no token."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from prometheus_client import REGISTRY, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from rowtide.concurrency.tasks import cancel_all
from rowtide.engine import Engine
from rowtide.errors import SettingsError
from rowtide.metrics.evaluation import PATIENCE_SECONDS
from rowtide.survey.survey import Survey
from rowtide_agents.metrics import WorkerMetrics, of_deployment


class _Scrapes(Collector):
    """They come on the HTTP server's threads, and are measured on the worker's loop."""

    def __init__(self, engine: Engine, own: WorkerMetrics) -> None:
        self._engine = engine
        self._own = own
        self._survey = Survey(engine)
        self._loop = asyncio.get_running_loop()
        self._measuring: set[asyncio.Task[list[Metric]]] = set()
        self._is_open = True

    def describe(self) -> Iterable[Metric]:
        """Or else registering would collect, and the loop would wait for itself."""
        return ()

    def collect(self) -> Iterable[Metric]:
        return [*self._own.collect(), *asyncio.run_coroutine_threadsafe(self._measure(), self._loop).result()]

    async def _measure(self) -> list[Metric]:
        if not self._is_open:
            return []
        task = asyncio.create_task(of_deployment(self._engine, self._survey, PATIENCE_SECONDS))
        self._measuring.add(task)
        await asyncio.wait([task])
        self._measuring.remove(task)
        return [] if task.cancelled() else task.result()

    async def close(self) -> None:
        """No look may outlast the engine."""
        self._is_open = False
        await cancel_all(self._measuring)
        await self._survey.close()


@asynccontextmanager
async def serving_metrics(engine: Engine, own: WorkerMetrics, host: str, port: int) -> AsyncIterator[None]:
    REGISTRY.register(scrapes := _Scrapes(engine, own))
    try:
        start_http_server(port, host)
    except OSError as error:
        raise SettingsError(f"Cannot serve metrics on port {port}: {error.strerror}.") from None
    try:
        yield
    finally:
        REGISTRY.unregister(scrapes)
        await scrapes.close()
