"""What each account holds at each storage element, and for how long it has."""

from datetime import UTC, datetime, time, timedelta

from rowtide_agents.data.catalog.rows import Account, Charge, Usage
from rowtide_agents.data.catalog.work import Work


def usage_of(work: Work, account: str, rse: str) -> Usage:
    """Counted up to now, and so ready to change."""
    usage = work.get(Usage, account, rse) or work.add(Usage(account, rse, work.now, work.now))
    while usage.counted_to < work.now:
        midnight = day_after(usage.counted_from)
        end = min(work.now, midnight)
        usage.byte_seconds += (usage.bytes + usage.uploaded_bytes) * (end - usage.counted_to).total_seconds()
        usage.counted_to = end
        if end == midnight:
            close_period(work, usage)
    return usage


def close_period(work: Work, usage: Usage) -> None:
    if (project := work.one(Account, usage.account).project) and usage.byte_seconds:
        period = usage.counted_from, usage.counted_to
        work.add(Charge(usage.account, usage.rse, *period, project, usage.byte_seconds))
    usage.counted_from, usage.byte_seconds = usage.counted_to, 0.0


def day_after(moment: datetime) -> datetime:
    return datetime.combine(moment.astimezone(UTC).date() + timedelta(days=1), time(), UTC)
