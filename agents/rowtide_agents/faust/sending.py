"""Faust's producer. It queues what the app sends, and the next checkpoint writes that in batches."""

import asyncio
import json
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any, NamedTuple, Self

import faust
import pyarrow as pa
from faust.types import TP, RecordMetadata
from mode.utils.futures import maybe_async

from rowtide.arrays import binary
from rowtide.errors import InputError, SettingsError
from rowtide.log import MAX_RECORD_BYTES, Partition, Records, Topic
from rowtide.output.forms import Row
from rowtide.publishing.inputs import InputBatch
from rowtide.publishing.outgoing import Outgoing
from rowtide.publishing.publisher import begin
from rowtide.publishing.rows import ROWS_PER_BATCH
from rowtide.suspense.entries import MAX_KEPT_BYTES
from rowtide.tuples import headers as own_headers
from rowtide_agents.faust.home import Home
from rowtide_agents.faust.ledger import Delivered, logger
from rowtide_schemas.keys import partition_numbers

HEADER_NAMES = "rowtide.headers"
"""A JSON list of the record's other headers, since the log gives them only by name."""

_MAX_QUEUED = 10_000
_MAX_QUEUED_BYTES = 32 * 1024 * 1024

Callback = Callable[[Any], Any] | None


class Record(NamedTuple):
    key: bytes | None
    value: bytes | None
    partition: int | None
    headers: dict[str, bytes]


@dataclass
class Outbox:
    """Each mapping is by the name that the app gave."""

    tuples: dict[str, list[Row | Outgoing]] = field(default_factory=dict)
    records: dict[str, list[Record]] = field(default_factory=dict)
    changes: dict[str, list[Record]] = field(default_factory=dict)
    """To Faust's tables."""
    receipts: list[tuple[str, asyncio.Future[Any], Callback]] = field(default_factory=list)
    size: int = 0
    lasting: dict[int, object] = field(default_factory=dict)
    """By id, what was sent for no event in hand, as by a timer, and its receipts."""

    def note(self, name: str, content: object, sent: asyncio.Future[Any], callback: Callback) -> None:
        self.receipts.append((name, sent, callback))
        message = getattr(faust.current_event(), "message", None)
        if not isinstance(message, Delivered) or message.acked:
            self.lasting |= {id(content): content, id(sent): sent}

    @property
    def is_full(self) -> bool:
        return len(self.receipts) >= _MAX_QUEUED or self.size >= _MAX_QUEUED_BYTES


class Producer:
    def __init__(self, app: Any) -> None:
        self.outbox = Outbox()
        self._app = app
        self._home: Home | None = None
        self._unwritten: Outbox | None = None
        self._emptied = asyncio.Event()

    @property
    def home(self) -> Home:
        if self._home is None:
            raise SettingsError("The app is not running. Outside it, publish with rowtide.connect().")
        return self._home

    @home.setter
    def home(self, home: Home) -> None:
        self._home = home

    @property
    def is_idle(self) -> bool:
        return self._unwritten is None and not self.outbox.receipts

    async def maybe_start(self) -> Self:
        return self

    async def create_topic(self, topic: str, **_: object) -> None:
        await self.home.topic(topic)

    def key_partition(self, topic: str, key: bytes | None) -> TP:
        """Faust asks this only for changelogs."""
        return TP(topic, int(partition_numbers(binary([key or b""]), self.home.retries.partition_count)[0]))

    async def send(
        self, topic: str, key: Any, value: Any, partition: int | None, timestamp: float | None, headers: Any
    ) -> asyncio.Future[Any]:
        sent = asyncio.get_running_loop().create_future()
        self._queue(topic, Record(key, value, partition, _headers(headers, timestamp)), sent, None)
        await self.wait_for_room()
        return sent

    async def send_and_wait(self, topic: str, key: Any, value: Any, **options: Any) -> Any:
        return await (await self.send(topic, key, value, **options))

    def send_soon(self, sent: Any) -> None:
        """At once, where Faust would buffer it: the event may be acknowledged before the loop turns."""
        message = sent.message
        record = Record(
            message.key, message.value, message.partition, _headers(message.headers, message.timestamp)
        )
        self._queue(message.channel.get_topic_name(), record, sent, message.callback)

    def send_tuple(self, table: str, content: Row | Outgoing, callback: Callback) -> asyncio.Future[Any]:
        sent = asyncio.get_running_loop().create_future()
        self.outbox.tuples.setdefault(table, []).append(content)
        self.outbox.note(table, content, sent, callback)
        if isinstance(content, dict):
            self.outbox.size += sum(
                len(value) for value in content.values() if isinstance(value, str | bytes)
            )
        return sent

    async def flush(self) -> None:
        """Return once all that was sent before is durable, or is left to redelivery."""
        marker = asyncio.get_running_loop().create_future()
        self.outbox.receipts.append(("", marker, None))
        self.outbox.lasting[id(marker)] = marker
        await marker

    async def wait_for_room(self) -> None:
        while self.outbox.is_full:
            self._emptied.clear()
            await self._emptied.wait()

    def _queue(self, topic: str, record: Record, sent: asyncio.Future[Any], callback: Callback) -> None:
        """What the log would refuse is refused here, to the handler that sends it."""
        self.home.require_plain(topic)
        parts = [record.key, record.value, *record.headers.values(), *map(str.encode, record.headers)]
        if wrong := [part for part in parts if not isinstance(part, bytes | None)]:
            raise InputError(
                f"Cannot send a {type(wrong[0]).__name__} to {topic}. Give the topic a serializer."
            )
        if (size := sum(len(part or b"") for part in parts)) > MAX_RECORD_BYTES:
            raise InputError(f"A record of {size:,} bytes is too large for {topic}: the limit is 4 MB.")
        queues = self.outbox.changes if self.home.is_changelog(topic) else self.outbox.records
        queues.setdefault(topic, []).append(record)
        self.outbox.note(topic, record, sent, callback)
        self.outbox.size += size

    def take(self) -> Outbox:
        """Everything that has been sent so far. Until it is `confirm`ed, it counts as unwritten."""
        assert self._unwritten is None
        self._unwritten, self.outbox = self.outbox, Outbox()
        self._emptied.set()
        return self._unwritten

    def start_over(self) -> None:
        """Keep only what will not be sent again. The rest was made from events that will be redelivered."""
        kept = Outbox()
        for old in filter(None, (self._unwritten, self.outbox)):
            for name, contents in old.tuples.items():
                kept.tuples.setdefault(name, []).extend(each for each in contents if id(each) in old.lasting)
            for name, records in old.records.items():
                kept.records.setdefault(name, []).extend(each for each in records if id(each) in old.lasting)
            kept.receipts += [receipt for receipt in old.receipts if id(receipt[1]) in old.lasting]
            kept.lasting |= old.lasting
        self._unwritten, self.outbox = None, kept
        self._emptied.set()

    async def write_outputs(self, outbox: Outbox) -> None:
        for name in list(outbox.tuples):
            if outbox.tuples[name]:
                await self._publish(name, outbox.tuples[name])
            del outbox.tuples[name]
        if writes := await self.as_records(outbox.records):
            await self.home.engine.log.append(writes, atomic=False)
        outbox.records.clear()

    async def confirm(self, outbox: Outbox) -> None:
        self._unwritten = None
        for name, sent, _ in outbox.receipts:
            if not sent.done():
                # The log does not say where it put a record.
                sent.set_result(RecordMetadata(name, -1, TP(name, -1), -1))
        for _, sent, callback in outbox.receipts:
            if callback and not sent.cancelled():
                await maybe_async(callback(sent))

    async def as_records(self, queues: Mapping[str, list[Record]]) -> list[Records]:
        writes: list[Records] = []
        for name, records in queues.items():
            if records:
                writes += _by_partition(await self.home.topic(name), records, name.endswith("-repartition"))
        return writes

    async def _publish(self, name: str, contents: Sequence[Row | Outgoing]) -> None:
        def encode() -> None:
            for is_row, run in groupby(contents, key=lambda content: isinstance(content, dict)):
                items: Iterable[Any] = run
                while some := list(islice(items, ROWS_PER_BATCH)):
                    if not is_row:
                        publication.add_encoded([Outgoing.concat(some)])
                        continue
                    given = InputBatch(some, range(1, len(some) + 1), f"{session.origin} row")
                    huge = publication.add_good_rows(given)
                    publication.suspend(
                        [("read", each._replace(content=each.content[:MAX_KEPT_BYTES])) for each in huge]
                    )

        session = self.home.session
        await session.engine.catalog.refresh()
        target = session.target_for(self.home.table(name))
        publication = await begin(session, target, "suspend")
        await asyncio.to_thread(encode)
        if suspended := (await publication.commit(target)).suspended:
            logger.warning(
                "Rows that do not fit went to suspense(%s): %d.", target.definition.name, suspended
            )


def _headers(given: Any, timestamp: float | None) -> dict[str, bytes]:
    headers = {
        name: value.encode() if isinstance(value, str) else value for name, value in dict(given or {}).items()
    }
    if headers:
        headers[HEADER_NAMES] = json.dumps(list(headers)).encode()
    if timestamp is not None:
        headers[own_headers.TIME] = b"%d" % round(timestamp * 1e6)
    return headers


def _by_partition(topic: Topic, records: Sequence[Record], null_is_a_key: bool) -> Iterable[Records]:
    count, groups = topic.partition_count, dict[int, list[Record]]()
    hashed = partition_numbers(binary([record.key or b"" for record in records]), count).tolist()
    anywhere = random.randrange(count)
    for record, number in zip(records, hashed, strict=True):
        if record.partition is not None:
            number = record.partition % count
        elif record.key is None and not null_is_a_key:
            number = anywhere
        groups.setdefault(number, []).append(record)
    for number, group in groups.items():
        names = {name for record in group for name in record.headers}
        headers: dict[str, pa.Array] = {
            name: binary([each.headers.get(name) for each in group]) for name in names
        }
        values, keys = binary([each.value for each in group]), binary([each.key for each in group])
        yield Records(Partition(topic, number), values, keys, headers)
