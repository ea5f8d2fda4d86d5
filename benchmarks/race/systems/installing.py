"""Fetches and builds the peers, once for each version of their files."""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

PEERS = Path(__file__).resolve().parents[1] / "peers"


class NotInstalled(Exception):
    pass


@cache
def class_path(peer: str) -> str:
    """Of the Java program in that folder of peers/."""
    pom, sources = PEERS / peer / "pom.xml", sorted((PEERS / peer).glob("*.java"))

    def fetch(folder: Path) -> None:
        copy = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={folder}"]
        _run("mvn", "--batch-mode", "--quiet", f"--file={pom}", *copy)

    jars = _made(f"{peer}-jars", [pom], fetch) / "*"
    classes = _made(peer, [pom, *sources], lambda folder: _run("javac", "-cp", jars, "-d", folder, *sources))
    return f"{classes}:{PEERS / peer}:{jars}"


@cache
def python_of(peer: str) -> str:
    """Each has an environment of its own, since they pin what Rowtide also uses."""
    requirements = PEERS / "python" / f"{peer}.txt"

    def create(folder: Path) -> None:
        _run(sys.executable, "-m", "venv", folder)
        _run(folder / "bin/python", "-m", "pip", "install", "--quiet", "--no-deps", "-r", requirements)

    return str(_made(peer, [requirements], create) / "bin/python")


def _made(name: str, sources: Sequence[Path], make: Callable[[Path], None]) -> Path:
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    folder = PEERS / "installed" / f"{name}-{digest[:12]}"
    if not (folder / "complete").exists():
        print(f"Installing {name}.", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        make(folder)
        (folder / "complete").touch()
    return folder


def _run(*command: str | Path) -> None:
    if not shutil.which(command[0]):
        raise NotInstalled(
            f"{command[0]} is not on the PATH. The JVM peers need a JDK 17 or later, and Maven."
        )
    outcome = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if outcome.returncode:
        raise NotInstalled(f"{Path(command[0]).name} failed:\n{outcome.stdout[-2000:]}")
