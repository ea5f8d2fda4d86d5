"""CREATE, DROP and SHOW, of metrics."""

import pytest

import rowtide
from tests.metrics.helpers import by
from tests.views.keeping import BY_SITE, JOBS, refusal, view

LABELS = {
    "FROM jobs": "job_id, site",
    "SELECT job_id AS id, cpus FROM jobs": "id",
    "SELECT j.* RENAME (job_id AS id) FROM jobs j": "id, site",
    "SELECT count(*) FROM jobs": None,
    "SELECT max(job_id) AS job_id FROM jobs": None,
    "SELECT cpus, count(*) FROM jobs GROUP BY cpus": "cpus",
    "SELECT cpus > 2 AS big, sum(job_id) AS job_id FROM jobs GROUP BY big": "big",
    "SELECT cpus // 4 AS size, count(*) FROM jobs GROUP BY 1": "size",
    "SELECT j.cpus // 4 AS size, count(*) FROM jobs j GROUP BY CPUS // 4": "size",
    "SELECT cpus, cpus * 2 AS threads FROM jobs GROUP BY cpus": "cpus",
    "SELECT cpus % 2 AS odd, 1 AS one, geomean(cpus) AS g, sum(cpus) + 1 AS s FROM jobs GROUP BY ALL": "odd",
    "SELECT cpus, count(*) FROM jobs GROUP BY ROLLUP (cpus)": "cpus",
    "SELECT DISTINCT ON (cpus) cpus, job_id FROM jobs": "cpus",
    "SELECT DISTINCT cpus, 1 AS present FROM jobs": "cpus",
    "SELECT job_id, rank() OVER (ORDER BY cpus) AS place FROM jobs": "job_id",
    "WITH c(size, n) AS (SELECT cpus, count(*) FROM jobs GROUP BY 1) FROM c": "size",
    "SELECT size, n FROM (SELECT cpus AS size, count(*) AS n FROM jobs GROUP BY 1)": "size",
    "SELECT a.job_id, b.cpus FROM jobs a JOIN jobs b USING (job_id)": "job_id",
    "SELECT job_id, cpus FROM jobs UNION ALL SELECT 0, 0": "job_id",
    "SELECT cpus, count(*) FROM history(jobs) GROUP BY ALL": "cpus",
    "SELECT COLUMNS('cpus|job_id') FROM jobs": "job_id",
    "SELECT job_id, window_end FROM tumble(jobs, _ts, INTERVAL 1 HOUR)": "job_id",
    "SELECT b.job_id, a.cpus FROM (jobs a JOIN jobs b USING (job_id))": "job_id",
    "SELECT job_id, one FROM jobs, (SELECT 1 AS one)": "job_id",
    "SELECT site, sum(job_id) AS job_id FROM jobs GROUP BY site": "site",
}
REFUSED = {
    "rowtide_x AS SELECT 1": "reserved",
    "process AS SELECT 1 AS a, 2 AS b": "process_a is reserved",
    "up AS SELECT 1": "reserved",
    '"a-b" AS SELECT 1': "cannot name a metric",
    "main.m AS SELECT 1": "no dot",
    "m SELECT 1": "Write CREATE [OR REPLACE] METRIC",
    "m AS": "Write CREATE [OR REPLACE] METRIC",
    "m AS DELETE FROM jobs": "Write a SELECT",
    "m WITH (type = 'histogram') AS SELECT 1": "Option type",
    "m WITH (max_series = 0) AS SELECT 1": "Option max_series",
    "m WITH (max_serie = 5) AS SELECT 1": "max_series?",
    "m WITH (max_series = 3) AS FROM jobs": "max_series of 3",
    "m WITH (max_series = 7) AS SELECT job_id, cpus, 1 AS one FROM jobs": "max_series of 7",
    "m WITH (type = 'counter') AS SELECT -1": "negative",
    "m WITH (type = 'counter') AS SELECT 1 AS a, 2 AS a_total": "same name",
    "m AS FROM nowhere": "no table",
    "m AS SELECT job_id, site FROM jobs": "Add a number",
    "m AS SELECT count(*), sum(cpus) FROM jobs": "Name that column with AS",
    "m AS SELECT 'x' AS __name__, 1": "Name that column with AS",
    "m AS SELECT [1] AS l, 1": "neither a label nor a value",
    "m AS SELECT site, cpus FROM jobs": "2 rows have the same labels (site='RAL')",
    "m AS SELECT count(*) FROM jobs WHERE false GROUP BY site": "without selecting it",
    "m AS SELECT unnest(['', NULL]) AS l, 1": "same labels",
    "m AS SELECT repeat('x', 1025) AS l, 1": "over 1,024 characters",
    "taken AS SELECT 1": "already exists",
    "taken_a AS SELECT 1": "taken already gives taken_a",
    "taken_b WITH (type = 'counter') AS SELECT 1": "taken already gives taken_b",
}


async def names(db):
    return list(by(await db.execute("SHOW METRICS"), "name"))


async def test_keys_groups_and_text_are_labels(db):
    await db.execute(JOBS)
    for number, query in enumerate(LABELS):
        await db.execute(f"CREATE METRIC m{number} AS {query}")
    assert {row["query"]: row["labels"] for row in await db.execute("SHOW METRICS")} == LABELS


async def test_what_cannot_be_series_is_refused_at_creation(db):
    await db.execute(f"{JOBS}; CREATE METRIC taken AS SELECT 1 AS a, 2 AS b")
    for rest, words in REFUSED.items():
        assert words in await refusal(db, f"CREATE METRIC {rest}"), rest
    with pytest.raises(rowtide.QueryError, match="no parameters"):
        await db.execute("CREATE METRIC m AS SELECT ?", [1])
    assert await names(db) == ["taken"]


async def test_what_prometheus_would_take_amiss_is_a_warning(db):
    renamed, mistyped = (await db.execute("CREATE METRIC disk_total AS SELECT 'x' AS job, 1")).warnings
    assert "exported_job" in renamed
    assert "disk_total is a gauge" in mistyped
    await db.execute("CREATE TABLE brief (k INT PRIMARY KEY, n INT) WITH (history_retention = '1 hour')")
    counter = "CREATE OR REPLACE METRIC c WITH (type = 'counter') AS "
    assert not (await db.execute(f"{counter} FROM brief")).warnings
    [falling] = (await db.execute(f"{counter} SELECT count(*) FROM history(brief)")).warnings
    assert "may fall as tuples of main.brief expire" in falling


async def test_a_metric_is_shown_replaced_and_dropped(db):
    await db.execute(f"{JOBS}; CREATE METRIC m WITH (help = 'it''s', type = counter) AS {BY_SITE}")
    await db.execute("CREATE METRIC IF NOT EXISTS M AS SELECT 1")
    [shown] = before = list(await db.execute("SHOW METRICS"))
    assert (shown["type"], shown["state"], shown["series"], shown["error"]) == (
        "counter",
        "running",
        6,
        None,
    )
    [created] = await db.execute("SHOW CREATE METRIC m")
    await db.execute("CREATE OR REPLACE METRIC m AS SELECT 1")
    assert [row["series"] for row in await db.execute("SHOW METRICS")] == [1]
    await db.execute("DROP METRIC m; DROP METRIC IF EXISTS m")
    assert "no metric m" in await refusal(db, "DROP METRIC m", rowtide.NotFound)
    await db.execute(created["sql"])
    assert list(await db.execute("SHOW METRICS")) == before


async def test_a_metric_goes_with_what_it_reads_only_by_cascade(db):
    await db.execute(f"""{JOBS}; {view("v", BY_SITE)}; CREATE METRIC of_view AS FROM v;
        CREATE DATABASE lab; CREATE TABLE lab.t (n INT); CREATE METRIC of_lab AS SELECT count(*) FROM lab.t""")
    assert "The metric of_view reads main.v" in await refusal(db, "DROP VIEW v")
    assert "The metric of_lab reads lab.t" in await refusal(db, "DROP TABLE lab.t")
    await db.execute("DROP TABLE jobs CASCADE")
    assert await names(db) == ["of_lab"]
    await db.execute("DROP DATABASE lab CASCADE")
    assert await names(db) == []


def test_metrics_are_for_admins(admin, ana):
    admin.execute("GRANT CREATE ON DATABASE main TO ana")
    ana.execute("CREATE TABLE hers (n INT)")
    admin.execute("CREATE METRIC m AS SELECT count(*) FROM hers")
    for sql in (
        "CREATE METRIC own AS SELECT count(*) FROM hers",
        "DROP METRIC m",
        "SHOW METRICS",
        "SHOW CREATE METRIC m",
        "DROP TABLE hers CASCADE",
    ):
        with pytest.raises(rowtide.Forbidden, match="Only an admin"):
            ana.execute(sql)
