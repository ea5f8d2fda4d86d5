"""Where many topics end, in one call to the log unless some of them are slow to say."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress

from rowtide.concurrency.tasks import cancel_all
from rowtide.errors import OpenTransaction, TopicGone
from rowtide.log import Log, Partition, Positions, Topic

_PATIENCE_SECONDS = 2
_SPLIT_AFTER_SECONDS = 0.5
_PARTS = 16


async def known_ends(log: Log, topics: Collection[Topic]) -> Positions:
    """Leaves out a topic that is gone, or whose end a dead writer's transaction hides."""
    ends: dict[Partition, int] = {}

    async def together(some: Sequence[Topic]) -> bool:
        with suppress(OpenTransaction, TopicGone):
            ends.update(await log.ends([partition for topic in some for partition in topic.partitions]))
            return True
        return False

    async def find(some: Sequence[Topic]) -> None:
        """A slow call goes on beside those for its parts, since the log may only be busy."""
        calls: list[asyncio.Future[object]] = [asyncio.create_task(together(some))]
        try:
            await asyncio.wait(calls, timeout=_SPLIT_AFTER_SECONDS if len(some) > 1 else None)
            if len(some) == 1 or (calls[0].done() and calls[0].result()):
                await calls[0]
                return
            calls.append(asyncio.create_task(apart(some)))
            for call in asyncio.as_completed(calls):
                if await call:
                    return
        finally:
            await cancel_all(calls)

    async def apart(some: Sequence[Topic]) -> bool:
        await asyncio.gather(*(find(some[n::_PARTS]) for n in range(min(len(some), _PARTS))))
        return True

    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            if topics:
                await find(list(topics))
    return ends
