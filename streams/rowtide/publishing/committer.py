"""Commits each publish together with its idempotency key, once, whichever servers its attempts reach.

The log cannot check for a receipt and write in one step. So a committer first appends a claim on the key.
It then fences every writer with an earlier claim, after which no receipt can appear that it has not seen.
"""

import asyncio
import random
import time
import uuid
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Literal

from rowtide.concurrency.tasks import cancel_all
from rowtide.engine import Engine
from rowtide.errors import AlreadyExists, Error, Fenced, LogUnavailable, TopicGone
from rowtide.log import Records, Writer
from rowtide.publishing.contention import Contention
from rowtide.publishing.idempotency import Idempotency
from rowtide.publishing.leases import Leases, Receipt
from rowtide.publishing.receipts import FILE_NAME, Note, Receipts

_GROUP_BYTES = 32 * 1024 * 1024
_GROUP_SIZE = 2000
_ATTEMPTS = 8
_LONGEST_PAUSE_SECONDS = 4
_DAY = 86_400_000


@dataclass
class _Publish:
    writes: Sequence[Records]
    once: Idempotency
    outcome: asyncio.Future[int | None] = field(default_factory=asyncio.Future)


class Committer:
    """What arrives during one commit makes up the next, so many small publishes share a transaction."""

    def __init__(self, engine: Engine) -> None:
        self.contention = Contention()
        self._engine = engine
        self._name = _new_name()
        self._waiting: deque[_Publish] = deque()
        self._working: asyncio.Task[None] | None = None
        self._receipts: Receipts | None = None
        self._writer: Writer | None = None
        self._holding = AsyncExitStack()
        self._leases = Leases()
        self._claimed_at = 0

    async def append(self, writes: Sequence[Records], once: Idempotency) -> int | None:
        """The time of the append, or None if it had been made already."""
        self._waiting.append(publish := _Publish(writes, once))
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        return await publish.outcome

    async def has_receipt(self, once: Idempotency) -> bool:
        """Whether its sequence has been used or passed. Call it only after an `append`."""
        assert self._receipts
        notes = (await self._receipts.about([once.key]))[once.key]
        return any(note.content.get("sequence", -1) >= once.sequence for note in notes)

    async def close(self) -> None:
        await cancel_all(filter(None, [self._working]))
        for publish in self._waiting:
            publish.outcome.cancel()
        await self._holding.aclose()
        if self._receipts:
            self._receipts.close()

    async def _work(self) -> None:
        while self._waiting:
            group: list[_Publish] = []
            size = 0
            while self._waiting and size < _GROUP_BYTES and len(group) < _GROUP_SIZE:
                group.append(self._waiting.popleft())
                size += sum(records.values.nbytes for records in group[-1].writes)
            try:
                await self._settle(group)
            finally:
                for publish in group:
                    publish.outcome.cancel()

    async def _settle(self, group: Sequence[_Publish]) -> None:
        outcomes: Sequence[int | Exception | None]
        try:
            outcomes = await self._persist(group)
        except Exception as error:
            if isinstance(error, TopicGone) and len(group) > 1:
                # One dropped table must not fail the publishes to others.
                for publish in group:
                    await self._settle([publish])
                return
            outcomes = [error] * len(group)
        for publish, outcome in zip(group, outcomes, strict=True):
            if not publish.outcome.done() and isinstance(outcome, Exception):
                publish.outcome.set_exception(outcome)
            elif not publish.outcome.done() and not isinstance(outcome, Exception):
                publish.outcome.set_result(outcome)

    async def _persist(self, group: Sequence[_Publish]) -> Sequence[int | Error | None]:
        for attempt in range(_ATTEMPTS):
            began = time.monotonic()
            try:
                return await self._commit(group)
            except Exception as error:
                # Taking the name again also ends a transaction whose fate is unknown.
                self._writer = None
                self._leases.forfeit()
                await self._holding.aclose()
                if not isinstance(error, Fenced):
                    raise
            self._leases.note_rival()
            # Its old claims stand until someone commits, and would get it fenced again at every turn.
            self._name = _new_name()
            # Two that want one key must draw apart by about as long as an attempt takes.
            apart = min(attempt * (time.monotonic() - began), _LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(random.uniform(0, max(0.01 * 2**attempt, apart)))
        raise LogUnavailable("Other servers kept taking over this publish. Send it again with the same key.")

    async def _commit(self, group: Sequence[_Publish]) -> Sequence[int | Error | None]:
        """The order of these lines is the guarantee."""
        log, leases = self._engine.log, self._leases
        receipts = self._receipts = self._receipts or await Receipts.open(
            log, self._engine.cache.file(FILE_NAME)
        )
        writer = self._writer = self._writer or await self._holding.enter_async_context(
            log.writer(self._name)
        )
        keys, attempt = {publish.once.key for publish in group}, uuid.uuid4().hex[:16]
        last, ended = leases.receipts(keys), list[str]()
        if claims := {key: f"{key}/claim/{attempt}" for key in keys - last.keys()}:
            found, ended = await self._claim(receipts, claims)
            last |= found
        verdicts, issued = _judge(group, last)
        # A key that has been used before is likely to be used again.
        reused = {publish.once.key for publish in group if publish.once.sequence and leases.are_worthwhile}
        kept = {key: claim for key, claim in claims.items() if key in reused}
        ended += [*leases.lapsed, *(claim for key, claim in claims.items() if key not in kept)]
        # With the day in its name, a new receipt is never removed by the expiry of an old one.
        notes = {f"{key}/receipt/{self._claimed_at // _DAY}": receipt for key, receipt in issued.items()}
        new = [publish for publish, verdict in zip(group, verdicts, strict=True) if verdict is True]
        writes = [records for publish in new for records in publish.writes]
        async with writer.transaction() as transaction:
            await transaction.append([*writes, receipts.records(dict.fromkeys(ended) | notes)])
        leases.note_commit(kept, last | issued)
        return [transaction.appended_at if verdict is True else verdict for verdict in verdicts]

    async def _claim(
        self, receipts: Receipts, claims: Mapping[str, str]
    ) -> tuple[dict[str, Receipt], list[str]]:
        """Become these keys' only writer. Returns each one's last receipt, and the notes that are spent."""
        log = self._engine.log
        self._claimed_at = await log.append(
            [receipts.records({name: {"writer": self._name} for name in claims.values()})], atomic=False
        )
        notes = await receipts.about(claims)
        earlier = [claim for key, own in claims.items() for claim in _claims_before(notes[key], own)]
        if rivals := {claim.content["writer"] for claim in earlier} - {self._name}:
            for rival in rivals:
                async with log.writer(rival):
                    pass
            notes = await receipts.about(claims)
        last = {
            key: max(known, key=lambda receipt: receipt["sequence"])
            for key in claims
            if (known := [note.content for note in notes[key] if "sequence" in note.content])
        }
        return last, [*receipts.expired(self._claimed_at), *(claim.name for claim in earlier)]


def _new_name() -> str:
    return f"rowtide.publisher.{uuid.uuid4().hex}"


def _claims_before(notes: Sequence[Note], own: str) -> list[Note]:
    """If a later claimant has already cleared this claim away, it has also fenced this writer."""
    offset = next((note.offset for note in notes if note.name == own), -1)
    return [note for note in notes if "writer" in note.content and note.offset < offset]


def _judge(
    group: Sequence[_Publish], known: Mapping[str, Receipt]
) -> tuple[list[Literal[True] | Error | None], dict[str, Receipt]]:
    """For each publish, True if it is new and None if it is a repeat. And the new receipts, by key."""
    verdicts: list[Literal[True] | Error | None] = []
    issued: dict[str, Receipt] = {}
    for once in (publish.once for publish in group):
        last = issued.get(once.key) or known.get(once.key)
        if last is None or once.sequence > last["sequence"]:
            issued[once.key] = {"sequence": once.sequence, "digest": once.digest}
            verdicts.append(True)
        elif once.sequence == last["sequence"] and once.digest != last["digest"]:
            verdicts.append(
                AlreadyExists(
                    "That idempotency key was used for other rows, or by a statement above 32 MB, "
                    "which may have stopped part of the way. This attempt published nothing."
                )
            )
        else:
            verdicts.append(None)
    return verdicts, issued
