"""Caches of foreign tables. The catalog says which there are, and each machine keeps its own rows."""

from rowtide.mediation.caches.caches import Caches
from rowtide.mediation.caches.status import CacheStatus

__all__ = ["CacheStatus", "Caches"]
