"""What an application is written with.

An `Application` is tables, and one step that keeps some of them from the others. A `Service` has a SQL
database of its own, whose changes fill its tables, and duties that work on that.
"""

from rowtide.applications.databases import OwnDatabase, Site, Unpublished
from rowtide_agents.applications.helping import catch_up, stand_in
from rowtide_agents.applications.service import Duty, Post, Service, Shift
from rowtide_agents.applications.store import Store
from rowtide_agents.applications.turn import Application, Arrivals, Reference, Suspension, Turn

__all__ = [
    "Application",
    "Arrivals",
    "Duty",
    "OwnDatabase",
    "Post",
    "Reference",
    "Service",
    "Shift",
    "Site",
    "Store",
    "Suspension",
    "Turn",
    "Unpublished",
    "catch_up",
    "stand_in",
]
