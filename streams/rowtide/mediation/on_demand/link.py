"""A query's end: it asks an on-demand producer, and checks what comes back."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from uuid import uuid4

import pyarrow as pa

from rowtide.catalog.producers import Producer
from rowtide.concurrency.tasks import cancel_all
from rowtide.connectors.foreign import Given, Request
from rowtide.engine import Engine
from rowtide.errors import Error, Outage
from rowtide.mediation.on_demand.desk import Desk
from rowtide.mediation.on_demand.messages import MAX_ANSWER_BYTES, Piece, Question
from rowtide.mediation.on_demand.topics import Topics, parse
from rowtide.predicates.writing import as_sql
from rowtide.publishing.inputs import InputBatch, Unreadable
from rowtide.settings import shown_size

_LOOK_AGAIN_SECONDS = 0.5
"""At whether a producer that has yet to finish is still there."""
_WITHDRAWING_SECONDS = 1
_LONGEST_FILTER = 256 * 1024


class OnDemandLink:
    def __init__(self, engine: Engine) -> None:
        self.topics = Topics(engine.log)
        self.desk = Desk(engine, self.topics)
        self._engine = engine
        self._withdrawals: set[asyncio.Task[None]] = set()

    async def scan(self, entry: Producer, request: Request) -> AsyncGenerator[Given]:
        await self._require_present(entry)
        question, expected, size, is_over = _question(request), 0, 0, False
        try:
            async with aclosing(self._ask(entry, question)) as pieces:
                while not is_over:
                    if (piece := await anext(pieces)).number < expected:
                        continue
                    if piece.number > expected:
                        raise Outage("A part of its answer is missing.")
                    if piece.failure is not None:
                        raise Outage(piece.failure)
                    expected, is_over = expected + 1, piece.last
                    for given in _rows(piece, request):
                        size += given.nbytes if isinstance(given, pa.RecordBatch) else 0
                        if size > MAX_ANSWER_BYTES:
                            raise Outage(f"Its answer is over {shown_size(MAX_ANSWER_BYTES)}. Filter it.")
                        yield given
        finally:
            if not is_over:
                self._withdrawals.add(task := asyncio.create_task(self._withdraw(entry, question)))
                task.add_done_callback(self._withdrawals.discard)

    async def explain(self, entry: Producer, request: Request) -> str:
        await self._require_present(entry)
        question = _question(request)
        where = f" where {question.where}" if question.where else ""
        limit = "" if question.limit is None else f" limit {question.limit}"
        return f"calls its function for {', '.join(question.columns)}{where}{limit}"

    async def version(self, entry: Producer) -> str | None:
        return None

    async def close(self) -> None:
        if self._withdrawals:
            await asyncio.wait(self._withdrawals, timeout=_WITHDRAWING_SECONDS)
        await cancel_all(self._withdrawals)
        await self.desk.close()

    async def _ask(self, entry: Producer, question: Question) -> AsyncGenerator[Piece]:
        log, key = self._engine.log, question.id.encode()
        async with self.topics.using() as found:
            partition = found.answers_to(question.id)
            start = await log.ends([partition])
            await self.topics.note(entry.id, [question.id], {"asked": question.model_dump()})
            async with log.reader(start) as reader:
                looked_at, end = time.monotonic(), math.inf
                while reader.positions[partition] < end:
                    for batch in await reader.read(_LOOK_AGAIN_SECONDS):
                        for row in (at for at, each in enumerate(batch.keys().to_pylist()) if each == key):
                            yield Piece.model_validate(parse(batch.values[row].as_py()))
                    if end == math.inf and time.monotonic() - looked_at >= _LOOK_AGAIN_SECONDS:
                        looked_at = time.monotonic()
                        if not await self._engine.presence.has(entry.id):
                            # It may have answered just before it left.
                            end = (await log.ends([partition]))[partition]
        raise Outage("It stopped before it had answered.")

    async def _require_present(self, entry: Producer) -> None:
        if not await self._engine.presence.has(entry.id):
            raise Outage("Its function is not running. Start it, or drop the producer with DROP PRODUCER.")

    async def _withdraw(self, entry: Producer, question: Question) -> None:
        with suppress(Error):
            await self.topics.note(entry.id, [question.id], {"withdrawn": True})


def _question(request: Request) -> Question:
    """A function may ignore the filter, and its first few rows would then not be the ones that are wanted."""
    where = None if request.where.is_everything else as_sql(request.where)
    return Question(
        id=uuid4().hex,
        columns=[column.name for column in request.columns],
        key=list(request.key),
        where=where if where and len(where) <= _LONGEST_FILTER else None,
        limit=None if where else request.limit,
    )


def _rows(piece: Piece, request: Request) -> Iterator[Given]:
    if misfit := piece.misfit:
        yield InputBatch([], (), unreadable=[Unreadable(misfit.row, b"", misfit.reason, misfit.column)])
    elif piece.rows:
        batches = pa.ipc.open_stream(piece.stream())
        # Some of Arrow's other types can stand for any number of rows in a few bytes.
        given = [(field.name, field.type) for field in batches.schema]
        if given == [(column.name, column.arrow_type) for column in request.columns]:
            yield from batches
        else:
            wanted = ", ".join(f"{column.name} {column.arrow_type}" for column in request.columns)
            yield InputBatch([], (), unreadable=[Unreadable(1, b"", f"its columns must be {wanted}")])
