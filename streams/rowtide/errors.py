"""Every error that Rowtide raises."""

from collections.abc import Sequence
from typing import NamedTuple

from rowtide_schemas.errors import Error as Error
from rowtide_schemas.errors import IncompatibleSchema as IncompatibleSchema
from rowtide_schemas.errors import SchemaError as SchemaError


class SettingsError(Error):
    """A URL or setting cannot be used."""


class LogError(Error):
    """The log refused an operation."""


class LogUnavailable(LogError):
    """The log did not answer within the deadline. A write may or may not have been kept."""

    transient = True


class OpenTransaction(LogError):
    """Another writer's unfinished transaction hides acknowledged tuples for now."""

    transient = True


class Fenced(LogError):
    """A newer writer with the same name has taken over."""


class TopicGone(LogError):
    """A topic was deleted, or deleted and made again."""


class PositionLost(LogError):
    """A position lies before the start of its partition, or after the end."""


class ServerUnavailable(Error):
    """The server did not answer within the deadline. A write may or may not have been kept."""

    transient = True


class Unauthenticated(Error):
    """The credential is missing, unknown, expired or revoked."""


class Forbidden(Error):
    """The account has not been granted this."""


class LimitExceeded(Error):
    """A request, or the work that it asks for, is past one of the server's limits."""


class TooManySubscriptions(LimitExceeded):
    """The account has as many subscriptions open as the server allows."""


class FormatTooNew(Error):
    """Something stored was written by a later release of Rowtide."""


class CacheError(Error):
    """This machine's cache cannot be read or written."""


class ArchiveError(Error):
    """An archive's folder cannot be read or written."""


class ArchiveDamaged(ArchiveError):
    """A file that an archive has committed is missing, or is not as it was written."""


class ConnectorError(Error):
    """A connector cannot go on until something is changed."""


class Outage(ConnectorError):
    """A connector's other system cannot be reached for now."""

    transient = True

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """For how many seconds it has asked to be left alone."""


class MissingSource(Error):
    """A producer that may have rows of the answer is down or too slow, and no copy can stand in for it."""


class NotFound(Error):
    """No database, table, column or entry has that name."""


class AlreadyExists(Error):
    """The name is taken."""


class QueryError(Error):
    """A statement is malformed, is refused, or failed while it ran."""


class BadToken(Error):
    """A subscription's resume token is malformed, or belongs to another table."""


class TokenExpired(BadToken):
    """The tuples after a resume token are gone. An expired access token is `Unauthenticated` instead."""


class InputError(Error):
    """A file or other input cannot be read as rows."""


class Refusal(NamedTuple):
    """One row that cannot be published."""

    place: str
    """What `row` counts, such as `row` or `jobs.csv line`."""
    row: int
    """From 1."""
    column: str | None
    """The one at fault, if it is only one."""
    reason: str
    """Why it is refused."""
    content: bytes
    """The row as JSON, or its own bytes if it could not be read."""
    entry_id: str | None = None
    """What it is called in suspense, if that must be the same each time."""

    def __str__(self) -> str:
        column = f", column {self.column}" if self.column else ""
        return f"{self.place} {self.row}{column}: {self.reason.rstrip('.')}."


class PublishRefused(Error):
    """Rows cannot be published. `row`, `column` and `reason` are those of the first of `refusals`."""

    def __init__(self, refusals: Sequence[Refusal], outcome: str) -> None:
        super().__init__(refusals, outcome)
        self.refusals = refusals
        _, self.row, self.column, self.reason, *_ = refusals[0]

    def __str__(self) -> str:
        return f"Refused {self.refusals[0]} {self.args[1]}"


class RowsForbidden(Forbidden, PublishRefused):
    """Rows are outside the account's row or column grants."""


class TableChanged(Error):
    """A table gained a rule while a publish was being validated."""

    transient = True


class PublishIncomplete(Error):
    """A publish failed part of the way. Its first `published` valid rows are kept."""

    def __init__(self, message: str, published: int) -> None:
        super().__init__(message, published)
        self.published = published

    def __str__(self) -> str:
        return str(self.args[0])
