"""Turns what a view's task reads into what its dataflow takes, and keeps only the columns in use."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from rowtide.catalog import Table
from rowtide.catalog.views import Generation
from rowtide.engine import Engine
from rowtide.errors import Fenced
from rowtide.latest.winners import Winners
from rowtide.log import Partition
from rowtide.sql.plan import PSEUDO_COLUMNS
from rowtide.tuples.decoding import TupleReader
from rowtide.views.dataflow import Arrival
from rowtide.views.feeding import Feeder
from rowtide.views.operators.base import Failure
from rowtide.views.operators.clock import Place
from rowtide.views.operators.sources import Appended
from rowtide.views.plan import Plan
from rowtide.views.sights import sources_in_sight
from rowtide_agents.backfill import archived_rows
from rowtide_agents.steps import Delivery

_FULL_BYTES = 7 * 2**20


class ViewInput:
    """For one step."""

    def __init__(self, engine: Engine, generation: Generation, plan: Plan, tuples: TupleReader) -> None:
        self.messages: list[bytes] = []
        self.failures: list[Failure] = []
        self._engine = engine
        self._generation = generation
        self._plan = plan
        self._tuples = tuples
        self._weight = 0
        self._arrivals: list[Arrival] = []
        self._contenders = defaultdict[int, list[Winners]](list)

    @property
    def is_full(self) -> bool:
        # Where rows are grouped, a larger step has hardly more output.
        return self._weight >= _FULL_BYTES * (2 if self._plan.groups else 1)

    def add(self, deliveries: Sequence[Delivery]) -> None:
        for number, table, feeder in self._sources():
            for delivery in deliveries:
                batch, topic = delivery.batch, delivery.batch.partition.topic
                if not self._plan.sources[number].keyed:
                    if topic == table.tuples:
                        self._arrivals.append(appended := self._appended(feeder, table, delivery))
                        self._weight += _weight(appended, self._plan.sources[number].columns)
                elif topic == table.latest:
                    self._contend(number, Winners.of_records(batch))
                elif topic == table.changelog and (deletes := Winners.deletes_among(batch)):
                    self._contend(number, deletes)
        for batch, *_ in deliveries:
            if batch.partition.topic == self._generation.exchange:
                self.messages += batch.values.to_pylist()
                self._weight += batch.values.nbytes

    def finish(self, drained: Collection[Partition]) -> tuple[list[Arrival], list[Place]]:
        """All that has arrived, and those partitions as the dataflow knows them."""
        places = []
        for number, table, feeder in self._sources():
            if parts := self._contenders[number]:
                winners = Winners.merge(parts) if len(parts) > 1 else parts[0]
                self._arrivals.append(feeder.of_winners(self._tuples, winners))
            elif not self._plan.sources[number].keyed:
                places += [(number, each.number) for each in drained if each.topic == table.tuples]
        return self._arrivals, places

    def _sources(self) -> Iterator[tuple[int, Table, Feeder]]:
        for number, (table, sight) in enumerate(sources_in_sight(self._engine, self._generation)):
            feeder = Feeder(self._plan, number, table, sight and replace(sight, duck=self._engine.view_duck))
            yield number, table, feeder
            self.failures += feeder.failures

    def _contend(self, source: int, winners: Winners) -> None:
        self._contenders[source].append(winners)
        self._weight += winners.nbytes

    def _appended(self, feeder: Feeder, table: Table, delivery: Delivery) -> Appended:
        batch = delivery.batch
        if (rows := archived_rows(batch)) is None:
            tuples = self._tuples.read(table, batch)
            delivery.vouch(not tuples.rejected)
            return feeder.of_tuples(tuples)
        if rows.drop_columns(list(PSEUDO_COLUMNS)).schema != table.definition.schema.arrow:
            raise Fenced(f"{table.name} has changed, so its archive must be opened again.")
        arrival = int(batch.append_times.max()) * 1000
        return feeder.of_rows(
            batch.partition.number, rows, np.ones(len(rows), bool), batch.offsets(), arrival
        )


def _weight(appended: Appended, used: Collection[str]) -> int:
    """A step makes several copies of the columns in use, and none of the others."""
    columns = zip(appended.rows.schema.names, appended.rows.columns, strict=True)
    return appended.offsets.nbytes + sum(
        int(each.nbytes) // (1 if name in used else 4) for name, each in columns
    )
