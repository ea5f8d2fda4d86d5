"""What Prometheus is told of tables, agents and workers."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rowtide.concurrency.tasks import cancel_all
from rowtide.engine import Engine
from rowtide.errors import Error, OpenTransaction, TopicGone
from rowtide.survey.survey import Survey
from rowtide_agents.holds import holds
from rowtide_agents.idleness import lag_of
from rowtide_agents.placement.metrics import compliance_families

_HOLD_SECONDS = 1

logger = logging.getLogger("rowtide.metrics")


class WorkerMetrics(Collector):
    """What only a worker knows. Each figure is by agent name."""

    def __init__(self) -> None:
        self.held: Mapping[str, int] = {}
        self.failures = Counter[str]()

    def collect(self) -> Iterator[Metric]:
        yield _gauge("retention_held_offsets", "Expired input kept for the agent.", "agent", self.held)
        yield _counter("agent_failures", "Failures of the agent's tasks here.", "agent", self.failures)


class _Part(NamedTuple):
    families: list[Metric]
    is_whole: bool = True


async def of_deployment(engine: Engine, survey: Survey, patience: float) -> list[Metric]:
    """What any process can tell from the log, as far as it can in so many seconds."""

    async def measure(part: Callable[[Engine, Survey], Awaitable[_Part]]) -> _Part:
        await engine.catalog.refresh()
        return await part(engine, survey)

    parts = _of_workers, _of_agents, _of_tables, _of_policies, _of_connectors
    tasks, families, is_whole = [asyncio.create_task(measure(part)) for part in parts], [], True
    try:
        await asyncio.wait(tasks, timeout=patience)
    finally:
        await cancel_all(tasks)
    for task in tasks:
        if task.cancelled() or isinstance(task.exception(), Error):
            logger.warning(
                "Some metrics are missing: %s", "too slow" if task.cancelled() else task.exception()
            )
            is_whole = False
        else:
            families += task.result().families
            is_whole &= task.result().is_whole
    description = "1, or 0 if some figures could not be measured in time."
    return [*families, GaugeMetricFamily("rowtide_survey_complete", description, is_whole)]


async def _of_workers(engine: Engine, survey: Survey) -> _Part:
    return _Part(
        [GaugeMetricFamily("rowtide_workers", "Workers that are alive.", len(await survey.workers()))]
    )


async def _of_agents(engine: Engine, survey: Survey) -> _Part:
    agents = (await survey.agents()).values()
    states = GaugeMetricFamily("rowtide_agent_state", "1, with its state.", labels=["agent", "kind", "state"])
    for agent in agents:
        states.add_metric([agent.duty.name, agent.duty.kind, agent.state], 1)
    lags = {agent.duty.name: agent.lag for agent in agents if agent.duty.kind != "source"}
    for hold in holds(engine.catalog):
        lags[hold.name] = None
        with suppress(TimeoutError, OpenTransaction, TopicGone):
            async with asyncio.timeout(_HOLD_SECONDS):
                lags[hold.name] = await lag_of(engine.log, hold)
    sizes = {agent.duty.name: agent.state_bytes for agent in agents}
    families = [
        states,
        _gauge("agent_lag_offsets", "Input that the agent has yet to commit.", "agent", lags),
        _gauge("agent_state_bytes", "The size of its state.", "agent", sizes),
    ]
    return _Part(families, None not in lags.values())


async def _of_tables(engine: Engine, survey: Survey) -> _Part:
    names = {table.id: str(table.name) for table in engine.catalog.tables()}
    flows, counts = await asyncio.gather(survey.flows(), survey.suspended())
    tuples = {name: flows[each].tuples if each in flows else None for each, name in names.items()}
    suspended = {name: counts.get(each) for each, name in names.items()}
    families = [
        _counter("table_tuples", "Appended, however they were published.", "table", tuples),
        _gauge("suspense_entries", "Waiting to be settled.", "table", suspended),
    ]
    return _Part(families, None not in (*tuples.values(), *suspended.values()))


async def _of_policies(engine: Engine, survey: Survey) -> _Part:
    return _Part(await compliance_families(engine))


async def _of_connectors(engine: Engine, survey: Survey) -> _Part:
    """Their errors are left out, since those may quote rows."""
    labels = ["connector", "role"]
    state = GaugeMetricFamily("rowtide_connector_state", "1, with its state.", labels=[*labels, "state"])
    lag = GaugeMetricFamily(
        "rowtide_connector_lag", "What it has yet to read, in its own unit.", labels=labels
    )
    retained = GaugeMetricFamily(
        "rowtide_source_retained_bytes", "What a database keeps for it, such as WAL.", labels=labels
    )
    for each in await survey.connectors():
        names = [each.connector.name, each.connector.role]
        state.add_metric([*names, each.state], 1)
        for family, figure in zip((lag, retained), each.backlog, strict=True):
            if figure is not None:
                family.add_metric(names, figure)
    return _Part([state, lag, retained])


def _gauge(name: str, description: str, label: str, figures: Mapping[str, int | None]) -> Metric:
    return _filled(GaugeMetricFamily(f"rowtide_{name}", description, labels=[label]), figures)


def _counter(name: str, description: str, label: str, figures: Mapping[str, int | None]) -> Metric:
    return _filled(CounterMetricFamily(f"rowtide_{name}", description, labels=[label]), figures)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, figures: Mapping[str, int | None]) -> Metric:
    for label, figure in list(figures.items()):
        if figure is not None:
            family.add_metric([label], figure)
    return family
