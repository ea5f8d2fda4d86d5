"""Takes a backup, and pauses writers only if the log does not stand still by itself."""

import asyncio
import math
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from rowtide.catalog.applications import Installed
from rowtide.coordination import pauses
from rowtide.coordination.log_clock import log_time
from rowtide.engine import Engine
from rowtide.errors import LogError, NotFound
from rowtide_agents.backup.copying import Copy
from rowtide_agents.backup.file import writing

_PAUSES = 4
_ROUNDS_BEFORE_PAUSE = 10


class Taken(NamedTuple):
    tables: int
    paused_seconds: float
    warnings: list[str]


async def back_up(engine: Engine, path: Path) -> Taken:
    """The file has everything that was acknowledged before this call, as the log stood at one moment."""
    await engine.catalog.refresh()
    if not engine.catalog.journal.position:
        raise NotFound("The log is empty, so there is nothing to back up. Is --url right?")
    with writing(path) as file, ExitStack() as held:
        # A database is read after the log, and its outbox then holds all that the log's copy lacks.
        dumps = {each.id: held.enter_context(engine.databases.of(each).dumping()) for each in _owners(engine)}
        copy = Copy(engine, file)
        paused_seconds = await _complete(engine, copy)
        contents = copy.contents(await log_time(engine.log))
        await engine.catalog.refresh()
        if dumps.keys() != {each.id for each in _owners(engine)}:
            raise LogError("An application was created or dropped during the backup. Try again.")
        for id, dump in dumps.items():
            contents.databases[id] = []
            for piece in dump():
                contents.databases[id].append(file.add_dump(piece))
                await asyncio.sleep(0)
        file.add_contents(contents)
    tables = engine.catalog.tables()
    warnings = [
        f"{table.name} adopts the topic {table.tuples.name}, which is not Rowtide's and is not in the backup."
        for table in tables
        if table.adoption
    ]
    return Taken(len(tables), paused_seconds, warnings)


def _owners(engine: Engine) -> list[Installed]:
    return [each for each in engine.catalog.applications.all() if each.has_database]


async def _complete(engine: Engine, copy: Copy) -> float:
    """Returns how long writers were paused for."""
    paused_seconds = 0.0
    for _ in range(_PAUSES):
        if await _catch_up(copy):
            return paused_seconds
        async with pauses.paused(engine.catalog.journal):
            began, is_whole = time.monotonic(), False
            while not is_whole and time.monotonic() - began < pauses.LONGEST_SECONDS:
                is_whole = await copy.is_whole_after_round()
        paused_seconds += min(time.monotonic() - began, pauses.LONGEST_SECONDS)
        if is_whole:
            return paused_seconds
        await asyncio.sleep(pauses.LONGEST_SECONDS)
    raise LogError(
        "The log did not stand still long enough for a backup, though its writers were asked to. "
        "Try again when it is less busy."
    )


async def _catch_up(copy: Copy) -> bool:
    """Go round for as long as that makes the rounds shorter, so that a pause has little left to copy."""
    before = math.inf
    for _ in range(_ROUNDS_BEFORE_PAUSE):
        began = time.monotonic()
        if await copy.is_whole_after_round():
            return True
        if (seconds := time.monotonic() - began) > before:
            break
        before = seconds
    return False
