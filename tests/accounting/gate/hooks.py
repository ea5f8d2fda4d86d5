"""Runs the example hooks, with stand-ins for the modules that their schedulers give them."""

import json
import re
import runpy
import shutil
import subprocess
import sys
from collections import defaultdict
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import pytest

from tests.manual import PROJECT
from tests.support import require

SHIPPED = PROJECT / "deploy/schedulers"


class Verdict(NamedTuple):
    admitted: bool
    hold_id: str | None
    message: str
    log: str


class _Hook:
    def __init__(self, folder, url, token):
        self.folder = folder
        self.token_file = folder / "the site's token"
        self.token_file.write_text(f"{token}\n")
        self.settings = {
            "url": url,
            "token_file": str(self.token_file),
            "machine": "m1",
            "timeout_seconds": 30,
        }


class Slurm(_Hook):
    PARTITIONS = (
        ("short", {"flag_default": 1, "default_time": 30, "max_time": 120}),
        ("long", {"flag_default": 0, "default_time": 0xFFFFFFFE, "max_time": 600}),
        ("endless", {"flag_default": 0, "default_time": 0xFFFFFFFE, "max_time": 0xFFFFFFFF}),
    )

    def submit(self, project, processors=1, times=1):
        job = {"account": project, "num_tasks": processors, "time_limit": 60}
        return self.run(*[job] * times)

    def run(self, *jobs):
        require(lua := shutil.which("lua5.4"), "lua5.4")
        require(shutil.which("curl"), "curl")
        text = (SHIPPED / "job_submit.lua").read_text()
        for name, value in self.settings.items():
            line = f"local {name.upper()} = {_lua(value)}"
            text, found = re.subn(rf"(?m)^local {name.upper()} = .*", lambda _, line=line: line, text)
            assert found == 1
        (hook := self.folder / "job_submit.lua").write_text(text)
        calls = {n: {"user_name": "ana"} | job for n, job in enumerate(jobs, 1)}
        values = {"hook": str(hook), "partitions": dict(self.PARTITIONS), "calls": calls}
        (given := self.folder / "calls.lua").write_text(
            "\n".join(f"{k} = {_lua(v)}" for k, v in values.items())
        )
        stand_in = PROJECT / "tests/accounting/gate/slurm.lua"
        done = subprocess.run(
            [lua, stand_in, given], cwd=self.folder, capture_output=True, text=True, errors="replace"
        )
        assert done.returncode == 0, done.stderr
        verdicts, said = [], defaultdict(str)
        for kind, _, rest in (line.partition(" ") for line in done.stdout.splitlines()):
            said[kind] += rest
            if kind in ("admitted", "refused"):
                carried = re.search(r"rowtide-hold=(\S+)", rest)
                verdicts.append(
                    Verdict(kind == "admitted", carried and carried[1], said["user"], said["log"])
                )
                said.clear()
        return verdicts


def _lua(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"[{_lua(key)}] = {_lua(each)}" for key, each in value.items()) + "}"
    if isinstance(value, str):
        return '"' + "".join(f"\\{byte:03}" for byte in value.encode(errors="surrogateescape")) + '"'
    return repr(float(value))


def _resources(**values):
    return defaultdict(lambda: None, values)


def _place(default=None, most=None, **more):
    lists = {"resources_default": default, "resources_max": most, "default_chunk": None}
    return SimpleNamespace(**{name: _resources(**each or {}) for name, each in lists.items()}, **more)


class Pbs(_Hook):
    QUEUEJOB, MODIFYJOB, MOVEJOB = 1, 2, 8

    def submit(self, project, processors=1, times=1):
        asked = {"select": f"1:ncpus={processors}", "walltime": "01:00:00"}
        return [self.run(asked, Account_Name=project) for _ in range(times)]

    def run(self, resources, event=QUEUEJOB, requestor="ana", **attributes):
        def end(message=None):
            raise SystemExit(message)

        settings = json.loads((SHIPPED / "pbs_hook.json").read_text())
        assert self.settings.keys() <= settings.keys()
        (config := self.folder / "hook.CF").write_text(json.dumps(settings | self.settings))
        unset = dict.fromkeys(("Account_Name", "project", "group_list", "array_indices_submitted"))
        job = SimpleNamespace(**unset | {"queue": ""} | attributes, Resource_List=_resources(**resources))
        queues = {"short": _place({"walltime": "00:30:00"}), "long": _place(most={"walltime": "10:00:00"})}
        logged = []
        module = SimpleNamespace(
            **{name: getattr(self, name) for name in ("QUEUEJOB", "MODIFYJOB", "MOVEJOB")},
            LOG_ERROR=4,
            hook_config_filename=str(config),
            logmsg=lambda _, text: logged.append(text),
            server=lambda: _place(default_queue="short", queue=queues.get),
            event=lambda: SimpleNamespace(type=event, requestor=requestor, job=job, accept=end, reject=end),
        )
        with mock.patch.dict(sys.modules, pbs=module), pytest.raises(SystemExit) as ended:
            runpy.run_path(str(SHIPPED / "pbs_hook.py"))
        message = ended.value.code
        return Verdict(message is None, job.Resource_List["rowtide_hold"], message or "", "".join(logged))
