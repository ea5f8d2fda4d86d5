"""Lines of each format, and ways to read them."""

import json
from typing import NamedTuple

from rowtide_agents.accounting.collecting import Collector
from rowtide_connectors.schedulers.machine import Given, Machine
from rowtide_connectors.schedulers.paths import read_files
from tests.cli.commands import DATA
from tests.support import require

START = 1_700_000_000
SLURM = {
    "JobID": "7",
    "JobName": "relax",
    "User": "ana",
    "Account": "physics",
    "Partition": "batch",
    "Submit": "2024-03-05T09:00:00",
    "Start": "2024-03-05T10:00:00",
    "End": "2024-03-05T11:00:00",
    "Elapsed": "01:00:00",
    "State": "COMPLETED",
    "AllocCPUS": "8",
}


def pbs(job_id="1.srv", kind="E", **changes):
    """`R_x` stands for Resource_List.x and `used_x` for resources_used.x. None leaves one out."""
    usual = {"user": "ana", "group": "staff", "account": "physics", "jobname": "relax", "queue": "batch"}
    usual |= {
        "ctime": START - 60,
        "start": START,
        "exec_host": "n1/0+n1/1",
        "end": START + 100,
        "Exit_status": 0,
    }
    attributes = {name: value for name, value in (usual | changes).items() if name != "used_walltime"}
    attributes["used_walltime"] = changes.get("used_walltime", "00:01:40")
    message = " ".join(
        f"{name.replace('R_', 'Resource_List.').replace('used_', 'resources_used.')}={value}"
        for name, value in attributes.items()
        if value is not None
    )
    return f"11/14/2023 22:15:00;{kind};{job_id};{message}\n"


def sacct(*rows, delimiter="|", header=True):
    """Each row is what differs from the usual. The first one's keys add columns, and None drops one."""
    names = [name for name, value in (SLURM | rows[0]).items() if value is not None]
    lines = [names] * header + [[(SLURM | row).get(name, "") for name in names] for row in rows]
    return "".join(delimiter.join(line) + "\n" for line in lines)


def swf(number=1, run=100, processors=4, status=1, wait=5):
    return f"{number} 10 {wait} {run} {processors} 50.5 2048 6 3600 -1 {status} 7 3 -1 2 9 -1 -1\n"


SWF_HEADER = f"; JobID Submit Wait Run\n; UnixStartTime: {START}\n"


def step(
    number=0, status="Completed", start="Tue Jul 24 10:00:00 CDT 2007", end="Tue Jul 24 11:00:00 CDT 2007"
):
    return f"""------------------ Step sp.example.org.12.{number} ------------------
        Job Step Id: sp.example.org.12.{number}
         Queue Date: Tue Jul 24 09:00:00 CDT 2007
             Status: {status}
         Start Time: {start}
    Completion Date: {end}
    Completion Code: 0
          Step Type: General Parallel
              Class: long
            Account: physics
   Step Real Memory: 2.000 gb
    Step Total Time: 0+02:30:00.600000
Node
----
        Node actual: 2
    Allocated Hosts: n1.example.org::(MPI, US)
                   + n2.example.org::(MPI, US)
Master Task
-----------
      Num Task Inst: 1
Task
----
      Num Task Inst: 16
"""


def listing(*steps):
    head = "=========== Job sp.example.org.12 ===========\n  Job Name: relax\n  Owner: ana\n  Unix Group: staff\n"
    return head + "".join(steps)


def usage(number=1, more="", wall="PT100S"):
    return (
        f'<UsageRecord><RecordIdentity recordId="r{number}"/><JobIdentity><LocalJobId>{number}</LocalJobId></JobIdentity>\n'
        f"{more}<UserIdentity><LocalUserId>ana</LocalUserId></UserIdentity><Status>completed</Status>\n"
        f"<Processors>4</Processors><WallDuration>{wall}</WallDuration><EndTime>2024-03-05T11:00:00Z</EndTime></UsageRecord>\n"
    )


def records(*each):
    return f"<UsageRecords>\n{''.join(each)}</UsageRecords>\n"


class Read(NamedTuple):
    jobs: list
    others: int
    bad: list
    refusals: list

    @property
    def job(self):
        assert (len(self.jobs), self.bad, self.refusals) == (1, [], [])
        return self.jobs[0]

    @property
    def reason(self):
        assert (self.jobs, len(self.bad), self.refusals) == ([], 1, [])
        return self.bad[0].reason

    @property
    def refusal(self):
        assert (self.jobs, self.bad, len(self.refusals)) == ([], [], 1)
        return self.refusals[0]


def read_path(path, mapping=None, **given):
    refusals = []
    readings = list(
        read_files([str(path)], Machine(Given("m", **given), {"mapping": mapping}), refusals.append)
    )
    jobs = [job for each in readings for job in each.jobs.to_pylist()]
    return Read(
        jobs, sum(each.others for each in readings), [bad for each in readings for bad in each.bad], refusals
    )


def some(job, *columns):
    return tuple(job[column] for column in columns)


def shared(name):
    require((DATA / name).exists(), f"../shared/data/{name}")
    return DATA / name


def expected(name="expected.json"):
    return json.loads(shared(name).read_text())


async def ingest(centre, *paths, machine="m", **options):
    """Returns the counts of jobs, repeats, others and suspended."""
    tally = await Collector(centre, machine, **options).ingest(paths)
    counts = tally.jobs, tally.repeats, tally.others, tally.suspended
    assert (tally.read, tally.refusals) == (sum(counts), [])
    return counts


async def table(centre, sql, *parameters):
    return [tuple(row.values()) for row in await centre.query(sql, parameters)]


async def charged(centre):
    """Jobs and processor-seconds."""
    [totals] = await table(
        centre, "SELECT coalesce(sum(jobs), 0), coalesce(sum(processor_seconds), 0) FROM accounting.usage"
    )
    return totals


async def outcome(centre):
    """Jobs and processor-seconds that are charged, and how many records are in suspense."""
    return *await charged(centre), len(await suspended(centre.db))


async def suspended(db):
    entries = "SELECT id, source, position, reason FROM suspense(accounting.jobs) ORDER BY source, position"
    return list(await db.latest(entries))
