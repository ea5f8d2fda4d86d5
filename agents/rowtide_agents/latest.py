"""Each table's own agent: it sends invalid records to suspense, and keeps the compacted topic of winners."""

from collections.abc import Iterator, Sequence

from rowtide.catalog import Table
from rowtide.engine import Engine
from rowtide.latest.winners import Winners
from rowtide.log import Partition, Records
from rowtide.state import State
from rowtide.suspense import entries
from rowtide_agents.steps import Delivery, Moment
from rowtide_schemas.arrays import present
from rowtide_schemas.keys import partition_numbers

_WORTH_MERGING_BYTES = 12 * 2**20
_FULL_BYTES = 24 * 2**20


class Findings:
    """A step's invalid records, and the tuples that may yet win."""

    def __init__(self, engine: Engine, table: Table) -> None:
        self.suspended: list[Records] = []
        self.contenders: list[Winners] = []
        self._engine = engine
        self._table = table

    @property
    def is_full(self) -> bool:
        suspended = sum(each.values.nbytes for each in self.suspended)
        limit = _WORTH_MERGING_BYTES if self._table.is_view else _FULL_BYTES
        return bool(suspended + sum(each.nbytes for each in self.contenders) >= limit)

    def add(self, deliveries: Sequence[Delivery]) -> None:
        catalog = self._engine.catalog
        table = catalog.current(self._table)
        for batch, arrivals, _ in deliveries:
            if batch.partition.topic != table.tuples:
                self.contenders.append(Winners.of_records(batch))
                continue
            tuples = self._engine.tuples.read(table, batch)
            if tuples.rejected:
                encoded = entries.encode(entries.of_rejected(tuples), catalog.registry)
                self.suspended.append(entries.records(table, *encoded))
            if table.definition.key:
                contenders = Winners.each_of(tuples, arrivals)
                self.contenders.append(contenders.best() if table.is_view else contenders)
        if not table.is_view and sum(each.nbytes for each in self.contenders[1:]) > _WORTH_MERGING_BYTES:
            self.contenders = [Winners.merge(self.contenders)]


class LatestAgent:
    """Its state is the stamp of each key's winner, deletes included. A view's has only the deletes."""

    tick_seconds = None
    is_halted = False

    def __init__(self, engine: Engine, table: Table) -> None:
        self.id = table.agent_id
        self.name = f"latest({table.name})"
        self.owner_id = table.id
        self.inputs = [table.tuples, table.moves] if table.definition.key else [table.tuples]
        self.changelog = table.changelog
        self.ignores_valid_records = not (table.definition.key or table.adoption)
        self._engine = engine
        self._table = table

    @property
    def rest_seconds(self) -> float:
        """Few agents wait for it, and a commit for each tuple would cost a server more than publishing it."""
        catalog, table = self._engine.catalog, self._table
        readings = filter(None, (sink.reading for sink in catalog.connectors.sinks_of(table.id)))
        by_sinks = any(reading.topic != table.tuples for reading in readings)
        return 0.02 if by_sinks or catalog.views.reading(table, latest=True) else 0.5

    async def start(self, partition: Partition) -> int:
        return 0

    def gathering(self) -> Findings:
        return Findings(self._engine, self._table)

    def step(self, found: Findings, state: State, moment: Moment) -> Iterator[Records]:
        table = self._table
        yield from found.suspended
        if table.is_view:
            # Its rows have no times, and are in their keys' own partitions, so the last one always wins.
            for winners in found.contenders:
                deletes = winners.keep(~present(winners.values))
                state.put(deletes.keys, deletes.as_state())
                yield winners.records_for(Partition(table.latest, moment.task))
        elif found.contenders:
            best = Winners.merge(found.contenders)
            at_home = partition_numbers(best.keys, table.tuples.partition_count) == moment.task
            yield from best.keep(~at_home).records(table.moves)
            candidates = best.keep(at_home)
            winners = candidates.beating(state.get(candidates.keys))
            state.put(winners.keys, winners.as_state())
            yield winners.records_for(Partition(table.latest, moment.task))
