"""What some keys' winners were at an earlier position. Only the table's history can tell."""

import asyncio
from collections.abc import Collection

import pyarrow.compute as pc

from rowtide.arrays import binary
from rowtide.catalog import Table
from rowtide.coordination.changelog import Checkpoint
from rowtide.engine import Engine
from rowtide.latest.winners import Contender, Winners
from rowtide.log import Batch, Log, Positions, read_span
from rowtide.log.leaps import rewound
from rowtide_schemas.arrays import flags

MAX_LOOK_BACK = 2_000_000
"""In offsets, shared among the partitions."""


async def look_back(log: Log, until: Positions) -> Positions:
    """Where to start: at 0, unless that is too far back or has been trimmed."""
    kept, reach = await log.starts(list(until)), MAX_LOOK_BACK // len(until)
    return {
        partition: max(kept[partition], rewound(log, partition, end, reach))
        for partition, end in until.items()
    }


async def winners_before(
    engine: Engine, table: Table, keys: Collection[bytes], until: Positions
) -> dict[bytes, Contender]:
    """Looks back a stretch at a time, for the keys that it has yet to find."""
    found: dict[bytes, Contender] = {}
    while missing := set(keys) - found.keys():
        start = await look_back(engine.log, until)
        if all(start[partition] >= end for partition, end in until.items()):
            break
        found |= await winners_between(engine, table, missing, start, until)
        until = start
    return found


async def winners_between(
    engine: Engine, table: Table, keys: Collection[bytes], start: Positions, until: Positions
) -> dict[bytes, Contender]:
    wanted, winners = binary(list(keys)), Winners.of([])
    checkpoints = dict.fromkeys(until, Checkpoint())

    def fold(batch: Batch) -> Winners:
        checkpoint = checkpoints[batch.partition]
        checkpoints[batch.partition] = checkpoint.after(batch)
        found = Winners.each_of(engine.tuples.read(table, batch), checkpoint.arrivals(batch))
        return Winners.merge([winners, found.keep(flags(pc.is_in(found.keys, wanted)))])

    async with read_span(engine.log, start, until) as batches:
        async for batch in batches:
            await engine.catalog.adoptions.learn(table, [batch])
            winners = await asyncio.to_thread(fold, batch)
    return {winner.key: winner for winner in winners.rows()}
