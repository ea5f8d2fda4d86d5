"""The tables of the database `accounting`, and who may see them."""

from rowtide_connectors.schedulers import jobs

NAME = "accounting"
ANY = "*"
"""As a machine, a queue or a QOS."""

_CREDITS = "DECIMAL(18,6)"
_TOTAL = "DECIMAL(38,6)"
_OF_A_JOB = "machine", "user_name", "project", "queue", "qos", "hold_id"
_FOR_ANY = f"TEXT NOT NULL DEFAULT '{ANY}'"


def _names(*columns: str) -> str:
    most = jobs.MOST_NAME_LENGTH
    return ", ".join(f"CONSTRAINT short_{each} CHECK (length({each}) <= {most})" for each in columns)


_SIZES = f"""CHECK (processors BETWEEN 0 AND {jobs.MOST_PROCESSORS}),
    CHECK (gpus BETWEEN 0 AND {jobs.MOST_PROCESSORS}),
    CHECK (wall_seconds BETWEEN 0 AND {jobs.MOST_WALL_SECONDS}),
    CHECK (memory_bytes >= 0), CHECK (disk_bytes >= 0)"""

STREAMS = {
    "jobs": f"""{", ".join(map(" ".join, jobs.COLUMNS.items()))}, {_SIZES},
        CHECK (length(run_id) <= {jobs.MOST_RUN_ID_LENGTH}),
        {_names(*_OF_A_JOB, "job_id", "listed_id", "raw_id")}""",
    "requests": f"""request_id TEXT NOT NULL, kind TEXT NOT NULL,
        machine TEXT, hold_id TEXT, user_name TEXT, project TEXT, queue TEXT, qos TEXT,
        processors BIGINT, gpus BIGINT, memory_bytes BIGINT, disk_bytes BIGINT, wall_seconds BIGINT,
        jobs INTEGER CHECK (jobs > 0), lasts_seconds INTEGER CHECK (lasts_seconds > 0),
        source TEXT, target TEXT, run_id TEXT, amount {_CREDITS} CHECK (amount > 0), note TEXT,
        CHECK (kind IN ('quote', 'hold', 'release', 'grant', 'withdrawal', 'transfer', 'refund')), {_SIZES},
        CHECK (length(run_id) <= {jobs.MOST_RUN_ID_LENGTH}), CHECK (length(note) <= 2000),
        {_names(*_OF_A_JOB, "request_id", "source", "target")}""",
}

REFERENCES = {
    "sites": "name TEXT PRIMARY KEY, title TEXT",
    "machines": f"""name TEXT PRIMARY KEY, site TEXT, timezone TEXT, log_format TEXT, log_columns TEXT,
        mapping MAP(TEXT, TEXT), {_names("name", "site")}""",
    "users": f"""name TEXT PRIMARY KEY, full_name TEXT, email TEXT, site TEXT,
        role TEXT NOT NULL DEFAULT 'user' CHECK (role IN ('user', 'staff', 'auditor')),
        active BOOLEAN NOT NULL DEFAULT true, {_names("name")}""",
    "projects": f"""name TEXT PRIMARY KEY, parent TEXT, title TEXT, active BOOLEAN NOT NULL DEFAULT true,
        CHECK (parent <> name), {_names("name", "parent")}""",
    "members": f"""project TEXT, user_name TEXT, machine {_FOR_ANY},
        role TEXT NOT NULL DEFAULT 'member' CHECK (role IN ('member', 'pi')),
        PRIMARY KEY (project, user_name, machine), {_names("project", "user_name", "machine")}""",
    "rates": f"""machine {_FOR_ANY}, queue {_FOR_ANY},
        resource TEXT CHECK (resource IN ('cpu', 'gpu', 'memory', 'disk')), since DATE,
        price {_CREDITS} NOT NULL CHECK (price >= 0), PRIMARY KEY (machine, queue, resource, since)""",
    "allocations": f"""name TEXT PRIMARY KEY, project TEXT NOT NULL, machine {_FOR_ANY}, qos {_FOR_ANY},
        starts_on DATE NOT NULL, ends_on DATE NOT NULL, amount {_CREDITS} NOT NULL CHECK (amount >= 0),
        overdraft {_CREDITS} NOT NULL DEFAULT 0 CHECK (overdraft >= 0), frozen BOOLEAN NOT NULL DEFAULT false,
        CHECK (ends_on >= starts_on), {_names("name", "project", "machine", "qos")}""",
    "rules": """name TEXT PRIMARY KEY, condition TEXT, plugin TEXT, message TEXT,
        CONSTRAINT condition_or_plugin CHECK ((condition IS NULL) <> (plugin IS NULL))""",
    "pauses": """activity TEXT PRIMARY KEY CHECK (activity IN ('collection', 'charging')),
        since TIMESTAMPTZ DEFAULT now()""",
}

OUTPUTS = {
    "ledger": f"""entry BIGINT NOT NULL, kind TEXT NOT NULL, account TEXT NOT NULL, amount {_TOTAL} NOT NULL,
        posted_at TIMESTAMPTZ NOT NULL, project TEXT, run_id TEXT, note TEXT""",
    "balances": f"""account TEXT PRIMARY KEY, project TEXT, allocation TEXT, machine TEXT, qos TEXT,
        starts_on DATE, ends_on DATE, state TEXT, granted {_TOTAL}, transferred {_TOTAL}, spent {_TOTAL},
        expired {_TOTAL}, balance {_TOTAL}, held {_TOTAL}, overdraft {_TOTAL}, available {_TOTAL},
        parents TEXT[], viewers TEXT[]""",
    "usage": f"""project TEXT, day DATE, machine TEXT, queue TEXT, user_name TEXT, account TEXT,
        jobs BIGINT, processor_seconds DECIMAL(38,0), gpu_seconds DECIMAL(38,0), charged {_TOTAL},
        site TEXT, parents TEXT[], viewers TEXT[],
        PRIMARY KEY (project, day, machine, queue, user_name, account)""",
    "run_parts": """run_id TEXT PRIMARY KEY, charged_as TEXT, started_at TIMESTAMPTZ, ended_at TIMESTAMPTZ,
        wall_seconds BIGINT""",
    "holds": f"""machine TEXT, hold_id TEXT, user_name TEXT, project TEXT, allocation TEXT, amount {_TOTAL},
        jobs INTEGER, placed_at TIMESTAMPTZ, lapses_at TIMESTAMPTZ, PRIMARY KEY (machine, hold_id)""",
    "progress": "activity TEXT PRIMARY KEY, is_paused BOOLEAN, has_suspended BOOLEAN",
    "decisions": f"""request_id TEXT PRIMARY KEY, kind TEXT, granted BOOLEAN, reason TEXT, hold_id TEXT,
        allocation TEXT, amount {_TOTAL}, available {_TOTAL}, requested_by TEXT, decided_at TIMESTAMPTZ""",
}

_IS_VIEWER = "list_contains(viewers, lower(current_user))"

STATEMENTS = (
    *(
        f"CREATE TABLE IF NOT EXISTS {name} ({columns}) WITH (partitions = 1)"
        for name, columns in (STREAMS | REFERENCES | OUTPUTS).items()
    ),
    f"GRANT SELECT ON balances TO public WHERE {_IS_VIEWER}",
    f"GRANT SELECT ON usage TO public WHERE {_IS_VIEWER}",
    "GRANT SELECT ON decisions TO public WHERE requested_by = current_user",
    "GRANT SELECT ON pauses TO public",
    "GRANT SELECT ON progress TO public",
)
