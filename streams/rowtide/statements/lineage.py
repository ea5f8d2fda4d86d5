"""SHOW LINEAGE: what reads what, and how each is doing."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, cast

import pyarrow as pa

from rowtide.access.access import Access
from rowtide.catalog import Catalog, Table
from rowtide.connectors.finding import find
from rowtide.connectors.protocol import Source
from rowtide.connectors.status import Status
from rowtide.errors import NotFound
from rowtide.metrics.evaluation import Outcome
from rowtide.results import Result
from rowtide.survey.agents import AgentStatus
from rowtide.survey.tables import Upkeeps
from rowtide.system.producers import Listed, Registry
from rowtide.views.progress import sources_of
from rowtide_schemas.table import TableName

if TYPE_CHECKING:
    from rowtide.session import Session

_SCHEMA = pa.schema(
    dict.fromkeys(("id", "name", "kind", "state"), pa.string())
    | {"lag": pa.int64(), "lag_unit": pa.string(), "error": pa.string(), "reads": pa.list_(pa.string())}
)
_MOST_DRAWN = 12
"""Of one table's producers, and of its copies."""


class _Node(NamedTuple):
    kind: str
    name: str
    reads: Sequence[str] = ()
    state: str | None = None
    lag: int | None = None
    error: str | None = None
    lag_unit: str | None = "offsets"
    within: str = ""
    """What its name is unique in, with a slash."""

    @property
    def id(self) -> str:
        return f"{self.kind}:{self.within}{self.name}"


async def lineage(session: "Session") -> Result:
    """Sources, archives, sinks, metrics and applications are for admins."""
    survey, access, graph = session.host.survey, session.access, _Graph(session.engine.catalog)
    connectors, outcomes = (
        (await survey.connectors(), await session.host.metrics.glance()) if access.is_admin else ([], [])
    )
    nodes = [*graph.tables(access, await survey.upkeeps(access), connectors)]
    if foreign := [table for table in access.tables(foreign=True) if table.is_foreign]:
        nodes += _foreign(foreign, await (await Registry.of(session)).foreign())
    if access.is_admin:
        agents = await survey.agents()
        nodes += graph.applications(agents)
        nodes += [*graph.archives(agents), *graph.connectors(connectors), *graph.metrics(outcomes)]
    ids = {node.id for node in nodes}
    rows = [
        node._asdict()
        | {
            "id": node.id,
            "lag_unit": None if node.lag is None else node.lag_unit,
            "reads": sorted(ids.intersection(node.reads)),
        }
        for node in nodes
    ]
    return Result(_SCHEMA, [pa.RecordBatch.from_pylist(rows, _SCHEMA)])


class _Graph:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def tables(self, access: Access, upkeeps: Upkeeps, connectors: Sequence[Status]) -> Iterator[_Node]:
        filled_by = defaultdict[str, list[str]](list)
        for connector, *_ in connectors:
            for table_id in connector.feeds.values():
                filled_by[table_id].append(_Node(connector.role, connector.name).id)
        for application in self._catalog.applications.all():
            for table in application.outputs.values():
                filled_by[table.id].append(_Node("application", application.name).id)
        for table in access.tables():
            with suppress(NotFound):
                reads, (state, lag, _, error) = filled_by[table.id], upkeeps.of(table)
                if table.is_view and access.may("SELECT", table):
                    for generation in self._catalog.views.of(table).generations:
                        reads += [_bare(source).id for source in sources_of(self._catalog, generation)]
                yield _bare(table)._replace(reads=reads, state=state, lag=lag, error=error)

    def archives(self, agents: Mapping[str, AgentStatus]) -> Iterator[_Node]:
        for archive in self._catalog.archives.all():
            node = _Node("archive", archive.name, self._ids([archive.table_name]))
            agent = agents.get(archive.agent_id)
            yield node._replace(state=agent.state, lag=agent.lag, error=agent.error) if agent else node

    def applications(self, agents: Mapping[str, AgentStatus]) -> Iterator[_Node]:
        for application in self._catalog.applications.all():
            read = (*application.streams.values(), *application.references.values())
            node = _Node("application", application.name, [_bare(table).id for table in read])
            ids = [application.agent_id, *(application.duty(each).agent_id for each in application.duties)]
            found = [agents[each] for each in ids if each in agents]
            agent = min(found, key=lambda each: (not each.error, each.state == "running"), default=None)
            yield node._replace(state=agent.state, lag=found[0].lag, error=agent.error) if agent else node

    def connectors(self, statuses: Sequence[Status]) -> Iterator[_Node]:
        for connector, state, backlog, error in statuses:
            reads = self._ids([connector.reading.table_name] if connector.reading else [])
            node = _Node(connector.role, connector.name, reads, state, backlog.lag, error)
            # A source that has told its lag is installed.
            if connector.role == "source" and backlog.lag is not None:
                node = node._replace(lag_unit=cast(type[Source], find(connector.kind, "source")).lag_unit)
            yield node

    def metrics(self, outcomes: Sequence[Outcome]) -> Iterator[_Node]:
        known = {outcome.metric.id: outcome for outcome in outcomes}
        for metric in self._catalog.metrics.all():
            node, outcome = _Node("metric", metric.name, self._ids(metric.tables)), known.get(metric.id)
            yield node._replace(state=outcome.state, error=outcome.error) if outcome else node

    def _ids(self, names: Sequence[TableName]) -> list[str]:
        return [_bare(table).id for table in map(self._catalog.find, names) if table]


def _foreign(tables: Sequence[Table], listed: Sequence[Listed]) -> Iterator[_Node]:
    """A foreign table reads its producers, and its copies read it."""
    groups = defaultdict[tuple[str, str], list[Listed]](list)
    for each in listed:
        groups[each.table, each.kind if each.kind in ("replica", "cache") else "producer"].append(each)
    for table in map(_bare, tables):
        producers = list(_some(table, "producer", groups[table.name, "producer"]))
        yield from producers
        yield table._replace(reads=[each.id for each in producers])
        for kind in ("replica", "cache"):
            yield from (
                each._replace(reads=[table.id]) for each in _some(table, kind, groups[table.name, kind])
            )


def _some(table: _Node, kind: str, listed: Sequence[Listed]) -> Iterator[_Node]:
    """Those in trouble come first, and one node stands for any that are too many."""
    ranked, within = sorted(listed, key=lambda each: each.state not in ("down", "lapsed")), f"{table.name}/"
    yield from (_Node(kind, each.name, state=each.state, within=within) for each in ranked[:_MOST_DRAWN])
    if others := len(ranked[_MOST_DRAWN:]):
        yield _Node(kind, f"{others:,} more", within=within)


def _bare(table: Table) -> _Node:
    return _Node(table.kind, str(table.name))
