import shutil
import socket
import subprocess
import sys
import venv

import pytest

from tests.cli.commands import PROJECT, Installed, check_grid_trace
from tests.support import require

pytestmark = pytest.mark.timeout(600)


@pytest.mark.parametrize("address", ["kafka", "served"], indirect=True)
async def test_a_real_grid_trace_gives_the_known_answers(rowtide, tmp_path):
    """The installed copy, below, does the same on a folder."""
    await check_grid_trace(rowtide, tmp_path)


def pip(*arguments):
    command = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments]
    subprocess.run(command, check=True)


def installed_files(programs):
    packages = (path for path in programs.parent.glob("lib/*/site-packages/rowtide*/**/*") if path.is_file())
    differing = {"RECORD", "direct_url.json"}
    return {
        path: path.read_bytes()
        for path in [*packages, programs / "rowtide"]
        if path.suffix != ".pyc" and path.name not in differing
    }


def check_the_faust_extra(rowtide, install, wheels):
    quarantine = ["worker", "--faust", "rowtide_agents.faust.quarantine:app", "--until-idle"]
    assert "pip install 'rowtide[faust]'" in rowtide.fails(*quarantine)
    pip(*install, f"{next(wheels.glob('rowtide-*.whl'))}[faust]")
    for _ in range(4):
        assert rowtide.attempt("run", "--", "false").returncode == 1
    rowtide(*quarantine)
    assert rowtide.rows("SELECT node FROM quarantine WHERE quarantined") == [{"node": socket.gethostname()}]


async def test_a_copy_installed_from_a_wheel_or_from_git_gives_them_too(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    programs = tmp_path / "environment" / "bin"
    venv.create(programs.parent)
    install = ["--python", programs / "python", "install", "--no-compile", "-c", PROJECT / "constraints.txt"]
    pip("wheel", "--no-deps", "--wheel-dir", tmp_path, PROJECT)
    pip(*install, *tmp_path.glob("rowtide-*.whl"))
    await check_grid_trace(Installed(str(tmp_path / "wheel"), folder=programs, cwd=tmp_path), tmp_path)
    check_the_faust_extra(
        Installed(str(tmp_path / "faust"), folder=programs, cwd=tmp_path), install, tmp_path
    )

    require(shutil.which("git") and (PROJECT / ".git").exists(), "git, and a git checkout")
    proven = installed_files(programs)
    pip(*install, "--force-reinstall", "--no-deps", f"git+{PROJECT.as_uri()}")
    # They are the same, byte for byte, unless something is not committed.
    if installed_files(programs) != proven:
        await check_grid_trace(Installed(str(tmp_path / "git"), folder=programs, cwd=tmp_path), tmp_path)
    shutil.rmtree(programs.parent)
