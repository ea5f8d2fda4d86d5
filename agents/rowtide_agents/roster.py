"""The agents that the catalog calls for."""

from typing import Any, TypeAlias

from rowtide.catalog.applications import Installed
from rowtide.engine import Engine
from rowtide_agents.applications.agent import ApplicationAgent
from rowtide_agents.applications.duty import DutyAgent
from rowtide_agents.applications.relay import RelayAgent
from rowtide_agents.archives.agent import ArchiveAgent
from rowtide_agents.connectors import ConnectorAgent
from rowtide_agents.latest import LatestAgent
from rowtide_agents.steps import Exporter, Gatherer, SelfDriven
from rowtide_agents.views.agent import view_agents

AnyAgent: TypeAlias = Gatherer[Any] | Exporter | SelfDriven


def built_in_agents(engine: Engine, *, hurried: bool = False) -> list[AnyAgent]:
    """`hurried` is for a worker that is about to stop."""
    catalog = engine.catalog
    return [
        *(LatestAgent(engine, table) for table in catalog.tables()),
        *view_agents(engine),
        *(ArchiveAgent(engine, each, hurried=hurried) for each in catalog.archives.all()),
        *(agent for each in catalog.applications.all() for agent in _of_application(engine, each)),
        *(ConnectorAgent(engine, each) for each in catalog.connectors.all() if each.state == "ready"),
    ]


def _of_application(engine: Engine, application: Installed) -> list[AnyAgent]:
    if not application.has_database:
        return [ApplicationAgent(engine, application)]
    return [
        RelayAgent(engine, application),
        *(DutyAgent(engine, application, each) for each in application.duties),
    ]
