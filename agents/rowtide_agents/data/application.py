"""Data management as the platform hosts it: a catalog, the tables that it is published to, and the agents."""

from functools import partial

from rowtide_agents.applications import Post, Service
from rowtide_agents.data.agents import auditor, deletions, judge, meter, transfers, transmogrifier, undertaker
from rowtide_agents.data.agents.conveyor import Conveyor
from rowtide_agents.data.agents.reaper import Reaper
from rowtide_agents.data.agents.rounds import Clerk
from rowtide_agents.data.catalog.database import Catalog
from rowtide_agents.data.catalog.mapping import KINDS
from rowtide_agents.data.keeping.rule_states import restate

NAME = "data"

_PUBLISHED = [kind.layout for kind in KINDS.values() if kind.layout.is_published]
_DUES = {
    "judge": judge.due,
    "transmogrifier": transmogrifier.due,
    "conveyor": transfers.due,
    "reaper": deletions.due,
    "undertaker": undertaker.due,
    "auditor": auditor.due,
    "meter": meter.due,
}

open_catalog = partial(Catalog, before_commit=restate, dues=_DUES)

# Every agent watches `events`, which tells of a pause's end.
DATA = Service(
    format=1,
    statements=[layout.statement for layout in _PUBLISHED],
    outputs=[layout.name for layout in _PUBLISHED],
    database=open_catalog,
    duties={
        "judge": Post(partial(Clerk, judge.due, judge.act), ["rules", "events"]),
        "transmogrifier": Post(
            partial(Clerk, transmogrifier.due, transmogrifier.act),
            ["files", "collections", "metadata", "subscriptions", "events"],
            rest_seconds=0.25,
        ),
        "conveyor": Post(Conveyor, ["transfers", "events"]),
        "reaper": Post(Reaper, ["replicas", "rses", "events"], rest_seconds=0.25),
        "undertaker": Post(
            partial(Clerk, undertaker.due, undertaker.act),
            ["files", "collections", "events"],
            rest_seconds=0.5,
        ),
        # Its rest between parts leaves the stores and the worker to more pressing work.
        "auditor": Post(auditor.Auditor, ["events"], rest_seconds=0.5),
        "meter": Post(meter.Meter, ["events"], rest_seconds=1),
    },
)
