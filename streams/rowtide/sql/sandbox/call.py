"""One job, from the server's side: feeds the child, reads its answer, and stops it when it must."""

import pickle
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa
from pydantic import TypeAdapter

from rowtide.errors import Error, NotFound, QueryError
from rowtide.publishing.expansion import MAX_ROW_BYTES, bounded_pieces, expanded_size, row_too_large
from rowtide.sql.duck import Aborted, Answer, Refused, Stream
from rowtide.sql.sandbox.allowance import Allowance
from rowtide.sql.sandbox.process import Child
from rowtide.sql.sandbox.validation import read_batch
from rowtide.sql.sandbox.wire import OUT_OF_MEMORY, PULL, Channel, End, Job, Kind, pack

_GRACE_SECONDS = 0.25
"""How long an interrupted child has before it is killed."""
_LARGEST_NOTE = 16 * 1024**2
_NAMES = TypeAdapter(tuple[list[str], list[str]])
_END = TypeAdapter(End)


class Call:
    """Used by one thread, though any may `stop` it."""

    def __init__(self, child: Child, allowance: Allowance, seconds: float, streams: Sequence[Stream]) -> None:
        self.began = time.monotonic()
        self.reason_to_stop: Error | None = None
        self._child = child
        self._allowance = allowance
        self._streams = streams
        self._channel = Channel(child.socket, self._watch)
        self._passes: dict[tuple[int, int], Iterator[pa.RecordBatch]] = {}
        self._room = allowance.result_size
        self._deadline = self.began + seconds
        self._kill_at: float | None = None
        self._end: End | None = None
        self._broken = False

    def start(self, job: Job) -> None:
        self._child.jobs += 1
        with self._talking():
            self._channel.send(Kind.JOB, pickle.dumps(job))

    def answer(self) -> Answer:
        with self._talking():
            names, sql_types = _NAMES.validate_json(bytes(self._expect(Kind.NAMES)))
            schema = pa.ipc.read_schema(pa.py_buffer(self._expect(Kind.SCHEMA)))
            if not len(names) == len(sql_types) == len(schema):
                raise ValueError("The columns do not tally.")
        return Answer(names, sql_types, schema, self._batches(schema))

    def wait(self) -> None:
        """For a job that has no answer."""
        with self._talking():
            self._expect(Kind.END)

    def stop(self, reason: Error) -> None:
        self.reason_to_stop = self.reason_to_stop or reason

    def finish(self) -> bool:
        """End the job if it is still running. Whether the child is fit for another."""
        if self._end is None and not self._broken:
            self.stop(Aborted("The rest of the answer is not wanted."))
            with suppress(Error):
                self.wait()
        # This and its channel refer to each other, so they last until a collection. The rows must not.
        self._passes, self._streams = {}, ()
        return self._end is not None and not self._end.worn and not self._broken

    def _batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        enums = [number for number, kind in enumerate(schema.types) if _has_dictionary(kind)]
        may_expand = enums or any(map(pa.types.is_nested, schema.types))
        while True:
            with self._talking():
                kind, content = self._next()
                if kind is Kind.END:
                    return
                batch = read_batch(content, schema)
            for piece in bounded_pieces(batch) if may_expand else [batch]:
                # The child has sent each label once, and the server will spell it out in every row.
                self._room -= sum(expanded_size(piece.column(number)) for number in enums)
                if self._room < 0:
                    raise self._allowance.too_large()
                yield piece

    def _expect(self, wanted: Kind) -> memoryview:
        kind, content = self._next()
        if kind is not wanted:
            raise ValueError(f"{kind.name} came in place of {wanted.name}.")
        return content

    def _next(self) -> tuple[Kind, memoryview]:
        """The next part of the answer. Once the job is being stopped, there is only its end."""
        while True:
            kind, size = self._channel.header()
            if kind is Kind.ROWS:
                self._room -= size
                if self._room < 0 or size > MAX_ROW_BYTES:
                    self.stop(self._allowance.too_large() if self._room < 0 else row_too_large())
                    raise EOFError
            elif size > _LARGEST_NOTE:
                raise ValueError(f"{kind.name} is too long.")
            content = self._channel.read(size)
            if kind is Kind.PULL:
                self._feed(*PULL.unpack(content))
            elif kind is Kind.END:
                self._end = _END.validate_json(bytes(content))
                if error := self.reason_to_stop or self._error(self._end):
                    raise error
                return kind, content
            elif not self.reason_to_stop:
                return kind, content

    def _feed(self, table: int, number: int) -> None:
        """A stream that is cut short just ends, since the job is being stopped and its answer is unused."""
        batch = None
        if not self.reason_to_stop:
            if (table, number) not in self._passes:
                self._passes[table, number] = iter(self._streams[table])
            try:
                batch = next(self._passes[table, number], None)
            except Exception as error:
                self.stop(error if isinstance(error, Error) else Aborted("A table could not be read."))
        if batch is None:
            self._channel.send(Kind.END)
        else:
            self._channel.send(Kind.ROWS, pack(batch))

    def _watch(self) -> None:
        now = time.monotonic()
        if now > self._deadline and not self.reason_to_stop:
            self.stop(self._allowance.out_of_time())
        if self.reason_to_stop:
            if self._kill_at is None:
                self._kill_at = now + _GRACE_SECONDS
                self._child.interrupt()
            elif now > self._kill_at:
                raise EOFError

    def _error(self, end: End) -> Error | None:
        self._broken = end.outcome in ("aborted", "out of memory", "out of room")
        match end.outcome:
            case "done":
                return None
            case "failed":
                return QueryError(end.message)
            case "not found":
                return NotFound(end.message)
            case "refused":
                return Refused(end.message)
            case "aborted":
                return Aborted(end.message)
            case "out of memory":
                return self._allowance.out_of_memory()
            case "out of room":
                return self._allowance.out_of_room()

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """Kills a child that has gone quiet, or says what makes no sense."""
        try:
            yield
        except (
            EOFError,
            OSError,
            ValueError,
            IndexError,
            StopIteration,
            struct.error,
            pa.ArrowException,
        ) as error:
            self._broken = True
            status = self._child.kill()
            if self.reason_to_stop:
                raise self.reason_to_stop from None
            if status == OUT_OF_MEMORY:
                raise self._allowance.out_of_memory() from None
            raise Aborted("The process that ran the query ended unexpectedly. Try it again.") from error


def _has_dictionary(kind: pa.DataType) -> bool:
    fields = map(kind.field, range(kind.num_fields))
    return pa.types.is_dictionary(kind) or any(_has_dictionary(field.type) for field in fields)
