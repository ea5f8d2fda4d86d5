"""Writes jobs as OGF usage records, which `usage_records` reads back."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any
from xml.sax.saxutils import escape, quoteattr

_NAMESPACE = "http://schema.ogf.org/urf/2003/09/urf"
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_STATUSES = {"cancelled": "aborted", None: "unknown"}
_RESOURCES = {
    "group_name": "localGroup",
    "exit_code": "exitStatus",
    "gpus": "gpus",
    "hold_id": "rowtide-hold",
    "listed_id": "rowtide-listed-id",
    "raw_id": "rowtide-raw-id",
}
"""What the standard has no element for."""


def usage_records(jobs: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """The pieces of one document."""
    created = _time(datetime.now(UTC).replace(microsecond=0))
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield f'<UsageRecords xmlns="{_NAMESPACE}" xmlns:urf="{_NAMESPACE}">\n'
    for job in jobs:
        elements = "".join(f"    {each}\n" for each in _elements(job, created) if each)
        yield _NOT_XML.sub("\ufffd", f"  <JobUsageRecord>\n{elements}  </JobUsageRecord>\n")
    yield "</UsageRecords>\n"


def _elements(job: Mapping[str, Any], created: str | None) -> Iterator[str]:
    yield f'<RecordIdentity urf:recordId={quoteattr(job["run_id"])} urf:createTime="{created}"/>'
    yield f"<JobIdentity>{_element('LocalJobId', job['job_id'])}</JobIdentity>"
    if job["user_name"]:
        yield f"<UserIdentity>{_element('LocalUserId', job['user_name'])}</UserIdentity>"
    yield _element("JobName", job["job_name"])
    yield _element("Status", _STATUSES.get(job["state"], job["state"]))
    yield _element("Disk", job["disk_bytes"], ' urf:storageUnit="B"')
    yield _element("Memory", job["memory_bytes"], ' urf:storageUnit="B"')
    yield _element("TimeInstant", _time(job["submitted_at"]), ' urf:type="submit"')
    yield _element("ServiceLevel", job["qos"], ' urf:type="QOS"')
    yield _element("WallDuration", _duration(job["wall_seconds"]))
    yield _element("CpuDuration", _duration(job["cpu_seconds"]))
    yield _element("NodeCount", job["nodes"])
    yield _element("Processors", job["processors"])
    yield _element("EndTime", _time(job["ended_at"]))
    yield _element("StartTime", _time(job["started_at"]))
    yield _element("MachineName", job["machine"])
    yield _element("Queue", job["queue"])
    yield _element("ProjectName", job["project"])
    yield from (_element("Host", host) for host in job["hosts"] or ())
    for column, description in _RESOURCES.items():
        yield _element("Resource", job[column], f' urf:description="{description}"')
    yield _element("Resource", _time(job["previous_ended_at"]), ' urf:description="rowtide-previous-end"')


def _element(name: str, value: object, attributes: str = "") -> str:
    text = escape(value, {"\r": "&#13;"}) if isinstance(value, str) else value
    return "" if value is None else f"<{name}{attributes}>{text}</{name}>"


def _time(time: datetime | None) -> str | None:
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z") if time else None


def _duration(seconds: int | None) -> str | None:
    return None if seconds is None else f"PT{seconds}S"
