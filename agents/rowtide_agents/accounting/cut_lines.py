"""Takes a last line that was cut off out of suspense, once more of it has been read."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import rowtide
from rowtide.aio import Connection
from rowtide.output.forms import Row
from rowtide_agents.accounting.tables import NAME
from rowtide_connectors.schedulers.lines import UNENDED, supersedes
from rowtide_connectors.schedulers.readings import Reading

_JOBS = f"{NAME}.jobs"
_WAITING = (
    f"SELECT id, source, position, value FROM suspense({_JOBS}) WHERE stage = 'read' AND ends_with(reason, ?)"
)


class CutLines:
    def __init__(self, db: Connection) -> None:
        self._db = db
        self._by_file: dict[str, list[Row]] | None = None
        """Asking reads all of suspense, so it is not done for each chunk."""

    async def settle(self, chunk: Sequence[Reading]) -> None:
        """The chunk has been published."""
        if self._by_file is None:
            self._by_file = defaultdict(list)
            # An account that may not settle them can still collect.
            with suppress(rowtide.Forbidden):
                for entry in await self._db.latest(_WAITING, [UNENDED]):
                    self._by_file[entry["source"]].append(entry)
        for reading in chunk:
            entries = self._by_file.get(reading.file, [])
            for entry in [each for each in entries if supersedes(reading, each["position"], each["value"])]:
                entries.remove(entry)
                with suppress(rowtide.Forbidden, rowtide.NotFound):
                    await self._db.discard_suspense(_JOBS, [entry["id"]])
        if any(reading.bad[-1].reason.endswith(UNENDED) for reading in chunk if reading.bad):
            self._by_file = None
