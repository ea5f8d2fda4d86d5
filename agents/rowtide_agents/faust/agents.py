"""Agents that go on after a failure, and leave the events that they had in hand to suspense."""

import asyncio
from collections.abc import AsyncIterable
from contextvars import copy_context
from types import SimpleNamespace
from typing import Any, NoReturn

import faust
from faust.agents.agent import _current_agent

from rowtide.concurrency.tasks import cancel_all
from rowtide.errors import Error, SettingsError
from rowtide_agents.faust.ledger import Delivered, describe, logger
from rowtide_agents.faust.streams import Stream, made_streams


class Agent(faust.Agent):
    _input: Any = None

    def start_actors(self) -> list[asyncio.Task[NoReturn]]:
        if self.isolated_partitions:
            raise SettingsError(
                f"The agent {self.name} asks for isolated_partitions, which is not supported."
            )
        context = copy_context()
        context.run(_current_agent.set, self)
        if self._input is None:
            self._input = context.run(aiter, self.channel)
        indexes = range(self.concurrency) if self.concurrency > 1 else [None]
        return [asyncio.create_task(self._serve(index), context=context.copy()) for index in indexes]

    async def ask_nowait(self, *arguments: Any, **options: Any) -> NoReturn:
        raise SettingsError("Agents do not reply, so ask, map and join are not supported. Use send.")

    async def _serve(self, index: int | None) -> NoReturn:
        """Each run gets new streams: on one that has been used, Faust's group_by does nothing."""
        while True:
            streams: list[Stream] = []
            made_streams.set(streams)
            try:
                try:
                    await self._run(
                        Stream(self._input, app=self.app, prefix=self.name, concurrency_index=index)
                    )
                except (Exception, asyncio.CancelledError) as error:
                    # A handler also meets CancelledError when something that it awaits was cancelled.
                    if (task := asyncio.current_task()) and task.cancelling():
                        raise
                    await self._give_up_held(streams, error)
                else:
                    if not any(stream.taken for stream in streams):
                        raise Error(f"The agent {self.name} returned without reading its stream.")
                    for stream in streams:
                        await stream.release()
                for stream in streams:
                    await stream.forwarding.acquire()
                    await cancel_all(filter(None, [stream.forwarder]))
            finally:
                await cancel_all(stream.forwarder for stream in streams if stream.forwarder)

    async def _run(self, stream: Stream) -> None:
        result = self.fun(stream)
        if isinstance(result, AsyncIterable):
            await self._slurp(SimpleNamespace(stream=stream), aiter(result))
        elif self._sinks:
            result.close()
            raise SettingsError("An agent that has a sink must yield.")
        else:
            await result

    async def _give_up_held(self, streams: list[Stream], error: BaseException) -> None:
        held = [event for stream in streams for event in stream.held]
        if not held:
            raise Error(f"The agent {self.name} failed before it had an event. {describe(error)}") from error
        for event in held:
            if event is not None and isinstance(event.message, Delivered):
                event.message.fail(error)
            else:
                logger.error("%s failed on a value from a channel in memory.", self.name, exc_info=error)
