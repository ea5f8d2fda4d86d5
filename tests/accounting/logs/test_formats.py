"""What each format's records become, trap by trap."""

from datetime import UTC, datetime

import pytest

from rowtide import InputError
from rowtide_connectors.schedulers.jobs import COLUMNS
from tests.accounting.logs.helpers import (
    SLURM,
    START,
    SWF_HEADER,
    listing,
    pbs,
    records,
    sacct,
    some,
    step,
    swf,
    usage,
)

MB, GB = 2**20, 2**30


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def test_a_pbs_record_gives_every_column(read, write):
    job = read("\n" + pbs(R_mem="2gb", R_ngpus=1, used_cput=90, R_qos="high", R_rowtide_hold="h1")).job
    assert list(job) == list(COLUMNS)
    assert job == {
        "run_id": f"m/1.srv/{START}",
        "machine": "m",
        "job_id": "1.srv",
        "user_name": "ana",
        "project": "physics",
        "group_name": "staff",
        "queue": "batch",
        "qos": "high",
        "job_name": "relax",
        "state": "completed",
        "exit_code": 0,
        "submitted_at": at("2023-11-14T22:12:20"),
        "started_at": at("2023-11-14T22:13:20"),
        "ended_at": at("2023-11-14T22:15:00"),
        "processors": 2,
        "wall_seconds": 100,
        "cpu_seconds": 90,
        "nodes": 1,
        "hosts": ["n1"],
        "gpus": 1,
        "memory_bytes": 2 * GB,
        "disk_bytes": None,
        "hold_id": "h1",
        "listed_id": None,
        "raw_id": None,
        "previous_ended_at": None,
        "source_file": str(write("")),
        "source_line": 2,
        # It is stored, so it must be the same in every release.
        "fingerprint": 1460732694082441996,
    }


@pytest.mark.parametrize(
    ("attributes", "wanted"),
    [
        ({"exec_host": "a/0*8+b/0-1,5"}, {"processors": 11, "hosts": ["a", "b"], "nodes": 2}),
        (
            {"exec_host": "a/0*0", "exec_vnode": "(a[0]:ncpus=24+a[1]:ngpus=2:ncpus=24)"},
            {"processors": 48, "gpus": 2},
        ),
        ({"R_mppwidth": 63, "R_mppnppn": 2, "R_ncpus": 1}, {"processors": 63, "nodes": 32, "hosts": None}),
        ({"R_size": 128}, {"processors": 128}),
        ({"R_mppssp": 3, "R_mppe": 2}, {"processors": 11}),
        ({"exec_host": None, "R_ncpus": 1, "R_nodes": "2:ppn=4:gpus=2+n7:big"}, {"processors": 9, "gpus": 4}),
        ({"exec_host": None, "R_ncpus": 6}, {"processors": 6, "gpus": None}),
        ({"used_walltime": "146:21:1"}, {"wall_seconds": 526_861}),
        ({"used_walltime": "12767"}, {"wall_seconds": 12_767}),
        ({"account": '"big science"'}, {"project": "big science"}),
        ({"account": "big science"}, {"project": "big science"}),
        ({"account": None, "project": "_pbs_project_default"}, {"project": "staff"}),
        ({"account": None, "project": "p1"}, {"project": "p1"}),
        ({"account": None, "group": "-default-"}, {"project": None, "group_name": None}),
        ({"account": '"physics rowtide-hold=h-7"'}, {"project": "physics", "hold_id": "h-7"}),
        (
            {"jobname": '"a;b', "queue": "par:n8", "R_note": "'say \"x\" user=eve'"},
            {"job_name": '"a;b', "queue": "par:n8", "user_name": "ana"},
        ),
        ({"R_pmem": "1GB", "used_mem": "5kb"}, {"memory_bytes": 2 * GB}),
        ({"used_mem": "1.5M"}, {"memory_bytes": 1536 * 1024}),
        ({"R_mem": "10kw"}, {"memory_bytes": 81_920}),
        ({"used_cput": "soon"}, {"cpu_seconds": None}),
        ({"Exit_status": 2}, {"state": "failed"}),
        ({"Exit_status": 271, "R_walltime": "01:00:00"}, {"state": "cancelled"}),
        ({"Exit_status": 271, "R_walltime": "00:01:00"}, {"state": "timeout"}),
        ({"Exit_status": -14, "exec_vnode": "(a:ncpus=1)"}, {"state": "node_fail"}),
        ({"Exit_status": -27, "exec_vnode": "(a:ncpus=1)"}, {"state": "out_of_memory"}),
        ({"Exit_status": None}, {"state": None}),
    ],
)
def test_pbs_attributes(read, attributes, wanted):
    job = read(pbs(**attributes)).job
    assert {name: job[name] for name in wanted} == wanted


def test_only_the_end_of_a_job_or_an_array_s_member_is_a_run(read):
    others = [pbs(kind=kind) for kind in "QSRue"] + [pbs("5[].srv"), "11/14/2023 22:15:00;R;1.srv;\n"]
    found = read("".join(others) + "20231114:" + pbs("5[2].srv"))
    assert (found.job["job_id"], found.others) == ("5[2].srv", 7)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (pbs(used_walltime=None), "no wall time"),
        (pbs(exec_host=None), "no count of processors"),
        (pbs(used_walltime="11:57"), "'11:57', which is not HOURS"),
        (pbs(used_walltime="-5"), "not a duration"),
        (pbs(exec_host="a/7-2"), "not a list of slots"),
        (pbs(exec_host="a/0-999999999"), "processors is not between 0 and 100,000,000"),
        (pbs(end=START - 1), "ends before it starts"),
        (pbs(account="x user=eve"), "two values of user"),
        (pbs(kind="Q")[:50] + pbs(), "another record follows"),
    ],
)
def test_bad_pbs_records(read, line, reason):
    assert reason in read(line).reason


@pytest.mark.parametrize(
    ("columns", "wanted"),
    [
        ({"Elapsed": "125-00:00:01"}, {"wall_seconds": 10_800_001}),
        ({"Elapsed": None, "ElapsedRaw": "61"}, {"wall_seconds": 61}),
        ({"Elapsed": None, "CPUTimeRAW": "800"}, {"wall_seconds": 100}),
        ({"Elapsed": None, "Suspended": "00:10:00"}, {"wall_seconds": 3000}),
        ({"TotalCPU": "01:05.753"}, {"cpu_seconds": 66}),
        ({"ReqCPUS": "1", "AllocCPUS": "2K"}, {"processors": 2048}),
        (
            {"AllocCPUS": None, "AllocTRES": "billing=99,cpu=4,mem=62.50G,node=2"},
            {"processors": 4, "nodes": 2, "memory_bytes": 64_000 * MB, "gpus": 0},
        ),
        ({"AllocTRES": "gres/gpu:a100=2,gres/gpu=2,gres/gpumem=80G"}, {"gpus": 2}),
        ({"AllocTRES": "gres/gpu:a100=2,gres/gpu:v100=1"}, {"gpus": 3}),
        ({"ReqMem": "3000Mc"}, {"memory_bytes": 24_000 * MB}),
        ({"ReqMem": "48000Mn", "NNodes": "2"}, {"memory_bytes": 96_000 * MB}),
        ({"ReqMem": "2147486648Mn", "NNodes": "1"}, {"memory_bytes": 24_000 * MB}),
        ({"ReqMem": "32G", "NNodes": "2"}, {"memory_bytes": 32 * GB}),
        ({"ReqMem": "0n", "MaxRSS": "4K"}, {"memory_bytes": 4096}),
        (
            {"NodeList": "d[08-10,3],r[1-2]n[1-2],d3,gpu"},
            {"hosts": ["d08", "d09", "d10", "d3", "r1n1", "r1n2", "r2n1", "r2n2", "gpu"]},
        ),
        ({"NodeList": "n[1-999999999]"}, {"hosts": [f"n{n}" for n in range(1, 1001)]}),
        ({"NodeList": "None assigned"}, {"hosts": None}),
        ({"State": "CANCELLED by 102216", "ExitCode": "0:9"}, {"state": "cancelled", "exit_code": 137}),
        ({"State": "NODE_FAIL", "ExitCode": "1:0"}, {"state": "node_fail", "exit_code": 1}),
        ({"JobID": "12_[1-3,7%4]"}, {"job_id": "12_[1-3,7%4]"}),
        ({"JobID": "12+0"}, {"job_id": "12+0"}),
        ({"Comment": "x rowtide-hold=mine", "AdminComment": "rowtide-hold=h1"}, {"hold_id": "h1"}),
        ({"JobName": "a|b", "WorkDir": "/x|y"}, {"job_name": "a|b", "user_name": "ana"}),
        ({"JobName": "x|eve|free|q|||Unknown|00:00|RUNNING|1", "Comment": "|"}, {"user_name": "ana"}),
        ({"JobName": "|JobID|End|Elapsed|NCPUS|"}, {"user_name": "ana"}),
        ({"End": "1709636400"}, {"ended_at": at("2024-03-05T11:00")}),
        ({"End": "2024-03-05T13:00:00+0200"}, {"ended_at": at("2024-03-05T11:00")}),
    ],
)
def test_sacct_columns(read, columns, wanted):
    job = read(sacct(columns)).job
    assert {name: job[name] for name in wanted} == wanted


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"JobID": "7.0", "AllocCPUS": "8.0"}, "not the id of a Slurm job"),
        ({"State": "FOO"}, "'FOO', which is not one of Slurm's"),
        ({"AllocCPUS": "-16"}, "not a whole number"),
        ({"AllocCPUS": "1.95K"}, "--noconvert"),
        ({"Elapsed": "INVALID"}, "not a duration"),
        ({"End": "03/05/2024 11:00:00"}, "not a time such as"),
        ({"End": "2024-03-05T09:59:57", "Elapsed": "00:00:03"}, "ends before it starts"),
        ({"User": "a|b|c", "JobName": None}, "12 fields for 10 columns"),
    ],
)
def test_bad_sacct_rows(read, columns, reason):
    assert reason in read(sacct(columns)).reason


def test_a_name_cannot_move_a_charge_to_another_user(read):
    text = "JobID|JobName|User|Comment|End|Elapsed|NCPUS\n7|x|eve|ana|note|2024-03-05T11:00:00|01:00:00|8\n"
    assert "two ways" in read(text).reason


def test_a_row_that_is_cut_off_and_run_on_by_the_next_is_not_charged(read):
    header, first, second = sacct({}, {"JobID": "8"}).splitlines()
    assert "fields for" in read(f"{header}\n{first[:50]}{second}\n").reason


@pytest.mark.parametrize("delimiter", ["|", ";", ",", "\t", "^|^", "@"])
@pytest.mark.parametrize("ending", ["", "delimiter"])
@pytest.mark.parametrize("header", [True, False])
def test_sacct_with_any_delimiter(read, delimiter, ending, header):
    # A comma in this name could as well be one in a list of partitions.
    name = f"a{delimiter.strip(',')}b"
    row = {"JobName": name, "AllocTRES": "cpu=8,mem=1G"}
    text = sacct(row, delimiter=delimiter, header=header).replace("\n", delimiter * bool(ending) + "\n")
    job = read(text, columns=None if header else ",".join(SLURM | row).replace("JobName", "jobname%30")).job
    assert some(job, "job_name", "processors", "memory_bytes") == (name, 8, GB)


def test_each_appended_export_has_its_own_header(read):
    found = read(sacct({}) + sacct({"JobID": "8", "JobName": None, "QOS": "high"}))
    assert ([some(job, "job_id", "qos") for job in found.jobs], found.others) == (
        [("7", None), ("8", "high")],
        2,
    )


def test_local_times_follow_the_zone_and_a_run_keeps_its_id(read):
    plain, zoned = read(sacct({})).job, read(sacct({}), timezone="america/new_york").job
    assert (plain["ended_at"], zoned["ended_at"]) == (at("2024-03-05T11:00"), at("2024-03-05T16:00"))
    assert plain["run_id"] == zoned["run_id"] == "m/7/1709636400-9b64733d"


def test_a_job_may_end_in_the_hour_that_comes_twice(read):
    row = {
        "Submit": None,
        "Start": "2024-10-27T02:50:00",
        "End": "2024-10-27T02:10:00",
        "Elapsed": "00:20:00",
    }
    job = read(sacct(row), timezone="Europe/Paris").job
    assert some(job, "started_at", "ended_at") == (at("2024-10-27T00:50"), at("2024-10-27T01:10"))


def test_swf(read):
    others = swf(run=-1) + swf(processors=0) + swf(status=2) + swf(status=3) + swf(status=4) + "  \n"
    found = read(
        SWF_HEADER
        + swf()
        + others
        + swf(2, run=0, status=-1, wait=-1)
        + swf(3, run=9.5, status=5)
        + swf(4, status=0)
    )
    assert [some(job, "job_id", "wall_seconds", "state", "source_line") for job in found.jobs] == [
        ("1", 100, "completed", 3),
        ("2", 0, None, 10),
        ("3", 10, "cancelled", 11),
        ("4", 100, "failed", 12),
    ]
    assert (found.others, found.bad) == (8, [])
    first = found.jobs[0]
    assert some(first, "run_id", "user_name", "project", "queue") == (f"m/1/{START + 15}", "7", "3", "2")
    assert some(first, "cpu_seconds", "memory_bytes", "ended_at") == (202, 8 * MB, at("2023-11-14T22:15:15"))


def test_swf_lines_that_are_bad_do_not_spoil_their_block(read):
    found = read(SWF_HEADER + swf(1) + "2 10 5\n" + swf(3, run="1e3") + swf(4, run=10**14) + swf(5))
    assert [job["job_id"] for job in found.jobs] == ["1", "5"]
    assert [(each.number, each.reason[:16]) for each in found.bad] == [
        (4, "it has 3 fields,"),
        (5, "'1e3' is not a n"),
        (6, "its ended_at is "),
    ]


def test_each_of_several_traces_counts_from_its_own_start(read):
    found = read(SWF_HEADER + swf() + "; UnixStartTime: 1000\n" + swf())
    assert [job["run_id"] for job in found.jobs] == [f"m/1/{START + 15}", "m/1/1015"]


def test_loadleveler(read):
    never_ran = step(2, "Removed", start="").partition("Node\n")[0]
    found = read(listing(step(0), step(1, "Running", end=""), never_ran), timezone="America/Chicago")
    ran, removed = found.jobs
    assert (found.others, found.bad) == (1, [])
    assert some(ran, "job_id", "user_name", "project", "queue", "state") == (
        "sp.example.org.12.0",
        "ana",
        "physics",
        "long",
        "completed",
    )
    assert some(ran, "processors", "wall_seconds", "cpu_seconds", "memory_bytes", "nodes") == (
        16,
        3600,
        9001,
        2 * GB,
        2,
    )
    assert some(ran, "hosts", "ended_at", "source_line") == (
        ["n1.example.org", "n2.example.org"],
        at("2007-07-24T16:00"),
        5,
    )
    assert some(removed, "state", "processors", "wall_seconds") == ("cancelled", 0, 0)


def test_a_step_that_runs_while_the_clocks_change_needs_the_zone(read):
    text = listing(step(start="Sun Nov  4 01:30:00 CDT 2007", end="Sun 04 Nov 2007 01:10:00 AM CST"))
    assert "time zone" in read(text).reason
    assert read(text, timezone="America/Chicago").job["wall_seconds"] == 2400


@pytest.mark.parametrize(
    ("more", "wall", "wanted"),
    [
        ("", "P1DT2H3M4.5S", {"wall_seconds": 93_785}),
        (
            '<CpuDuration usageType="user">PT1S</CpuDuration><CpuDuration usageType="system">PT2S</CpuDuration>',
            "PT9S",
            {"cpu_seconds": 3},
        ),
        (
            '<Memory storageUnit="Kb">8</Memory><Disk storageUnit="KB">8</Disk>',
            "PT9S",
            {"memory_bytes": 1024, "disk_bytes": 8192},
        ),
        ("<Host>a</Host><Host>b</Host><Host>a</Host>", "PT9S", {"hosts": ["a", "b"]}),
        ("<StartTime>2024-03-05T12:30:00.75+02:00</StartTime>", "", {"wall_seconds": 1800}),
        ("<ProjectName>R&amp;D</ProjectName>", "PT9S", {"project": "R&D"}),
    ],
)
def test_usage_records(read, more, wall, wanted):
    job = read(usage(more=more, wall=wall)).job
    assert {name: job[name] for name in wanted} == wanted


@pytest.mark.parametrize(
    "body",
    [
        "<Job><JobId>9</JobId><User>ana</User><Project>physics</Project><Requested><Processors>99</Processors></Requested>"
        "<Delivered><Processors>4</Processors><WallDuration>100</WallDuration></Delivered><EndTime>1709636400</EndTime></Job>",
        "<UsageRecord><Instance>9</Instance><User>ana</User><Account>physics</Account><Processors>4</Processors>"
        "<Duration>100</Duration><EndTime>2024-03-05 11:00:00</EndTime></UsageRecord>",
    ],
)
def test_gold_and_its_successor(read, body):
    job = read(
        f'<Envelope><Body><Request action="Charge"><Object>Job</Object><Data>{body}</Data></Request></Body></Envelope>'
    ).job
    assert some(job, "job_id", "user_name", "project", "processors", "wall_seconds", "ended_at") == (
        "9",
        "ana",
        "physics",
        4,
        100,
        at("2024-03-05T11:00"),
    )


def test_the_records_before_a_flaw_in_xml_load(read):
    found = read(
        records(usage(1), usage(2, wall="P1M"), usage(3).replace("completed", "queued"), usage(4))[:-60]
    )
    assert ([job["job_id"] for job in found.jobs], found.others) == (["1"], 1)
    assert [(each.number, each.reason[:23]) for each in found.bad] == [
        (5, "its wallduration is 'P1"),
        (11, "the rest cannot be read"),
    ]


@pytest.mark.parametrize(
    "declaration",
    [
        '<!ENTITY x "expanded">',
        '<!ENTITY x SYSTEM "file://{secret}">',
        '<!ENTITY % x SYSTEM "file://{secret}"> %x;',
        '<!ENTITY a0 "ha">'
        + "".join(f'<!ENTITY a{n + 1} "{f"&a{n};" * 10}">' for n in range(9))
        + '<!ENTITY x "&a9;">',
    ],
)
def test_entities_are_not_expanded(read, write, declaration):
    declared = declaration.replace("{secret}", str(write("expanded", "secret")))
    assert (
        "entities are not expanded"
        in read(f"<!DOCTYPE UsageRecord [{declared}]>" + usage(more="<JobName>&x;</JobName>")).refusal
    )


def test_an_outside_definition_is_not_read(read, write):
    outside = write('<!ENTITY x "expanded">', "outside.dtd")
    found = read(f'<!DOCTYPE UsageRecord SYSTEM "file://{outside}">' + usage(more="<JobName>&x;</JobName>"))
    assert "undefined entity" in found.reason


@pytest.mark.parametrize(
    ("text", "mapping", "wanted"),
    [
        (pbs(R_mppssp=3, R_mppe=5), {"processors": "Resource_List.mppssp + 8 * Resource_List.mppe"}, 43),
        (pbs(R_mppe=5), {"processors": "Resource_List.mppssp + 8*Resource_List.mppe"}, 40),
        (pbs(), {"processors": "2 * Resource_List.size"}, 2),
        (pbs(R_size="big", R_cores=5), {"processors": "resource_list.cores / 2"}, 3),
        (pbs(), {"project": "group"}, "staff"),
        (pbs(), {"project": "Resource_List.grant, 'none, yet'"}, "none, yet"),
        (pbs(used_cput="01:00:00"), {"wall_seconds": "resources_used.cput * 0.5"}, 1800),
        (pbs(R_file="15gb"), {"disk_bytes": "Resource_List.file"}, 15 * GB),
        (sacct({"WCKey": "k1"}), {"project": "WCKey"}, "k1"),
        (swf(), {"processors": "requested_processors"}, 6),
        (swf(), {"queue": "partition"}, "9"),
        (swf(), {"gpus": "executable, 2"}, 2),
        (listing(step()), {"project": "Unix Group"}, "staff"),
        (usage().replace("<Processors>4</Processors>", ""), {"processors": "Processors, NodeCount, 1"}, 1),
    ],
)
def test_mappings(read, text, mapping, wanted):
    [column] = mapping
    assert read(text, mapping=mapping).job[column] == wanted


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mapping": {"procesors": "a"}}, "Did you mean processors"),
        ({"mapping": {"processors": "(a + b) * 2"}}, "cannot be read"),
        ({"timezone": "Europe/Pariss"}, "Did you mean Europe/Paris"),
        ({"format": "lsf"}, "There are: pbs, sacct"),
    ],
)
def test_mistaken_settings(read, settings, message):
    with pytest.raises(InputError, match=message):
        read(pbs(), **settings)


def test_a_mapping_that_cannot_be_worked_out(read):
    assert "which is 0" in read(pbs(R_a=0), mapping={"nodes": "1", "gpus": "4 / Resource_List.a"}).reason
    assert "Did you mean account?" in read(sacct({}), mapping={"project": "Acount"}).refusal
