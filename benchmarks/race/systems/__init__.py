"""The systems that race."""

from benchmarks.race.systems.entrant import Entrant
from benchmarks.race.systems.ours import Rowtide

SYSTEMS: dict[str, type[Entrant]] = {"rowtide": Rowtide}
