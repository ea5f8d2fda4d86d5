"""A key is judged only if its row stood still from before the sink caught up until the copy was read."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import binary, slices
from rowtide.catalog.connectors import Connector
from rowtide.connectors.events import Op
from rowtide.connectors.lifecycle import require_ready
from rowtide.connectors.loops import fillers
from rowtide.connectors.protocol import Sink
from rowtide.connectors.running import Running, running_sink
from rowtide.connectors.sinking.selection import Selection
from rowtide.connectors.sinking.taken import Taken
from rowtide.connectors.status import state_of
from rowtide.connectors.verifying.contents import Contents
from rowtide.connectors.verifying.ledger import Ledger
from rowtide.connectors.verifying.waiting import until_applied
from rowtide.engine import Engine
from rowtide.errors import ConnectorError, QueryError
from rowtide.latest.store import LatestStore
from rowtide.latest.winners import Winners
from rowtide.local.spool import Spool
from rowtide.log import Partition, Records
from rowtide.results import Result
from rowtide.suspense import entries
from rowtide.suspense.reading import SuspenseSnapshot
from rowtide_schemas import arrays
from rowtide_schemas.keys import decode_keys
from rowtide_schemas.schema import Column

FAULTS = ("missing", "extra", "different")
_OUTCOMES = ("copied", *FAULTS, "suspended", "changing", "shared")
_KEYS_SHOWN = 10
_LONGEST_KEY_SHOWN = 100


@dataclass
class _Findings:
    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    faulty_keys: Spool = field(default_factory=Spool)


async def verify(engine: Engine, sink: Connector, *, repair: bool) -> Result:
    assert sink.reading
    require_ready(sink)
    selection = await asyncio.to_thread(Selection, engine, sink.reading.query, sink.database)
    if selection.shape.is_history:
        raise QueryError(f"The {sink} is a history, and only a replica can be verified.")
    found = left = await _Comparison(engine, sink, selection).run()
    if repair and found.faulty_keys.row_count:
        for batch in found.faulty_keys:
            for keys in slices(batch, size=1 << 20):
                await _give_again(engine, sink, keys["key"])
        try:
            left = await _Comparison(engine, sink, selection).run()
        except ConnectorError as error:
            raise ConnectorError(f"The repairs will be made when the sink next runs. {error}") from None
    rows = [
        {
            "outcome": outcome,
            "found": found.counts[outcome],
            **({"after_repair": left.counts[outcome]} if repair else {}),
            "keys": ", ".join(left.examples[outcome] or found.examples[outcome]),
        }
        for outcome in _OUTCOMES
    ]
    counts = dict.fromkeys(("found", "after_repair") if repair else ("found",), "int64")
    result = Result.of_rows(rows, outcome="string", **counts, keys="string")
    result.warnings += await _idle_sources(engine, sink)
    return result


async def _idle_sources(engine: Engine, sink: Connector) -> list[str]:
    """A copy that equals its table is still stale if the table is."""
    warnings = []
    for source in {source.id: source for source, _ in fillers(engine.catalog, sink)}.values():
        if (state := state_of(source, (await engine.heartbeats.of(source.agent_id)).get(0))) != "running":
            warnings.append(
                f"The state of the {source} is '{state}', so the table that the copy was compared with "
                "may itself be behind. See SHOW SOURCES."
            )
    return warnings


async def _give_again(engine: Engine, sink: Connector, keys: pa.Array) -> None:
    """As for a retry from suspense, the sink itself looks up each key's latest row, so nothing can race."""
    blank = {"id": "", "stage": str(sink), "reason": "repair", "source": "", "position": 0, "published_at": 0}
    batch = pa.RecordBatch.from_pylist(
        [blank | {"key": key} for key in keys.to_pylist()], entries.ENTRY.arrow
    )
    _, values = entries.encode_as(batch, await engine.catalog.registry.register(entries.ENTRY.text))
    await engine.log.append([Records(Partition(sink.topics["retries"], 0), values)])


class _Comparison:
    def __init__(self, engine: Engine, sink: Connector, selection: Selection) -> None:
        self._engine = engine
        self._sink = sink
        self._selection = selection
        self._table = selection.table
        self._contents = Contents(selection.shape)
        self._findings = _Findings()

    async def run(self) -> _Findings:
        engine = self._engine
        async with running_sink(engine, self._sink) as target:
            if type(target.plugin).read_back is Sink.read_back:
                raise QueryError(
                    f"A {self._sink.kind} sink cannot read its copy back, so cannot be verified."
                )
            with closing(Ledger()) as ledger:
                async with engine.latest.snapshot(self._table) as store:
                    scan = store.scan(with_deletes=True)
                    while winners := await asyncio.to_thread(next, scan, None):
                        await asyncio.to_thread(self._note_ours, ledger, winners)
                await until_applied(engine, self._sink, self._table)
                is_shared = await self._note_theirs(ledger, target)
                await self._note_suspense(ledger)
                async with engine.latest.snapshot(self._table) as store:
                    await asyncio.to_thread(self._judge, ledger.suspects(), store, is_shared)
        return self._findings

    def _note_ours(self, ledger: Ledger, winners: Winners) -> None:
        taken = Taken.of_winners(self._engine.tuples, self._table, winners)
        changes, rows, failures = self._selection.apply(taken)
        living = ~changes.are(Op.DELETE)
        parts = [(rows[living], self._contents.of(changes.rows.filter(living).columns))]
        if failures:
            parts.append((np.array(sorted(failures)), pa.array([b"failed"] * len(failures))))
        ledger.add_ours(winners, arrays.scatter(parts, len(winners.keys), pa.binary()))

    async def _note_theirs(self, ledger: Ledger, target: Running[Sink]) -> bool:
        copy = await target.call(target.plugin.read_back, self._selection.shape)
        while (given := await target.call(next, copy.rows, None)) is not None:
            keys, contents = await asyncio.to_thread(self._contents.of_copy, given)
            await asyncio.to_thread(ledger.add_theirs, keys, contents)
            self._findings.counts["copied"] += len(keys)
        return copy.is_shared

    async def _note_suspense(self, ledger: Ledger) -> None:
        async with aclosing((await SuspenseSnapshot.take(self._engine, self._table)).entries()) as found:
            async for batch in found:
                await asyncio.to_thread(
                    ledger.add_suspended, batch.filter(pc.field("stage") == str(self._sink))
                )

    def _judge(self, suspects: Iterator[pa.RecordBatch], store: LatestStore, is_shared: bool) -> None:
        findings = self._findings
        for batch in suspects:
            now, faulty = store.holders(batch["key"].drop_null().to_pylist()), []
            for key, stamp, rows, outcome in zip(*batch.to_pydict().values(), strict=True):
                if stamp != (now[key].stamp if key in now else None):
                    outcome = "changing"
                elif outcome == "extra" and is_shared:
                    outcome = "shared"
                findings.counts[outcome] += rows
                if key is not None and len(findings.examples[outcome]) < _KEYS_SHOWN:
                    findings.examples[outcome].append(_shown(key, self._table.definition.key_columns))
                if key is not None and outcome in FAULTS:
                    faulty.append(key)
            findings.faulty_keys.append(pa.record_batch({"key": pa.array(faulty, pa.binary())}))


def _shown(key: bytes, columns: Sequence[Column]) -> str:
    """As its values are written. A copy may have a key that no tuple could."""
    decoded, faults = decode_keys(binary([key]), columns)
    parts = [key.decode(errors="replace")] if faults else [_spelt(each) for each in decoded.columns]
    return (parts[0] if len(parts) == 1 else f"({', '.join(parts)})")[:_LONGEST_KEY_SHOWN]


def _spelt(values: pa.Array) -> str:
    """Arrow spells the dates that Python has no room for."""
    value = (values.cast(pa.string()) if pa.types.is_temporal(values.type) else values)[0].as_py()
    if isinstance(value, bytes):
        return "".join(f"\\x{byte:02X}" for byte in value)
    return "NULL" if value is None else str(value)
