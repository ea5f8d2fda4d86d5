"""A little of `make chaos`: brief faults of each kind on one log or the other, with one broker for three."""

import math
import re
import sys

import pytest

from tests.chaos.faults import FAULTS
from tests.chaos.run import Plan, run
from tests.connectors.servers import Postgres, program
from tests.kafka_broker import QUICK_FAILOVER
from tests.support import require

# Other tests share the cores, so here a run need only resume before it is given up on.
BRIEF = {"durations": {(0.1, 0.5): 1}, "resume_seconds": math.inf}
KINDS = {
    "embedded": FAULTS["embedded"].keys() - {"silence"},  # It is all waiting, for timeouts.
    "kafka": FAULTS["kafka"].keys() - FAULTS["embedded"].keys(),
}


@pytest.fixture(autouse=True)
def programs():
    require(sys.platform == "linux", "Linux, to limit another process's files")
    require(all(map(program, Postgres.PROGRAMS)), "PostgreSQL")


@pytest.mark.timeout(300)
@pytest.mark.parametrize("log", KINDS)
async def test_faults_lose_and_repeat_nothing(request, tmp_path, log):
    if log == "kafka":
        request.getfixturevalue("kafka_programs")
    kinds = sorted(KINDS[log])
    plan = Plan(log, 1, len(kinds), kinds, brokers=1, broker_settings=QUICK_FAILOVER, **BRIEF)
    outcome = await run(plan, tmp_path)
    assert outcome.violations == []
    assert sorted(fault.kind for fault in outcome.injected) == kinds


async def test_the_checker_catches_workers_that_have_no_transactions(tmp_path):
    outcome = await run(Plan("embedded", 1, 30, ["kill-worker"], transactions=False, **BRIEF), tmp_path)
    assert outcome.violations
    # A step that is done twice repeats a view's output, or counts its input twice. It harms nothing else.
    harm = re.compile(r"(repeat|wrong answer): (odd|grouped|newest|joined)\b")
    assert [each for each in outcome.violations if not harm.match(each)] == []
