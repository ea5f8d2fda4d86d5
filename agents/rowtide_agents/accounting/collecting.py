"""Takes a machine's logs into the table of jobs, through any connection."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

import rowtide
from rowtide.suspense.entries import id_of
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.accounting.cut_lines import CutLines
from rowtide_agents.accounting.oversight import count_waiting
from rowtide_agents.accounting.stored_jobs import stored_jobs
from rowtide_agents.accounting.tables import NAME
from rowtide_connectors.schedulers.machine import Given, Machine
from rowtide_connectors.schedulers.paths import STANDARD_INPUT, files_of, read_files
from rowtide_connectors.schedulers.readings import Reading, chunks
from rowtide_connectors.schedulers.repeats import sift
from rowtide_connectors.schedulers.watch import FINISHED_AFTER_SECONDS, POLL_SECONDS, Watch

_JOBS = f"{NAME}.jobs"
_SAMPLED_JOBS = 500
_FEW_JOBS = 20_000
_SECONDS_FOR_FEW, _SECONDS_FOR_MANY = 5, 0.25


class CollectionPaused(rowtide.Error):
    """Nothing has been read."""


@dataclass
class Tally:
    read: int = 0
    """The sum of the next four."""
    jobs: int = 0
    repeats: int = 0
    others: int = 0
    suspended: int = 0
    corrections: int = 0
    """They are among the jobs."""
    waiting: int = 0
    """How many jobs, of this log or another, wait in suspense after it."""
    is_charging: bool = False
    """A worker has not got to the end of them, so more may come to wait."""
    units: set[str] = field(default_factory=set)
    """What was counted: lines, records or steps."""
    refusals: list[str] = field(default_factory=list)
    """Why each file that was refused was."""


class Collector:
    def __init__(
        self,
        centre: Centre,
        machine: str,
        *,
        format: str | None = None,
        columns: str | None = None,
        timezone: str | None = None,
        replace: bool = False,
    ) -> None:
        """What is not given comes from the machine's row. With `replace`, a conflict is a correction."""
        self.tally = Tally()
        self._centre, self._db, self._replace = centre, centre.db, replace
        self._machine = Machine(Given(machine, format, columns, timezone))
        self._cut_lines = CutLines(self._db)
        self._is_named_rightly = False

    async def ingest(self, paths: Sequence[str | Path]) -> Tally:
        """Publish what is new in these files and folders. `charge` then charges it."""
        files = await asyncio.to_thread(files_of, list(map(str, paths)))
        if await self._centre.is_paused("collection"):
            raise CollectionPaused(
                "Collection is paused, so nothing was read. To go on: rowtide accounting resume collection"
            )
        unread = chunks(read_files(files, await self._consult(), self.tally.refusals.append))
        while chunk := await asyncio.to_thread(next, unread, None):
            await self._publish(chunk)
        return self.tally

    async def charge(self) -> None:
        """And count those that wait. A worker is waited for only where it will soon be done."""
        await self._centre.catch_up()
        if (tally := self.tally).jobs:
            tally.is_charging = True
            with suppress(TimeoutError):
                async with asyncio.timeout(
                    _SECONDS_FOR_FEW if tally.jobs <= _FEW_JOBS else _SECONDS_FOR_MANY
                ):
                    tally.is_charging = bool((await self._db.latest(f"FROM {NAME}.progress")).warnings)
            tally.waiting = await count_waiting(self._centre)

    async def follow(
        self,
        paths: Sequence[str | Path],
        tell: Callable[[str], None] = lambda message: None,
        finished_after: float = FINISHED_AFTER_SECONDS,
    ) -> None:
        """Ingest and charge until it is cancelled. It begins with what is there."""
        if STANDARD_INPUT in paths:
            raise rowtide.InputError("Standard input cannot be followed. Name a file or a folder.")
        watches = [Watch(Path.cwd() / path, {}, finished_after) for path in paths]
        charged = 0
        while True:
            if any([await self._take(watch, tell) for watch in watches]):
                continue
            if charged != self.tally.jobs:
                charged = self.tally.jobs
                await self._centre.catch_up()
            await asyncio.sleep(max(watch.rest_seconds for watch in watches))

    async def _take(self, watch: Watch, tell: Callable[[str], None]) -> bool:
        """Returns whether there was anything new."""
        chunk = await asyncio.to_thread(watch.read, await self._consult())
        if chunk and await self._centre.is_paused("collection"):
            watch.rewind()
            tell("Collection is paused. Waiting.")
            while await self._centre.is_paused("collection"):  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)
            tell("Collection goes on.")
            return True
        if chunk:
            await self._publish(chunk)
        watch.keep()
        return bool(chunk)

    async def _consult(self) -> Machine:
        rows = await self._db.latest(f"SELECT * FROM {NAME}.machines WHERE name = ?", [self._machine.name])
        self._machine = self._machine.with_row(next(iter(rows), None))
        return self._machine

    async def _publish(self, chunk: list[Reading]) -> None:
        loop = asyncio.get_running_loop()

        def lookup(columns: Sequence[str], run_ids: list[str]) -> pa.Table:
            return asyncio.run_coroutine_threadsafe(stored_jobs(self._db, columns, run_ids), loop).result()

        sifted = await asyncio.to_thread(sift, chunk, lookup, replace=self._replace)
        if sifted.batches and not self._is_named_rightly:
            await self._require_no_twin(chunk)
        published, suspended = (
            await self._db.publish(_JOBS, sifted, on_error="suspend") if sifted.batches else (0, 0)
        )
        tally = self.tally
        tally.read += sum(len(each.jobs) + each.others + len(each.bad) for each in chunk)
        tally.jobs += published - sifted.completed
        tally.repeats += sifted.repeats
        tally.others += sum(each.others for each in chunk)
        tally.suspended += suspended
        tally.corrections += len(sifted.corrections)
        tally.units.update(each.unit for each in chunk)
        if sifted.corrections:
            await self._settle(sifted.corrections)
        await self._cut_lines.settle(chunk)

    async def _require_no_twin(self, chunk: list[Reading]) -> None:
        """A slip in a new machine's name would charge another's jobs again."""
        name, jobs = self._machine.name, [each.jobs for each in chunk if len(each.jobs)]
        if self._machine.row or not jobs:
            return
        charged = await self._db.latest(f"SELECT DISTINCT machine FROM {NAME}.usage")
        if (others := {row["machine"] for row in charged}) and name not in others:
            # Of an export that only overlaps the last, any few may be the ones.
            runs = pa.concat_batches([each.select(["run_id", "fingerprint"]) for each in jobs])
            sample = runs[:: 1 + len(runs) // _SAMPLED_JOBS].to_pylist()
            twins = {
                other + run["run_id"].removeprefix(name): run["fingerprint"]
                for other in others
                for run in sample
            }
            for held in (
                await stored_jobs(self._db, ["run_id", "machine", "fingerprint"], [*twins])
            ).to_pylist():
                if twins[held["run_id"]] == held["fingerprint"]:
                    raise rowtide.InputError(
                        f"These jobs have been charged on the machine {held['machine']}, so none was read. "
                        f"If {name} really is another, first run: rowtide accounting machine add {name}"
                    )
        self._is_named_rightly = True

    async def _settle(self, identities: list[str]) -> None:
        """A repeat that has been taken as a correction no longer conflicts."""
        waiting = f"SELECT id FROM suspense({_JOBS}) WHERE id = ANY(?) AND stage = 'read'"
        if ids := [row["id"] for row in await self._db.latest(waiting, [list(map(id_of, identities))])]:
            await self._db.discard_suspense(_JOBS, ids)
