"""Puts a peer's tuples to the contest, and keeps the losers in a table beside theirs."""

import asyncio

import pyarrow as pa

from rowtide.arrays import TIMESTAMP
from rowtide.catalog import Table
from rowtide.connectors import Changes, Column, Shape
from rowtide.connectors.sinking.taken import rows_of
from rowtide.engine import Engine
from rowtide.latest.lineage import Lineage, leaving
from rowtide.latest.winners import Winners
from rowtide.tuples import headers
from rowtide_connectors.mirror.contest import Conflict, Version, contest
from rowtide_connectors.mirror.parcels import TUPLES
from rowtide_connectors.mirror.seen import Vector

CONFLICT_ID = "_conflict"
_ABOUT_THE_LOSER = {
    CONFLICT_ID: "TEXT",
    "_was_delete": "BOOLEAN",
    "_loser_ts": "TIMESTAMPTZ",
    "_loser_origin": "TEXT",
    "_winner_ts": "TIMESTAMPTZ",
    "_winner_origin": "TEXT",
}


def conflicts_shape(table: Table) -> Shape:
    own = [Column.from_sql(name, sql_type) for name, sql_type in _ABOUT_THE_LOSER.items()]
    return Shape(f"{table.name.table}_conflicts", [*own, *table.definition.schema.columns], [CONFLICT_ID])


async def winning(
    engine: Engine, table: Table, tuples: pa.RecordBatch, known: Vector, *, is_master: bool
) -> tuple[pa.RecordBatch, Changes[pa.RecordBatch] | None]:
    """What is to land, and the rows for the table of conflicts."""
    async with engine.latest.snapshot(table) as store:
        found = await asyncio.to_thread(store.holders, set(tuples["key"].to_pylist()))

    def judge() -> tuple[pa.RecordBatch, Changes[pa.RecordBatch] | None]:
        held = Winners.of(list(found.values()))
        lineages = leaving(held.stamps, table.id, is_master=is_master)
        columns = [held.keys, held.values, held.times_and_arrivals()[0], held.origins, lineages]
        holders = _versions(pa.record_batch([*columns, pa.nulls(len(lineages), pa.binary())], schema=TUPLES))
        verdicts = list(contest(_versions(tuples), {each.key: each for each in holders}, known))
        conflicts = [each.conflict for each in verdicts if each.conflict]
        landing = _batch([each.landing for each in verdicts if each.landing])
        return landing, _losers(engine, engine.catalog.current(table), conflicts) if conflicts else None

    return await asyncio.to_thread(judge)


def _versions(tuples: pa.RecordBatch) -> list[Version]:
    return list(map(Version, *(column.to_pylist() for column in tuples.columns)))


def _batch(versions: list[Version]) -> pa.RecordBatch:
    return pa.record_batch([[each[n] for each in versions] for n in range(len(TUPLES))], schema=TUPLES)


def _losers(engine: Engine, table: Table, conflicts: list[Conflict]) -> Changes[pa.RecordBatch]:
    losers, winners = (_batch(list(side)) for side in zip(*conflicts, strict=True))
    rows = rows_of(engine.tuples, table, losers["key"], losers["value"])
    about = [
        pa.array([Lineage.parse(each.loser.lineage).identity.hex() for each in conflicts]),
        losers["value"].is_null(),
        losers["time"].cast(TIMESTAMP),
        headers.origin_text(losers["origin"]),
        winners["time"].cast(TIMESTAMP),
        headers.origin_text(winners["origin"]),
    ]
    names = [*_ABOUT_THE_LOSER, *rows.schema.names]
    return Changes(conflicts_shape(table).name, pa.record_batch([*about, *rows.columns], names=names))
