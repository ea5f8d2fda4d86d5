"""The systemd units, as far as they can be checked where systemd is not running."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time

import pytest
import typer
from platformdirs import user_data_path

import rowtide
from rowtide_app.cli import app
from tests.deploy.compose import PROJECT
from tests.support import require

UNITS = ["rowtide-server.service", "rowtide-worker@9470.service", "rowtide-backup.service"]


@pytest.fixture
def units(tmp_path):
    """A copy that names a program which exists here."""
    require(shutil.which("systemd-analyze"), "systemd-analyze")
    folder = shutil.copytree(PROJECT / "deploy/systemd", tmp_path / "units")
    for unit in folder.glob("*.service"):
        unit.write_text(unit.read_text().replace("/opt/rowtide/bin/rowtide", sys.executable))
    return folder


def analyze(*arguments):
    return subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)


def test_systemd_finds_no_fault(units):
    done = analyze("verify", *(units / name for name in [*UNITS, "rowtide-backup.timer"]))
    assert done.returncode == 0, done.stderr
    # It only warns of a setting that it does not know.
    assert [line for line in done.stderr.splitlines() if "rowtide" in line] == []


@pytest.mark.parametrize("name", UNITS)
def test_the_common_confinement_reaches_each_service(units, name):
    """An exposure of 2.0 out of 10. A service without it is over 8."""
    done = analyze("security", "--offline=true", "--threshold=20", units / name)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_default_file_catalog_is_in_the_state_directory_of_every_unit(monkeypatch):
    folder = PROJECT / "deploy/systemd"
    [home] = re.findall(r"^XDG_DATA_HOME=(.*)", (folder / "rowtide.env").read_text(), re.MULTILINE)
    common = (folder / "rowtide-.service.d/common.conf").read_text()
    [state] = re.findall(r"^StateDirectory=(.*)", common, re.MULTILINE)
    monkeypatch.setenv("XDG_DATA_HOME", home)
    assert user_data_path("rowtide").is_relative_to(f"/var/lib/{state}")


def commands(unit, **replacements):
    """Its ExecStart lines, expanded as systemd does with the unit's own variables."""
    text = (PROJECT / "deploy/systemd" / unit).read_text()
    for name, value in re.findall(r"^Environment=(\w+)=(.*)", text, re.MULTILINE):
        text = text.replace(f"${{{name}}}", value).replace(f"${name}", value)
    for old, new in {"%i": "9470", "%%": "%", "$$": "$", **replacements}.items():
        text = text.replace(old, new)
    return list(map(shlex.split, re.findall(r"^ExecStart=(.*)", text, re.MULTILINE)))


@pytest.mark.parametrize("unit", ["rowtide-server.service", "rowtide-worker@.service"])
def test_rowtide_takes_the_units_arguments(unit):
    [[_, name, *arguments]] = commands(unit)
    given = typer.main.get_command(app).commands[name].make_context(name, arguments.copy())
    assert arguments[-1] in map(str, given.params.values())


def test_the_nightly_backup_adds_one_and_deletes_only_the_old(tmp_path):
    with rowtide.connect(tmp_path / "log") as db:
        db.execute("CREATE TABLE jobs (job_id BIGINT)")
    backups = tmp_path / "backups"
    backups.mkdir()
    ages = {"oldZ.backup": 16, "recentZ.backup": 13, "by-hand.backup": 100}
    for name, days in ages.items():
        (backups / name).touch()
        os.utime(backups / name, (time.time() - days * 86400,) * 2)

    here = {
        "/opt/rowtide/bin/rowtide": f"{sys.executable} -m rowtide_app",
        "/var/lib/rowtide-backups": str(backups),
    }
    for command in commands("rowtide-backup.service", **here):
        subprocess.run(command, env=os.environ | {"ROWTIDE_URL": str(tmp_path / "log")}, check=True)

    new, *kept = sorted(backups.iterdir())
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d{6}Z\.backup", new.name)
    assert [file.name for file in kept] == ["by-hand.backup", "recentZ.backup"]
