"""What a job costs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from functools import lru_cache
from itertools import product
from typing import Any

from rowtide_agents.accounting.jobs import Size, Terms
from rowtide_agents.accounting.tables import ANY

ZERO = Decimal(0)
LEAST_CREDIT = Decimal("0.000001")
MOST_CHARGE = Decimal(10**15)

_DEFAULTS = {"cpu": Decimal(1), "gpu": ZERO, "memory": ZERO, "disk": ZERO}
_GIBIBYTE = 2**30
_HOUR = 3600


class Rates:
    """A price is in credits an hour, for a processor, a GPU, or a GiB of memory or disk."""

    def __init__(self, rows: Iterable[Mapping[str, Any]]) -> None:
        self._dated = defaultdict[tuple[str, str, str], list[tuple[date, Decimal]]](list)
        for row in rows:
            self._dated[row["resource"], row["machine"], row["queue"]].append((row["since"], row["price"]))
        self._prices = lru_cache(50_000)(self._find_prices)

    def cost(self, terms: Terms, size: Size) -> Decimal:
        """Rounded once, half to even."""
        cpu, gpu, memory, disk = self._prices(terms.machine, terms.queue, terms.day)
        hourly = cpu * size.processors + gpu * size.gpus
        if memory or disk:
            hourly += (memory * size.memory_bytes + disk * size.disk_bytes) / _GIBIBYTE
        return (hourly * size.wall_seconds / _HOUR).quantize(LEAST_CREDIT)

    def _find_prices(self, machine: str, queue: str, day: date) -> tuple[Decimal, ...]:
        return tuple(self._price(resource, machine, queue, day) for resource in _DEFAULTS)

    def _price(self, resource: str, machine: str, queue: str, day: date) -> Decimal:
        for scope in product((machine, ANY), (queue, ANY)):
            if begun := [each for each in self._dated.get((resource, *scope), ()) if each[0] <= day]:
                return max(begun)[1]
        return _DEFAULTS[resource]
