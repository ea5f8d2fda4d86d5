"""Reads the log underneath, and tells of it in the original's offsets."""

from collections.abc import Mapping

import numpy as np

from rowtide.errors import PositionLost
from rowtide.log.bare import BareBatch
from rowtide.log.interface import Batch, Partition, Positions, Reader
from rowtide.log.progress import Progress
from rowtide.log.restored.batch import MARK, RestoredBatch, marks_of
from rowtide.log.restored.places import Places

_NO_MARKS = np.empty(0, MARK)


class RestoredReader(Progress):
    def __init__(
        self,
        stored: Reader,
        places: Mapping[Partition, Places],
        start: Positions,
        until: Positions | None,
        stored_until: Positions,
        lost: Positions,
    ) -> None:
        """`places` has the partitions that were restored, and `lost` the starts that cannot be read from."""
        super().__init__(start, until)
        self._stored = stored
        self._places = places
        self._shown = {each.partition: partition for partition, each in places.items()}
        self._stored_until = stored_until
        self._lost = lost

    async def read(self, timeout: float | None = None) -> list[Batch]:
        for partition in self._lost.keys() & self._unfinished():
            raise PositionLost(
                f"Position {self._lost[partition]} of {partition} was trimmed, "
                "or is later than the backup that the log was restored from."
            )
        batches = self._crossings()
        while not batches and not self.finished:
            before, stored = self._stored.positions, await self._stored.read(timeout)
            shown = (self._translated(batch, before[batch.partition]) for batch in stored)
            batches = [batch for batch in shown if batch.next_offset > self._positions[batch.partition]]
            if not stored:
                break
        self._positions.update((batch.partition, batch.next_offset) for batch in batches)
        return batches

    def _crossings(self) -> list[Batch]:
        """Moves over offsets that have no record, and so no counterpart underneath."""
        stored = self._stored.positions
        reached = {
            each: self._reached(each, stored[places.partition]) for each, places in self._places.items()
        }
        return [BareBatch(each, at) for each, at in reached.items() if at > self._positions[each]]

    def _translated(self, stored: Batch, before: int) -> Batch:
        if (partition := self._shown.get(stored.partition)) is None:
            return stored
        places = self._places[partition]
        marks = marks_of(stored, places.seam) if before < places.seam.joint else _NO_MARKS
        batch = RestoredBatch(partition, stored, places.seam, marks)
        last = int(marks["offset"][-1]) + 1 if len(marks) else 0
        batch.next_offset = max(last, self._reached(partition, stored.next_offset))
        if last == batch.next_offset:
            places.remember(last, stored.next_offset)
        return batch

    def _reached(self, partition: Partition, stored: int) -> int:
        """The position, where it does not depend on the last record read. Otherwise 0."""
        places = self._places[partition]
        if self._until is not None and stored >= self._stored_until[places.partition]:
            return self._until[partition]
        return places.seam.shown(stored) if stored >= places.seam.joint else 0
