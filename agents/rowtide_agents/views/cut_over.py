"""Puts a view's replacement in its place, once that has caught up, by writing the rows that differ."""

import asyncio
import math
import time
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import binary
from rowtide.catalog import Table
from rowtide.catalog.views import Generation, View
from rowtide.engine import Engine
from rowtide.errors import TopicGone
from rowtide.latest.store import LatestStore
from rowtide.log import Records, Writer, read_span
from rowtide.queries.visibility import decode_winners
from rowtide.state import Entries, State, scratch_state
from rowtide.tuples.routing import by_key
from rowtide.views.closing import Closer, Notes, closed_before
from rowtide.views.progress import looks, stages
from rowtide_schemas import codec
from rowtide_schemas.arrays import flags, present

_CLOSE_ENOUGH_SECONDS = 2
_TRANSACTION_BYTES = 16 * 2**20
_FIRST_PAGE_ROWS = 16
_AFTER_EVERY_KEY = b"\xff\xff"


async def replace_when_ready(engine: Engine, table: Table, generation: Generation) -> None:
    """Any worker can go on from wherever another stopped, and it is safe on several at once."""
    catalog = engine.catalog
    await catalog.refresh()
    if (view := _awaiting(engine, table, generation)) and not view.cutting_over:
        await _catch_up(engine, view, generation)
        if generation.recipe.emits_final:
            # Or final rows that it has yet to give would be deleted, and come again.
            await _close(engine, view, generation)
            await _catch_up(engine, view, generation)
        await catalog.begin_cut_over(table, generation)
    await cut_over(engine, table, generation)


async def cut_over(engine: Engine, table: Table, generation: Generation) -> None:
    """The order of these lines is the guarantee. It does nothing unless the catalog is marked for it."""
    log, catalog = engine.log, engine.catalog
    async with log.writer(f"rowtide.{table.id}.cut-over") as writer:
        await catalog.refresh()
        if not ((view := _awaiting(engine, table, generation)) and view.cutting_over):
            return
        # A task that takes its name back after this sees the mark.
        for each in view.generations:
            for partition in each.changelog.partitions:
                async with log.writer(f"{each.agent_id}.{partition.number}"):
                    pass
        await asyncio.sleep(view.table.seconds_until_in_force())
        with scratch_state() as wanted:
            async with read_span(log, {}, await log.ends(generation.draft.partitions)) as batches:
                async for batch in batches:
                    await asyncio.to_thread(lambda each: wanted.put(each.keys(), each.values), batch)
            async with engine.latest.snapshot(view.table) as served:
                # If another worker has finished meanwhile, the table may already be ahead of the draft.
                await catalog.refresh()
                if not _awaiting(engine, table, generation):
                    return
                await _write(writer, view.table, _differences(engine, view.table, served, wanted))
    await catalog.views.end_cut_over(table, generation)


def _awaiting(engine: Engine, table: Table, generation: Generation) -> View | None:
    view = engine.catalog.views.of(engine.catalog.current(table))
    return view if view.next and view.next.number == generation.number else None


async def _catch_up(engine: Engine, view: View, generation: Generation) -> None:
    """More arrives during each pass, so go on until one is short, or is no shorter than the last."""
    catalog, before = engine.catalog, math.inf
    while True:
        began, path = time.monotonic(), await stages(catalog, view, generation)
        try:
            for stage in path:
                goal = await stage.goal(engine.log)
                async for _ in looks():
                    if not await stage.short_of(engine.log, goal):
                        break
        except TopicGone:
            # A view that it reads may have been replaced.
            await catalog.refresh()
            if await stages(catalog, view, generation) == path:
                raise
            continue
        took = time.monotonic() - began
        if not _CLOSE_ENOUGH_SECONDS < took < before:
            return
        before = took


async def _close(engine: Engine, view: View, generation: Generation) -> None:
    closer, now = Closer(Notes(engine.log, generation)), await engine.clock.now() * 1000
    served = await closed_before(engine.log, view.current, generation)
    async for _ in looks():
        dial = await closer.dial()
        if dial and dial.slowest >= min(served, dial.last) and await closer.has_closed(now):
            return


def _differences(engine: Engine, table: Table, served: LatestStore, wanted: State) -> Iterator[Entries]:
    """A null value deletes its key. What is already served is taken out of `wanted`."""
    for winners in served.scan():
        rows, _ = decode_winners(engine.tuples, table, winners)
        values = wanted.get(winners.keys)
        same = flags(pc.equal(values, codec.encode(rows, table.definition.schema, table.schema_id)))
        wanted.put(winners.keys.filter(same), pa.nulls(int(same.sum()), pa.binary()))
        gone = ~present(values)
        yield Entries(winners.keys.filter(gone), values.filter(gone))
    low, limit = b"", _FIRST_PAGE_ROWS
    while len((page := wanted.scan(binary([low]), binary([_AFTER_EVERY_KEY]), limit=limit)).keys):
        yield page
        fitting = len(page.keys) * (_TRANSACTION_BYTES // 8) // _size(page)
        low, limit = page.keys[-1].as_py() + b"\0", max(1, min(4 * limit, fitting))


async def _write(writer: Writer, table: Table, differences: Iterator[Entries]) -> None:
    def gather() -> list[Records]:
        writes, size = list[Records](), 0
        while size < _TRANSACTION_BYTES and (page := next(differences, None)):
            if len(page.keys):
                writes += by_key(table.tuples, page.keys, page.values, {})
                size += _size(page)
        return writes

    while writes := await asyncio.to_thread(gather):
        async with writer.transaction() as transaction:
            await transaction.append(writes)


def _size(page: Entries) -> int:
    return int(page.keys.nbytes + page.values.nbytes)
