"""A server loads declared caches ahead, so that they are there when their sources are not."""

import asyncio
import logging
import time

from rowtide.errors import Error
from rowtide.mediation.caches.charge import Keeper
from rowtide.mediation.caches.store import NoRoom

logger = logging.getLogger("rowtide.caches")

_REST_SECONDS = 5.0
_SHORTEST_REST_SECONDS = 0.2
_LONGEST_REST_SECONDS = 60
_NO_ROOM_SECONDS = 600


async def keep_warm(keeper: Keeper, turns: asyncio.Semaphore) -> None:
    charge, complaint = keeper.charge, None
    rest = max(min(_REST_SECONDS, charge.options.ttl.total_seconds() / 5), _SHORTEST_REST_SECONDS)
    pause = rest
    while True:
        async with turns:
            began = time.monotonic()
            try:
                await keeper.tend()
            except Error as error:
                if complaint != (complaint := str(error)):
                    logger.info(
                        "The %s of %s is not kept warm: %s", charge.cache.entry, charge.table.name, error
                    )
                pause = (
                    _NO_ROOM_SECONDS if isinstance(error, NoRoom) else min(2 * pause, _LONGEST_REST_SECONDS)
                )
            else:
                # A source that is always changing is left alone for half of the time.
                pause, complaint = max(rest, time.monotonic() - began), None
        await asyncio.sleep(pause)
