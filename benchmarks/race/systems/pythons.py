"""Quix Streams and Faust, each as a process for each core. Their programs are in peers/python."""

import re
from collections.abc import Sequence
from typing import ClassVar

from benchmarks.race.jobs import WORKLOADS
from benchmarks.race.systems.installing import PEERS, python_of
from benchmarks.race.systems.peer import PARALLELISM, Peer

_FOLDER = PEERS / "python"


class Quix(Peer):
    title = "Quix Streams"
    lengths: ClassVar = dict.fromkeys(WORKLOADS, 200_000) | {"filter": 800_000, "window": 100_000}

    @classmethod
    def install(cls) -> str:
        return _version("quix", "quixstreams")

    def commands(self) -> Sequence[Sequence[str]]:
        return [[python_of("quix"), str(_FOLDER / "on_quix.py")]] * PARALLELISM


class Faust(Peer):
    title = "Faust"
    lengths: ClassVar = dict.fromkeys(WORKLOADS, 100_000) | {"filter": 200_000}
    # Its exactly-once mode sends output outside the transaction.
    is_exactly_once = False

    @classmethod
    def install(cls) -> str:
        return _version("faust", "faust-streaming")

    def commands(self) -> Sequence[Sequence[str]]:
        worker = [python_of("faust"), str(_FOLDER / "on_faust.py"), "-L", "uvloop", "worker", "--without-web"]
        return [worker] * PARALLELISM


def _version(peer: str, package: str) -> str:
    python_of(peer)
    [version] = re.findall(f"^{package}==(.+)", (_FOLDER / f"{peer}.txt").read_text(), re.MULTILINE)
    return str(version)
