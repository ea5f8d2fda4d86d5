"""What an application is written with: tables, and one step that keeps some of them from the others."""

from rowtide_agents.applications.helping import catch_up
from rowtide_agents.applications.store import Store
from rowtide_agents.applications.turn import Application, Arrivals, Reference, Suspension, Turn

__all__ = ["Application", "Arrivals", "Reference", "Store", "Suspension", "Turn", "catch_up"]
