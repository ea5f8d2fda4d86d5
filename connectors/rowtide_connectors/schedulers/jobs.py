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
    "source_file": "TEXT",
    "source_line": "BIGINT",
    "fingerprint": "BIGINT",
}
"""A row is one run of a job. `fingerprint` is of the record as it was read, and a correction keeps it."""

MOST_NAME_LENGTH = 200
MOST_RUN_ID_LENGTH = 500
MOST_WALL_SECONDS = 10**9
MOST_PROCESSORS = 10**8
"""And GPUs. With the limit on time, a job's processor-seconds fit a BIGINT many times over."""
