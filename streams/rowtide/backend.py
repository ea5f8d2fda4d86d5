"""What a connection needs from the other end, be that the log itself or a server."""

from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple, Protocol

from rowtide.errors import Error, PublishRefused
from rowtide.producers.registry import ProducerRegistry
from rowtide.publishing.idempotency import Idempotency
from rowtide.publishing.publication import Published
from rowtide.publishing.targets import Target
from rowtide.results import Result
from rowtide.sql.dialect import Statement, parse
from rowtide.sql.duck import Duck
from rowtide.sql.parameters import Bindings
from rowtide.statements.schema_files import ReadFile, read_local_file
from rowtide.subscriptions.inbox import Source
from rowtide.suspense.settling import Retried
from rowtide.tolerance import STRICT, Tolerance
from rowtide_schemas.table import TableName

OneTimeKind = Literal["latest", "history", "static"]


class Options(NamedTuple):
    """How a statement is run. The first four apply to SELECTs."""

    kind: OneTimeKind = "latest"
    since: int | None = None
    limit: int | None = None
    tolerance: Tolerance = STRICT
    once: Idempotency | None = None
    """Applies to INSERT and DELETE."""
    read_file: ReadFile = read_local_file
    """Gives the text of a `schema_file`."""


class Backend(Protocol):
    @property
    def database(self) -> str: ...

    @property
    def origin(self) -> str: ...

    @property
    def user(self) -> str:
        """What `current_user` stands for."""

    @property
    def duck(self) -> Duck:
        """For checking rows before they are sent."""

    @property
    def registry(self) -> ProducerRegistry: ...

    async def execute(self, statement: Statement, bindings: Bindings, options: Options) -> Result: ...

    async def subscribe(
        self,
        statement: Statement,
        bindings: Bindings,
        *,
        since: int | None,
        resume: str | None,
        name: str | None,
    ) -> Source: ...

    async def target(self, name: TableName) -> Target:
        """The table as it is now, to publish to."""

    async def with_target(
        self, name: TableName, publish: Callable[[Target], Awaitable[Published]]
    ) -> Published:
        """The same, for a publish that can be tried on the table as it last was, and then made again."""

    async def schema_id(self, text: str) -> int:
        """The id to write before Avro of this schema."""

    async def retry_suspense(self, name: TableName, ids: Collection[str] | None) -> Retried: ...

    async def discard_suspense(self, name: TableName, ids: Collection[str] | None) -> int: ...

    async def close(self) -> None: ...


@contextmanager
def place_in_script(done: int, total: int) -> Iterator[None]:
    """A script is not a transaction, so an error in one says how far it got."""
    try:
        yield
    except Error as error:
        if total > 1:
            few = {0: "no other was run", 1: "the one before it was done"}
            outcome = few.get(done, f"the {done:,} before it were done")
            parts, last = list(error.args), 1 if isinstance(error, PublishRefused) else 0
            parts[last] = f"{parts[last]} Statement {done + 1:,} of {total:,} failed, and {outcome}."
            error.args = tuple(parts)
        raise


async def run_script(backend: Backend, sql: str) -> None:
    """Rowtide's own statements, in turn."""
    for statement in parse(sql):
        await backend.execute(statement, {}, Options())
