"""A producer's end: it registers a function, and then takes questions until it is closed."""

import asyncio
import logging
import random
from datetime import timedelta
from functools import partial

from rowtide.backend import Backend
from rowtide.concurrency.tasks import cancel_all
from rowtide.errors import Error, Forbidden, NotFound, QueryError, Unauthenticated
from rowtide.mediation.on_demand.answering import Answer
from rowtide.mediation.on_demand.calling import Call, Function
from rowtide.mediation.on_demand.fitting import Fitter
from rowtide.mediation.on_demand.messages import Question
from rowtide.mediation.on_demand.request import Request, Where
from rowtide.producers.announcer import Announcer
from rowtide.producers.registry import LONGEST_POLL_SECONDS, Badge, Registration
from rowtide_schemas.durations import parse_duration
from rowtide_schemas.options import options_of
from rowtide_schemas.schema import RecordSchema
from rowtide_schemas.table import TableName

_CALLS_AT_ONCE = 32
_FINISHING_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 2

logger = logging.getLogger("rowtide.producers")


def registration_of(
    table: TableName, name: str, where: str | None, timeout: float | str | timedelta
) -> Registration:
    try:
        period = parse_duration(timeout) if isinstance(timeout, str) else timeout
    except ValueError as error:
        raise QueryError(f"timeout: {error}.") from None
    seconds = period.total_seconds() if isinstance(period, timedelta) else period
    given = {**table._asdict(), "name": name, "where": where, "timeout": seconds}
    return options_of("On-demand producers", Registration, given, QueryError)


class Service:
    """It starts when it is made."""

    _badge: Badge
    _schema: RecordSchema
    _fitter: Fitter

    def __init__(
        self, backend: Backend, announcer: Announcer, registration: Registration, function: Function
    ) -> None:
        self._backend = backend
        self._announcer = announcer
        self._registration = registration
        self._function = function
        self._who = f"The producer {registration.name} of {registration.database}.{registration.table}"
        self._calls: set[asyncio.Task[None]] = set()
        self._watchers = 0
        self.opening = asyncio.create_task(self._open())
        self._serving = asyncio.create_task(self._serve())
        self._serving.add_done_callback(self._report)

    async def opened(self) -> "Service":
        await self._watch(self.opening)
        return self

    async def ended(self) -> None:
        await self._watch(self._serving)

    async def close(self) -> None:
        # A registration that was cut short could leave it present, with nobody to say that it has gone.
        await asyncio.wait([self.opening], timeout=_FINISHING_SECONDS)
        await cancel_all([self._serving, self.opening])

    async def _watch(self, task: asyncio.Task[None]) -> None:
        self._watchers += 1
        try:
            await asyncio.wait([task])
            if not task.cancelled() and task.exception():
                await asyncio.wait([self._serving])
                task.result()
        finally:
            self._watchers -= 1

    def _report(self, serving: asyncio.Task[None]) -> None:
        if not serving.cancelled() and (error := serving.exception()) and not self._watchers:
            logger.error(
                "%s is not serving. %s", self._who, error, exc_info=not isinstance(error, Error) and error
            )

    async def _open(self) -> None:
        registered = await self._backend.registry.register(self._registration)
        self._badge, self._schema = registered.badge, RecordSchema.parse(registered.avro_schema)
        self._fitter = await asyncio.to_thread(
            Fitter, self._schema, self._registration.where, self._backend.duck
        )

    async def _serve(self) -> None:
        await self.opening
        self._announcer.add(self._badge)
        try:
            while True:
                while len(self._calls) >= _CALLS_AT_ONCE:
                    await asyncio.wait(self._calls, return_when=asyncio.FIRST_COMPLETED)
                for question in await self._take():
                    self._calls.add(call := asyncio.create_task(self._answer(question)))
                    call.add_done_callback(self._calls.discard)
        finally:
            try:
                if self._calls:
                    await asyncio.wait(self._calls, timeout=_FINISHING_SECONDS)
            finally:
                self._announcer.remove(self._badge)
                await cancel_all(self._calls)
            await self._announcer.farewells()

    async def _take(self) -> list[Question]:
        """Goes on through any outage."""
        pause, has_failed = 0.05, False
        while True:
            try:
                most = _CALLS_AT_ONCE - len(self._calls)
                return await self._backend.registry.take(self._badge, most, LONGEST_POLL_SECONDS)
            except (NotFound, Forbidden, Unauthenticated):
                raise
            except Error as error:
                if not has_failed:
                    logger.warning("%s is cut off, and keeps trying. %s", self._who, error)
            # Thousands may have lost the same server at the same moment.
            await asyncio.sleep(random.uniform(pause / 2, pause))
            pause, has_failed = min(2 * pause, _LONGEST_PAUSE_SECONDS), True
            # A server takes a broken connection to mean that its producer has gone.
            self._announcer.add(self._badge)

    async def _answer(self, question: Question) -> None:
        where = Where(question.where, self._schema, self._backend.duck)
        call = Call(self._function, Request(list(question.columns), where, question.limit), self._schema)
        answer = Answer(question, self._fitter, partial(self._backend.registry.answer, self._badge))
        try:
            await answer.give(call.batches(), self._registration.timeout, self._who)
        except Exception as error:
            logger.error("%s cannot answer. %s", self._who, error, exc_info=not isinstance(error, Error))
        finally:
            ending = call.end()
        # One that hangs keeps its turn, so that threads cannot pile up.
        await asyncio.wait([ending])
