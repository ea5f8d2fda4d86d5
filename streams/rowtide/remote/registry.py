"""The producers' registry through a server."""

import json
from collections.abc import Sequence
from typing import Any

from rowtide.mediation.on_demand.messages import Piece, Question
from rowtide.producers.registry import Badge, Registered, Registration
from rowtide.remote.transport import Interrupted, Transport

_SLACK_SECONDS = 5


class RemoteRegistry:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def announce(self, present: Sequence[Badge], gone: Sequence[Badge]) -> int:
        body = {"present": [*map(Badge.model_dump, present)], "gone": [*map(Badge.model_dump, gone)]}
        return int((await self._once("heartbeats", body))["now"])

    async def register(self, registration: Registration) -> Registered:
        answer = await self._transport.call("POST", "/v1/producers/register", body=registration.model_dump())
        return Registered.model_validate(answer)

    async def take(self, badge: Badge, most: int, wait: float) -> list[Question]:
        body = {"badge": badge.model_dump(), "most": most, "wait": wait}
        return [*map(Question.model_validate, await self._once("questions", body, wait + _SLACK_SECONDS))]

    async def answer(self, badge: Badge, piece: Piece) -> bool:
        body = {"badge": badge.model_dump(), "piece": piece.model_dump()}
        return bool((await self._transport.call("POST", "/v1/producers/answers", body=body))["wanted"])

    async def _once(self, route: str, body: object, silence: float | None = None) -> Any:
        try:
            async with self._transport.stream(
                "POST", f"/v1/producers/{route}", body=body, silence=silence
            ) as response:
                return json.loads(await response.aread())
        except Interrupted as interruption:
            raise interruption.error from None
