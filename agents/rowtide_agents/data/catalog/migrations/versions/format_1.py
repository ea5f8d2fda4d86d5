"""The first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision, down_revision = "1", None

_TYPES: dict[str, sa.types.TypeEngine[Any]] = {
    "text": sa.Text().with_variant(sa.Text(collation="C"), "postgresql"),
    "json": sa.Text(),
    "integer": sa.BigInteger(),
    "real": sa.Double(),
    "boolean": sa.Boolean(),
}
# By name and key. A ? allows NULL.
_TABLES = {
    ("accounts", "account"): "account text, id text?, is_admin boolean, project text?",
    ("scopes", "scope"): "scope text, owner text, readers json, created_at integer",
    ("files", "did"): """
        did text, scope text, name text, state text, bytes integer, adler32 text, md5 text,
        account text, created_at integer, events integer, expires_at integer?""",
    ("collections", "did"): """
        did text, scope text, name text, type text, account text, created_at integer, files integer,
        bytes integer, events integer, is_monotonic boolean, is_incomplete boolean, closed_at integer?,
        expires_at integer?""",
    ("contents", "parent child"): "parent text, child text, is_file boolean",
    ("gaps", "parent child"): "parent text, child text",
    ("metadata", "did key"): "did text, key text, type text, value text, number real?, is_file boolean",
    ("metadata_keys", "scope key"): "scope text, key text, type text",
    ("retired", "did"): "did text",
    ("reservations", "did"): "did text, md5 text, until integer",
    ("expiries", "did"): "did text, due_at integer, erased_with text?, former_end integer?",
    ("rses", "rse"): """
        rse text, type text, url text, options json, attributes json, can_read boolean,
        can_write boolean, can_delete boolean, capacity integer?, min_free integer, files integer,
        bytes integer, resting_until integer?, checked_at integer?, read_at integer?, error text?""",
    ("audits", "rse"): "rse text, checked_to text, is_reading boolean, due_at integer",
    ("replicas", "did rse"): """
        did text, rse text, state text, bytes integer, created_at integer, locks integer,
        uploader text?, accessed_at integer?, tombstone integer?, kept_as text?, busy_until integer?,
        error text?""",
    ("rules", "id"): """
        id text, did text, account text, copies integer, rses text, grouping text, created_at integer,
        state text, locks_ok integer, locks_replicating integer, locks_stuck integer,
        files_pending integer, files_unplaced integer, error text?, stuck_at integer?,
        retry_at integer?, expires_at integer?, is_locked boolean, locked_for text?, purge boolean,
        ignore_quota boolean, weight text?, sources text?, activity text, priority integer,
        comment text?, subscription text?, child_id text?""",
    ("locks", "did rule_id rse"): """
        did text, rule_id text, rse text, state text, account text, bytes integer, repairs integer""",
    ("placements", "rule_id unit"): "rule_id text, unit text, rses json",
    ("pending", "rule_id did"): "rule_id text, did text, is_unplaced boolean, reason text?",
    ("transfers", "did rse"): """
        did text, rse text, state text, bytes integer, activity text, priority integer,
        queued_at integer, due_at integer, rule_id text?, sources text?, source text?,
        copied_bytes integer, attempts integer, failed_sources json, error text?, claim text?,
        started_at integer?, ended_at integer?""",
    ("subscriptions", "name"): """
        name text, account text, state text, filter text, rules text, priority integer,
        created_at integer, is_retroactive boolean, scanned_to text?, expires_at integer?,
        comment text?, matched integer, waiting integer, error text?""",
    ("arrivals", "did"): "is_file boolean, did text",
    ("matches", "did subscription"): """
        did text, subscription text, matched_at integer, due_at integer?, rules_made integer""",
    ("quotas", "account rses is_total"): "account text, rses text, is_total boolean, bytes integer?",
    ("usage", "account rse"): """
        account text, rse text, counted_from integer, counted_to integer, byte_seconds real,
        files integer, bytes integer, uploaded_bytes integer""",
    ("charges", "account rse started_at"): """
        account text, rse text, started_at integer, ended_at integer, project text, byte_seconds real""",
    ("state", "id"): "id text, installation text, position integer, is_paused boolean",
    ("outbox", "position"): """
        position integer, mark text, table_name text, changes json, size integer,
        ends_transaction boolean""",
    ("outbox_holds", "id"): "id text, until integer",
}
_INDEXES = [
    ("files_lost", "files", "state", "state = 'LOST'"),
    ("contents_by_child", "contents", "child", ""),
    ("contents_of_containers", "contents", "parent, is_file", "is_file = false"),
    ("gaps_by_child", "gaps", "child", ""),
    ("metadata_by_value", "metadata", "key, value, is_file, did", ""),
    ("expiries_by_erase", "expiries", "erased_with", "erased_with IS NOT NULL"),
    ("expiries_by_time", "expiries", "due_at", ""),
    ("replicas_by_tombstone", "replicas", "rse, kept_as, tombstone", "tombstone IS NOT NULL"),
    ("rules_by_child", "rules", "child_id", "child_id IS NOT NULL"),
    ("rules_by_did", "rules", "did", ""),
    ("rules_by_expiry", "rules", "expires_at", "expires_at IS NOT NULL"),
    ("rules_by_pending", "rules", "files_pending", ""),
    ("rules_by_retry", "rules", "retry_at", "retry_at IS NOT NULL"),
    ("rules_by_state", "rules", "state, files_pending", ""),
    ("locks_by_rule", "locks", "rule_id, did", ""),
    ("locks_repaired", "locks", "rule_id, state, repairs", "repairs > 0"),
    ("locks_stuck", "locks", "rule_id, state", "state = 'STUCK'"),
    ("pending_by_kind", "pending", "rule_id, is_unplaced, did", ""),
    ("transfers_by_time", "transfers", "due_at", ""),
    ("transfers_in_turn", "transfers", "rse, state, priority DESC, due_at", ""),
    ("transfers_running", "transfers", "state, due_at", "state = 'RUNNING'"),
    ("arrivals_of_collections", "arrivals", "is_file", "is_file = false"),
    ("matches_by_time", "matches", "due_at", "due_at IS NOT NULL"),
]


def upgrade() -> None:
    for (name, key), listed in _TABLES.items():
        columns = [
            sa.Column(column, _TYPES[type.rstrip("?")], nullable=type.endswith("?"), autoincrement=False)
            for column, type in map(str.split, listed.split(","))
        ]
        op.create_table(
            name, *columns, sa.PrimaryKeyConstraint(*key.split()), sqlite_with_rowid=name == "outbox"
        )
    for name, table, listed, where in _INDEXES:
        # SQLite uses a partial index only for a query that spells its condition alike.
        conditions: dict[str, Any] = {
            "sqlite_where": sa.text(where.replace("false", "0")),
            "postgresql_where": sa.text(where),
        }
        op.create_index(name, table, list(map(sa.text, listed.split(", "))), **(conditions if where else {}))
