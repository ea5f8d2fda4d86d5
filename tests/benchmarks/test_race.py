"""The race's harness: it runs Rowtide, its checks can fail, and its report hides no loss."""

from xml.etree import ElementTree

import duckdb
import pytest
from confluent_kafka.admin import NewTopic

from benchmarks.race import chart, report, results
from benchmarks.race.__main__ import main
from benchmarks.race.checks import Output, WrongOutput, answer_to, check
from benchmarks.race.jobs import WORKLOADS
from benchmarks.race.meter import Sample, steady_span
from benchmarks.race.results import Result, Run
from benchmarks.race.standings import Standings
from rowtide.log import Records, TopicSpec, open_log
from rowtide_schemas import codec
from rowtide_schemas.conform import conform
from rowtide_schemas.keys import encode_keys

TUPLES = 2000


def arguments(kafka_url, folder):
    chosen = f"--systems rowtide --workloads aggregate --rounds 1 --tuples {TUPLES}".split()
    return [*chosen, "--kafka", kafka_url.removeprefix("kafka://"), "--out", str(folder)]


def test_a_run_is_checked_reported_and_not_made_again_on_resuming(kafka_url, tmp_path):
    main(arguments(kafka_url, tmp_path))
    main([*arguments(kafka_url, tmp_path), "--resume"])

    [line] = (tmp_path / "results.jsonl").read_text().splitlines()
    result = Result.model_validate_json(line)
    assert (result.failure, result.end.tuples) == (None, TUPLES)
    assert f"| aggregate | {report.thousands(result.rate)} |" in (tmp_path / "report.md").read_text()


def test_a_cluster_that_holds_other_topics_is_left_alone(kafka_url, kafka_admin, tmp_path):
    [creation] = kafka_admin.client.create_topics([NewTopic("orders", 1)]).values()
    creation.result()

    with pytest.raises(SystemExit, match="such as orders"):
        main(arguments(kafka_url, tmp_path))
    assert kafka_admin.topics() == {"orders"}


async def check_output(folder, name, change, *, may_repeat=False):
    """Check what `change` makes of the right rows, as if a system had written that."""
    job = WORKLOADS[name]
    answer, duck = answer_to(job, TUPLES), duckdb.connect()
    duck.register("events", job.dataset(TUPLES).inputs["events"].reader().read_all())
    given = duck.sql(f"WITH right_rows AS ({job.sql}) {change}").to_arrow_table().combine_chunks()
    rows, _ = conform(given.to_batches()[0], answer.schema)
    log = await open_log(folder, timeout=30)
    try:
        [topic] = await log.create_topics([TopicSpec("output", 1)])
        keys = encode_keys(rows, answer.schema.columns[:1])
        await log.append([Records(topic.partitions[0], codec.encode(rows, answer.schema, 1), keys)])
        return await check(log, Output(topic, answer.schema, bool(job.key)), answer, may_repeat=may_repeat)
    finally:
        await log.close()


ONE_TWICE = "FROM right_rows UNION ALL FROM right_rows WHERE event_id = 10"
STALE = "SELECT account, 0 AS n, cpus FROM right_rows"


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("filter", "FROM right_rows WHERE event_id <> 10"),
        ("filter", ONE_TWICE),
        ("filter", "SELECT * REPLACE (amount + (event_id = 10)::INT AS amount) FROM right_rows"),
        ("aggregate", f"FROM (FROM right_rows UNION ALL {STALE}) ORDER BY n DESC"),
    ],
    ids=["lost", "repeated", "altered", "stale"],
)
async def test_wrong_output_fails_the_check(tmp_path, name, change):
    with pytest.raises(WrongOutput):
        await check_output(tmp_path, name, change)


async def test_only_a_keys_last_output_counts(tmp_path):
    assert (
        await check_output(tmp_path, "aggregate", f"FROM (FROM right_rows UNION ALL {STALE}) ORDER BY n") == 0
    )


async def test_an_at_least_once_system_has_its_repeats_counted(tmp_path):
    assert await check_output(tmp_path, "filter", ONE_TWICE, may_repeat=True) == 1


def test_a_steady_rate_leaves_out_the_warm_up_and_the_last_commit():
    commits = [
        Sample(second, tuples, 2 * second, 0) for second, tuples in enumerate([1, 10, 30, 60, 90, 100])
    ]

    assert steady_span(commits, 100, 0.3) == Sample(2, 60, 4, 0)
    assert steady_span(commits, 100, 0.8) is None


def test_the_report_shows_losses_and_failures(tmp_path):
    def result(system, job, rate, round=1, failure=None):
        run, span = Run("rates", system, job, TUPLES, round), Sample(1, rate, 1, 0)
        return Result(run=run, version="1", machine="here", span=span, failure=failure)

    for each in (
        *(
            result("rowtide", "filter", rate, round)
            for round, rate in enumerate([90_000, 100_000, 500_000], 1)
        ),
        result("flink", "filter", 200_000),
        result("rowtide", "latest", 800_000),
        result("flink", "latest", 100_000),
        result("rowtide", "join", 900_000, failure="wrong output: 1 rows, not 2"),
        result("flink", "join", 100_000),
    ):
        results.append(tmp_path / "results.jsonl", each)
    found = results.read(tmp_path / "results.jsonl")
    text = report.markdown(found)

    assert "| filter | 100 | 200 (**0.50×**) |" in text
    assert "| join | wrong output | 100 |" in text
    assert "| Geometric mean |  | 2.00× over the 2 that both finished |" in text
    assert "no result" in ElementTree.fromstring(chart.svg(Standings(found, "rates"))).itertext()
