"""A lasting copy of an app's positions. Kafka forgets its own once the app has been stopped for a week."""

from collections.abc import Iterable

from rowtide.arrays import binary
from rowtide.formats import dump_versioned, load_versioned
from rowtide.log import Partition, Positions, Records, read_span
from rowtide_agents.faust.home import Home

FORMAT = 1
"""It is also that of the app's other topics, and of their headers."""


def records(home: Home, lane: int, positions: Positions) -> Records:
    values = binary([dump_versioned({"position": each}, FORMAT) for each in positions.values()])
    return Records(Partition(home.positions, lane), values, binary([*map(_key, positions)]))


async def saved(home: Home, inputs: Iterable[Partition]) -> Positions:
    log, found = home.engine.log, dict[bytes, bytes]()
    async with read_span(log, {}, await log.ends(home.positions.partitions)) as batches:
        async for batch in batches:
            found.update(zip(batch.keys().to_pylist(), batch.values.to_pylist(), strict=True))
    what = f"The Faust app {home.own.name}"
    positions = {key: load_versioned(what, content, FORMAT)["position"] for key, content in found.items()}
    return {each: positions.get(_key(each), 0) for each in inputs}


def _key(partition: Partition) -> bytes:
    return f"{partition.topic.id}/{partition.number}".encode()
