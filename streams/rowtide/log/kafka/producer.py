"""aiokafka's producer, made safe to rely on.

As it comes, it commits a transaction in which a batch was refused, retries for ever, cannot be stopped while
it does, and creates topics by asking about them. Here every batch is awaited, every step has a deadline, and
a producer that has failed or been cancelled is spent: it is stopped by force and never used again.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from aiokafka import AIOKafkaClient, AIOKafkaProducer, TopicPartition, errors
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest

from rowtide.concurrency.tasks import cancel_all
from rowtide.errors import Error, Fenced, LogError, LogUnavailable
from rowtide.log.checks import require_number
from rowtide.log.interface import Partition, Positions, Topic
from rowtide.log.kafka.cluster import GROUP, TRANSACTION, Cluster, back_off
from rowtide.log.kafka.codes import Code, TryAgain, check, refusal
from rowtide.log.kafka.connections import CLIENT_ID, MAX_IDLE_MS, hang_up
from rowtide.log.kafka.encoding import RecordBatch
from rowtide.log.kafka.packing import Pack, waves

T = TypeVar("T")
_Encoded = list[tuple[Partition, RecordBatch]]

TRANSACTION_TIMEOUT_MS = 10_000
_RETRY_MS = 20
_LONGEST_RECONNECT_SECONDS = 1.0
_STALL_SECONDS = 0.25
_LAST_ABORT_SECONDS = 1.0
_INLINE_BYTES = 256 * 1024
_NAME_LOST = (errors.ProducerFenced, errors.InvalidTxnState, errors.InvalidProducerIdMapping)

# More threads would only take the GIL from each other.
_encoder = ThreadPoolExecutor(1, "rowtide-encode")


class Producer:
    """An idempotent producer, which is transactional if it has a name. One task uses it at a time."""

    def __init__(self, cluster: Cluster, name: str | None) -> None:
        self.name = name
        self._cluster = cluster
        self._failure: Error | None = None
        self._stopping: asyncio.Task[None] | None = None
        self._topic_ids: dict[str, str] = {}
        self._touched: set[Topic] = set()
        self._in_transaction = False
        self._last_group: str | None = None
        self._kafka = AIOKafkaProducer(
            acks="all",
            enable_idempotence=True,
            transactional_id=name,
            transaction_timeout_ms=TRANSACTION_TIMEOUT_MS,
            request_timeout_ms=round(cluster.timeout * 1000),
            retry_backoff_ms=_RETRY_MS,
        )
        self._sender = self._kafka._sender
        self._state = self._kafka._txn_manager
        self._client = self._kafka.client = self._sender.client = _Client(cluster, self._kafka._metadata)
        # `_step` reports the sender's failure. aiokafka would put it in futures that nobody awaits.
        self._sender._fail_all = lambda _: None

    @property
    def spent(self) -> bool:
        return self._failure is not None

    async def start(self) -> None:
        await self._step(self._kafka.start())

    async def send(self, packs: Sequence[Pack]) -> int:
        """Return the earliest append time, once every batch is acknowledged."""
        upcoming = waves(packs)
        batches = await self._encode(next(upcoming))
        await self._step(self._admit({each.partition for each in packs}))
        append_times = []
        while batches:
            append_time, batches = await self._step(self._deliver(batches, next(upcoming, [])))
            append_times.append(append_time)
        if self.name is None:
            await self._step(self._confirm_topics())
        return min(append_times)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        if self._in_transaction and not self.spent:
            raise LogError(f"The writer {self.name} is in a transaction already.")
        await self._step(self._kafka.begin_transaction())
        self._in_transaction = True
        try:
            yield
        except BaseException:
            with suppress(Error):
                await self._end(self._kafka.abort_transaction())
            raise
        # An empty transaction would never reach the broker, and so would not find out that it was fenced.
        await self._step(self._confirm_topics() if self._touched else self._enlist())
        await self._end(self._kafka.commit_transaction())

    async def advance(self, group: str, positions: Positions) -> None:
        await self._step(self._admit(positions))
        if group != self._last_group:
            # aiokafka assumes one group, and would reuse what it knows of the last.
            self._sender._coordinator_dead(GROUP)
            self._state.consumer_group_added(None)
            self._last_group = group
        offsets = {
            TopicPartition(partition.topic.name, partition.number): (int(position), partition.topic.id)
            for partition, position in positions.items()
        }
        await self._step(self._kafka.send_offsets_to_transaction(offsets, group))

    def close(self, failure: Error | None = None) -> asyncio.Task[None]:
        """Stop at once. The task finishes when the sockets are closed and an open transaction is aborted."""
        if self._stopping is None:
            self._failure = failure or LogError("The writer is closed.")
            tasks = self._background_tasks()
            for task in tasks:
                task.cancel()
            self._kafka._closed = True
            self._stopping = asyncio.create_task(self._clean_up(tasks))
        return self._stopping

    async def _admit(self, partitions: Collection[Partition]) -> None:
        for partition in partitions:
            require_number(partition)
        topics = {partition.topic for partition in partitions}
        await self._cluster.persist(partial(self._cluster.require, topics))
        self._touched.update(topics)
        for topic in topics:
            if self._topic_ids.get(topic.name) != topic.id:
                self._topic_ids[topic.name] = topic.id
                self._client.add_topic(topic.name)
                for number in range(topic.partition_count):
                    self._state._sequence_numbers.pop(TopicPartition(topic.name, number), None)
        while not all(self._knows(topic) for topic in topics):
            await self._client.force_metadata_update()

    def _knows(self, topic: Topic) -> bool:
        return len(self._client.cluster.partitions_for_topic(topic.name) or ()) >= topic.partition_count

    async def _confirm_topics(self) -> None:
        """Records are sent by name. A topic that still has its id afterwards is the one that took them."""
        await self._cluster.persist(partial(self._cluster.require, self._touched))
        self._touched = set()

    async def _encode(self, wave: Sequence[Pack]) -> _Encoded:
        def encode() -> _Encoded:
            compression, transactional = self._cluster.settings.compression, self.name is not None
            return [
                (each.partition, RecordBatch(each.writes, compression, transactional=transactional))
                for each in wave
            ]

        is_large = sum(each.size for each in wave) > _INLINE_BYTES
        return await asyncio.get_running_loop().run_in_executor(_encoder, encode) if is_large else encode()

    async def _deliver(self, batches: _Encoded, next_wave: Sequence[Pack]) -> tuple[int, _Encoded]:
        """Send a wave, and encode the next while the broker works. Return the append time, and that wave."""
        receipts = []
        try:
            for (topic, number), batch in batches:
                receipts.append(await self._kafka.send_batch(batch, topic.name, partition=number))
            encoded = await self._encode(next_wave)
            return min([(await asyncio.shield(each)).timestamp for each in receipts]), encoded
        except BaseException:
            # A batch whose receipt was cancelled would complain, if it failed, that nobody had looked.
            for receipt in receipts:
                receipt.add_done_callback(lambda done: done.cancelled() or done.exception())
            raise

    async def _enlist(self) -> None:
        while not await self._sender._do_add_offsets_to_txn(self.name):
            pass

    async def _end(self, ending: Coroutine[Any, Any, None]) -> None:
        await self._step(ending)
        self._in_transaction = False
        self._touched = set()
        if self._client.lost_an_ending:
            # The lost request may yet arrive, and would end the next transaction half written.
            self.close(LogUnavailable("The connection to Kafka broke as a transaction ended."))

    async def _step(self, call: Coroutine[Any, Any, T]) -> T:
        task = asyncio.create_task(call)
        try:
            self._require_usable()
            async with self._cluster.deadline():
                await self._watch(task)
            return task.result()
        except BaseException as error:
            failure = self._explain(error)
            task.cancel()
            self.close(failure)
            await cancel_all([task])
            if isinstance(error, errors.KafkaError):
                raise failure from error
            raise

    async def _watch(self, task: asyncio.Task[Any]) -> None:
        """Wait for the task, looking out for what would make aiokafka wait for ever."""
        sender = self._sender.sender_task
        watched = {task, sender or task}
        while True:
            await asyncio.wait(watched, timeout=_STALL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                return
            self._require_usable()
            if sender and sender.done():
                sender.result()
            with suppress(TryAgain, TimeoutError):
                async with asyncio.timeout(_STALL_SECONDS * 4):
                    await self._cluster.require(self._touched)

    def _require_usable(self) -> None:
        if self._failure:
            raise type(self._failure)(*self._failure.args)

    def _explain(self, error: BaseException) -> Error:
        while type(error) is errors.KafkaError and error.__cause__:
            error = error.__cause__
        if isinstance(error, Error):
            return error
        if isinstance(error, _NAME_LOST):
            return Fenced(f"Another writer has taken the name {self.name}, or its transaction timed out.")
        is_refusal = isinstance(error, errors.BrokerResponseError) and not error.retriable
        if is_refusal and not isinstance(error, errors.OutOfOrderSequenceNumber):
            return refusal(getattr(error, "errno", -1), "take a write")
        return LogUnavailable(f"A write to Kafka was interrupted ({type(error).__name__}).")

    def _background_tasks(self) -> list[asyncio.Task[Any]]:
        """aiokafka keeps no list of its tasks, and cancelling the first only makes it wait for the others."""
        frames = ((task, getattr(task.get_coro(), "cr_frame", None)) for task in asyncio.all_tasks())
        return [
            task
            for task, frame in frames
            if frame
            and frame.f_globals["__name__"].startswith("aiokafka.")
            and frame.f_locals.get("self") in (self._sender, self._client)
        ]

    async def _clean_up(self, tasks: Collection[asyncio.Task[Any]]) -> None:
        await asyncio.gather(*tasks, return_exceptions=True)
        await cancel_all(
            [future for future in (self._sender.sender_task, self._state._transaction_waiter) if future]
        )
        await self._client.close()
        if self._in_transaction:
            # Left open, the transaction would hold readers back until it timed out.
            with suppress(Error, TimeoutError):
                async with asyncio.timeout(_LAST_ABORT_SECONDS):
                    await self._cluster.persist(self._abort_directly)

    async def _abort_directly(self) -> None:
        assert self.name
        request = EndTxnRequest(self.name, self._state.producer_id, self._state.producer_epoch, False)
        (response,) = await self._cluster.ask(
            await self._cluster.coordinator(TRANSACTION, self.name), request
        )
        check(response.error_code, "abort a transaction")


class _Client(AIOKafkaClient):  # type: ignore[misc]
    """A producer's connections. It learns the cluster's layout through the log's own."""

    def __init__(self, cluster: Cluster, metadata: Any) -> None:
        super().__init__(
            client_id=CLIENT_ID,
            request_timeout_ms=round(cluster.patience * 1000),
            retry_backoff_ms=_RETRY_MS,
            connections_max_idle_ms=MAX_IDLE_MS,
            **cluster.security,
        )
        self.cluster = metadata
        self.lost_an_ending = False
        self._log_cluster = cluster
        self._pauses: dict[int, float] = {}

    async def bootstrap(self) -> None:
        while not await self._metadata_update(self.cluster, ()):
            pass
        self._sync_task = asyncio.create_task(self._md_synchronizer())

    async def ready(self, node_id: int, **options: Any) -> bool:
        """Each task has a producer, and aiokafka would have each knock at a dead broker 50 times a second."""
        if await super().ready(node_id, **options):
            self._pauses.pop(node_id, None)
            return True
        pause = self._pauses.get(node_id, _RETRY_MS / 1000)
        self._pauses[node_id] = min(2 * pause, _LONGEST_RECONNECT_SECONDS)
        await asyncio.sleep(pause)
        return False

    async def send(self, node_id: int, request: Any, **options: Any) -> Any:
        pause = 0.001
        while True:
            try:
                response = await super().send(node_id, request, **options)
            except (errors.KafkaConnectionError, errors.RequestTimedOutError) as error:
                self.lost_an_ending |= isinstance(request, EndTxnRequest)
                self.force_metadata_update()
                # This is the one failure from which every caller in aiokafka recovers.
                raise errors.RequestTimedOutError from error
            if not _is_between_states(request, response):
                _raise_unknown_codes(request, response)
                return response
            # That takes a millisecond or two, and aiokafka would sleep for twenty.
            pause = await back_off(pause)

    async def close(self) -> None:
        for connection in self._conns.values():
            hang_up(connection)
        await asyncio.sleep(0)

    async def _metadata_update(self, metadata: Any, topics: Collection[str]) -> bool:
        request = MetadataRequest(list(topics), allow_auto_topic_creation=False)
        with suppress(TryAgain, Error):
            response = await self._log_cluster.ask_any(request)
            if response.brokers:
                metadata.update_metadata(response)
                return True
        await asyncio.sleep(_RETRY_MS / 1000)
        return False


def _is_between_states(request: Any, response: Any) -> bool:
    """Whether the coordinator is still closing the last transaction, or fencing this one."""
    if isinstance(request, EndTxnRequest):
        # Kafka 4 fails on an ending that meets a fence half set. Asked again, it says which of them won.
        return bool(response.error_code == Code.UNKNOWN_SERVER_ERROR)
    if isinstance(request, AddPartitionsToTxnRequest):
        return any(code == Code.CONCURRENT_TRANSACTIONS for _, rows in response.errors for _, code in rows)
    return isinstance(request, AddOffsetsToTxnRequest) and response.error_code == Code.CONCURRENT_TRANSACTIONS


def _raise_unknown_codes(request: Any, response: Any) -> None:
    """Name the refusals that aiokafka is too old to know, before it calls them all unknown."""
    if isinstance(request, ProduceRequest):
        for topic, rows in response.topics:
            for number, code, *_ in rows:
                if code not in errors.kafka_errors:
                    raise refusal(code, f"append to {topic}[{number}]")
