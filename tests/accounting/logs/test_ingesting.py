"""From files to charges: repeats, corrections, suspense, and faults that other accounting tools have had."""

import gzip

import pytest

from tests.accounting.logs.helpers import (
    START,
    SWF_HEADER,
    charged,
    ingest,
    pbs,
    sacct,
    suspended,
    swf,
    table,
)
from tests.cli.commands import Rowtide

STEP = {"User": "", "Partition": ""}
REPORTS = {
    "a range of slots": (pbs(exec_host="b391/0-1,5,11"), 1, 400),
    "a job that timed out": (sacct({"State": "TIMEOUT"}), 1, 28_800),
    "a job that was suspended": (sacct({"End": "2024-03-05T14:00:00", "AllocCPUS": "1"}), 1, 3600),
    "two records of one rerun": (
        pbs(kind="S")
        + pbs(kind="R", Exit_status=-11)
        + pbs(kind="R")
        + pbs(kind="S", start=START + 50)
        + pbs(start=START + 50, used_walltime=50),
        1,
        100,
    ),
    "a bar in a name": (sacct({"JobName": "a|b"}), 1, 28_800),
    "steps with no user": (
        sacct({}, STEP | {"JobID": "7.interactive"}, STEP | {"JobID": "7.extern"}),
        1,
        28_800,
    ),
    "cancelled while pending": (
        sacct(
            {
                "Start": "None",
                "Elapsed": "00:00:00",
                "State": "CANCELLED by 1",
                "Timelimit": "Partition_Limit",
            }
        ),
        1,
        0,
    ),
    "requeued twice": (
        sacct(
            *(
                {
                    "State": state,
                    "Submit": f"2024-03-05T0{hour}:00:00",
                    "Start": f"2024-03-05T0{hour}:00:00",
                    "End": f"2024-03-05T0{hour + 1}:00:00",
                }
                for hour, state in enumerate(["REQUEUED", "REQUEUED", "COMPLETED"])
            )
        ),
        3,
        86_400,
    ),
    "an id that has wrapped round": (sacct({}, {"User": "bo", "Submit": "2017-03-05T09:00:00"}), 2, 57_600),
}


async def test_faults_reported_of_other_tools(centre, write):
    for name, (text, _, _) in REPORTS.items():
        assert (await ingest(centre, write(text), machine=name))[3] == 0
    found = await table(
        centre,
        "SELECT machine, sum(jobs), sum(processor_seconds), sum(charged) FROM accounting.usage GROUP BY ALL",
    )
    assert {row[0]: row[1:3] for row in found} == {name: each[1:] for name, each in REPORTS.items()}
    assert {row[0]: row[3] for row in found}["cancelled while pending"] == 0


async def test_ingesting_again_changes_nothing_suspense_included(centre, write):
    text = (
        pbs("1")
        + "rubbish\n"
        + pbs("2", "Q")
        + pbs("1")
        + pbs("1", user="bo")
        + pbs("3", user="x" * 300)
        + pbs("4")[:-9]
    )
    assert await ingest(centre, path := write(text)) == (1, 1, 1, 4)
    entries = await suspended(centre.db)
    assert [(each["source"], each["position"]) for each in entries] == [
        (str(path), line) for line in (2, 5, 6, 7)
    ]
    assert "user_name bo, not ana. If this one is right, ingest it with --replace" in entries[1]["reason"]
    ledger = await table(centre, "FROM accounting.ledger")

    assert await ingest(centre, path) == (0, 2, 1, 4)
    assert (await suspended(centre.db), await table(centre, "FROM accounting.ledger")) == (entries, ledger)
    assert len(await centre.db.history("FROM accounting.jobs")) == 1

    await centre.db.discard_suspense("accounting.jobs")
    assert await ingest(centre, write(gzip.compress((text + pbs("4")[-9:]).encode()), "later.gz")) == (
        1,
        2,
        1,
        3,
    )
    assert (await suspended(centre.db), await charged(centre)) == ([], (2, 400))


@pytest.mark.parametrize(
    "text", [pbs("1") + pbs("2"), sacct({}, {"JobID": "8"}), swf(1) + swf(2)], ids=range(3)
)
async def test_a_line_that_was_cut_off_leaves_suspense_once_it_is_whole(centre, write, text):
    for end in (-30, -30, -8):
        await ingest(centre, write(text[:end]))
        [entry] = await suspended(centre.db)
        assert "no line end" in entry["reason"]
    await ingest(centre, write(text))
    assert (await suspended(centre.db), (await charged(centre))[0]) == ([], 2)


async def test_a_cut_line_stays_in_suspense_when_another_takes_its_place(centre, write):
    await ingest(centre, write(pbs("1")[:-9]))
    await ingest(centre, write(pbs("2")))
    assert len(await suspended(centre.db)) == 1


async def test_a_correction_is_not_undone_and_replace_makes_one(centre, write):
    await ingest(centre, first := write(pbs()))
    [job] = await centre.db.latest("FROM accounting.jobs")
    await centre.db.publish("accounting.jobs", [job | {"processors": 1}])
    assert await ingest(centre, first) == await ingest(centre, first, replace=True) == (0, 1, 0, 0)
    assert await charged(centre) == (1, 100)

    second = write(pbs(used_walltime=70) + pbs(used_walltime=30), "second.log")
    assert await ingest(centre, second) == (0, 0, 0, 2)
    assert await ingest(centre, second, replace=True) == (1, 1, 0, 0)
    assert await ingest(centre, second, replace=True) == (0, 2, 0, 0)
    assert (await charged(centre), [each["position"] for each in await suspended(centre.db)]) == (
        (1, 60),
        [1],
    )


async def test_repeats_are_found_across_chunks_and_files(centre, write, monkeypatch):
    monkeypatch.setattr("rowtide_connectors.schedulers.readings._CHUNK_PIECES", 3)
    for day in range(4):
        folder = write(SWF_HEADER + "".join(map(swf, range(day, day + 4))), f"deep/{day}.swf").parents[1]
    write("not a log", ".hidden")
    assert await ingest(centre, folder) == (7, 9, 8, 0)
    assert await charged(centre) == (7, 2800)


async def test_the_machine_s_row_is_used_and_a_flag_comes_first(centre, write):
    header, line = sacct({"WCKey": "k1"}).splitlines(keepends=True)
    row = {
        "name": "m",
        "timezone": "Asia/Tokyo",
        "log_format": "sacct",
        "log_columns": header,
        "mapping": {"project": "WCKey"},
    }
    await centre.db.publish("accounting.machines", [row])
    ended = "SELECT project, hour(ended_at) FROM accounting.jobs"
    await ingest(centre, path := write(line))
    assert await table(centre, ended) == [("k1", 2)]
    assert await ingest(centre, path, timezone="UTC") == (0, 0, 0, 1)
    await ingest(centre, path, timezone="UTC", replace=True)
    assert (await table(centre, ended), await charged(centre)) == ([("k1", 11)], (1, 28_800))


def test_the_command_from_nothing_to_usage(local_url, write, request):
    rowtide, log = Rowtide(local_url), write(pbs("1") + "rubbish\n" + pbs("2", "Q"))
    command = ("accounting", "ingest", "--machine", "m")
    no_worker = ["Not all are charged yet. See if any wait in suspense with rowtide accounting status."]
    assert rowtide(*command, log).stderr.splitlines() == [
        "Read 3 lines: 1 job, 0 repeats, 1 not jobs, 1 unreadable.",
        "See: rowtide suspense list accounting.jobs",
        *(no_worker if local_url.startswith("http") else []),
    ]
    again = rowtide.attempt(
        *command, write("Dear diary\n", "notes.txt"), "-", input=log.read_text() + pbs("3")
    )
    assert (again.returncode, again.stderr.splitlines()[0]) == (
        1,
        "Read 4 lines: 1 job, 1 repeat, 1 not jobs, 1 unreadable.",
    )
    assert "notes.txt is not a log" in again.stderr
    assert rowtide.rows("SELECT source, position FROM suspense(accounting.jobs)") == [
        {"source": "standard input", "position": 2}
    ]
    if local_url.startswith("http"):
        rowtide("--url", request.getfixturevalue("server").log_url, "worker", "--until-idle")
    assert rowtide.rows("SELECT jobs FROM accounting.usage") == [{"jobs": 2}]

    rowtide("sql", "INSERT INTO accounting.pauses (activity) VALUES ('collection')")
    assert rowtide.fails(*command, write(pbs("4"))).startswith("Error: Collection is paused")
    assert rowtide.rows("SELECT count(*) AS n FROM accounting.jobs") == [{"n": 2}]


def test_a_collector_needs_only_its_grants(server, write, tmp_path):
    admin = Rowtide(server.url)
    admin("sql", "CREATE APPLICATION accounting")
    (token := tmp_path / "token").write_text(admin("token", "create", "collector").stdout)
    command = ("--token-file", token, "accounting", "ingest", "--machine", "m", write(pbs() + "rubbish\n"))
    assert "accounting.machines" in admin.fails(*command)
    admin(
        "sql",
        "GRANT SELECT, INSERT ON accounting.jobs TO collector; GRANT SELECT ON accounting.machines TO collector",
    )
    assert "1 job, 0 repeats, 0 not jobs, 1 unreadable" in admin(*command).stderr
    for text in (pbs() + pbs("2")[:-9], pbs() + pbs("2")):
        write(text)
        admin(*command)
    admin("sql", "DELETE FROM accounting.jobs WHERE job_id = '2'")
    write(pbs(user="bo"))
    assert "0 jobs, 0 repeats, 0 not jobs, 1 unreadable" in admin(*command).stderr
    admin("sql", "GRANT DELETE ON accounting.jobs TO collector")
    assert "1 job (1 correction)" in admin(*command, "--replace").stderr
    assert admin.rows("SELECT position FROM suspense(accounting.jobs)") == [{"position": 2}] * 2
    assert "<LocalUserId>bo<" in admin("accounting", "export").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--machine", "m", "missing.log"], "There is no file or folder missing.log"),
        (["--machine", "a/b", "-"], "no / or *"),
        (["--machine", "m", "--follow", "-"], "cannot be followed"),
        (["--machine", "m", "-"], "standard input is not a log"),
    ],
)
def test_mistakes(tmp_path, arguments, message):
    assert message in Rowtide(str(tmp_path)).fails("accounting", "ingest", *arguments, input="Dear diary\n")
