"""Usage records that are exported read back as the same jobs."""

import re
from datetime import UTC, datetime

import rowtide.aio
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.accounting.exporting import jobs_to_export
from rowtide_connectors.schedulers.exporting import usage_records
from tests.accounting.logs.helpers import ingest, listing, pbs, sacct, shared, step, swf, table
from tests.accounting.samples import job
from tests.cli.commands import Rowtide

JOBS = "SELECT * EXCLUDE (source_file, source_line) FROM accounting.jobs ORDER BY run_id"


async def test_an_export_reads_back_as_the_same_jobs(centre, write, tmp_path):
    odd = sacct(
        {
            "JobName": "</JobName>&amp;'\"é",
            "Start": "None",
            "User": "",
            "Account": "",
            "AdminComment": "rowtide-hold=h1",
        }
    )
    own = [
        write(text, str(number))
        for number, text in enumerate([odd, swf(status=-1), listing(step()), pbs(R_ngpus=2)])
    ]
    real = map(
        shared,
        [
            "pbs/ncar-casper-20250331.log",
            "sacct/epcc-cirrus-2020.log",
            "sacct/xdmod-accounting-logs.log",
            "xml/ogf-ur-valid-eg2.xml",
        ],
    )
    assert (await ingest(centre, *own, *real))[0] == 42
    exported = write("".join(usage_records(await jobs_to_export(centre))), "usage.xml")
    async with rowtide.aio.connect(tmp_path / "elsewhere") as db:
        await (other := Centre(db)).install()
        assert await ingest(other, exported) == (42, 0, 0, 0)
        assert await table(other, JOBS) == await table(centre, JOBS)
    assert await ingest(centre, exported) == (0, 42, 0, 0)


async def test_the_command_chooses_by_machine_project_and_day(centre, tmp_path, read):
    late = datetime(2024, 3, 31, 23, 30, tzinfo=UTC)
    await centre.db.publish("accounting.projects", [{"name": "optics", "parent": "physics"}])
    jobs = [
        job(1, job_name="a\x01\rb"),
        job(2, machine="m2"),
        job(3, project="optics"),
        job(4, project="art"),
        job(5, started_at=late),
    ]
    await centre.db.publish("accounting.jobs", jobs)

    def export(*options):
        return Rowtide(str(tmp_path / "books"))("accounting", "export", *options).stdout

    assert re.findall(r"<LocalJobId>(\d)", export("--from", "2024-04-01")) == ["5"]
    chosen = read(export("--machine", "m1", "--project", "physics", "--to", "2024-03")).jobs
    assert [(each["job_id"], each["job_name"]) for each in chosen] == [("1", "a\ufffd\rb"), ("3", None)]
    assert read(export("--machine", "none")) == ([], 0, [], [])
