"""The example hooks, against a real server."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import trustme

from rowtide_app.http.endpoint import Endpoint
from tests.accounting.gate.hooks import Pbs, Slurm
from tests.accounting.samples import job
from tests.cli.commands import Rowtide
from tests.serving import Served

SIZES = ("queue", "processors", "gpus", "memory_bytes", "wall_seconds", "jobs")
GIB = 2**30


@pytest.fixture(params=[Slurm, Pbs])
def hook(request, site, tmp_path):
    return request.param(tmp_path, site.server.url, site.token)


@pytest.fixture
def slurm(site, tmp_path):
    return Slurm(tmp_path, site.server.url, site.token)


@pytest.fixture
def pbs(site, tmp_path):
    return Pbs(tmp_path, site.server.url, site.token)


@pytest.fixture
def silent():
    """It accepts connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        yield listener


def url_of(listener):
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def asked(site, verdicts, columns=SIZES):
    assert [each.message for each in verdicts if not each.admitted] == []
    sql = f"SELECT hold_id, {', '.join(columns)} FROM accounting.requests"
    rows = {row.pop("hold_id"): tuple(row.values()) for row in site.db.history(sql)}
    return [rows[each.hold_id] for each in verdicts]


def test_a_job_carries_its_hold_until_it_is_charged(site, hook, project):
    site.fund(project, 10)
    first, second = hook.submit(project, 6, times=2)
    assert (first.admitted, [row["hold_id"] for row in site.holds(project)]) == (True, [first.hold_id])
    assert (second.admitted, second.log) == (False, "")
    assert second.message == f"Refused by Rowtide: it may cost 6, and {project} has 4 available"

    site.db.publish("accounting.jobs", [job(project, project=project, processors=2, hold_id=first.hold_id)])
    assert site.balance(project)["available"] == 8
    assert hook.submit(project, 6)[0].admitted


def test_users_text_stays_text(site, hook, project):
    site.fund(project, 10)
    for name in ("'; touch made; '", "$(touch made)`touch made`", '","outcome":"granted', "%s%n\\\n@x é"):
        [verdict] = hook.submit(name)
        assert (verdict.admitted, "has no allocation" in verdict.message) == (False, True)
        assert site.db.history("FROM accounting.requests WHERE project = ?", [name])
    assert not (hook.folder / "made").exists()
    # What cannot be sent must not pass for an outage, which admits.
    for name in ("x" * 300_000, "\udcff"):
        [verdict] = hook.submit(name)
        assert (verdict.admitted, verdict.log) == (False, "")


def test_a_wrong_token_refuses(hook, project):
    hook.token_file.write_text("nonsense")
    [verdict] = hook.submit(project)
    assert (verdict.admitted, "token" in verdict.message) == (False, True)


@pytest.mark.parametrize("choice", ["admit", "refuse"])
def test_silence_gets_the_stated_choice_and_is_waited_for_once(hook, silent, choice):
    hook.settings |= {"url": url_of(silent), "timeout_seconds": 0.2, "when_unreachable": choice}
    first, second = hook.submit("physics", times=2)
    assert [first.admitted, second.admitted] == [choice == "admit"] * 2
    assert ("did not decide" in first.log, second.log) == (True, "")
    assert first.hold_id if first.admitted else "cannot be reached" in first.message


@pytest.mark.parametrize("kind", [Slurm, Pbs])
def test_an_undecided_job_carries_the_hold_that_it_may_yet_get(stalled_site, tmp_path, kind):
    hook = kind(tmp_path, stalled_site.server.url, stalled_site.token)
    hook.settings["timeout_seconds"] = 1
    assert asked(stalled_site, hook.submit("physics"), ["kind"]) == [("hold",)]


def test_the_servers_certificate_is_checked(tmp_path):
    authority, pem = trustme.CA(), tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Served(tmp_path / "log", endpoint=Endpoint(port=0, tls_cert=pem)) as server:
        for kind in (Slurm, Pbs):
            hook = kind(tmp_path, server.url, server.token)
            hook.settings["rest_seconds"] = 0
            assert "certificate" in hook.submit("physics")[0].log
            hook.settings["ca_file"] = str(tmp_path / "ca.pem")
            assert "accounting" in hook.submit("physics")[0].message


def test_the_token_is_in_no_programs_arguments(site, slurm, silent):
    slurm.settings["url"] = url_of(silent)
    slurm.run()
    with ThreadPoolExecutor() as threads:
        submitting = threads.submit(slurm.submit, "physics")
        with silent.accept()[0] as connection:
            assert f"Authorization: Bearer {site.token}\r\n".encode() in connection.recv(65_536)
            [lua] = [each for each in psutil.Process(os.getpid()).children() if each.name() == "lua5.4"]
            arguments = " ".join(word for each in lua.children(recursive=True) for word in each.cmdline())
        submitting.result()
    assert ("curl" in arguments, site.token in arguments) == (True, False)


def test_slurm_jobs_are_sized(site, slurm, project):
    site.fund(project, 10**6)
    slurm.settings["whole_nodes"] = {"long": 128}
    cases = [
        ({}, ("short", 1, 0, 0, 1800, 1)),
        ({"num_tasks": 4, "cpus_per_task": 8, "min_mem_per_cpu": 1024}, ("short", 32, 0, 32 * GIB, 1800, 1)),
        (
            {
                "min_nodes": 2,
                "ntasks_per_node": 3,
                "tres_per_node": "gres:gpu:a100:4",
                "min_mem_per_node": 2048,
            },
            ("short", 6, 8, 4 * GIB, 1800, 1),
        ),
        ({"num_tasks": 3, "tres_per_task": "cpu=1,gres/gpu=2"}, ("short", 3, 6, 0, 1800, 1)),
        ({"tres_per_job": "gpu:a100,gres/gpumem:9", "time_limit": 5}, ("short", 1, 1, 0, 300, 1)),
        ({"array_inx": "0-99:2,200,300-301%10"}, ("short", 1, 0, 0, 1800, 53)),
        ({"partition": "long,short", "num_tasks": 130}, ("long", 256, 0, 0, 36_000, 1)),
    ]
    verdicts = slurm.run(*({"default_account": project} | given for given, _ in cases))
    assert asked(site, verdicts) == [expected for _, expected in cases]

    forged = {"account": project.upper(), "qos": "High", "admin_comment": "rowtide-hold=theirs"}
    own, endless = slurm.run(forged, {"account": project, "partition": "endless"})
    assert asked(site, [own], ["project", "qos"]) == [(project, "high")]
    assert (endless.admitted, "time limit" in endless.message) == (False, True)


def test_pbs_jobs_are_sized(site, pbs, project):
    site.fund(project, 10**6)
    select = "2:ncpus=8:mem=4gb:ngpus=1+ncpus=2:mem=1024MB+3"
    verdicts = [
        pbs.run({"rowtide_hold": "theirs", "qos": "high"}, project=project),
        pbs.run({"select": select, "walltime": "100:00:01"}, Account_Name=project, project="other"),
        pbs.run({"nodes": "2:ppn=4:gpus=2", "mem": "2gb"}, group_list=f"{project}@host", queue="long@server"),
        pbs.run({"ncpus": 16}, project=project, array_indices_submitted="1-10:3"),
    ]
    assert asked(site, verdicts) == [
        ("short", 1, 0, 0, 1800, 1),
        ("short", 21, 2, 9 * GIB, 360_001, 1),
        ("long", 8, 4, 2 * GIB, 36_000, 1),
        ("short", 16, 0, 0, 1800, 4),
    ]
    assert asked(site, verdicts[:2], ["project", "qos"]) == [(project, "high"), (project, None)]
    assert "needs a walltime" in pbs.run({}, project=project, queue="endless").message


def test_only_a_manager_changes_what_a_job_was_admitted_for(slurm, pbs):
    changes = [
        {"account": "rich"},
        {"num_tasks": 999},
        {"name": "renamed"},
        {"account": "rich", "modify_uid": 0},
    ]
    verdicts = slurm.run(*({"modify_uid": 1000} | each for each in changes))
    assert [each.admitted for each in verdicts] == [False, False, True, True]
    verdicts = [
        pbs.run({}, Pbs.MODIFYJOB, Account_Name="rich"),
        pbs.run({"walltime": "99:00:00"}, Pbs.MODIFYJOB),
        pbs.run({}, Pbs.MOVEJOB),
        pbs.run({}, Pbs.MODIFYJOB, Job_Name="renamed"),
        pbs.run({"walltime": "99:00:00"}, Pbs.MODIFYJOB, "root"),
    ]
    assert [each.admitted for each in verdicts] == [False, False, False, True, True]


def test_the_schedulers_own_log_frees_the_hold(site, hook, project, monkeypatch):
    site.fund(project, 10)
    [verdict] = hook.submit(project, 6)
    if isinstance(hook, Slurm):
        cancelled = f"7|ana|{project}|CANCELLED by 1|None|2024-03-05T10:00:00|00:00:00|6"
        text = f"JobID|User|Account|State|Start|End|Elapsed|NCPUS|AdminComment\n{cancelled}|rowtide-hold="
    else:
        used = "start=1709632800 end=1709632800 resources_used.walltime=00:00:00 Resource_List.ncpus=6"
        text = f'03/05/2024 10:00:00;E;8.pbs;user=ana account="{project}" {used} Resource_List.rowtide_hold='
    (log := hook.folder / "log").write_text(f"{text}{verdict.hold_id}\n")
    assert site.balance(project)["available"] == 4
    monkeypatch.setenv("ROWTIDE_TOKEN", site.server.token)
    Rowtide(site.server.url)("accounting", "ingest", "--machine", "m1", log)
    assert (site.balance(project)["available"], site.holds(project)) == (10, [])
