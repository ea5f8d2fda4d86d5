"""One call of a function, from its question to the last piece of its answer."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

import pyarrow as pa

from rowtide.mediation.on_demand.calling import Raised
from rowtide.mediation.on_demand.fitting import Fitter, Unfit, packed, require_distinct
from rowtide.mediation.on_demand.messages import MAX_PIECE_BYTES, Piece, Question
from rowtide.publishing.inputs import InputBatch
from rowtide.tolerance import shown_seconds

_GATHERING_SECONDS = 0.1
"""Rows wait so long for more, or for the end, since each piece costs an append."""

logger = logging.getLogger("rowtide.producers")


class Answer:
    def __init__(self, question: Question, fitter: Fitter, send: Callable[[Piece], Awaitable[bool]]) -> None:
        self._question = question
        self._fitter = fitter
        self._send = send
        self._held: list[pa.RecordBatch] = []
        self._pieces = self._rows = 0

    async def give(self, batches: AsyncGenerator[InputBatch], timeout: float, who: str) -> None:
        try:
            async with aclosing(batches):
                await self._give(batches, timeout)
        except Raised as error:
            logger.error("%s failed.", who, exc_info=error.__cause__)
            await self._post(last=True, failure=str(error))
        except Unfit as error:
            logger.error("%s gave a row that does not fit: %s", who, error)
            await self._post(last=True, misfit=error.misfit)
        except TimeoutError:
            # The query keeps the time too, and has given up.
            logger.error("%s timed out after %s.", who, shown_seconds(timeout))

    async def _give(self, batches: AsyncGenerator[InputBatch], timeout: float) -> None:
        limit, count, size, sent_at = self._question.limit, 0, 0, time.monotonic()
        keys: list[pa.RecordBatch] = []
        while limit is None or count < limit:
            async with asyncio.timeout(timeout):
                given = await anext(batches, None)
            if given is None:
                break
            whole = await asyncio.to_thread(self._fitter.fit, given, self._question.columns)
            self._held.append(rows := whole.select(self._question.columns))
            keys += [whole.select(self._question.key)] if self._question.key else []
            count, size = count + len(rows), size + rows.nbytes
            if size > MAX_PIECE_BYTES // 2 or time.monotonic() - sent_at > _GATHERING_SECONDS:
                if not await self._flush(last=False):
                    return
                size, sent_at = 0, time.monotonic()
        if keys and count > 1:
            await asyncio.to_thread(require_distinct, keys)
        await self._flush(last=True)

    async def _flush(self, *, last: bool) -> bool:
        """Returns whether more is wanted."""
        held, self._held = self._held, []
        *earlier, final = packed(pa.concat_batches(held), self._rows + 1) if held else [""]
        self._rows += sum(map(len, held))
        for rows in earlier:
            if not await self._post(last=False, rows=rows):
                return False
        return await self._post(last=last, rows=final)

    async def _post(self, **content: Any) -> bool:
        self._pieces += 1
        return await self._send(Piece(question=self._question.id, number=self._pieces - 1, **content))
