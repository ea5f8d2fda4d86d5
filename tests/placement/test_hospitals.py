"""The example, run as a user would run it."""

import re
import subprocess
import sys
from pathlib import Path

SCENARIO = Path(__file__).parents[2] / "examples" / "hospitals" / "scenario.py"

# Of the even ids, Hill has 43 in CA, 29 in NV and 14 in OR. Lake has 10 in CA and 7 in NV.
BOTH = "Positive tests in CA and NV: 72 at hill, 17 at lake."
HILL = "Positive tests in CA and NV: 72 at hill."


def test_one_query_outlasts_a_copy_a_newcomer_an_outage_and_a_slow_source(postgres):
    database = postgres.new_database()
    done = subprocess.run([sys.executable, SCENARIO, postgres.url(database)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    steps = re.split(r"^\d\. .*\n", done.stdout, flags=re.MULTILINE)[1:]
    joined, copied, grown, lost, slowed = ([line.strip() for line in each.splitlines()] for each in steps)

    assert joined == [HILL]
    assert copied == [
        "Positive tests in CA and OR: 57 at hill.",
        "Warning: main.patients was read from its copy west, which may be 60 s behind.",
        "west answers.",
        "hill is not needed, since the replica west answers.",
        HILL,
        "hill answers.",
        "west holds only some rows, and the query may want others.",
    ]
    assert grown == [BOTH]

    error, partial, warning = lost
    assert re.match("Error: The producer lake of main.patients did not answer.*allow_partial", error)
    assert partial == HILL
    assert warning.startswith("Warning: The answer is partial. The producer lake of main.patients")

    missed, made, why, met, answer, warning = slowed
    assert (missed.split(":")[0], met.split(":")[0], answer) == ("Missed", "Met", BOTH)
    name = re.fullmatch(
        r"""Made: CREATE CACHE "(\w+)" FOR "main"."patients" \("hospital", "id", "state"\) """
        r"""WITH \(producer = 'hill', ttl = '150 seconds', max_size = '\d+ KiB'\) WHERE "state" IN \('CA', 'NV'\)""",
        made,
    )[1]
    assert why.startswith("Why: The producer hill of main.patients took about")
    assert f"read from its copy {name}" in warning
    assert postgres.execute("SELECT to_regnamespace('rowtide_hospitals')", database=database) == [(None,)]
