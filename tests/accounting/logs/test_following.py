"""--follow and the source keep reading, through rotations, pauses and restarts."""

import gzip
import signal

import pytest

from rowtide import Error
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.accounting.collecting import Collector
from rowtide_connectors.schedulers.machine import Given, Machine
from rowtide_connectors.schedulers.watch import Watch
from tests.accounting.logs.helpers import (
    SLURM,
    START,
    SWF_HEADER,
    charged,
    ingest,
    pbs,
    records,
    sacct,
    suspended,
    swf,
    usage,
)
from tests.cli.commands import Rowtide
from tests.connectors.helpers import catch_up, working
from tests.engine.helpers import running
from tests.support import eventually


@pytest.fixture(autouse=True)
def short_polls(monkeypatch):
    for module in (
        "rowtide_connectors.schedulers.watch",
        "rowtide_connectors.schedulers.source",
        "rowtide_agents.accounting.collecting",
    ):
        monkeypatch.setattr(f"{module}.POLL_SECONDS", 0.02)


def append(path, text):
    with path.open("a") as file:
        file.write(text)


async def ids(db):
    return sorted(row["job_id"] for row in await db.history("SELECT job_id FROM accounting.jobs"))


async def until_published(db, *wanted):
    async def has_just_those():
        return await ids(db) == list(wanted)

    await eventually(has_just_those)


class Restarted:
    """A watch that starts afresh for each look, from nothing but its notes."""

    def __init__(self, path):
        self.path, self.notes = path, {}

    def look(self, finished_after=60, **given):
        watch, machine, readings = (
            Watch(self.path, self.notes, finished_after),
            Machine(Given("m", **given)),
            [],
        )
        while chunk := watch.read(machine):
            readings += chunk
        self.notes = {name: note for name, note in (self.notes | watch.keep()).items() if note}
        self.bad = [bad.reason for each in readings for bad in each.bad]
        return [job for each in readings for job in each.jobs.to_pylist()]


def test_a_restart_in_mid_file_knows_the_headers_before_it(write):
    watch = Restarted(write(SWF_HEADER + swf(1), "trace").parent)
    export = write(sacct({}) + sacct({"JobID": "8", "JobName": None, "QOS": "high"}), "export")
    assert len(watch.look()) == 3
    append(watch.path / "trace", swf(2))
    append(export, sacct({"JobID": "9", "JobName": None, "QOS": "low"}, header=False))
    assert {(job["run_id"][:14], job["qos"], job["source_line"]) for job in watch.look()} == {
        (f"m/2/{START + 15}", None, 4),
        ("m/9/1709636400", "low", 5),
    }
    assert watch.look() == []


def test_an_unfinished_line_waits_and_is_read_whole_even_after_a_long_silence(write):
    watch = Restarted(log := write(pbs("1") + pbs("2")[:-3]))
    assert (len(watch.look()), watch.bad) == (1, [])
    assert (watch.look(finished_after=0), len(watch.bad)) == ([], 1)
    append(log, pbs("2")[-3:])
    assert [(job["job_id"], job["wall_seconds"]) for job in watch.look()] == [("2", 100)]


def test_xml_is_read_once_it_is_finished(write):
    watch = Restarted(write(records(usage(1), usage(2))))
    assert [len(watch.look(seconds)) for seconds in (60, 0, 0)] == [0, 2, 0]


def test_a_refused_file_is_tried_again_under_new_settings(write):
    watch = Restarted(write(sacct({}, header=False)))
    assert (watch.look(0), len(watch.bad)) == ([], 1)
    assert len(watch.look(0, columns=",".join(SLURM))) == 1


async def test_follow_goes_through_a_rotation_and_a_pause(centre, write):
    db, log, told = centre.db, write(pbs("1")), []
    async with running(Collector(centre, "m").follow([log], told.append)):
        await until_published(db, "1")
        await db.publish("accounting.pauses", [{"activity": "collection"}])
        append(log, pbs("2"))
        await eventually(lambda: told)
        write(gzip.compress(log.read_bytes()), "jobs.log.1.gz")
        log.unlink()
        write(pbs("3") + pbs("1"))
        await db.publish("accounting.machines", [{"name": "m", "mapping": {"queue": "'late'"}}])
        assert await ids(db) == ["1"]
        await db.execute("DELETE FROM accounting.pauses")
        await until_published(db, "1", "2", "3")

        async def is_charged():
            return {row["queue"]: row["jobs"] for row in await db.latest("FROM accounting.usage")} == {
                "batch": 1,
                "late": 2,
            }

        await eventually(is_charged)


def test_the_command_follows_until_it_is_stopped(tmp_path, write):
    rowtide, log = Rowtide(str(tmp_path / "books")), write(pbs("1"))
    with rowtide.start("accounting", "ingest", "--machine", "m", "--follow", log) as follower:
        try:
            assert "Following" in follower.stderr.readline()
            append(log, pbs("2"))
            while rowtide.rows("SELECT jobs FROM accounting.usage") != [{"jobs": 2}]:
                assert follower.poll() is None
            follower.send_signal(signal.SIGTERM)
            assert (follower.wait(30), follower.stderr.read()) == (
                0,
                "Read 2 lines: 2 jobs, 0 repeats, 0 not jobs, 0 unreadable.\n",
            )
        finally:
            follower.kill()


async def test_a_source_needs_no_set_up_and_keeps_the_rules_on_repeats(db, engine, write, monkeypatch):
    monkeypatch.setattr("rowtide_connectors.schedulers.readings._CHUNK_PIECES", 1)
    centre, folder = Centre(db), write(pbs("1") + "rubbish\n", "day1").parent
    write(pbs("1") + pbs("1", user="bo") + pbs("2"), "day2")
    await db.execute(
        f"CREATE SOURCE logs WITH (connector = 'scheduler', machine = 'm', path = '{folder}', \"jobs\".exclude = 'job_name')"
    )
    async with working(engine):
        await until_published(db, "1", "2")
        entries = await suspended(db)
        assert [(each["source"][-4:], each["position"]) for each in entries] == [("day1", 2), ("day2", 2)]
        assert await ingest(centre, folder) == (0, 3, 0, 2)
        append(folder / "day2", pbs("3"))
        await until_published(db, "1", "2", "3")
        assert await charged(centre) == (3, 600)
    assert await suspended(db) == entries
    assert list(await db.latest("SELECT DISTINCT job_name FROM accounting.jobs")) == [{"job_name": None}]


@pytest.mark.parametrize("url", ["embedded"], indirect=True)
async def test_a_source_waits_while_collection_is_paused(db, engine, write):
    await db.execute(
        f"CREATE SOURCE logs WITH (connector = 'scheduler', machine = 'm', path = '{write(pbs())}')"
    )
    await db.publish("accounting.pauses", [{"activity": "collection"}])
    await catch_up(engine)
    assert await ids(db) == []
    await db.execute("DELETE FROM accounting.pauses")
    await catch_up(engine)
    assert await ids(db) == ["1.srv"]


@pytest.mark.parametrize(
    ("options", "message"),
    [("path = 'logs'", "whole path"), ("path = '{}', timezone = 'Mars'", "no time zone Mars")],
)
async def test_a_source_s_mistakes_are_refused_at_once(centre, tmp_path, options, message):
    with pytest.raises(Error, match=message):
        await centre.db.execute(
            f"CREATE SOURCE logs WITH (connector = 'scheduler', machine = 'm', {options.format(tmp_path)})"
        )
