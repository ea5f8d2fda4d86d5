"""The catalog's rows. The API gives them as they are. A change here needs a migration."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, TypeAlias

from sqlalchemy import false, literal_column

from rowtide_agents.data.catalog.mapping import Row, index, stored

DidType: TypeAlias = Literal["FILE", "DATASET", "CONTAINER"]
CollectionType: TypeAlias = Literal["DATASET", "CONTAINER"]
ValueType: TypeAlias = Literal["text", "number", "boolean", "time"]
RseType: TypeAlias = Literal["DISK", "TAPE"]
Grouping: TypeAlias = Literal["ALL", "DATASET", "NONE"]
ReplicaState: TypeAlias = Literal["AVAILABLE", "COPYING", "UNAVAILABLE", "BAD", "BEING_DELETED"]
LockState: TypeAlias = Literal["OK", "REPLICATING", "STUCK"]
RuleState: TypeAlias = Literal["OK", "REPLICATING", "STUCK", "SUSPENDED", "REMOVING"]
TransferState: TypeAlias = Literal["QUEUED", "RUNNING", "DONE", "FAILED", "CANCELLED"]


@stored("accounts", "account", published=False)
@dataclass(slots=True)
class Account(Row):
    account: str
    id: str | None
    """The platform's, so that a new account with a dropped one's name inherits nothing."""
    is_admin: bool
    project: str | None = None
    """Whose allocations its storage is charged to."""


@stored("scopes", "scope")
@dataclass(slots=True)
class Scope(Row):
    scope: str
    owner: str
    readers: list[str]
    created_at: datetime


@stored("files", "did")
@dataclass(slots=True)
class File(Row):
    did: str
    scope: str
    name: str
    state: Literal["AVAILABLE", "LOST", "ERASED"]
    bytes: int
    adler32: str
    md5: str
    account: str
    created_at: datetime
    events: int = 0
    expires_at: datetime | None = None


@stored("collections", "did")
@dataclass(slots=True)
class Collection(Row):
    """Its totals count each file once, however many ways lead to it."""

    did: str
    scope: str
    name: str
    type: CollectionType
    account: str
    created_at: datetime
    files: int = 0
    bytes: int = 0
    events: int = 0
    is_monotonic: bool = False
    is_incomplete: bool = False
    closed_at: datetime | None = None
    expires_at: datetime | None = None


@stored("contents", "parent", "child")
@dataclass(slots=True)
class Content(Row):
    parent: str
    child: str
    is_file: bool


@stored("gaps", "parent", "child", published=False)
@dataclass(slots=True)
class Gap(Row):
    """A collection has lost this member against its will."""

    parent: str
    child: str


@stored("metadata", "did", "key")
@dataclass(slots=True)
class Metadatum(Row):
    did: str
    key: str
    type: ValueType
    value: str
    number: float | None
    """Of a number, or the seconds since the epoch of a time."""
    is_file: bool


@stored("metadata_keys", "scope", "key", published=False)
@dataclass(slots=True)
class MetadataKey(Row):
    scope: str
    key: str
    type: ValueType


@stored("retired", "did", published=False)
@dataclass(slots=True)
class Retired(Row):
    """A name is never used twice."""

    did: str


@stored("reservations", "did", published=False)
@dataclass(slots=True)
class Reservation(Row):
    """An upload is about to put this content under the name."""

    did: str
    md5: str
    until: datetime


@stored("expiries", "did", published=False)
@dataclass(slots=True)
class Expiry(Row):
    did: str
    due_at: datetime
    erased_with: str | None = None
    """The DID whose erase has set it."""
    former_end: datetime | None = None
    """The end that it had before that."""


@stored("rses", "rse")
@dataclass(slots=True)
class Rse(Row):
    rse: str
    type: RseType
    url: str
    options: dict[str, str]
    attributes: dict[str, str]
    can_read: bool = True
    can_write: bool = True
    can_delete: bool = True
    capacity: int | None = None
    min_free: int = 0
    files: int = 0
    bytes: int = 0
    """With those that are on their way."""
    resting_until: datetime | None = None
    """The Reaper could not reach it."""
    checked_at: datetime | None = None
    read_at: datetime | None = None
    """When the Auditor last got through all its copies, and last did so by reading them. Or it was added."""
    error: str | None = None
    """Why the last check could not reach it."""


@stored("audits", "rse", published=False)
@dataclass(slots=True)
class Audit(Row):
    """The Auditor is part of the way through a storage element."""

    rse: str
    checked_to: str
    is_reading: bool
    due_at: datetime


@stored("replicas", "did", "rse")
@dataclass(slots=True)
class Replica(Row):
    did: str
    rse: str
    state: ReplicaState
    bytes: int
    created_at: datetime
    locks: int = 0
    uploader: str | None = None
    """Whose upload keeps it, until a rule takes it over."""
    accessed_at: datetime | None = None
    tombstone: datetime | None = None
    """It may be deleted: the oldest first, and at once if this is the epoch."""
    kept_as: Literal["last copy", "source"] | None = None
    """Why it stays all the same."""
    busy_until: datetime | None = None
    """Until then it is somebody's, or a failed deletion waits."""
    error: str | None = None


@stored("rules", "id")
@dataclass(slots=True)
class Rule(Row):
    id: str
    did: str
    account: str
    copies: int
    rses: str
    grouping: Grouping
    created_at: datetime
    state: RuleState = "REPLICATING"
    locks_ok: int = 0
    locks_replicating: int = 0
    locks_stuck: int = 0
    files_pending: int = 0
    """That the Judge has yet to look at."""
    files_unplaced: int = 0
    error: str | None = None
    stuck_at: datetime | None = None
    retry_at: datetime | None = None
    expires_at: datetime | None = None
    is_locked: bool = False
    locked_for: str | None = None
    """Unless an admin made or locked it, its lock holds back the erase of this account's data alone."""
    purge: bool = False
    ignore_quota: bool = False
    weight: str | None = None
    sources: str | None = None
    activity: str = "User Subscriptions"
    priority: int = 3
    comment: str | None = None
    subscription: str | None = None
    child_id: str | None = None


@stored("locks", "did", "rule_id", "rse")
@dataclass(slots=True)
class Lock(Row):
    did: str
    rule_id: str
    rse: str
    state: LockState
    account: str
    bytes: int
    repairs: int = 0


@stored("placements", "rule_id", "unit", published=False)
@dataclass(slots=True)
class Placement(Row):
    """Where a rule keeps a group of files together."""

    rule_id: str
    unit: str
    rses: list[str]


@stored("pending", "rule_id", "did", published=False)
@dataclass(slots=True)
class Pending(Row):
    """A rule must look at a file again."""

    rule_id: str
    did: str
    is_unplaced: bool = False
    reason: str | None = None


@stored("transfers", "did", "rse")
@dataclass(slots=True)
class Transfer(Row):
    """It leaves the catalog when it ends, and its last state stays published."""

    did: str
    rse: str
    state: TransferState
    bytes: int
    activity: str
    priority: int
    queued_at: datetime
    due_at: datetime
    """When it may start or, if it is running, when it is given up for dead."""
    rule_id: str | None = None
    sources: str | None = None
    source: str | None = None
    copied_bytes: int = 0
    attempts: int = 0
    failed_sources: list[str] = field(default_factory=list)
    error: str | None = None
    claim: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None


@stored("subscriptions", "name")
@dataclass(slots=True)
class Subscription(Row):
    name: str
    account: str
    state: Literal["ACTIVE", "INACTIVE"]
    filter: str
    rules: str
    """These two are JSON."""
    priority: int
    created_at: datetime
    is_retroactive: bool = False
    scanned_to: str | None = None
    """While it goes through what was there before it."""
    expires_at: datetime | None = None
    comment: str | None = None
    matched: int = 0
    waiting: int = 0
    """Matches that still lack a rule."""
    error: str | None = None


@stored("arrivals", "did", published=False)
@dataclass(slots=True)
class Arrival(Row):
    """It is new, or has new metadata, and subscriptions have yet to see it."""

    is_file: bool
    did: str


@stored("matches", "did", "subscription", published=False)
@dataclass(slots=True)
class Match(Row):
    """A subscription fires once for each DID, so a rule that has ended does not come back."""

    did: str
    subscription: str
    matched_at: datetime
    due_at: datetime | None
    rules_made: int = 0


@stored("quotas", "account", "rses", "is_total")
@dataclass(slots=True)
class Quota(Row):
    account: str
    rses: str
    """One storage element, or for a total an expression."""
    is_total: bool
    bytes: int | None
    """NULL is unlimited."""


@stored("usage", "account", "rse")
@dataclass(slots=True)
class Usage(Row):
    account: str
    rse: str
    counted_from: datetime
    counted_to: datetime
    byte_seconds: float = 0
    """Between those two times, which lie within one day."""
    files: int = 0
    bytes: int = 0
    """These two count its locks."""
    uploaded_bytes: int = 0
    """Its uploads that no rule has taken over."""


@stored("charges", "account", "rse", "started_at", published=False)
@dataclass(slots=True)
class Charge(Row):
    """On its way to accounting."""

    account: str
    rse: str
    started_at: datetime
    ended_at: datetime
    project: str
    byte_seconds: float


@stored("events")
@dataclass(slots=True)
class Event(Row):
    time: datetime
    type: str
    did: str | None = None
    rse: str | None = None
    source: str | None = None
    rule_id: str | None = None
    account: str | None = None
    bytes: int | None = None
    seconds: float | None = None
    detail: str | None = None


# SQLite has no statistics. It prefers a table's key to any index that lacks a column of the query.
index("files_lost", File.c.state, where=File.c.state == literal_column("'LOST'"))
index("contents_by_child", Content.c.child)
index("contents_of_containers", Content.c.parent, Content.c.is_file, where=Content.c.is_file == false())
index("metadata_by_value", Metadatum.c.key, Metadatum.c.value, Metadatum.c.is_file, Metadatum.c.did)
index("gaps_by_child", Gap.c.child)
index("expiries_by_time", Expiry.c.due_at)
index("expiries_by_erase", Expiry.c.erased_with, where=Expiry.c.erased_with.is_not(None))
index(
    "replicas_by_tombstone",
    Replica.c.rse,
    Replica.c.kept_as,
    Replica.c.tombstone,
    where=Replica.c.tombstone.is_not(None),
)
index("rules_by_did", Rule.c.did)
index("rules_by_expiry", Rule.c.expires_at, where=Rule.c.expires_at.is_not(None))
index("rules_by_retry", Rule.c.retry_at, where=Rule.c.retry_at.is_not(None))
index("rules_by_state", Rule.c.state, Rule.c.files_pending)
index("rules_by_pending", Rule.c.files_pending)
index("rules_by_child", Rule.c.child_id, where=Rule.c.child_id.is_not(None))
index("locks_by_rule", Lock.c.rule_id, Lock.c.did)
index("locks_stuck", Lock.c.rule_id, Lock.c.state, where=Lock.c.state == literal_column("'STUCK'"))
index(
    "locks_repaired", Lock.c.rule_id, Lock.c.state, Lock.c.repairs, where=Lock.c.repairs > literal_column("0")
)
index("pending_by_kind", Pending.c.rule_id, Pending.c.is_unplaced, Pending.c.did)
index("transfers_in_turn", Transfer.c.rse, Transfer.c.state, Transfer.c.priority.desc(), Transfer.c.due_at)
index("transfers_by_time", Transfer.c.due_at)
index(
    "transfers_running",
    Transfer.c.state,
    Transfer.c.due_at,
    where=Transfer.c.state == literal_column("'RUNNING'"),
)
index("arrivals_of_collections", Arrival.c.is_file, where=Arrival.c.is_file == false())
index("matches_by_time", Match.c.due_at, where=Match.c.due_at.is_not(None))
