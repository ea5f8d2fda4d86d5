"""What a server tells Prometheus. In its own metrics no label holds a caller's text."""

import asyncio
import time
from collections import Counter as Tally
from collections.abc import Iterable, Iterator
from contextlib import suppress
from http import HTTPMethod
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rowtide.access.grants import METRICS
from rowtide.catalog import Table
from rowtide.engine import Engine
from rowtide.metrics.evaluation import PATIENCE_SECONDS
from rowtide_agents.metrics import WorkerMetrics, of_deployment
from rowtide_app.http.auth import Caller
from rowtide_app.http.sql_metrics import sql_families

_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 300)
_SHARE_OF_TIMEOUT = 0.8
_LONGEST_WAIT_SECONDS = 60
_TEXT: dict[int | str, dict[str, Any]] = {200: {"content": {"text/plain": {}}}}
_METHODS = frozenset(HTTPMethod.__members__)

router = APIRouter(tags=["operations"])


class Metrics(Collector):
    def __init__(self, engine: Engine) -> None:
        # Or each series would have a twin, which says when it was first counted.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        self.requests = Counter(
            "rowtide_http_requests", "Requests answered.", ["method", "route", "status"], registry=registry
        )
        self.errors = Counter(
            "rowtide_http_errors", "Answers with a status of 400 or more.", ["route"], registry=registry
        )
        self.latency = Histogram(
            "rowtide_http_request_seconds",
            "Time until the response began.",
            ["route"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self.received = Counter("rowtide_http_received_bytes", "Of request bodies.", registry=registry)
        self.sent = Counter("rowtide_http_sent_bytes", "Of response bodies.", registry=registry)
        self.subscriptions = Gauge("rowtide_subscriptions", "Open on this server.", registry=registry)
        self.worker: WorkerMetrics | None = None
        self._engine = engine
        self._published = Tally[str]()
        ProcessCollector(registry=registry)
        registry.register(self)

    def count_published(self, table: Table, tuples: int) -> None:
        self._published[table.id] += tuples

    def collect(self) -> Iterator[Metric]:
        """For the tables that exist now."""
        published = CounterMetricFamily("rowtide_published_tuples", "Through this server.", labels=["table"])
        for table in self._engine.catalog.tables():
            published.add_metric([str(table.name)], self._published[table.id])
        yield published
        if self.worker:
            yield from self.worker.collect()


class Metering:
    """Counts each request as its response begins, since a subscription's never ends."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        metrics, began = self._metrics, time.perf_counter()

        async def receive_counting() -> Message:
            message = await receive()
            metrics.received.inc(len(message.get("body", b"")))
            return message

        async def send_counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._count(scope, message["status"], time.perf_counter() - began)
            else:
                metrics.sent.inc(len(message.get("body", b"")))
            await send(message)

        await self._app(scope, receive_counting, send_counting)

    def _count(self, scope: Scope, status: int, seconds: float) -> None:
        method = scope["method"] if scope["method"] in _METHODS else "other"
        route = scope["root_path"] + scope["route"].path if "route" in scope else "none"
        self._metrics.requests.labels(method, route, status).inc()
        self._metrics.latency.labels(route).observe(seconds)
        if status >= 400:
            self._metrics.errors.labels(route).inc()


def metrics_of(request: Request) -> Metrics:
    metrics: Metrics = request.app.state.metrics
    return metrics


@router.get("/metrics", response_class=Response, responses=_TEXT)
async def scrape(request: Request, caller: Caller) -> Response:
    """Prometheus metrics, for an admin or an account with SELECT ON ALL METRICS."""
    caller.access.require("SELECT", METRICS)
    surveyed = await of_deployment(caller.engine, caller.host.survey, _patience(request))
    return await _exposed([*metrics_of(request).registry.collect(), *surveyed])


@router.get("/metrics/sql", response_class=Response, responses=_TEXT)
async def scrape_sql(request: Request, caller: Caller) -> Response:
    """The series of every `CREATE METRIC`, for the same callers. Any server gives the same, so scrape one."""
    caller.access.require("SELECT", METRICS)
    return await _exposed(sql_families(await caller.host.metrics.all(_patience(request))))


def _patience(request: Request) -> float:
    """How long a scrape may wait for figures, and still be answered in time."""
    with suppress(KeyError, ValueError):
        if (timeout := float(request.headers["X-Prometheus-Scrape-Timeout-Seconds"])) > 0:
            return min(_SHARE_OF_TIMEOUT * timeout, _LONGEST_WAIT_SECONDS)
    return PATIENCE_SECONDS


class _Collected(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


async def _exposed(families: Iterable[Metric]) -> Response:
    text = await asyncio.to_thread(generate_latest, _Collected(families))
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")
