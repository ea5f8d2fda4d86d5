"""/metrics/sql"""

import asyncio
import re

import pytest

import rowtide
from rowtide.metrics.evaluation import Evaluations
from tests.manual import examples, page
from tests.metrics.helpers import by, check_with_promtool, samples, scrape
from tests.views.keeping import BY_SITE, JOBS, view

ODD = 'a"b\\n} 1\n# TYPE x counter\r\0é<b>'


def test_rows_become_series_that_promtool_accepts(server, admin):
    admin.execute(JOBS)
    admin.publish("jobs", [{"job_id": 5, "site": ODD, "cpus": None}])
    admin.execute(f"""CREATE METRIC site WITH (help = 'Two\nlines \\.') AS {BY_SITE};
        CREATE METRIC job_cpus AS SELECT job_id, cpus FROM jobs WHERE job_id > 3;
        CREATE METRIC seen WITH (type = 'counter') AS SELECT count(*) FROM history(jobs);
        CREATE METRIC kinds AS SELECT true AS flag, 0.1::DECIMAL(9, 2) AS part, 'inf'::DOUBLE AS endless,
            TIMESTAMPTZ '1970-01-01 00:01:00.5+00' AS moment, DATE '1970-01-02' AS midnight,
            INTERVAL 90 SECOND AS span, 'infinity'::TIMESTAMP AS never, '-infinity'::DATE AS always
            FROM jobs LIMIT 1;
        CREATE METRIC by_time AS SELECT to_timestamp(job_id) AS since, cpus > 2 AS big, count(*)
            FROM jobs WHERE job_id = 1 GROUP BY ALL""")
    text = scrape(server)
    assert samples(text, "site_jobs") == {"RAL": 2, "PIC": 1, "": 1, ODD: 1}
    assert samples(text, "site_cpus") == {"RAL": 12, "PIC": 1, "": 2}
    assert samples(text, "job_cpus") == {"4": 2}
    assert samples(text, "seen_total") == {"": 5}
    assert samples(text, "by_time") == {"true 1970-01-01T00:00:01+00:00": 1}
    kinds = {"flag": 1, "part": 0.1, "endless": float("inf"), "moment": 60.5, "midnight": 86400, "span": 90}
    kinds |= {"never": float("inf"), "always": float("-inf")}
    assert {name: samples(text, f"kinds_{name}")[""] for name in kinds} == kinds
    assert samples(text, "rowtide_metric_series")["site"] == 7
    assert "# TYPE seen_total counter" in text
    check_with_promtool(text)
    assert "site_jobs" not in scrape(server, "/metrics")


def test_the_manuals_example_gives_what_it_says_and_the_manual_names_every_metric(server, admin):
    admin.execute(examples("metrics", "sql"))
    text = scrape(server)
    served = {line for line in text.splitlines() if not line.startswith(("#", "rowtide_"))}
    assert served == set(examples("metrics", "text").splitlines())
    names = re.findall(r"^# TYPE (rowtide_\w+)", text + scrape(server, "/metrics"), re.MULTILINE)
    manual = page("metrics")
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_a_metric_that_cannot_be_whole_is_left_out_and_harms_no_other(server, admin):
    admin.execute(f"""{JOBS}; CREATE TABLE t (k INT PRIMARY KEY, s TEXT, n INT); INSERT INTO t VALUES (1, '1', 1);
        {view("v", BY_SITE)}; CREATE METRIC stale AS FROM v;
        CREATE METRIC fine AS SELECT count(*) FROM t;
        CREATE METRIC capped WITH (max_series = 1) AS SELECT k, 1 FROM t;
        CREATE METRIC repeated AS SELECT 'x' AS l, 1 FROM t;
        CREATE METRIC failing AS SELECT sum(s::INT) FROM t;
        CREATE METRIC narrowed AS FROM t;
        INSERT INTO t VALUES (2, 'private', 2); ALTER TABLE t DROP COLUMN n""")
    text = scrape(server)
    assert set(samples(text, "rowtide_metric_failure")) == {
        "stale stale",
        "capped too_many_series",
        "repeated bad_rows",
        "failing error",
        "narrowed bad_rows",
    }
    assert [name for name, up in samples(text, "rowtide_metric_up").items() if up] == ["fine"]
    assert [line for line in text.splitlines() if not line.startswith(("#", "rowtide_"))] == ["fine 2.0"]
    assert samples(text, "rowtide_metric_series")["capped"] == 2
    assert "private" not in text
    assert "private" in by(admin.execute("SHOW METRICS"), "name")["failing"]["error"]
    admin.execute("DELETE FROM t WHERE k = 2")
    assert samples(scrape(server), "capped") == {"1": 1}


def test_a_slow_query_is_stopped_in_time_and_may_recover(server, admin):
    admin.execute("""CREATE TABLE t (k INT PRIMARY KEY, n BIGINT); INSERT INTO t VALUES (1, 1);
        CREATE METRIC heavy AS SELECT sum(hash(i)) FROM (SELECT unnest(range(n)) AS i FROM t), t, range(t.n);
        INSERT INTO t VALUES (1, 1000000)""")
    text = scrape(server, timeout=1)
    assert samples(text, "rowtide_metric_failure") == {"heavy slow": 1}
    admin.execute("INSERT INTO t VALUES (1, 1)")
    assert samples(scrape(server), "rowtide_metric_up") == {"heavy": 1}


async def test_slow_metrics_take_turns_so_that_the_others_keep_their_answers(db, engine):
    await db.execute(";".join(f"CREATE METRIC m{n} AS SELECT {n} AS n" for n in range(3)))
    await engine.catalog.refresh()
    begun, slow, answer = [], {"0", "1"}, await db.latest("SELECT 1 AS n")

    class SomeSlowQueries:
        async def run(self, statement, *_, **__):
            begun.append(statement.text.split()[1])
            return await asyncio.Future() if begun[-1] in slow else answer

    async def scrape_once():
        begun.clear()
        return [each.reason for each in await evaluations.all(0.5)]

    evaluations = Evaluations(engine, SomeSlowQueries())
    assert await scrape_once() == ["slow", "slow", None]
    slow.remove("1")
    assert (await scrape_once(), set(begun)) == (["slow", "slow", None], {"0", "2"})
    assert await scrape_once() == ["slow", None, None]


def test_a_metric_runs_with_its_creators_grants(server, admin, ana):
    def failures():
        return list(samples(scrape(server), "rowtide_metric_failure"))

    admin.execute(f"{JOBS}; ALTER USER ana SET (admin = true)")
    ana.execute("CREATE METRIC m AS SELECT count(*) FROM jobs")
    admin.execute("ALTER USER ana SET (admin = false); GRANT SELECT ON jobs TO ana WHERE site = 'RAL'")
    assert failures() == ["m forbidden"]
    admin.execute("GRANT SELECT ON jobs TO ana")
    assert samples(scrape(server), "m") == {"": 4}
    admin.execute("DROP USER ana")
    assert failures() == ["m forbidden"]
    admin.execute("CREATE OR REPLACE METRIC m AS SELECT count(*) FROM jobs")
    assert failures() == []


def test_scraping_takes_a_grant_that_reads_no_table_and_shows_no_column_added_since(server, admin):
    admin.execute(f"{JOBS}; CREATE METRIC m AS FROM jobs; ALTER TABLE jobs ADD COLUMN owner TEXT")
    token = server.token_for("scraper")
    admin.execute("CREATE TABLE metrics (n INT); GRANT SELECT ON metrics TO scraper")
    with server.client(token) as scraper, rowtide.connect(server.url, token=token) as theirs:
        assert scraper.get("/metrics/sql").status_code == 403
        admin.execute("REVOKE SELECT ON metrics FROM scraper; GRANT ALL ON ALL METRICS TO scraper")
        assert 'm{job_id="1",site="RAL"} 4.0' in scraper.get("/metrics/sql").text
        assert [(row["privilege"], row["object"]) for row in theirs.execute("SHOW GRANTS")] == [
            ("SELECT", "ALL METRICS")
        ]
        with pytest.raises(rowtide.Forbidden):
            theirs.latest("FROM system.audit")
        admin.execute("REVOKE SELECT ON ALL METRICS FROM scraper")
        assert scraper.get("/metrics").status_code == 403


async def test_scrapes_that_overlap_share_a_query_which_outlasts_the_first_to_leave(db, engine):
    await db.execute("CREATE METRIC m AS SELECT 1")
    await engine.catalog.refresh()
    answer, runs = asyncio.Event(), []

    class HeldQueries:
        async def run(self, statement, *_, **__):
            runs.append(statement.text)
            await answer.wait()
            return await db.latest(statement.text)

    evaluations = Evaluations(engine, HeldQueries())
    patient = asyncio.create_task(evaluations.all(30))
    assert [each.reason for each in await evaluations.all(0.05)] == ["slow"]
    answer.set()
    assert [each.series for each in await patient] == [1]
    assert runs == ["SELECT 1"]
