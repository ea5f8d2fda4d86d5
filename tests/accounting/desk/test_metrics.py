import asyncio

from tests.accounting.desk.desk import Desk
from tests.accounting.samples import allocation, job
from tests.support import eventually


async def test_the_metrics_are_right_and_bounded(served):
    def scraped():
        lines = [line.rsplit(" ", 1) for line in client.get("/metrics/sql").text.splitlines()]
        found = {name: float(value) for name, value in lines if name.startswith("accounting_")}
        return found.get("accounting_charged_jobs") == 120 and len(found) == 708 and found

    desk = Desk(served.url, served.token)
    desk.put(
        allocations=[allocation(f"a{n}", 1000, project=f"p{n}") for n in range(120)],
        jobs=[job(n, project=f"p{n}", machine=f"m{n}", processors=n) for n in range(120)],
        pauses=[{"activity": "collection"}],
    )
    for _ in range(2):
        await asyncio.to_thread(desk, "metrics")
    with served.client() as client:
        figures = await eventually(scraped, every=0.2)
    expected = {
        "accounting_charged_credits": sum(range(120)),
        'accounting_paused{activity="collection"}': 1,
        'accounting_paused{activity="charging"}': 0,
        "accounting_allocations_active": 120,
        'accounting_project_processor_seconds{project="p119"}': 119 * 3600,
        'accounting_machine_credits{machine="m70"}': 70,
        'accounting_allocation_balance{allocation="a20",project="p20"}': 980,
    }
    assert {name: figures[name] for name in expected} == expected
