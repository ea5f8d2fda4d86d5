import pytest

import rowtide
from rowtide_agents.accounting import Accounting
from tests.accounting.logs.helpers import sacct
from tests.accounting.samples import allocation


def test_a_centre_is_run_from_plain_python(tmp_path):
    (log := tmp_path / "jobs.log").write_text(sacct({}))
    (other := tmp_path / "letter.txt").write_text("Dear centre\n")
    with rowtide.connect(tmp_path / "books") as db:
        accounting = Accounting(db)
        with pytest.raises(rowtide.NotFound, match="no accounts here yet"):
            accounting.balances()
        with pytest.raises(rowtide.InputError, match=r"letter\.txt is not a log"):
            accounting.ingest([other, log], machine="m1")
        assert accounting.ingest(log, machine="m1").repeats == 1
        db.publish("accounting.allocations", [allocation("a", 100), allocation("b", 0, project="art")])
        [job] = db.latest("SELECT run_id FROM accounting.jobs")
        held = accounting.hold(
            machine="m1", user_name="ana", project="physics", processors=2, wall_seconds=3600
        )
        assert [
            each.amount
            for each in (
                accounting.release("m1", held.hold_id),
                accounting.refund(job["run_id"], 3),
                accounting.grant("a", 10),
                accounting.withdraw("a", 4),
                accounting.transfer("a", "b", 1),
            )
        ] == [2, 3, 10, 4, 1]
        assert {row["allocation"]: row["balance"] for row in accounting.balances()} == {"a": 100, "b": 1}
        assert [(row["month"], row["charged"]) for row in accounting.usage("month")] == [("2024-03", 5)]
        with pytest.raises(rowtide.InputError, match="cannot be by week"):
            accounting.usage("week")
