"""Admits the jobs of PBS Pro and OpenPBS against Rowtide's allocations.

docs/tasks/admit-jobs.md says how to install it.
It runs in PBS's own Python, 3.6 or later, and starts no program.
"""

import grp
import http.client
import json
import pwd
import re
import ssl
import time
import uuid
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pbs

HOLD = "rowtide_hold"
PRICED = ("select", "nodes", "ncpus", "ngpus", "mem", "walltime", "qos", HOLD)
WORD_BYTES = 8


class Refused(Exception):
    pass


class Unreachable(Exception):
    pass


def resource(name, *lists):
    """PBS applies its defaults only after this hook has run."""
    for resources in lists:
        # A resource that the site has not defined, as ngpus may be, is an error to look up.
        with suppress(Exception):
            if resources[name] is not None:
                return str(resources[name])
    return None


def seconds(walltime):
    return sum(float(part) * 60**place for place, part in enumerate(reversed(walltime.split(":"))))


def size(text):
    number, prefix, unit = re.fullmatch(r"(\d+)([kmgtp]?)([bw]?)", text.lower()).groups()
    return int(number) * 1024 ** " kmgtp".index(prefix or " ") * (WORD_BYTES if unit == "w" else 1)


def chunks(text):
    """Such as 2:ncpus=8:mem=4gb+ncpus=1"""
    for chunk in text.split("+"):
        parts = chunk.split(":")
        yield int(parts[0]) if parts[0].isdigit() else 1, dict(p.split("=", 1) for p in parts if "=" in p)


def array_size(indices):
    """Such as 0-99:2"""
    found = re.match(r"(\d+)-(\d+)(?::(\d+))?", str(indices or ""))
    return max(int(found[2]) - int(found[1]), 0) // max(int(found[3] or 1), 1) + 1 if found else 1


def project_of(job, user):
    """As the log is read: the account, or else the project, or else the group."""
    for name in (job.Account_Name, job.project):
        if name and str(name) != "_pbs_project_default":
            return str(name)
    if job.group_list:
        return re.split("[,@]", str(job.group_list))[0]
    with suppress(KeyError):
        return grp.getgrgid(pwd.getpwnam(user).pw_gid).gr_name
    return None


def request_of(job, user):
    server = pbs.server()
    name = str(job.queue or server.default_queue or "").partition("@")[0]
    places = [each for each in (server.queue(name) if name else None, server) if each is not None]
    asked = [job.Resource_List, *(each.resources_default for each in places)]
    walltime = resource("walltime", *asked, *(each.resources_max for each in places))
    if not walltime or not seconds(walltime):
        raise Refused("the job needs a walltime, as in -l walltime=02:00:00")

    def total(name, alias, read, least):
        """Over its chunks, where the older nodes= has other names."""
        shape = resource("select", job.Resource_List) or resource("nodes", job.Resource_List) or ""
        usual = resource(name, *(each.default_chunk for each in places)) or least
        summed = sum(
            count * read(each.get(name) or each.get(alias) or usual) for count, each in chunks(shape)
        )
        return max(summed, read(resource(name, *asked) or "0"))

    return {
        "user_name": user,
        "project": project_of(job, user),
        "queue": name or None,
        "qos": resource("qos", *asked),
        "processors": total("ncpus", "ppn", int, "1"),
        "gpus": total("ngpus", "gpus", int, "0"),
        "memory_bytes": total("mem", "mem", size, "0"),
        "wall_seconds": round(seconds(walltime)),
        "jobs": array_size(job.array_indices_submitted),
    }


def post(settings, request):
    """http.client follows no redirect and uses no proxy, so the token goes only where it is meant to."""
    url, timeout = urlsplit(settings["url"]), settings["timeout_seconds"]
    token = Path(settings["token_file"]).read_text().strip()
    if url.scheme == "http":
        connection = http.client.HTTPConnection(url.netloc, timeout=timeout)
    else:
        context = ssl.create_default_context(cafile=settings["ca_file"])
        connection = http.client.HTTPSConnection(url.netloc, timeout=timeout, context=context)
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    path = f"{url.path.rstrip('/')}/v1/accounting/holds?wait={timeout}"
    try:
        with closing(connection):
            connection.request("POST", path, json.dumps(request).encode(), headers)
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        return 0, str(error)


def ask(settings, request):
    # A hook keeps nothing between runs, so the time of the last failure is that of a file.
    failed = Path(settings["token_file"] + ".failed")
    if failed.exists() and 0 <= time.time() - failed.stat().st_mtime < settings["rest_seconds"]:
        raise Unreachable
    status, body = post(settings, request)
    answer = {}
    with suppress(ValueError, TypeError):
        answer = dict(json.loads(body))
    if status == 200 and answer.get("outcome") == "granted":
        return
    if status == 200 and answer.get("outcome") == "refused":
        raise Refused(answer["reason"])
    if 400 <= status < 500:
        raise Refused(answer.get("message") or f"status {status}")
    failed.touch()
    pbs.logmsg(pbs.LOG_ERROR, f"Rowtide did not decide (status {status}): {body[:300]}")
    raise Unreachable


def admit(event, settings):
    request = request_of(event.job, str(event.requestor))
    # The job carries this even with no answer, since the hold may yet be placed.
    hold_id = event.job.Resource_List[HOLD] = uuid.uuid4().hex
    try:
        ask(settings, dict(request, machine=settings["machine"], hold_id=hold_id))
    except Unreachable:
        if settings["when_unreachable"] != "admit":
            raise Refused("it cannot be reached, so try again later") from None


def keep_terms(event):
    """Otherwise a small job could be admitted, and then made large."""
    if event.type == pbs.MOVEJOB:
        raise Refused("to change the queue, submit the job again")
    changed = [name for name in ("Account_Name", "project", "group_list") if getattr(event.job, name)]
    changed += [name for name in PRICED if resource(name, event.job.Resource_List) is not None]
    if changed:
        raise Refused(f"to change {changed[0]}, submit the job again")


def main(event):
    settings = json.loads(Path(pbs.hook_config_filename).read_text())
    try:
        if event.type == pbs.QUEUEJOB:
            admit(event, settings)
        elif str(event.requestor) not in ("Scheduler", "PBS_Server", *settings["managers"]):
            keep_terms(event)
    except Refused as refusal:
        event.reject(f"Refused by Rowtide: {refusal}")
    event.accept()


main(pbs.event())
