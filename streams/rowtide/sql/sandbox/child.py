"""The program that runs users' SQL, one job at a time. It starts in a folder of its own."""

import json
import math
import os
import pickle
import shutil
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

import pyarrow as pa

from rowtide.errors import NotFound, QueryError
from rowtide.sql.database import Database, OutOfMemory, Source
from rowtide.sql.duck import Aborted, Interrupter, Refused
from rowtide.sql.sandbox.confinement import Confinement, duckdb_config
from rowtide.sql.sandbox.vetting import Vetter
from rowtide.sql.sandbox.wire import (
    NUMBER,
    OUT_OF_MEMORY,
    PULL,
    Channel,
    End,
    Job,
    Kind,
    Outcome,
    Setup,
    pack,
)

_OVERTIME_SECONDS = 10
_DEEPEST_TREE = 10_000
_LONGEST_ERROR = 10_000


class Conversation:
    """One job's use of the channel. DuckDB's threads share it, and may outlast the job."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._turn = threading.Lock()
        self._passes = count()
        self._ended = False

    def put(self, kind: Kind, payload: bytes | memoryview) -> None:
        with self._turn, _or_exit():
            self._channel.put(kind, payload)

    def pull(self, table: int) -> Iterator[pa.RecordBatch]:
        request = PULL.pack(table, next(self._passes))
        while True:
            with self._turn, _or_exit():
                if self._ended:
                    return
                self._channel.send(Kind.PULL, request)
                kind, size = self._channel.header()
                if kind is Kind.END:
                    return
                batch = pa.ipc.open_stream(self._channel.read(size)).read_next_batch()
            yield batch

    def end(self, end: End) -> None:
        with self._turn:
            self._ended = True
            self._channel.send(Kind.END, json.dumps(end).encode())


class Pulled:
    def __init__(self, conversation: Conversation, table: int, schema: pa.Schema) -> None:
        self.schema = schema
        self._conversation = conversation
        self._table = table

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return self._conversation.pull(self._table)


class Runner:
    def __init__(self, channel: Channel, setup: Setup, folder: str) -> None:
        self._folder = folder
        self._channel = channel
        self._setup = setup
        self._database = Database(duckdb_config(setup), per_batch=setup.per_batch)
        self._vetter = Vetter(self._database)
        self._current = 0, Interrupter()
        threading.Thread(target=self._hear_interrupts, daemon=True).start()
        self._database.check_syntax("SELECT 1")
        self._confinement = Confinement(setup.memory)

    def serve(self) -> None:
        Conversation(self._channel).end(End())
        for number in count(1):
            self._current = number, Interrupter()
            self._serve_one()

    def _serve_one(self) -> None:
        _, size = self._channel.header()
        job, conversation = pickle.loads(self._channel.read(size)), Conversation(self._channel)
        # The kernel ends a job that has lost its server, even if no Python thread can run.
        signal.alarm(min(math.ceil(self._setup.seconds) + _OVERTIME_SECONDS, 2**31 - 1))
        try:
            self._run(job, conversation)
            end = End()
        except (QueryError, NotFound) as error:
            end = End(_outcome(error), str(error).replace(self._folder, ".")[:_LONGEST_ERROR])
        signal.alarm(0)
        conversation.end(end._replace(worn=self._confinement.is_worn()))

    def _run(self, job: Job, conversation: Conversation) -> None:
        if job.only_parse:
            self._database.check_syntax(job.sql)
            return
        sources = {}
        for index, table in enumerate(job.tables):
            given = pa.ipc.open_stream(table.content)
            rows = Pulled(conversation, index, given.schema) if table.pulled else given.read_all()
            sources[table.name] = Source(rows, table.casts)
        self._vetter.vet(job.sql, sources)
        with self._database.run(
            job.sql, job.bindings, sources, self._current[1], job.other_columns
        ) as answer:
            conversation.put(Kind.NAMES, json.dumps([answer.names, answer.sql_types]).encode())
            conversation.put(Kind.SCHEMA, memoryview(answer.schema.serialize()))
            for batch in answer.batches:
                for piece in _pieces(batch, self._setup.piece):
                    conversation.put(Kind.ROWS, pack(piece))

    def _hear_interrupts(self) -> None:
        """Standard input ends when the server does, however that comes about."""
        while message := os.read(sys.stdin.fileno(), NUMBER.size):
            number, interrupter = self._current
            if message == NUMBER.pack(number):
                interrupter.interrupt()
        shutil.rmtree(self._folder, ignore_errors=True)
        os._exit(0)


def _pieces(batch: pa.RecordBatch, size: int) -> Iterator[pa.RecordBatch]:
    if len(batch) > 1 and pa.ipc.get_record_batch_size(batch) > size:
        yield from _pieces(batch[: len(batch) // 2], size)
        yield from _pieces(batch[len(batch) // 2 :], size)
    else:
        yield batch


def _outcome(error: QueryError | NotFound) -> Outcome:
    match error:
        case OutOfMemory():
            return "out of room" if "max_temp_directory_size" in str(error.__cause__) else "out of memory"
        case Refused():
            return "refused"
        case Aborted():
            return "aborted"
        case NotFound():
            return "not found"
    return "failed"


@contextmanager
def _or_exit() -> Iterator[None]:
    """There is no going on from half a message."""
    try:
        yield
    except MemoryError:
        os._exit(OUT_OF_MEMORY)
    except (EOFError, ConnectionError):
        # The server has gone, so the thread that reads standard input is about to clear up and exit.
        threading.Event().wait()


if __name__ == "__main__":
    sys.setrecursionlimit(_DEEPEST_TREE)
    with _or_exit():
        Runner(
            Channel(socket.socket(fileno=int(sys.argv[1]))), Setup(*json.loads(sys.argv[2])), sys.argv[3]
        ).serve()
