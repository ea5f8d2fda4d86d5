"""A subscriber whose answer is worked out for it alone, and no faster than it takes it."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from rowtide.subscriptions.changes import Changes, Matches
from rowtide.subscriptions.subscriber import Order, Services, Subscriber
from rowtide.subscriptions.tokens import Token


class OfferingSubscriber(Subscriber):
    """Its `_catch_up` gives a snapshot to `_offer`, and then what changes, for as long as it can."""

    def __init__(
        self,
        services: Services,
        order: Order,
        token: Token,
        warnings: Sequence[str],
        on_close: Callable[[Subscriber], None],
    ) -> None:
        super().__init__(services, order, token, warnings, on_close)
        self._offered: Changes | None = None
        self._taken = asyncio.Event()

    async def start(self, patience: float) -> None:
        self._prepare()
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while self._task and not self._offered:
                    self._woken.clear()
                    await self._woken.wait()

    def _unpack(self) -> Changes | None:
        return self._offered

    def _release(self) -> None:
        self._offered = None
        self._taken.set()

    async def _offer(self, matches: Matches, after: Token) -> None:
        """Returns once all of it has been taken."""
        if not len(matches.rows):
            self.token = after
            return
        self._offered = Changes(self.token, after, matches, 0, len(matches.rows))
        self._taken.clear()
        self.wake()
        await self._taken.wait()
