"""Jobs and set-up rows for the accounting tests."""

from datetime import UTC, date, datetime, timedelta

STARTED = datetime(2024, 3, 5, 10, tzinfo=UTC)
ALWAYS = {"starts_on": date(2000, 1, 1), "ends_on": date(2999, 12, 31)}


def job(number, **columns):
    """By default, one processor-hour by ana for physics on m1."""
    machine, started = columns.get("machine", "m1"), columns.get("started_at", STARTED)
    seconds = columns.get("wall_seconds", 3600)
    return {
        "run_id": f"{machine}/{number}",
        "machine": machine,
        "job_id": str(number),
        "user_name": "ana",
        "project": "physics",
        "started_at": started,
        "ended_at": started + timedelta(seconds=seconds),
        "processors": 1,
        "wall_seconds": seconds,
    } | columns


def allocation(name, amount, **columns):
    return {"name": name, "project": "physics", "amount": amount, **ALWAYS} | columns
