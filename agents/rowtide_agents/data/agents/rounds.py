"""What the agents share."""

import math
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, TypeAlias

import sqlalchemy as sa

from rowtide_agents.applications import Shift
from rowtide_agents.data.catalog.database import Catalog
from rowtide_agents.data.catalog.work import Work

Due: TypeAlias = Callable[[Work], datetime | None]


def catalog_of(shift: Shift) -> Catalog:
    assert isinstance(shift.database, Catalog)
    return shift.database


def earliest(work: Work, column: Any, *where: Any) -> datetime | None:
    first = sa.select(column).where(column.is_not(None), *where).order_by(column).limit(1)
    return work.execute(first).scalar()


def now_if_any(work: Work, *where: Any) -> datetime | None:
    return work.now if work.execute(sa.select(sa.exists().where(*where))).scalar() else None


def soonest(moments: Iterable[datetime | None]) -> datetime | None:
    return min(filter(None, moments), default=None)


def seconds_until(catalog: Catalog, due: Due) -> float:
    with catalog.reading() as work:
        moment = None if work.is_paused else due(work)
        return (moment - work.now).total_seconds() if moment else math.inf


class Clerk:
    """An agent whose work is all in the catalog. Each step is one transaction, so a crash loses nothing."""

    def __init__(self, due: Due, act: Callable[[Work], None], shift: Shift) -> None:
        self._due = due
        self._act = act
        self._catalog = catalog_of(shift)

    def step(self) -> float:
        if (seconds := seconds_until(self._catalog, self._due)) > 0:
            return seconds
        with self._catalog.writing() as work:
            if not work.is_paused:
                self._act(work)
        return 0

    def close(self) -> None:
        pass
