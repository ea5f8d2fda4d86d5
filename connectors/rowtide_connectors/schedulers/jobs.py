"""The table that every scheduler's log is read into."""

COLUMNS = {
    "run_id": "TEXT PRIMARY KEY",
    "machine": "TEXT NOT NULL",
    "job_id": "TEXT NOT NULL",
    "user_name": "TEXT",
    "project": "TEXT",
    "group_name": "TEXT",
    "queue": "TEXT",
    "qos": "TEXT",
    "job_name": "TEXT",
    "state": "TEXT",
    "exit_code": "INTEGER",
    "submitted_at": "TIMESTAMPTZ",
    "started_at": "TIMESTAMPTZ",
    "ended_at": "TIMESTAMPTZ NOT NULL",
    "processors": "BIGINT NOT NULL",
    "wall_seconds": "BIGINT NOT NULL",
    "cpu_seconds": "BIGINT",
    "nodes": "BIGINT",
    "hosts": "TEXT[]",
    "gpus": "BIGINT",
    "memory_bytes": "BIGINT",
    "disk_bytes": "BIGINT",
    "hold_id": "TEXT",
    "listed_id": "TEXT",
    "raw_id": "TEXT",
    "previous_ended_at": "TIMESTAMPTZ",
    "source_file": "TEXT",
    "source_line": "BIGINT",
    "fingerprint": "BIGINT",
}
"""A row is a run as a log shows it. `fingerprint` is of the record as read, and a correction keeps it.

Rows that share a `listed_id` or a `raw_id`, which are Slurm's JobID and JobIDRaw, may show the same run.
`previous_ended_at` is the end of an earlier run in its export that could pass for it in another time zone.
"""

RUNNING = "running"
"""The state of a part of a run that went on past the end of its export."""
MAY_RUN_AGAIN = ("requeued", "resized", "preempted", "node_fail", None)

MOST_NAME_LENGTH = 200
MOST_RUN_ID_LENGTH = 500
MOST_WALL_SECONDS = 10**9
MOST_PROCESSORS = 10**8
"""And GPUs. With the limit on time, a job's processor-seconds fit a BIGINT many times over."""
