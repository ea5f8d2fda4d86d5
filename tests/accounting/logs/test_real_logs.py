"""Other people's logs give the figures that were worked out for them by other means."""

from datetime import UTC, datetime

import pytest

from rowtide_agents.accounting.centre import Centre
from tests.accounting.logs.helpers import expected, ingest, read_path, shared, some, suspended, table

APEL = "pbs/apel-torque.log"
APEL_REPEAT = ("atlaspt5", 12_767)
"""Its run 24940336.b0 comes twice, with two ends. The expected figures count both, and Rowtide charges one."""
SUSPENDED = {APEL: 1, "pbs/xdmod-mixed.log": 2, "sacct/xdmod-unknown-job-state.log": 2}
TOTALS = {
    "jobs": "count(*) AS jobs, sum(processors * wall_seconds) AS seconds",
    "usage": "sum(jobs) AS jobs, sum(processor_seconds) AS seconds",
}


def wanted_of(name, facts):
    jobs, seconds = facts["finished_jobs"], facts["processor_seconds"]
    top = {str(user): each for user, each in facts["top5_users"]}
    if name == APEL:
        user, repeated = APEL_REPEAT
        jobs, seconds, top[user] = jobs - 1, seconds - repeated, top[user] - repeated
        assert (jobs, seconds) == (
            facts["distinct_job_id_and_start"],
            facts["processor_seconds_last_E_per_id"],
        )
    return jobs, seconds, facts["users"], list(top.items())


async def test_every_log_gives_its_expected_figures_with_no_set_up(db):
    await (centre := Centre(db)).install()
    files = {name.replace("/", " "): (name, facts) for name, facts in expected()["files"].items()}
    assert len(files) == 20
    for machine, (name, facts) in files.items():
        jobs, repeats, _, bad = await ingest(centre, shared(name), machine=machine)
        assert (name, jobs, repeats, bad) == (name, wanted_of(name, facts)[0], 0, SUSPENDED.get(name, 0))
    for source, totals in TOTALS.items():
        rows = await table(
            centre,
            f"SELECT machine, user_name, {totals} FROM accounting.{source} GROUP BY ALL ORDER BY seconds DESC, user_name",
        )
        for machine, (name, facts) in files.items():
            own = [row[1:] for row in rows if row[0] == machine]
            found = (
                sum(row[1] for row in own),
                sum(row[2] for row in own),
                len(own),
                [row[::2] for row in own[:5]],
            )
            assert (source, name, found) == (source, name, wanted_of(name, facts))
    assert len(await suspended(db)) == sum(SUSPENDED.values())


async def test_the_repeated_apel_record_waits_in_suspense(centre):
    await ingest(centre, shared(APEL))
    [entry] = await suspended(centre.db)
    assert (entry["source"], entry["position"]) == (str(shared(APEL)), 4)
    assert "conflicting repeat of the run m/24940336.b0/1448914025, with ended_at" in entry["reason"]


def test_the_records_that_cannot_be_charged_are_suspended():
    name = "pbs/xdmod-mixed.log"
    ids = [each.content.split(b";")[2].decode() for each in read_path(shared(name)).bad]
    assert ids == expected()["files"][name]["not_chargeable"]


def seconds(job, column):
    return int(job[column].timestamp())


def test_apel_s_own_results_for_torque():
    for job, theirs in zip(
        read_path(shared(APEL)).jobs, expected("pbs/apel-torque.source-expected.json"), strict=True
    ):
        ours = some(
            job, "job_id", "user_name", "group_name", "wall_seconds", "cpu_seconds", "nodes", "processors"
        )
        assert ours == some(
            theirs,
            "JobName",
            "LocalUserID",
            "LocalUserGroup",
            "WallDuration",
            "CpuDuration",
            "NodeCount",
            "Processors",
        )
        assert (seconds(job, "started_at"), seconds(job, "ended_at")) == some(theirs, "StartTime", "StopTime")


def test_apel_s_own_results_for_slurm_less_the_steps():
    rows = [row for row in expected("sacct/apel.source-expected.json") if "." not in row["JobName"]]
    for job, theirs in zip(read_path(shared("sacct/apel.log")).jobs, rows, strict=True):
        ours = some(job, "job_id", "user_name", "group_name", "wall_seconds", "queue", "nodes", "processors")
        assert ours == some(
            theirs,
            "JobName",
            "LocalUserID",
            "LocalUserGroup",
            "WallDuration",
            "Queue",
            "NodeCount",
            "Processors",
        )
        assert job["ended_at"] == datetime.fromisoformat(theirs["StopTime"]).replace(tzinfo=UTC)


def test_xdmod_s_own_results_for_pbs_but_for_a_job_on_several_vnodes():
    rows = list(expected("pbs/xdmod-mixed.source-expected.json").values())
    assert rows[-1]["resources_used_cpus"] == 2
    rows[-1]["resources_used_cpus"] = 48
    jobs = read_path(shared("pbs/xdmod-mixed.log")).jobs
    assert len(jobs) == 7
    for job in jobs:
        theirs = rows[job["source_line"] - 1]
        ours = some(job, "user_name", "queue", "job_name", "wall_seconds", "processors", "nodes")
        assert ours == some(
            theirs,
            "user",
            "queue",
            "jobname",
            "resources_used_walltime",
            "resources_used_cpus",
            "resources_used_nodes",
        )
        assert (",".join(job["hosts"]), job["gpus"] or 0) == (
            theirs["node_list"],
            int(theirs["resources_used_gpus"]),
        )


def test_xdmod_s_own_results_for_slurm():
    name = "sacct/xdmod-accounting-logs"
    for job, theirs in zip(
        read_path(shared(f"{name}.log")).jobs, expected(f"{name}.source-expected.json"), strict=True
    ):
        ours = some(job, "job_id", "user_name", "project", "qos", "job_name", "wall_seconds", "gpus")
        assert ours == some(
            theirs, "job_id", "user_name", "account_name", "qos_name", "job_name", "elapsed", "ngpus"
        )
        assert [seconds(job, each) for each in ("submitted_at", "started_at", "ended_at")] == [
            theirs[f"{each}_time"] for each in ("submit", "start", "end")
        ]
        assert (job["processors"], job["nodes"]) == (int(theirs["ncpus"]), int(theirs["nnodes"]))
        assert len(job["hosts"]) == (job["nodes"] or 2)
    name = "sacct/xdmod-utf8-multibyte-chars"
    assert [{"job_name": read_path(shared(f"{name}.log")).job["job_name"]}] == expected(
        f"{name}.source-expected.json"
    )


def test_a_range_of_an_array_counts_once_though_xdmod_expands_it():
    name = "sacct/xdmod-accounting-logs-with-job-arrays"
    members = expected(f"{name}.source-expected.json")
    assert len(read_path(shared(f"{name}.log")).jobs) == len(members) < sum(map(len, members))


@pytest.mark.parametrize("name", ["car-1", "car-2"])
def test_car_records_have_no_processors_until_a_mapping_gives_them(name):
    path, theirs = shared(f"xml/{name}.xml"), expected(f"xml/{name}.source-expected.json")
    assert "map processors" in read_path(path).reason
    job = read_path(path, mapping={"processors": "NodeCount, 1"}).job
    assert some(job, "job_id", "user_name", "wall_seconds", "cpu_seconds") == some(
        theirs, "LocalJobId", "LocalUserId", "WallDuration", "CpuDuration"
    )
    assert (job["processors"], job["ended_at"].isoformat()) == (
        theirs.get("NodeCount", 1),
        f"{theirs['EndTime']}+00:00",
    )


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("valid-eg1", ("user01", "mscfops", "BottomFeeder", 4, 1, 1234 * 2**20, "completed")),
        ("no-namespace", ("user01", "mscfops", "BottomFeeder", 4, 1, 1234 * 2**20, "completed")),
        ("valid-eg2", ("foobar", "g13563", None, 32, 2748, 1_060_991 * 1024, "completed")),
        ("default-values", "no wall time"),
        *((f"valid-safe_generated-{number}", "ends before it starts") for number in range(1, 6)),
    ],
)
def test_ogf_records(name, wanted):
    found = read_path(shared(f"xml/ogf-ur-{name}.xml"))
    if isinstance(wanted, str):
        assert wanted in found.reason
    else:
        assert (
            some(
                found.job,
                "user_name",
                "project",
                "qos",
                "processors",
                "wall_seconds",
                "memory_bytes",
                "state",
            )
            == wanted
        )


def test_the_real_loadleveler_step_is_a_job_only_once_it_has_ended(read):
    text = shared("loadleveler/llq-l-running-step-2007.txt").read_text()
    assert read(text) == ([], 1, [], [])
    ended = text.replace("Status: Running", "Status: Completed").replace(
        "Completion Date:", "Completion Date: Tue Jul 24 10:20:08 CDT 2007"
    )
    job = read(ended).job
    assert some(job, "job_id", "user_name", "project", "queue") == ("meso-d.16250.0", "diet", "cri", "parall")
    assert some(job, "processors", "wall_seconds", "nodes", "hosts") == (2, 30, 2, ["meso-2", "meso-d"])
